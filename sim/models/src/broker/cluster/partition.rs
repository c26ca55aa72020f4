//! The state of one partition: its offsets, and what it knows of each producer.

use super::batch::{BatchProducer, ProducerEpoch};
use super::error::{ErrorCode, Result};

/// The outcome of a successful write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// The offset of the batch's first record.
    pub offset: u64,
    /// The batch is a retry of one that the log already has.
    pub is_duplicate: bool,
}

#[derive(Clone, Default)]
pub(super) struct Partition {
    /// The index in the topic of each of its batches.
    pub batch_indexes: Vec<usize>,
    pub end_offset: u64,
    /// The latest epoch of each idempotent producer, with its next sequence number.
    sequences: Vec<(ProducerEpoch, u64)>,
    /// The producer id and the first offset of each open transaction, oldest first.
    open_transactions: Vec<(u64, u64)>,
}

impl Partition {
    /// Returns whether the sequence number of `origin` has been used. Fails if it must not be appended.
    pub fn check_sequence(&self, origin: BatchProducer) -> Result<bool> {
        let known = self.sequences.iter().find(|entry| entry.0.id == origin.producer.id);
        let expected = match known {
            Some((producer, _)) if producer.epoch > origin.producer.epoch => {
                return Err(ErrorCode::InvalidProducerEpoch);
            }
            Some((producer, next)) if *producer == origin.producer => *next,
            _ => 0,
        };
        match origin.sequence.cmp(&expected.max(origin.min_sequence)) {
            std::cmp::Ordering::Greater => Err(ErrorCode::OutOfOrderSequenceNumber),
            order => Ok(order.is_lt()),
        }
    }

    /// Records that `record_count` records from `origin` are about to be appended.
    pub fn record_producer(&mut self, origin: BatchProducer, record_count: usize) {
        let id = origin.producer.id;
        self.sequences.retain(|entry| entry.0.id != id);
        self.sequences.push((origin.producer, origin.sequence + record_count as u64));
        if origin.is_transactional && self.open_transactions.iter().all(|entry| entry.0 != id) {
            self.open_transactions.push((id, self.end_offset));
        }
    }

    /// Returns the first offset of the transaction of `producer_id`, if it wrote to this partition.
    pub fn close_transaction(&mut self, producer_id: u64) -> Option<u64> {
        let index = self.open_transactions.iter().position(|entry| entry.0 == producer_id)?;
        Some(self.open_transactions.remove(index).1)
    }

    pub fn find_first_open_offset(&self) -> Option<u64> {
        self.open_transactions.first().map(|entry| entry.1)
    }
}
