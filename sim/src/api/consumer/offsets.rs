//! A consumer's handle: explicit commits, its assignment, and seeking.

use std::future::poll_fn;
use std::panic::Location;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use crashpoint_models::broker::clients::{OffsetCommit, Request, Subscription, TopicPartition};
use smallvec::SmallVec;

use super::record::Record;
use super::settings::ConsumerSettings;
use super::state::ConsumerState;
use crate::api::broker::{BrokerConnection, check_reply};
use crate::api::lock;
use crate::api::waiting::take_response;
use crate::error::{Error, Result};
use crate::run::Source;

/// A consumer's handle for its offsets and positions. It can be cloned into the tasks that handle records.
#[derive(Clone)]
pub struct Offsets {
    pub(super) connection: BrokerConnection,
    pub(super) subscription: Arc<Subscription>,
    pub(super) settings: ConsumerSettings,
    pub(super) source: Source,
    pub(super) state: Arc<Mutex<ConsumerState>>,
}

impl Offsets {
    /// Commits the offset after `record`, which covers every earlier record of its partition.
    /// Fails with [`Error::Rebalanced`] if this member has lost its partitions since its last poll.
    #[track_caller]
    pub fn commit<T>(&self, record: &Record<T>) -> impl Future<Output = Result> + Send + use<T> {
        self.send_commit(Location::caller(), self.make_batch_commit([record]))
    }

    /// Like [`commit`](Self::commit), for the last of `records` in each partition, in one call.
    #[track_caller]
    pub fn commit_batch<T>(
        &self,
        records: &[Record<T>],
    ) -> impl Future<Output = Result> + Send + use<T> {
        self.send_commit(Location::caller(), self.make_batch_commit(records))
    }

    /// Commits `offset` as the next to be read in `partition` of the consumer's first topic. It may be
    /// lower than the committed offset.
    #[track_caller]
    pub fn commit_offset(
        &self,
        partition: usize,
        offset: u64,
    ) -> impl Future<Output = Result> + Send + use<> {
        let slot = self
            .find_slot(TopicPartition { topic: self.subscription.topics[0].0.as_str(), partition });
        self.send_commit(Location::caller(), slot.map(|slot| self.make_commit([(slot, offset)])))
    }

    /// Returns the partitions that the consumer owned in its latest poll. It makes no call.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        let partitions = self.connection.read_model(|broker| {
            let slots = broker.find_assignment(self.connection.id)?.list_owned();
            Some(slots.map(|slot| self.subscription.get_partition(slot)).collect())
        });
        partitions.unwrap_or_default()
    }

    /// Makes `offset` the next to be read in `partition`, and discards what was fetched or stored for it.
    /// It makes no call, and commits nothing. Fails with [`Error::Rebalanced`] unless the consumer owns
    /// the partition.
    pub fn seek(&self, partition: TopicPartition, offset: u64) -> Result {
        let (slot, mut state) = (self.find_slot(partition)?, lock(&self.state));
        let assignment = self.connection.read_model(|broker| {
            let assignment = broker.find_assignment(self.connection.id)?;
            assignment.owned_since.get(slot)?.map(|_| assignment.merge_positions(&state.positions))
        });
        state.adopt_positions(assignment.ok_or(Error::Rebalanced)?);
        state.seek(slot, offset);
        Ok(())
    }

    pub(super) fn find_slot(&self, partition: TopicPartition) -> Result<usize> {
        self.subscription.find_slot(partition).ok_or_else(|| {
            Error::other(format_args!(
                "the consumer's topics have no partition {} of `{}`",
                partition.partition, partition.topic
            ))
        })
    }

    pub(super) fn make_commit(
        &self,
        offsets: impl IntoIterator<Item = (usize, u64)>,
    ) -> OffsetCommit {
        let generation = self.connection.read_model(|broker| {
            Some(broker.find_assignment(self.connection.id)?.positions.generation)
        });
        OffsetCommit {
            consumer: self.connection.id,
            subscription: Arc::clone(&self.subscription),
            generation: generation.unwrap_or_default(),
            offsets: offsets.into_iter().collect(),
        }
    }

    pub(in crate::api) fn make_batch_commit<'a, T: 'a>(
        &self,
        records: impl IntoIterator<Item = &'a Record<T>>,
    ) -> Result<OffsetCommit> {
        let mut offsets = SmallVec::<[(usize, u64); 1]>::new();
        for record in records {
            let slot = self.find_slot(record.topic_partition())?;
            match offsets.iter_mut().find(|entry| entry.0 == slot) {
                Some(entry) => entry.1 = entry.1.max(record.offset + 1),
                None => offsets.push((slot, record.offset + 1)),
            }
        }
        Ok(self.make_commit(offsets))
    }

    /// A `duplicate` fault stands for a redelivery, and Kafka redelivers no record whose offset is
    /// committed with its output. After an abort, a seek or a rebalance redelivers it.
    pub(in crate::api) fn cancel_duplicates(&self, commit: &OffsetCommit) {
        let mut state = lock(&self.state);
        if state.is_duplicated {
            for &(slot, offset) in &commit.offsets {
                state.positions.positions[slot] = offset.max(state.positions.positions[slot]);
            }
        }
    }

    pub(super) fn send_commit(
        &self,
        source: Source,
        commit: Result<OffsetCommit>,
    ) -> impl Future<Output = Result> + Send + use<> {
        let connection = self.connection;
        async move {
            match commit? {
                commit if commit.offsets.is_empty() => Ok(()),
                commit => check_reply(take_response(
                    connection.send_request(source, Request::Commit(commit)).await?,
                )),
            }
        }
    }

    /// Waits, within a poll, until `predicate` holds.
    pub(super) async fn wait_until(&self, predicate: impl Fn(&ConsumerState) -> bool) {
        poll_fn(|context| {
            let mut state = lock(&self.state);
            if predicate(&state) {
                return Poll::Ready(());
            }
            state.poll_waker = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}
