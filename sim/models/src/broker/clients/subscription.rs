//! What a consumer reads, and the settings that its agent needs.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use crashpoint_core::Name;
use smallvec::SmallVec;

/// Where a consumer starts if it has no committed offset, or if its offset is out of range.
/// This is Kafka's `auto.offset.reset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reset {
    /// At the oldest retained record.
    Earliest,
    /// After the newest record that the consumer can read, skipping all earlier ones.
    Latest,
}

/// A partition of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The name of the topic.
    pub topic: &'static str,
    /// The index of the partition.
    pub partition: usize,
}

/// A consumer's group, topics and configuration.
///
/// A *slot* is the index of a partition among those of all `topics`, in order.
#[derive(Clone, Debug)]
pub struct Subscription {
    /// Kafka's `group.id`.
    pub group: Name,
    /// Each topic, with its number of partitions.
    pub topics: SmallVec<[(Name, usize); 1]>,
    /// Kafka's `auto.offset.reset`.
    pub reset: Reset,
    /// Whether `isolation.level` is `read_committed`.
    pub read_committed: bool,
    /// Kafka's `session.timeout.ms`.
    pub session_timeout: Duration,
    /// Kafka's `max.poll.interval.ms`.
    pub max_poll_interval: Duration,
    /// If set, a poll this long after the start of a generation commits the initial position of
    /// each assigned partition that has no committed offset.
    pub initial_commit_delay: Option<Duration>,
    /// Whether a new owner of a partition waits for the transactions that have an offset for it.
    pub require_stable: bool,
    /// Whether the consumer keeps its partitions during a rebalance.
    pub is_cooperative: bool,
    /// Kafka's `group.instance.id`.
    pub instance_id: Option<Name>,
}

impl Subscription {
    /// Iterates over the topic and the index of each partition, by slot.
    pub fn list_partitions(&self) -> impl Iterator<Item = (Name, usize)> {
        self.topics.iter().flat_map(|&(topic, count)| (0..count).map(move |index| (topic, index)))
    }

    /// Returns the partition at `slot`.
    pub fn get_partition(&self, slot: usize) -> TopicPartition {
        let (topic, partition) = self.list_partitions().nth(slot).expect("the slot is subscribed");
        TopicPartition { topic: topic.as_str(), partition }
    }

    /// Returns the slot of `partition`, if it is subscribed.
    pub fn find_slot(&self, partition: TopicPartition) -> Option<usize> {
        self.list_partitions().position(|(topic, index)| {
            index == partition.partition && topic.as_str() == partition.topic
        })
    }

    /// Names the partition at `slot`, with its topic if there are several.
    pub(super) fn describe_slot(&self, slot: usize) -> String {
        let TopicPartition { topic, partition } = self.get_partition(slot);
        if self.topics.len() > 1 {
            format!("{topic} partition {partition}")
        } else {
            format!("partition {partition}")
        }
    }
}

/// The settings of the rebalance protocol are left out. They show in the responses.
impl Hash for Subscription {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.group.hash(state);
        self.topics.iter().for_each(|(topic, _)| topic.hash(state));
        (self.reset, self.read_committed, self.session_timeout, self.max_poll_interval).hash(state);
        self.initial_commit_delay.hash(state);
    }
}
