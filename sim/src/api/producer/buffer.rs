//! The order of a producer's pending records, by partition.

use std::collections::VecDeque;
use std::task::Waker;

use crashpoint_core::{Digest, Name};
use crashpoint_engine::operations::connections;
use crashpoint_models::broker::clients::Sequence;
use smallvec::SmallVec;

use crate::api::broker::BrokerConnection;

pub(super) struct Buffer {
    pub connection: BrokerConnection,
    /// A random id for idempotent delivery, drawn at its first use.
    producer_id: Option<u64>,
    pub queues: SmallVec<[PartitionQueue; 1]>,
    pub wakers: Vec<Waker>,
    /// Whether a record or an offset of the open transaction has failed.
    pub must_abort: bool,
    /// A commit (`true`) or an abort (`false`) that has had no response. Only the same request may
    /// follow.
    pub unresolved_commit: Option<bool>,
}

/// The records for one partition. Records of different partitions are unordered.
pub(super) struct PartitionQueue {
    pub topic: Name,
    pub partition: usize,
    /// The number of records ever added, which is the next sequence number.
    pub record_count: u64,
    /// The sequence number of each record that is neither acknowledged nor failed, and whether it
    /// has been sent.
    pending: VecDeque<(u64, bool)>,
}

impl Buffer {
    pub fn new(connection: BrokerConnection) -> Self {
        Self {
            connection,
            producer_id: None,
            queues: SmallVec::new(),
            wakers: Vec::new(),
            must_abort: false,
            unresolved_commit: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(|queue| queue.pending.is_empty())
    }

    /// Adds a record. Returns the index of its queue, and its sequence number in that queue.
    pub fn add_record(&mut self, topic: Name, partition: usize) -> (usize, u64) {
        let existing_index = self
            .queues
            .iter()
            .position(|queue| (queue.topic, queue.partition) == (topic, partition));
        let index = existing_index.unwrap_or_else(|| {
            self.queues.push(PartitionQueue {
                topic,
                partition,
                record_count: 0,
                pending: VecDeque::new(),
            });
            self.queues.len() - 1
        });
        let queue = &mut self.queues[index];
        queue.pending.push_back((queue.record_count, false));
        queue.record_count += 1;
        (index, queue.record_count - 1)
    }

    /// Marks the record `number` as sent and returns `true`, if its predecessor has been sent and
    /// it is among the first `in_flight` pending records of its queue.
    pub fn try_dispatch(&mut self, queue_index: usize, number: u64, in_flight: usize) -> bool {
        let pending = &mut self.queues[queue_index].pending;
        let index = pending.partition_point(|record| record.0 < number);
        let can_send = index == 0 || index < in_flight && pending[index - 1].1;
        if can_send {
            pending[index].1 = true;
            self.wakers.drain(..).for_each(Waker::wake);
        }
        can_send
    }

    /// Removes the record `number`, which is acknowledged, failed or dropped.
    pub fn remove_record(&mut self, queue_index: usize, number: u64) {
        let pending = &mut self.queues[queue_index].pending;
        pending.remove(pending.partition_point(|record| record.0 < number));
        self.wakers.drain(..).for_each(Waker::wake);
    }

    pub fn make_sequence(&mut self, queue_index: usize, number: u64) -> Sequence {
        let cx = self.connection.cx;
        let producer_id =
            Digest::of(&(*self.producer_id.get_or_insert_with(|| cx.random()), queue_index));
        Sequence {
            producer_id,
            number,
            oldest_pending: self.queues[queue_index]
                .pending
                .front()
                .map_or(number, |record| record.0),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let BrokerConnection { cx, id, .. } = self.connection;
        cx.enter(|run| id.map(|id| connections::release(&mut run.engine, id)));
    }
}
