//! Fetch and ListOffsets.

use crashpoint_core::Time;
use crashpoint_models::broker::cluster::{BatchStatus, Cluster, Result, Topic};
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{
    FetchRequest, FetchResponse, ListOffsetsRequest, ListOffsetsResponse, ProducerId,
};

use super::convert::find_partition;
use super::records::{describe_record, encode_batch};
use super::reply::Reply;
use crate::payload::join_items;

const READ_COMMITTED: i8 = 1;
/// The timestamps with which ListOffsets asks for the ends of a log.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// What a fetch would return now.
#[derive(Default)]
pub struct Fetched {
    response: FetchResponse,
    size: usize,
    has_error: bool,
    /// The text of each record that the consumer passes to its application.
    records: Vec<String>,
}

impl Fetched {
    /// With `is_muted`, it has no batches.
    pub fn read(cluster: &Cluster, request: &FetchRequest, now: Time, is_muted: bool) -> Self {
        let mut fetched = Self::default();
        for topic in &request.topics {
            let partitions = topic.partitions.iter().map(|partition| {
                let id = find_partition(cluster, &topic.topic, partition.partition);
                let result = id.and_then(|id| {
                    fetched.read_partition(
                        &cluster.get_topics()[id.topic],
                        request,
                        partition,
                        now,
                        is_muted,
                    )
                });
                fetched.has_error |= result.is_err();
                let data = result.unwrap_or_else(|error| {
                    PartitionData::default().with_error_code(error as i16).with_high_watermark(-1)
                });
                data.with_partition_index(partition.partition)
            });
            let response = FetchableTopicResponse::default()
                .with_topic(topic.topic.clone())
                .with_partitions(partitions.collect());
            fetched.response.responses.push(response);
        }
        fetched
    }

    fn read_partition(
        &mut self,
        topic: &Topic,
        request: &FetchRequest,
        partition: &FetchPartition,
        now: Time,
        is_muted: bool,
    ) -> Result<PartitionData> {
        let (index, start) = (partition.partition as usize, partition.fetch_offset as u64);
        let read_committed = request.isolation_level == READ_COMMITTED;
        let max_size = (request.max_bytes as usize)
            .saturating_sub(self.size)
            .min(partition.partition_max_bytes as usize);
        let (mut bytes, mut aborted) = (Vec::new(), Vec::new());
        for (_, batch) in topic.fetch(index, start, read_committed, now)?.take_while(|_| !is_muted)
        {
            let previous_size = bytes.len();
            encode_batch(batch, &mut bytes);
            // The first batch of a response may exceed every limit, so that the consumer makes progress.
            if bytes.len() > max_size && self.size + previous_size > 0 {
                bytes.truncate(previous_size);
                break;
            }
            if let (BatchStatus::Aborted(first_offset), Some(origin), true) =
                (batch.status, batch.batch.origin, read_committed)
            {
                let entry = AbortedTransaction::default()
                    .with_producer_id(ProducerId(origin.producer.id as i64))
                    .with_first_offset(first_offset as i64);
                if !aborted.contains(&entry) {
                    aborted.push(entry);
                }
                continue;
            }
            self.records.extend(batch.list_records().filter(|(offset, _)| *offset >= start).map(
                |(offset, record)| {
                    format!(
                        "{} from {} partition {index}, offset {offset}",
                        describe_record(record),
                        topic.name
                    )
                },
            ));
        }
        self.size += bytes.len();
        aborted.sort_by_key(|entry| entry.first_offset);
        Ok(PartitionData::default()
            .with_high_watermark(topic.get_end_offset(index, false) as i64)
            .with_last_stable_offset(topic.get_end_offset(index, true) as i64)
            .with_log_start_offset(topic.get_start_offset(index, now) as i64)
            .with_aborted_transactions(read_committed.then_some(aborted))
            .with_records(Some(bytes.into())))
    }

    /// Returns whether the broker responds without waiting for the fetch's deadline.
    pub fn is_complete(&self, request: &FetchRequest) -> bool {
        self.has_error
            || self.size as i64 >= request.min_bytes.into()
            || request.max_wait_ms <= 0
            || request.topics.is_empty()
    }

    pub fn has_records(&self) -> bool {
        !self.records.is_empty()
    }

    pub fn into_reply(self, version: i16) -> Reply {
        let text = if self.has_records() {
            join_items(self.records.into_iter())
        } else {
            "no records".to_owned()
        };
        Reply::encode(&self.response, version).with_text(text)
    }
}

/// Returns the timestamp and the offset that ListOffsets finds for `timestamp`, each -1 if there is none.
fn find_offset(
    topic: &Topic,
    partition: usize,
    timestamp: i64,
    read_committed: bool,
    now: Time,
) -> Result<(i64, i64)> {
    let start = topic.get_start_offset(partition, now);
    Ok(match timestamp {
        LATEST => (-1, topic.get_end_offset(partition, read_committed) as i64),
        EARLIEST => (-1, start as i64),
        _ => {
            let mut records = topic
                .fetch(partition, start, read_committed, now)?
                .flat_map(|(_, batch)| batch.list_records());
            let found = records.find(|(_, record)| record.timestamp >= timestamp);
            found.map_or((-1, -1), |(offset, record)| (record.timestamp, offset as i64))
        }
    })
}

pub fn list_offsets(
    cluster: &Cluster,
    request: ListOffsetsRequest,
    now: Time,
) -> ListOffsetsResponse {
    let read_committed = request.isolation_level == READ_COMMITTED;
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            let response = ListOffsetsPartitionResponse::default()
                .with_partition_index(partition.partition_index);
            let found =
                find_partition(cluster, &topic.name, partition.partition_index).and_then(|id| {
                    find_offset(
                        &cluster.get_topics()[id.topic],
                        id.index,
                        partition.timestamp,
                        read_committed,
                        now,
                    )
                });
            match found {
                Ok((timestamp, offset)) => response.with_timestamp(timestamp).with_offset(offset),
                Err(error) => response.with_error_code(error as i16),
            }
        });
        ListOffsetsTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}
