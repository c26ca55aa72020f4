//! Stored offsets, and their automatic commits.

use std::collections::BTreeMap;

use crashpoint_core::Time;
use crashpoint_engine::operations::timers;

use super::offsets::Offsets;
use super::record::Record;
use super::settings::AutoCommit;
use super::state::ConsumerState;
use crate::api::lock;
use crate::error::{Error, Result};

impl Offsets {
    /// Stores the offset after `record` for the next automatic commit, unless the consumer no longer
    /// owns its partition. It makes no call.
    pub fn store<T>(&self, record: &Record<T>) {
        let _ = self.try_store(record);
    }

    /// Like [`store`](Self::store), but fails with [`Error::Rebalanced`] if the consumer no longer owns
    /// the partition, as librdkafka does.
    pub fn try_store<T>(&self, record: &Record<T>) -> Result {
        let (slot, mut state) = (self.find_slot(record.topic_partition())?, lock(&self.state));
        if !state.held.contains(&slot) {
            return Err(Error::Rebalanced);
        }
        if self.settings.auto_commit != AutoCommit::Off {
            state.stored_offsets.insert(slot, record.offset + 1);
            self.schedule_commit(&mut state);
        }
        Ok(())
    }

    /// Stores the offsets of a batch that a poll has just taken, if that is automatic.
    pub(super) fn store_batch(&self, state: &mut ConsumerState) {
        if self.settings.auto_store && self.settings.auto_commit != AutoCommit::Off {
            state
                .stored_offsets
                .extend(state.batch.iter().map(|record| (record.slot, record.offset + 1)));
            self.schedule_commit(state);
        }
    }

    fn schedule_commit(&self, state: &mut ConsumerState) {
        if state.commit_deadline.is_none() {
            let interval = (Time::default() + self.settings.commit_every).0.max(1);
            state.commit_deadline = Some(Time((self.read_clock().0 / interval + 1) * interval));
            if self.settings.auto_commit == AutoCommit::OnTimer {
                let offsets = self.clone();
                self.connection.cx.spawn(async move { offsets.commit_when_due().await });
            }
            state.wake_poll();
        }
    }

    fn read_clock(&self) -> Time {
        self.connection
            .cx
            .enter(|run| timers::read_monotonic_clock(&mut run.engine))
            .unwrap_or_default()
    }

    /// Makes the automatic commits of [`AutoCommit::AtPoll`]. It runs beside a poll, and never completes.
    pub(super) async fn commit_during_poll<T>(&self) -> T {
        if self.settings.auto_commit != AutoCommit::AtPoll {
            return std::future::pending().await;
        }
        loop {
            self.wait_until(|state| state.commit_deadline.is_some()).await;
            self.commit_when_due().await;
        }
    }

    async fn commit_when_due(&self) {
        let Some(deadline) = lock(&self.state).commit_deadline else { return };
        if deadline > self.read_clock() {
            let (cx, delay) = (self.connection.cx, deadline - self.read_clock());
            // A stall longer than the interval lets the commit precede the handling of a record.
            cx.enter(|run| timers::declare_timeout(&mut run.engine, self.settings.commit_every));
            cx.sleep_at(self.source, delay).await;
        }
        for entry in self.take_stored_offsets() {
            self.connection.cx.spawn(self.commit_stored([entry].into()));
        }
    }

    pub(super) fn take_stored_offsets(&self) -> BTreeMap<usize, u64> {
        let mut state = lock(&self.state);
        state.commit_deadline = None;
        std::mem::take(&mut state.stored_offsets)
    }

    /// Makes an automatic commit of `stored`. If it gets no response, it is retried at the next interval.
    pub(super) fn commit_stored(
        &self,
        stored: BTreeMap<usize, u64>,
    ) -> impl Future<Output = ()> + use<> {
        lock(&self.state).sent_offsets.extend(&stored);
        let (offsets, commit) =
            (self.clone(), self.send_commit(self.source, Ok(self.make_commit(stored.clone()))));
        async move {
            let has_failed = matches!(commit.await, Err(Error::NoAnswer(_)));
            let mut state = lock(&offsets.state);
            for (slot, offset) in stored {
                if has_failed && state.sent_offsets.get(&slot) == Some(&offset) && !state.is_closed
                {
                    state.stored_offsets.entry(slot).or_insert(offset);
                    offsets.schedule_commit(&mut state);
                }
            }
        }
    }
}
