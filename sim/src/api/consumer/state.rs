//! The state that a consumer shares with its handles: positions, buffered records and stored offsets.

use std::collections::{BTreeMap, VecDeque};
use std::task::Waker;

use crashpoint_core::Time;
use crashpoint_models::broker::clients::{Assignment, FetchPositions, FetchedRecord, Slots};

/// Partitions are identified by their slots in the subscription.
#[derive(Default)]
pub(super) struct ConsumerState {
    /// The offset of the next record that a poll takes.
    pub positions: FetchPositions,
    /// The partitions that the consumer owned at its latest poll.
    pub held: Slots,
    /// The records that no poll has taken yet.
    pub prefetched: VecDeque<FetchedRecord>,
    /// A fault delivers the `prefetched` records twice, so taking them advances no position.
    pub is_duplicated: bool,
    /// The records of the latest poll that have not been returned yet.
    pub batch: VecDeque<FetchedRecord>,
    /// Each seek invalidates the call in flight.
    pub seek_count: u64,
    /// The offsets that the next automatic commit will send.
    pub stored_offsets: BTreeMap<usize, u64>,
    /// The offsets of the latest automatic commit, which are stored again if it fails.
    pub sent_offsets: BTreeMap<usize, u64>,
    /// The time of the next automatic commit, if any offset is stored.
    pub commit_deadline: Option<Time>,
    /// The waker of a poll that waits for a seek, or for a commit to be scheduled.
    pub poll_waker: Option<Waker>,
    pub is_closed: bool,
}

impl ConsumerState {
    /// Takes the positions of `assignment`, and forgets each partition that it does not retain.
    pub fn adopt_positions(&mut self, assignment: Assignment) {
        let generation = self.positions.generation;
        if assignment.positions.generation != generation {
            self.forget_partitions(|slot| !assignment.is_retained(slot, generation));
        }
        self.positions = assignment.positions;
    }

    pub fn forget_partitions(&mut self, is_forgotten: impl Fn(usize) -> bool) {
        self.stored_offsets.retain(|slot, _| !is_forgotten(*slot));
        self.sent_offsets.retain(|slot, _| !is_forgotten(*slot));
        self.commit_deadline.take_if(|_| self.stored_offsets.is_empty());
        self.prefetched.retain(|record| !is_forgotten(record.slot));
    }

    pub fn seek(&mut self, slot: usize, offset: u64) {
        self.positions.positions[slot] = offset;
        self.prefetched.retain(|record| record.slot != slot);
        self.batch.retain(|record| record.slot != slot);
        self.stored_offsets.remove(&slot);
        self.sent_offsets.remove(&slot);
        self.seek_count += 1;
        self.wake_poll();
    }

    /// Moves up to `max_count` prefetched records to the batch.
    pub fn fill_batch(&mut self, max_count: usize) {
        for record in self.prefetched.drain(..max_count.min(self.prefetched.len())) {
            if !self.is_duplicated {
                self.positions.positions[record.slot] = record.offset + 1;
            }
            self.batch.push_back(record);
        }
    }

    pub fn wake_poll(&mut self) {
        self.poll_waker.take().into_iter().for_each(Waker::wake);
    }
}
