//! The part of the rule for a back end that has timers of its own: madsim's, or those of processes.

use std::time::Duration;

use crashpoint_core::Time;

use super::listed_timers::{self, ListedTimer, MAX_SESSION_JUMP};
use super::report::Interruption;
use super::schedule::Schedule;
use super::{Decision, EXTERNAL, EXTERNAL_TRIGGER, MIN_EXTERNAL_ROUNDS, Precision, Termination};

/// In a longer jump external timers are postponed even if they have not been seen to repeat. One
/// that never calls the engine would otherwise tick for years of exact time.
const MAX_EXACT_EXTERNAL_JUMP: Duration = Duration::from_secs(600);

/// The position of a process in its program.
#[derive(Clone, Copy)]
pub enum ProcessRole {
    /// The command itself, whose exit restarts the program.
    Main,
    /// A descendant, which the program may replace.
    Worker,
}

impl Termination {
    /// Sets the pending `timers` of processes at `now`. Above the initial precision, it adds those that it predicts.
    pub fn set_listed_timers(&mut self, mut timers: Vec<ListedTimer>, now: Time) {
        if self.pacing.precision > Precision::Fast {
            timers.extend(self.hidden_timers.list_rounds(now));
        }
        self.listed_timers = Some(timers);
    }

    /// Records that a process makes a call at `site`.
    pub fn record_process_call(&mut self, site: u64, now: Time) {
        self.hidden_timers.record_call(site, now, self.jumped_at);
    }

    /// Records that a replica starts at `now`.
    pub fn record_start(&mut self, now: Time) {
        self.hidden_timers.record_origin(now);
    }

    /// Records that one of the external timers fires at `now`.
    pub fn record_external_timer(&mut self, now: Time) {
        let (skipped, period) = self
            .loops
            .get(&EXTERNAL)
            .map_or_else(Default::default, |state| (state.skipped, state.period));
        let was_postponed = self.has_postponed;
        for timer in self.listed_timers.iter().flatten().filter(|timer| timer.deadline == now) {
            self.process_jumps.record_timer(*timer);
            if timer.duration >= listed_timers::LISTED_PERIOD {
                self.exact_until = now + listed_timers::MAX_REMAINDER;
            }
        }
        self.record_event(Schedule::new(now, EXTERNAL_TRIGGER), now);
        let state = self.loops.entry(EXTERNAL).or_default();
        if self.listed_timers.is_some() {
            state.period = listed_timers::LISTED_PERIOD;
        } else if skipped.is_some_and(|(_, end)| end >= now)
            || state.round_count > MIN_EXTERNAL_ROUNDS
        {
            state.period = period;
        }
        // The back end does not say which timer fired, so a late one-off timer must remain a suspect.
        if was_postponed {
            state.skipped = skipped;
        }
    }

    /// Decides how far the back end's clock moves at once from `now`, on its way to `until`. External
    /// timers in that interval all fire at its end.
    pub fn decide_external_jump(
        &mut self,
        now: Time,
        until: Time,
        pending: impl Iterator<Item = Schedule>,
    ) -> Decision {
        let is_idle = self.is_idle(Schedule::new(now, EXTERNAL_TRIGGER));
        let is_new_jump =
            is_idle && now >= self.jump.target && self.loops[&EXTERNAL].fired_at >= self.jump.start;
        if is_new_jump && !self.plan_jump(now, pending) {
            return if self.has_final_round(now, until) { Decision::Fire } else { Decision::Stop };
        }
        let mut end = self.jump.target.min(until);
        if let Some(timers) = &self.listed_timers {
            if timers.iter().any(|timer| timer.deadline < self.exact_until) {
                return Decision::Fire;
            }
            // What follows a barrier would depend on the sessions.
            let keeps_sessions =
                self.jump.barrier.is_some() || self.jump.duration <= MAX_SESSION_JUMP;
            end = listed_timers::limit_jump(timers, self.jump.timer_limits, keeps_sessions, end)
                .unwrap_or(now);
            if timers.iter().any(|timer| timer.is_session && timer.deadline < end) {
                self.report.interruption.get_or_insert(Interruption {
                    start: now,
                    last_change_at: None,
                    has_visible_change: false,
                });
            }
        }
        if is_idle {
            end = self.find_external_scheduler_round(now).map_or(end, |round| round.min(end));
        }
        let min_duration =
            if is_idle { self.loops[&EXTERNAL].period } else { MAX_EXACT_EXTERNAL_JUMP };
        if end - now <= min_duration {
            return Decision::Fire;
        }
        self.record_postponement(EXTERNAL, now, end);
        if self.listed_timers.is_some() {
            self.process_jumps.record_jump(now, end, self.jump.barrier.is_some());
        }
        Decision::Postpone(end)
    }

    /// Returns whether processes have more to do, by `until` or at a timer, in the round after the last jump.
    fn has_final_round(&mut self, now: Time, until: Time) -> bool {
        let Some(timers) = &self.listed_timers else { return false };
        let end = *self.final_round_end.get_or_insert(now + 2 * listed_timers::LISTED_PERIOD);
        timers.iter().map(|timer| timer.deadline).fold(until, Time::min) < end
    }

    /// Whether a run of processes has ended at a horizon that [`wait_for_late_work`](Self::wait_for_late_work) can extend.
    pub fn can_wait_for_late_work(&self) -> bool {
        self.listed_timers.is_some() && !self.awaits_late_work && self.report.observed_for.is_some()
    }

    /// Continues a run that has ended with outstanding work.
    pub fn wait_for_late_work(&mut self) {
        (self.awaits_late_work, self.final_round_end) = (true, None);
    }

    /// Records a call that has been seen before. It is no change, but the run is observed for as long as after one.
    pub fn extend_horizon(&mut self, now: Time) {
        self.horizon_start = now;
    }

    /// Records that a process which started at `started_at` has failed. Returns whether a jump may have
    /// caused that, as by tripping a liveness check. The restart could then repair a loss.
    ///
    /// Only one exit of each [`ProcessRole`] is examined, so that a program which exits periodically still
    /// terminates.
    pub fn record_process_exit(&mut self, now: Time, started_at: Time, role: ProcessRole) -> bool {
        // A window examines the exit of a process that was running during the jump that it replaces.
        let mut windows = self.pacing.windows.iter();
        let is_in_window = windows
            .any(|window| started_at <= window.start && window.start < now && now < window.end);
        // During a stall, the fault explains an exit.
        let is_explained = self.process_jumps.is_in_stall || self.report.interruption.is_some();
        let jump = self
            .process_jumps
            .find_cause(now)
            .filter(|jump| started_at <= jump.start && !is_explained);
        if jump.is_none() && !is_in_window
            || std::mem::replace(&mut self.has_recorded_exit[role as usize], true)
        {
            return false;
        }
        self.report.has_change_in_window |= is_in_window;
        self.report.suspects.extend(jump);
        jump.is_some()
    }
}
