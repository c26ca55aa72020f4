//! Gives a loop that may be a cron scheduler the rounds in which it could start a job.

use crashpoint_core::Time;

use super::calendar::{find_first_round, truncate_to_minute};
use super::pacing::{MINUTE, MONTH_AND_MARGIN};
use super::{Schedule, Termination, TimerKey, get_period_micros};

impl Termination {
    /// Records that a node has read its wall clock in the round that the timer `key` started.
    pub fn record_wall_clock_read(&mut self, key: TimerKey) {
        self.loops.entry(key).and_modify(|state| state.may_be_scheduler = true);
    }

    /// Lists the rounds of the loop of `key` that a jump must not skip. `next` is its pending timer.
    pub(super) fn list_scheduler_rounds(
        &self,
        key: TimerKey,
        next: Schedule,
    ) -> impl Iterator<Item = Time> {
        let state = &self.loops[&key];
        let is_scheduler = !state.is_service
            && (state.shape == 0 || state.may_be_scheduler || self.pacing.assumes_schedulers);
        let needs_every_minute = is_scheduler && self.needs_every_minute(next.at);
        let targets = [
            is_scheduler.then_some(self.jump.target),
            needs_every_minute.then(|| state.fired_at + MINUTE),
        ];
        let period = get_period_micros(state);
        targets
            .into_iter()
            .flatten()
            .filter_map(move |target| find_first_round(next.at, period, target))
    }

    /// Returns the latest end of a jump from `now` over madsim's timers, any of which may be a scheduler's.
    pub(super) fn find_external_scheduler_round(&self, now: Time) -> Option<Time> {
        (self.pacing.assumes_schedulers && self.needs_every_minute(now))
            .then(|| truncate_to_minute(now) + MINUTE)
    }

    fn needs_every_minute(&self, time: Time) -> bool {
        self.is_reference() && self.may_read_clock() && time - self.changed_at < MONTH_AND_MARGIN
    }
}
