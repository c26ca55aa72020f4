//! A topic: the logs of its partitions, with replication and retention.

use std::ops::Range;
use std::time::Duration;

use crashpoint_core::model::Step;
use crashpoint_core::{Name, Time, cells};
use smallvec::SmallVec;

use super::batch::{Batch, BatchProducer, BatchStatus, ProducerEpoch, Record, StoredBatch};
use super::error::{ErrorCode, Result};
use super::partition::{Appended, Partition};

/// How long a record with `acks=1` takes to reach the followers.
const REPLICATION_LAG: Duration = Duration::from_millis(100);
const COLUMNS: &[&str] = &["partition", "offset", "record"];

/// A partition of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    /// The index of its topic in the cluster.
    pub topic: usize,
    /// Its index in that topic.
    pub index: usize,
}

/// The index of a record's batch in the topic, and the record's index in that batch.
pub(super) type RecordId = (usize, usize);

/// A topic and its records.
pub struct Topic {
    /// The topic's name.
    pub name: Name,
    /// The age at which a record is deleted, or `None` to keep every record.
    pub retention: Option<Duration>,
    /// The batches of all partitions, in the order of appending.
    batches: Vec<StoredBatch>,
    partitions: Vec<Partition>,
    /// The number of leading `batches` that would survive a crash. Consumers cannot read the others.
    replicated_count: usize,
    /// The records that are replicated and committed, in the order in which they became so.
    stable_records: Vec<RecordId>,
}

impl Topic {
    /// The number of partitions unless it is configured. One would hide every reordering.
    pub const DEFAULT_PARTITION_COUNT: usize = 2;
    /// The limit on the number of partitions.
    pub const MAX_PARTITION_COUNT: usize = 1_000;

    /// Returns an empty topic with unlimited retention.
    pub fn new(name: Name, partition_count: usize) -> Self {
        Self {
            name,
            retention: None,
            batches: Vec::new(),
            partitions: vec![Partition::default(); partition_count],
            replicated_count: 0,
            stable_records: Vec::new(),
        }
    }

    /// Returns the number of partitions.
    pub fn get_partition_count(&self) -> usize {
        self.partitions.len()
    }

    /// Sets the number of partitions to `count`. The topic must be empty.
    pub fn set_partition_count(&mut self, count: usize) {
        self.partitions = vec![Partition::default(); count];
    }

    /// Iterates over the stable records, except the first `skip`. A record is stable once it is
    /// replicated and not in an open or aborted transaction, even if retention has since deleted it.
    pub fn list_stable_records(&self, skip: usize) -> impl Iterator<Item = &Record> {
        self.stable_records[skip..].iter().map(|id| self.get_record(*id))
    }

    pub(super) fn get_record(&self, (batch, index): RecordId) -> &Record {
        &self.batches[batch].batch.records[index]
    }

    /// Iterates over the batches of `partition` that have any of `offsets`, each with its index.
    fn list_batches(
        &self,
        partition: usize,
        offsets: Range<u64>,
    ) -> impl Iterator<Item = (usize, &StoredBatch)> {
        let indexes = &self.partitions[partition].batch_indexes;
        let first = indexes
            .partition_point(|index| self.batches[*index].get_offsets().end <= offsets.start);
        let batches = indexes[first..].iter().map(|index| (*index, &self.batches[*index]));
        batches.take_while(move |(_, batch)| batch.base_offset < offsets.end)
    }

    /// Iterates over the records of `partition` at `offsets`, except those in an open or aborted
    /// transaction.
    pub(super) fn list_committed_records(
        &self,
        partition: usize,
        offsets: Range<u64>,
    ) -> impl Iterator<Item = RecordId> {
        let batches = self.list_batches(partition, offsets.clone());
        let committed = batches.filter(|(_, batch)| batch.status == BatchStatus::Committed);
        committed.flat_map(move |(index, batch)| {
            let covered =
                offsets.start.max(batch.base_offset)..offsets.end.min(batch.get_offsets().end);
            covered.map(move |offset| (index, (offset - batch.base_offset) as usize))
        })
    }

