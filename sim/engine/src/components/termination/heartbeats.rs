//! Orders the rounds after a jump, so that no loop finds a lease or a heartbeat older than in exact time.
//!
//! Any loop that writes may be a heartbeat. It executes a round before each round of a loop that only reads,
//! or that is slower. Any other loop that writes executes one more round after it.

use super::schedule::{Schedule, TimerKey, Trigger};
use super::{Loop, Termination};

impl Termination {
    /// Whether the loop of `writer` must execute a round just before the event of `schedule`.
    pub(super) fn may_check_heartbeat(&self, schedule: Schedule, writer: TimerKey) -> bool {
        let Trigger::Timer { key, .. } = schedule.trigger else { return false };
        self.get_current_loop(key).is_none_or(|state| {
            !state.writes || !state.is_service && is_slower(state, &self.loops[&writer])
        })
    }

    /// Whether `schedule` is the timer of a heartbeat that was still postponed during the latest round of `writer`.
    pub(super) fn has_resumed_later(&self, schedule: Schedule, writer: TimerKey) -> bool {
        let Trigger::Timer { key, .. } = schedule.trigger else { return false };
        let own = &self.loops[&writer];
        key != writer
            && !own.is_service
            && self.get_current_loop(key).is_some_and(|state| {
                state.writes
                    && !state.is_service
                    && !is_slower(own, state)
                    && state.resumed_at >= Some(own.fired_at)
            })
    }
}

/// The margin allows for jitter.
fn is_slower(state: &Loop, other: &Loop) -> bool {
    state.period * 2 > other.period * 3
}
