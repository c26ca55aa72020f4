//! The transaction coordinator: producer ids, epochs, and the partitions of each open transaction.

use std::time::Duration;

use crashpoint_core::{Name, Time};

use super::batch::ProducerEpoch;
use super::error::{ErrorCode, Result};
use super::topic::PartitionId;

/// A transaction that has ended. The caller must write its markers and resolve its offsets.
pub(super) struct Completion {
    pub producer: ProducerEpoch,
    pub partitions: Vec<PartitionId>,
    pub is_commit: bool,
}

enum State {
    Empty,
    Ongoing { deadline: Time, partitions: Vec<PartitionId> },
    Complete { is_commit: bool },
}

struct TransactionalId {
    name: Name,
    producer: ProducerEpoch,
    /// The epoch that its owner has asked to replace. A retry of that request is not fenced.
    replaced: Option<ProducerEpoch>,
    timeout: Duration,
    state: State,
}

impl TransactionalId {
    fn finish(&mut self, state: State, is_commit: bool) -> Option<Completion> {
        let State::Ongoing { partitions, .. } = std::mem::replace(&mut self.state, state) else {
            return None;
        };
        Some(Completion { producer: self.producer, partitions, is_commit })
    }

    fn fence(&mut self) -> Option<Completion> {
        self.producer.epoch += 1;
        self.finish(State::Empty, false)
    }

    fn get_deadline(&self) -> Option<Time> {
        if let State::Ongoing { deadline, .. } = self.state { Some(deadline) } else { None }
    }
}

#[derive(Default)]
pub(super) struct Transactions {
    ids: Vec<TransactionalId>,
    producer_count: u64,
}

impl Transactions {
    pub fn allocate_producer(&mut self) -> ProducerEpoch {
        self.producer_count += 1;
        ProducerEpoch { id: self.producer_count, epoch: 0 }
    }

    /// Gives the transactional id `name` a new epoch, and aborts its open transaction. `current` is the
    /// epoch of a producer that already owns the id.
    pub fn init_producer(
        &mut self,
        name: Name,
        timeout: Duration,
        current: Option<ProducerEpoch>,
    ) -> Result<(ProducerEpoch, Option<Completion>)> {
        let Some(id) = self.ids.iter_mut().find(|id| id.name == name) else {
            let producer = self.allocate_producer();
            self.ids.push(TransactionalId {
                name,
                producer,
                replaced: None,
                timeout,
                state: State::Empty,
            });
            return Ok((producer, None));
        };
        if current.is_some_and(|current| current != id.producer) {
            let is_retry = current == id.replaced;
            return if is_retry {
                Ok((id.producer, None))
            } else {
                Err(ErrorCode::InvalidProducerEpoch)
            };
        }
        let aborted = id.fence();
        (id.replaced, id.timeout) = (current, timeout);
        Ok((id.producer, aborted))
    }

    fn find_index(&self, producer: ProducerEpoch) -> Result<usize> {
        let index = self.ids.iter().position(|id| id.producer.id == producer.id);
        let index = index.ok_or(ErrorCode::InvalidProducerIdMapping)?;
        if self.ids[index].producer == producer {
            Ok(index)
        } else {
            Err(ErrorCode::InvalidProducerEpoch)
        }
    }

    /// Returns the partitions of the open transaction of `producer`, if it has one. Fails if it is fenced.
    pub fn find_partitions(&self, producer: ProducerEpoch) -> Result<Option<&[PartitionId]>> {
        Ok(match &self.ids[self.find_index(producer)?].state {
            State::Ongoing { partitions, .. } => Some(partitions),
            _ => None,
        })
    }

    /// Adds `added` to the transaction of `producer`, which is opened if necessary.
    pub fn add_partitions(
        &mut self,
        now: Time,
        producer: ProducerEpoch,
        added: &[PartitionId],
    ) -> Result {
        let index = self.find_index(producer)?;
        let id = &mut self.ids[index];
        if id.get_deadline().is_none() {
            id.state = State::Ongoing { deadline: now + id.timeout, partitions: Vec::new() };
        }
        if let State::Ongoing { partitions, .. } = &mut id.state {
            for partition in added {
                if !partitions.contains(partition) {
                    partitions.push(*partition);
                }
            }
        }
        Ok(())
    }

    /// Ends the transaction of `producer`. Returns `None` for a retry.
    pub fn end_transaction(
        &mut self,
        producer: ProducerEpoch,
        is_commit: bool,
    ) -> Result<Option<Completion>> {
        let index = self.find_index(producer)?;
        let id = &mut self.ids[index];
        match id.state {
            State::Ongoing { .. } => Ok(id.finish(State::Complete { is_commit }, is_commit)),
            State::Complete { is_commit: was_commit } if was_commit == is_commit => Ok(None),
            _ => Err(ErrorCode::InvalidTxnState),
        }
    }

    /// Iterates over the deadlines of the open transactions, each with its timeout.
    pub fn list_deadlines(&self) -> impl Iterator<Item = (Time, Duration)> {
        self.ids.iter().filter_map(|id| Some((id.get_deadline()?, id.timeout)))
    }

    pub fn list_timeouts(&self) -> impl Iterator<Item = Duration> {
        self.ids.iter().map(|id| id.timeout)
    }

    /// Aborts one transaction that has timed out, and fences its producer. Also returns its
    /// transactional id and its timeout.
    pub fn abort_expired(&mut self, now: Time) -> Option<(Completion, Name, Duration)> {
        let id =
            self.ids.iter_mut().find(|id| id.get_deadline().is_some_and(|time| time <= now))?;
        id.replaced = None;
        Some((id.fence()?, id.name, id.timeout))
    }
}