    /// Returns the offset of the first batch of `partition` for which `predicate` is false. It gets
    /// the batch's index, and must be true only for a prefix.
    fn find_offset(&self, partition: usize, predicate: impl Fn(usize) -> bool) -> u64 {
        let Partition { batch_indexes, end_offset, .. } = &self.partitions[partition];
        let found = batch_indexes.get(batch_indexes.partition_point(|index| predicate(*index)));
        found.map_or(*end_offset, |index| self.batches[*index].base_offset)
    }

    /// Returns the log start offset, which is the first that retention has not deleted.
    pub fn get_start_offset(&self, partition: usize, now: Time) -> u64 {
        self.retention.map_or(0, |retention| {
            self.find_offset(partition, |index| self.batches[index].appended_at + retention <= now)
        })
    }

    /// Returns the offset up to which a consumer can read: the last stable offset with
    /// `read_committed`, and otherwise the high watermark.
    pub fn get_end_offset(&self, partition: usize, read_committed: bool) -> u64 {
        let high_watermark = self.find_offset(partition, |index| index < self.replicated_count);
        let first_open = self.partitions[partition].find_first_open_offset();
        first_open
            .filter(|_| read_committed)
            .map_or(high_watermark, |offset| offset.min(high_watermark))
    }

    /// Iterates over the batches that a fetch from `offset` gets, each with its index in the topic.
    /// They include markers and aborted batches, which the consumer must skip.
    pub fn fetch(
        &self,
        partition: usize,
        offset: u64,
        read_committed: bool,
        now: Time,
    ) -> Result<impl Iterator<Item = (usize, &StoredBatch)>> {
        let log = self.get_start_offset(partition, now)..=self.partitions[partition].end_offset;
        if !log.contains(&offset) {
            return Err(ErrorCode::OffsetOutOfRange);
        }
        Ok(self.list_batches(partition, offset..self.get_end_offset(partition, read_committed)))
    }

    /// If a batch from `origin` is a retry, returns the outcome of its first attempt. Fails if it must
    /// not be appended.
    pub(super) fn find_duplicate(
        &self,
        partition: usize,
        origin: BatchProducer,
        record_count: usize,
    ) -> Result<Option<Appended>> {
        let log = &self.partitions[partition];
        if !log.check_sequence(origin)? {
            return Ok(None);
        }
        let is_original = |stored: &&StoredBatch| {
            stored.batch.records.len() == record_count
                && stored.batch.origin.is_some_and(|known| {
                    (known.producer, known.sequence) == (origin.producer, origin.sequence)
                })
        };
        let original =
            log.batch_indexes.iter().rev().map(|index| &self.batches[*index]).find(is_original);
        let offset = original.ok_or(ErrorCode::OutOfOrderSequenceNumber)?.base_offset;
        Ok(Some(Appended { offset, is_duplicate: true }))
    }

    /// Appends `batch`, which has been validated, and returns its offset.
    pub(super) fn append(&mut self, step: &mut Step, partition: usize, batch: Batch) -> u64 {
        let mut status = BatchStatus::Committed;
        if let Some(origin) = batch.origin {
            self.partitions[partition].record_producer(origin, batch.records.len());
            status = if origin.is_transactional { BatchStatus::Open } else { status };
        }
        self.push_batch(step, partition, batch, status)
    }

    fn push_batch(
        &mut self,
        step: &mut Step,
        partition: usize,
        batch: Batch,
        status: BatchStatus,
    ) -> u64 {
        let (log, index) = (&mut self.partitions[partition], self.batches.len());
        let base_offset = log.end_offset;
        let stored = StoredBatch { batch, partition, base_offset, appended_at: step.now, status };
        log.batch_indexes.push(index);
        log.end_offset = stored.get_offsets().end;
        self.batches.push(stored);
        self.record_edits(step, index, [None, Some(status)]);
        base_offset
    }

