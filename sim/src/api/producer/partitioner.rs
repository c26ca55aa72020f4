//! Stands in for the hash functions with which real clients choose a partition.
//!
//! A scenario's keys are JSON, so their real hashes would say nothing about the bytes of production.

use crashpoint_core::Digest;

use super::settings::{Partitioner, ProducerSettings};

/// Returns a number whose remainder is the partition of a record. `record_index` is the record's
/// position among those of its producer.
pub(super) fn hash_record(
    settings: ProducerSettings,
    (key, value): (&str, &str),
    record_index: u64,
    jitter_seed: Option<u64>,
) -> u64 {
    let is_spread =
        settings.partitioner == Partitioner::Random || key == "null" && settings.spreads_null_keys;
    let function_index = settings.partitioner as u64;
    match (jitter_seed, is_spread) {
        (None, true) => record_index,
        (Some(seed), true) => Digest::of(&(seed, value, record_index)),
        // A byte sum maps consecutive ids to different partitions, so the smallest workload uses two.
        (None, false) => key.bytes().map(u64::from).sum::<u64>() + function_index,
        (Some(seed), false) => Digest::of(&(seed ^ function_index.rotate_right(8), key)),
    }
}
