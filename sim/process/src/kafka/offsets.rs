//! OffsetCommit, TxnOffsetCommit and OffsetFetch.

use crashpoint_core::Name;
use crashpoint_core::model::Step;
use crashpoint_models::broker::cluster::{
    Cluster, CommittedOffset, ErrorCode, MemberKey, PartitionId, Result,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, TopicName,
    TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::convert::{decode_member, decode_producer, encode_name, find_partition, get_error_code};
use super::reply::Reply;
use crate::payload::join_items;

/// What the two requests that commit offsets have in common.
pub struct Commit {
    group: Name,
    /// The key and the generation of the consumer, if it is a member.
    member: Option<(MemberKey, u32)>,
    /// Each topic, with the index and the offset of each of its partitions.
    topics: Vec<(TopicName, Vec<(i32, CommittedOffset)>)>,
}

/// The two requests have fields of the same names, in different types.
macro_rules! impl_from_request {
    ($request:ty) => {
        impl From<&$request> for Commit {
            fn from(request: &$request) -> Self {
                let key = decode_member(&request.member_id, request.group_instance_id.as_deref());
                let topics = request.topics.iter().map(|topic| {
                    let offsets = topic.partitions.iter().map(|entry| {
                        let metadata =
                            entry.committed_metadata.as_deref().unwrap_or_default().into();
                        (
                            entry.partition_index,
                            CommittedOffset { offset: entry.committed_offset as u64, metadata },
                        )
                    });
                    (topic.name.clone(), offsets.collect())
                });
                let generation = u32::try_from(request.generation_id_or_member_epoch).ok();
                Self {
                    group: Name::new(&request.group_id),
                    member: generation.map(|generation| (key, generation)),
                    topics: topics.collect(),
                }
            }
        }
    };
}

impl_from_request!(OffsetCommitRequest);
impl_from_request!(TxnOffsetCommitRequest);

impl Commit {
    fn list_offsets(&self) -> impl Iterator<Item = (&TopicName, i32, &CommittedOffset)> {
        self.topics.iter().flat_map(|(topic, offsets)| {
            offsets.iter().map(move |(index, offset)| (topic, *index, offset))
        })
    }

    /// Returns whether the group already has each of the offsets.
    pub fn is_redundant(&self, cluster: &Cluster) -> bool {
        self.list_offsets().all(|(topic, index, offset)| {
            let find_committed = || {
                cluster
                    .find_group(self.group)?
                    .find_offset(find_partition(cluster, topic, index).ok()?)
            };
            find_committed() == Some(offset)
        })
    }

    /// Calls `write_offset` for each offset. Returns each topic, with the index and the error code of
    /// each of its partitions.
    fn execute(
        self,
        cluster: &mut Cluster,
        mut write_offset: impl FnMut(&mut Cluster, PartitionId, CommittedOffset) -> Result,
    ) -> Vec<(TopicName, Vec<(i32, i16)>)> {
        let topics = self.topics.into_iter().map(|(topic, offsets)| {
            let codes = offsets.into_iter().map(|(index, offset)| {
                let result = find_partition(cluster, &topic, index)
                    .and_then(|partition| write_offset(cluster, partition, offset));
                (index, get_error_code(&result))
            });
            let codes = codes.collect();
            (topic, codes)
        });
        topics.collect()
    }
}

pub fn describe_offsets(commit: &Commit) -> String {
    join_items(commit.list_offsets().map(|(topic, index, committed)| {
        format!("offset {} of {} partition {index}", committed.offset, topic.as_str())
    }))
}

fn list_codes(topics: &[(TopicName, Vec<(i32, i16)>)]) -> impl Iterator<Item = i16> {
    topics.iter().flat_map(|(_, codes)| codes).map(|(_, code)| *code)
}

pub fn commit_offsets(
    step: &mut Step,
    cluster: &mut Cluster,
    request: &OffsetCommitRequest,
    version: i16,
) -> Reply {
    let commit = Commit::from(request);
    let (group, member) = (cluster.open_group(step, commit.group), commit.member);
    let results = commit.execute(cluster, |cluster, partition, offset| {
        cluster.commit_offset(step, group, member, partition, offset)
    });
    let topics = results.iter().map(|(topic, codes)| {
        let partitions = codes.iter().map(|(index, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(*index)
                .with_error_code(*code)
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.clone())
            .with_partitions(partitions.collect())
    });
    Reply::encode(&OffsetCommitResponse::default().with_topics(topics.collect()), version)
        .with_errors(list_codes(&results))
}

pub fn stage_offsets(
    step: &mut Step,
    cluster: &mut Cluster,
    request: &TxnOffsetCommitRequest,
    version: i16,
) -> Reply {
    let (commit, producer) =
        (Commit::from(request), decode_producer(request.producer_id, request.producer_epoch));
    let (group, member) = (cluster.open_group(step, commit.group), commit.member);
    let results = commit.execute(cluster, |cluster, partition, offset| {
        cluster.stage_offset(
            step,
            producer.ok_or(ErrorCode::InvalidProducerIdMapping)?,
            group,
            member,
            (partition, offset),
        )
    });
    let topics = results.iter().map(|(topic, codes)| {
        let partitions = codes.iter().map(|(index, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(*index)
                .with_error_code(*code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_name(topic.clone())
            .with_partitions(partitions.collect())
    });
    Reply::encode(&TxnOffsetCommitResponse::default().with_topics(topics.collect()), version)
        .with_errors(list_codes(&results))
}

/// Returns every topic for which the group at `group` has an offset, with those partitions.
fn list_committed_partitions(cluster: &Cluster, group: usize) -> Vec<(TopicName, Vec<i32>)> {
    let partitions: Vec<_> =
        cluster.get_group(group).list_offsets().map(|(partition, _)| partition).collect();
    let topics =
        partitions.chunk_by(|first, second| first.topic == second.topic).map(|partitions| {
            let name = cluster.get_topics()[partitions[0].topic].name;
            (
                TopicName(encode_name(name)),
                partitions.iter().map(|partition| partition.index as i32).collect(),
            )
        });
    topics.collect()
}

pub fn fetch_offsets(
    step: &mut Step,
    cluster: &mut Cluster,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let group = cluster.open_group(step, Name::new(&request.group_id));
    let topics = match request.topics {
        Some(topics) => {
            topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect()
        }
        None => list_committed_partitions(cluster, group),
    };
    let topics = topics.into_iter().map(|(topic, indexes)| {
        let partitions = indexes.into_iter().map(|index| {
            let response = OffsetFetchResponsePartition::default()
                .with_partition_index(index)
                .with_committed_offset(-1);
            // A partition that does not exist has no offset, which is no error.
            let Ok(partition) = find_partition(cluster, &topic, index) else { return response };
            match cluster.fetch_offset(group, partition, request.require_stable) {
                Ok(Some(CommittedOffset { offset, metadata })) => response
                    .with_committed_offset(*offset as i64)
                    .with_metadata(Some(StrBytes::from(metadata.to_string()))),
                result => response.with_error_code(get_error_code(&result)),
            }
        });
        OffsetFetchResponseTopic::default().with_partitions(partitions.collect()).with_name(topic)
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}