    /// Ends the transaction of `producer` in `partition`, and appends its marker. Every earlier batch
    /// must be replicated.
    pub(super) fn write_marker(
        &mut self,
        step: &mut Step,
        partition: usize,
        producer: ProducerEpoch,
        is_commit: bool,
    ) {
        if let Some(start) = self.partitions[partition].close_transaction(producer.id) {
            let status =
                if is_commit { BatchStatus::Committed } else { BatchStatus::Aborted(start) };
            let batches = self.list_batches(partition, start..u64::MAX);
            let own = batches.filter(|(_, batch)| {
                batch.status == BatchStatus::Open && batch.is_from(producer.id)
            });
            for index in own.map(|(index, _)| index).collect::<Vec<_>>() {
                self.batches[index].status = status;
                self.record_stable(index);
                self.record_edits(step, index, [Some(BatchStatus::Open), Some(status)]);
            }
        }
        let origin =
            BatchProducer { producer, sequence: 0, min_sequence: 0, is_transactional: true };
        let marker = Batch { origin: Some(origin), ..Batch::default() };
        self.push_batch(step, partition, marker, BatchStatus::Marker { is_commit });
    }

    fn record_stable(&mut self, index: usize) {
        let StoredBatch { batch, status, .. } = &self.batches[index];
        if *status == BatchStatus::Committed {
            self.stable_records.extend((0..batch.records.len()).map(|record| (index, record)));
        }
    }

    pub(super) fn get_replication_deadline(&self) -> Option<Time> {
        self.batches.get(self.replicated_count).map(|batch| batch.appended_at + REPLICATION_LAG)
    }

    /// Returns the partition of each batch that was not replicated yet.
    pub(super) fn replicate(&mut self) -> SmallVec<[usize; 2]> {
        let start = std::mem::replace(&mut self.replicated_count, self.batches.len());
        (start..self.batches.len()).for_each(|index| self.record_stable(index));
        self.batches[start..].iter().map(|batch| batch.partition).collect()
    }

    /// Makes a follower the leader, which drops the unreplicated records. Returns their number.
    pub(super) fn fail_over(&mut self, step: &mut Step) -> usize {
        for index in self.replicated_count..self.batches.len() {
            self.record_edits(step, index, [Some(self.batches[index].status), None]);
        }
        let mut lost_count = 0;
        for stored in self.batches.drain(self.replicated_count..).rev() {
            let log = &mut self.partitions[stored.partition];
            log.batch_indexes.pop();
            log.end_offset = stored.base_offset;
            lost_count += stored.batch.records.len();
        }
        lost_count
    }

    pub(super) fn declare_store(&self, step: &mut Step) {
        step.record_edit(format_args!("topic {}", self.name), COLUMNS, Default::default);
    }

    /// Adds an edit of each record of the batch at `index` to the trace. `statuses` holds its old and
    /// its new status, or `None` where the batch does not exist.
    fn record_edits(&self, step: &mut Step, index: usize, statuses: [Option<BatchStatus>; 2]) {
        let stored = &self.batches[index];
        for (position, offset) in stored.get_offsets().enumerate() {
            let make_row = |status: BatchStatus| {
                let value =
                    stored.batch.records.get(position).map(|record| record.value.as_deref());
                let value = value.flatten().unwrap_or("(null)");
                let text = match status {
                    BatchStatus::Open => format!("(open) {value}"),
                    BatchStatus::Committed => value.to_owned(),
                    BatchStatus::Aborted(_) => format!("(aborted) {value}"),
                    BatchStatus::Marker { is_commit: true } => "(commit marker)".to_owned(),
                    BatchStatus::Marker { is_commit: false } => "(abort marker)".to_owned(),
                };
                cells![stored.partition, offset, text]
            };
            step.record_edit(format_args!("topic {}", self.name), COLUMNS, || {
                statuses.map(|status| status.and_then(make_row))
            });
            step.record_expiry(self.retention.map(|retention| stored.appended_at + retention));
        }
    }
}
