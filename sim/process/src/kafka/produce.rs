//! Produce.

use crashpoint_core::Name;
use crashpoint_core::model::Step;
use crashpoint_models::broker::cluster::{Acks, Batch, Cluster};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};

use super::convert::find_partition;
use super::records::{decode_batch, describe_record};
use super::reply::Reply;
use crate::payload::join_items;

/// A request whose batches have been decoded.
pub struct Produce {
    pub acks: Acks,
    /// Each topic, with the index and the batch of each of its partitions.
    topics: Vec<(TopicName, Vec<(i32, Batch)>)>,
}

impl Produce {
    /// The error is why a batch is invalid.
    pub fn from_request(request: ProduceRequest) -> Result<Self, String> {
        let acks = match request.acks {
            0 => Acks::None,
            1 => Acks::Leader,
            _ => Acks::All,
        };
        let topics = request.topic_data.into_iter().map(|topic| {
            let batches = topic
                .partition_data
                .into_iter()
                .map(|data| Ok((data.index, decode_batch(data.records.unwrap_or_default())?)));
            Ok((topic.name, batches.collect::<Result<_, String>>()?))
        });
        Ok(Self { acks, topics: topics.collect::<Result<_, String>>()? })
    }

    pub fn get_first_topic(&self) -> Option<Name> {
        self.topics.first().map(|topic| Name::new(&topic.0))
    }

    pub fn describe(&self) -> String {
        let mut batches = self.topics.iter().flat_map(|(_, batches)| batches);
        let is_transactional =
            batches.any(|(_, batch)| batch.origin.is_some_and(|origin| origin.is_transactional));
        let records = self.topics.iter().flat_map(|(topic, batches)| {
            let records = batches.iter().flat_map(|(_, batch)| &batch.records);
            records.map(|record| format!("{} to {}", describe_record(record), topic.as_str()))
        });
        format!(
            "publish {}{}",
            join_items(records),
            if is_transactional { ", in a transaction" } else { "" }
        )
    }

    /// Builds a response from what `write_batch` returns for each batch: its offset, or an error code.
    fn build_response(
        &self,
        mut write_batch: impl FnMut(&TopicName, i32, &Batch) -> Result<u64, i16>,
    ) -> ProduceResponse {
        let topics = self.topics.iter().map(|(topic, batches)| {
            let partitions = batches.iter().map(|(index, batch)| {
                let response = PartitionProduceResponse::default().with_index(*index);
                match write_batch(topic, *index, batch) {
                    Ok(offset) => response.with_base_offset(offset as i64),
                    Err(code) => response.with_base_offset(-1).with_error_code(code),
                }
            });
            TopicProduceResponse::default()
                .with_name(topic.clone())
                .with_partition_responses(partitions.collect())
        });
        ProduceResponse::default().with_responses(topics.collect())
    }

    /// Returns the retriable error of a broker that cannot tell whether the batches were written.
    pub fn make_timeout_reply(&self, version: i16) -> Reply {
        Reply::encode(
            &self.build_response(|_, _, _| Err(ResponseError::RequestTimedOut.code())),
            version,
        )
    }

    pub(super) fn execute(&self, step: &mut Step, cluster: &mut Cluster, version: i16) -> Reply {
        let mut texts = Vec::new();
        let response = self.build_response(|topic, index, batch| {
            let partition = find_partition(cluster, topic, index);
            let result = partition
                .and_then(|partition| cluster.produce(step, partition, batch.clone(), self.acks));
            let appended = result.map_err(|error| error as i16)?;
            texts.push(if appended.is_duplicate {
                "already there".to_owned()
            } else {
                format!("partition {index}, offset {}", appended.offset)
            });
            Ok(appended.offset)
        });
        let codes = response
            .responses
            .iter()
            .flat_map(|topic| &topic.partition_responses)
            .map(|partition| partition.error_code);
        Reply::encode(&response, version)
            .with_text(join_items(texts.into_iter()))
            .with_errors(codes)
    }
}
