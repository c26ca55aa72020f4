//! Selects the records that a poll returns.

use crashpoint_core::model::Step;
use crashpoint_core::{Digest, Time};
use smallvec::SmallVec;

use super::protocol::{FetchedRecord, Poll};
use super::subscription::{Reset, Subscription};
use crate::broker::cluster::{BatchStatus, PartitionId, StoredBatch, Topic};

/// Returns the offset at which a consumer starts if it has no valid one.
pub(super) fn get_reset_offset(
    topic: &Topic,
    partition: usize,
    subscription: &Subscription,
    now: Time,
) -> u64 {
    match subscription.reset {
        Reset::Earliest => topic.get_start_offset(partition, now),
        Reset::Latest => topic.get_end_offset(partition, subscription.read_committed),
    }
}

/// Advances `position` to the next record that the consumer gets, and returns its batch with the index
/// of that batch. A scenario's producer writes one record in each batch.
fn find_record<'a>(
    topic: &'a Topic,
    partition: usize,
    position: &mut u64,
    subscription: &Subscription,
    now: Time,
) -> Option<(usize, &'a StoredBatch)> {
    topic.fetch(partition, *position, subscription.read_committed, now).ok()?.find(|(_, batch)| {
        let is_skipped = match batch.status {
            BatchStatus::Marker { .. } => true,
            BatchStatus::Aborted(_) => subscription.read_committed,
            BatchStatus::Open | BatchStatus::Committed => false,
        };
        *position = batch.base_offset + u64::from(is_skipped);
        !is_skipped
    })
}

/// Returns the records for `poll` in the `owned` partitions, each of which has its slot. The positions
/// of `poll` advance to the first of them. Also returns whether one was out of range.
pub(super) fn select_records(
    step: &Step,
    topics: &[Topic],
    owned: impl Iterator<Item = (usize, PartitionId)>,
    poll: &mut Poll,
) -> (SmallVec<[FetchedRecord; 1]>, bool) {
    let mut has_reset = false;
    let Poll { subscription, positions, max_count, .. } = poll;
    let mut find_next = |slot, partition: PartitionId, position: &mut u64| {
        let topic = &topics[partition.topic];
        if topic.fetch(partition.index, *position, false, step.now).is_err() {
            (*position, has_reset) =
                (get_reset_offset(topic, partition.index, subscription, step.now), true);
        }
        let (index, batch) = find_record(topic, partition.index, position, subscription, step.now)?;
        // Kafka guarantees order only within a partition.
        let rank = match step.jitter_seed {
            Some(seed) => (Digest::of(&(seed, index)), 0),
            None => (batch.appended_at.0, index),
        };
        Some((rank, slot, partition, batch))
    };
    let mut heads: SmallVec<[_; 4]> = owned
        .filter_map(|(slot, partition)| find_next(slot, partition, &mut positions.positions[slot]))
        .collect();
    let mut records = SmallVec::new();
    while let Some(index) = (0..heads.len()).min_by_key(|index| heads[*index].0) {
        let (_, slot, partition, batch) = heads.remove(index);
        records.extend(batch.list_records().map(|(offset, record)| FetchedRecord {
            slot,
            offset,
            key: record.key.clone().unwrap_or_default(),
            value: record.value.clone().unwrap_or_default(),
        }));
        if records.len() >= *max_count {
            break;
        }
        heads.extend(find_next(slot, partition, &mut batch.get_offsets().end));
    }
    (records, has_reset)
}
