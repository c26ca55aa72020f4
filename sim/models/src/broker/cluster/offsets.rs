//! The committed offsets of one group.

use crashpoint_core::model::Step;
use crashpoint_core::{Name, cells};
use smol_str::SmolStr;

use super::topic::{PartitionId, RecordId, Topic};

const STORE: &str = "committed offsets";
const COLUMNS: &[&str] = &["group", "topic", "partition", "offset"];

/// What a group has committed for one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommittedOffset {
    /// The offset of the next record to consume.
    pub offset: u64,
    /// The consumer's own annotation.
    pub metadata: SmolStr,
}

#[derive(Clone, Default)]
struct PartitionOffsets {
    committed: Option<CommittedOffset>,
    /// The highest offset that was ever committed.
    max_offset: u64,
    /// The records below this offset are in `acknowledged`. It never passes the last stable offset.
    acknowledged_offset: u64,
}

struct TopicOffsets {
    topic: usize,
    partitions: Vec<PartitionOffsets>,
    /// The records below each `max_offset`, in the order of their commits.
    acknowledged: Vec<RecordId>,
}

pub(super) struct OffsetStore {
    group: Name,
    /// The topics for which the group has fetched or committed an offset.
    topics: Vec<TopicOffsets>,
    /// The offsets of open transactions, each with its producer id.
    pending: Vec<(u64, PartitionId, CommittedOffset)>,
}

pub(super) fn declare_store(step: &mut Step) {
    step.record_edit(STORE, COLUMNS, Default::default);
}

impl OffsetStore {
    pub fn new(group: Name) -> Self {
        Self { group, topics: Vec::new(), pending: Vec::new() }
    }

    fn find_topic(&self, topic: usize) -> Option<&TopicOffsets> {
        self.topics.iter().find(|entry| entry.topic == topic)
    }

    /// Returns the index in `self.topics` of `topic`, which is added if necessary.
    pub fn register_topic(&mut self, topics: &[Topic], topic: usize) -> usize {
        self.topics.iter().position(|entry| entry.topic == topic).unwrap_or_else(|| {
            let partitions = vec![PartitionOffsets::default(); topics[topic].get_partition_count()];
            self.topics.push(TopicOffsets { topic, partitions, acknowledged: Vec::new() });
            self.topics.len() - 1
        })
    }

    pub fn find_offset(&self, partition: PartitionId) -> Option<&CommittedOffset> {
        self.find_topic(partition.topic)?.partitions[partition.index].committed.as_ref()
    }

    pub fn list_offsets(&self) -> impl Iterator<Item = (PartitionId, &CommittedOffset)> {
        self.topics.iter().flat_map(|entry| {
            entry.partitions.iter().enumerate().filter_map(|(index, offsets)| {
                Some((PartitionId { topic: entry.topic, index }, offsets.committed.as_ref()?))
            })
        })
    }

    pub fn list_acknowledged(&self, topic: usize) -> &[RecordId] {
        self.find_topic(topic).map_or(&[], |entry| &entry.acknowledged)
    }

    /// Replaces the offset of `partition`, which may decrease. `None` deletes it.
    pub fn set_offset(
        &mut self,
        step: &mut Step,
        topics: &[Topic],
        partition: PartitionId,
        committed: Option<CommittedOffset>,
    ) {
        let index = self.register_topic(topics, partition.topic);
        let (entry, topic) =
            (&mut self.topics[index].partitions[partition.index], &topics[partition.topic]);
        if entry.committed == committed {
            return;
        }
        let [old, new] = [&entry.committed, &committed].map(|entry| Some(entry.as_ref()?.offset));
        let make_row = |offset: u64| cells![self.group, topic.name, partition.index, offset];
        step.record_edit(STORE, COLUMNS, || [old.and_then(make_row), new.and_then(make_row)]);
        // A client on the wire can commit a negative offset, which covers nothing.
        entry.max_offset =
            entry.max_offset.max(new.filter(|offset| offset.cast_signed() >= 0).unwrap_or(0));
        entry.committed = committed;
        self.acknowledge_records(topics, partition);
        (step.has_effect, step.has_durable_change) = (true, true);
    }

    /// Adds the stable records of `partition` that a commit has newly covered. A commit can precede them.
    pub fn acknowledge_records(&mut self, topics: &[Topic], partition: PartitionId) {
        let Some(offsets) = self.topics.iter_mut().find(|entry| entry.topic == partition.topic)
        else {
            return;
        };
        let (entry, topic) = (&mut offsets.partitions[partition.index], &topics[partition.topic]);
        if entry.acknowledged_offset < entry.max_offset {
            let end = entry.max_offset.min(topic.get_end_offset(partition.index, true));
            let start = std::mem::replace(&mut entry.acknowledged_offset, end);
            offsets.acknowledged.extend(topic.list_committed_records(partition.index, start..end));
        }
    }

    pub fn add_pending(
        &mut self,
        producer_id: u64,
        partition: PartitionId,
        offset: CommittedOffset,
    ) {
        self.pending.push((producer_id, partition, offset));
    }

    pub fn has_pending(&self, partition: PartitionId) -> bool {
        self.pending.iter().any(|entry| entry.1 == partition)
    }

    /// Commits or discards the offsets in the transaction of `producer_id`.
    pub fn resolve_pending(
        &mut self,
        step: &mut Step,
        topics: &[Topic],
        producer_id: u64,
        is_commit: bool,
    ) {
        let resolved: Vec<_> =
            self.pending.extract_if(.., |entry| entry.0 == producer_id).collect();
        for (_, partition, offset) in resolved.into_iter().filter(|_| is_commit) {
            self.set_offset(step, topics, partition, Some(offset));
        }
    }

    /// Iterates over the group's topics, each with the number of records after its committed offsets.
    pub fn list_lags<'a>(&self, topics: &'a [Topic]) -> impl Iterator<Item = (&'a Topic, usize)> {
        self.topics.iter().map(|entry| {
            let topic = &topics[entry.topic];
            let count_records = |(index, offsets): (usize, &PartitionOffsets)| {
                let start = offsets.committed.as_ref().map_or(0, |committed| committed.offset);
                topic.list_committed_records(index, start..u64::MAX).count()
            };
            (topic, entry.partitions.iter().enumerate().map(count_records).sum())
        })
    }
}
