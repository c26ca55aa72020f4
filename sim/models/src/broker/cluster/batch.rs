//! Records, and the batches in which they are written and read.

use std::ops::Range;
use std::sync::Arc;

use crashpoint_core::Time;
use smallvec::SmallVec;
use smol_str::SmolStr;

/// The replication that a record needs before the broker acknowledges it to the producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Acks {
    /// `acks=0`: the producer does not wait for a response, and cannot detect a loss.
    None,
    /// `acks=1`: the leader has the record. A crash within the next 100 ms loses it.
    Leader,
    /// `acks=all`: the record survives any crash.
    All,
}

/// A record, as invariants and reports read it.
#[derive(Clone, Debug, Default, Hash)]
pub struct Record {
    /// The key, unless it is null.
    pub key: Option<SmolStr>,
    /// The value, unless it is a tombstone.
    pub value: Option<SmolStr>,
    /// The name and the value of each header.
    pub headers: Vec<(SmolStr, Option<SmolStr>)>,
    /// The producer's timestamp, in Unix milliseconds.
    pub timestamp: i64,
}

/// Identifies a producer among the successive owners of a producer id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProducerEpoch {
    /// The producer id.
    pub id: u64,
    /// A higher epoch fences all lower ones.
    pub epoch: u32,
}

/// The origin of a batch from an idempotent producer.
#[derive(Clone, Copy, Debug)]
pub struct BatchProducer {
    /// The producer.
    pub producer: ProducerEpoch,
    /// The sequence number of the first record, among those of the producer in this partition.
    pub sequence: u64,
    /// The producer has abandoned every lower sequence number that the partition lacks. A client on
    /// the wire starts a new epoch instead, and this is zero.
    pub min_sequence: u64,
    /// Whether the batch belongs to the producer's open transaction.
    pub is_transactional: bool,
}

/// Records that are appended to one partition atomically.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// The records. A transaction marker has none.
    pub records: SmallVec<[Record; 1]>,
    /// `None` unless the producer is idempotent.
    pub origin: Option<BatchProducer>,
    /// The bytes that a client on the wire sent, which its consumers receive.
    pub encoded: Option<Arc<[u8]>>,
}

/// What a batch is to a consumer that reads committed records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchStatus {
    /// Its transaction is open.
    Open,
    /// Its transaction has committed, or it had none.
    Committed,
    /// Its transaction was aborted. The field is the first offset of that transaction in the partition.
    Aborted(u64),
    /// It ends a transaction, and takes one offset.
    Marker {
        /// Whether the transaction committed.
        is_commit: bool,
    },
}

/// A batch in a log.
#[derive(Debug)]
pub struct StoredBatch {
    /// The content.
    pub batch: Batch,
    /// The index of its partition.
    pub partition: usize,
    /// The offset of its first record.
    pub base_offset: u64,
    /// When the leader appended it.
    pub appended_at: Time,
    /// The state of its transaction.
    pub status: BatchStatus,
}

impl StoredBatch {
    /// Returns the offsets that it takes.
    pub fn get_offsets(&self) -> Range<u64> {
        self.base_offset..self.base_offset + self.batch.records.len().max(1) as u64
    }

    /// Iterates over its records, each with its offset.
    pub fn list_records(&self) -> impl Iterator<Item = (u64, &Record)> {
        self.get_offsets().zip(&self.batch.records)
    }

    pub(super) fn is_from(&self, producer_id: u64) -> bool {
        self.batch.origin.is_some_and(|origin| origin.producer.id == producer_id)
    }
}
