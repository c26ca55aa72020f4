//! The termination rule: when a cluster with polling loops has finished, and which rounds are skipped.
//!
//! The rule predicts nothing. After a change, each loop executes a number of rounds in exact time.
//! A loop that has done so without causing another change is *idle*, and its timer is postponed by
//! whole periods. The postponements form *jumps* of growing duration, and every loop executes a
//! round after each. A jump never passes an event that is not the timer of an idle loop. The run
//! ends when a jump reaches the [`HORIZON`].
//!
//! A change that directly follows a jump is reported as a [`SuspectJump`], so that the caller can execute
//! the run again with that interval in exact time.

mod audited_calls;
mod calendar;
mod external;
mod heartbeats;
mod hidden_timers;
mod listed_timers;
mod pacing;
mod planning;
mod process_jumps;
mod report;
mod schedule;
mod schedulers;
mod suspects;
#[cfg(test)]
mod tests;

use std::time::Duration;

use audited_calls::AuditedCalls;
use calendar::Calendar;
use crashpoint_core::{Digest, Time};
pub use external::ProcessRole;
use hidden_timers::HiddenTimers;
use listed_timers::TimerLimits;
pub use listed_timers::{ListedTimer, MAX_SESSION_JUMP};
use pacing::{DAY, DAY_AND_MARGIN, MONTH_AND_MARGIN};
pub use pacing::{HORIZON, Pacing, Precision, Window};
use process_jumps::ProcessJumps;
pub use report::{IdleReport, IdleSignature, Interruption, SuspectJump};
use rustc_hash::FxHashMap;
pub use schedule::{Schedule, TimerKey, TimerKind, Trigger};

/// From [`Precision::High`] on, a loop with a plain sleep runs in exact time for at least this long.
const DEFAULT_QUIET_HORIZON: Duration = Duration::from_secs(300);
/// Before work is called lost, such a loop runs in exact time for this many rounds, or at most 25 hours, or
/// 32 days if a clock is read.
const EXTENDED_ROUNDS: u32 = 100_000;
/// The same for an `every` loop whose inputs have not changed. Only a counter in memory can make it act, and
/// this covers an hour of rounds of a second.
const EXTENDED_UNCHANGED_ROUNDS: u32 = 4_096;
/// After this time with no change, each idle poll is a point again. A run of programs ends a day later.
const LONG_IDLE: Duration = DAY.saturating_mul(400);
const LISTED_LONG_IDLE: Duration = DAY.saturating_mul(7);
/// External timers share one key, so its count must cover several different timers.
const MIN_EXTERNAL_ROUNDS: u32 = 32;
/// An external timer that makes no call may be an interval, which fires once for each period that a jump
/// skips. So the horizon is at most this many of its periods for each jump that is allowed.
const EXTERNAL_PERIODS_PER_JUMP: u32 = 256;
/// After this many changes that follow jumps, a run stops so that one of them can be checked.
const MAX_SUSPECTS: usize = 16;
/// An event loop lists only its earliest timer, so each round of a slower one behind it can be a suspect.
const MAX_LISTED_SUSPECTS: usize = 128;
const MAX_DEADLINES: usize = 1_000;

/// Stands for all the timers that only the back end knows.
const EXTERNAL: TimerKey = TimerKey { site: 0, instance: 0 };
const EXTERNAL_TRIGGER: Trigger =
    Trigger::Timer { key: EXTERNAL, duration: Duration::ZERO, kind: TimerKind::Plain };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Fire,
    Postpone(Time),
    Stop,
}

#[derive(Default)]
struct Loop {
    /// The value of `Termination::generation` for which the counts hold.
    generation: u64,
    round_count: u32,
    max_duration: Duration,
    fired_at: Time,
    period: Duration,
    /// Its rounds write, or call a node: it may be a heartbeat that other loops check.
    writes: bool,
    /// Its calls keep differing, though they are no longer new: it is a heartbeat or a batch job.
    varies: bool,
    /// It is the deadline of a service, which checks no lease.
    is_service: bool,
    /// Some round of it, in any generation, has made no call or has read the wall clock.
    may_be_scheduler: bool,
    /// The calls of its latest round, as in [`IdleSignature`].
    shape: u64,
    values: u64,
    /// When it last fired at the end of a postponement.
    resumed_at: Option<Time>,
    /// The start and the end of its latest postponement.
    skipped: Option<(Time, Time)>,
}

#[derive(Clone, Copy, Default)]
struct Jump {
    start: Time,
    target: Time,
    /// Its duration before it was aligned to the calendar.
    duration: Duration,
    timer_limits: TimerLimits,
    /// The earliest event that it must not pass.
    barrier: Option<Time>,
    /// The start of the previous jump. A loop that has not fired since is not postponed.
    previous_start: Time,
}

#[derive(Default)]
pub struct Termination {
    /// The pending external timers, if the back end lists them.
    pub listed_timers: Option<Vec<ListedTimer>>,
    pub calls: AuditedCalls,
    pacing: Pacing,
    quiet_horizon: Option<Duration>,
    loops: FxHashMap<TimerKey, Loop>,
    /// Counts the changes.
    generation: u64,
    changed_at: Time,
    /// The horizon starts at this time, if that is after `changed_at`.
    horizon_start: Time,
    /// When a timer that is not idle last fired. It may have changed a node's memory.
    active_at: Time,
    /// When the first jump since the last change was planned.
    idle_since: Option<Time>,
    /// A node or a statement has read a clock since the last change.
    reads_clock: bool,
    /// The deadline of a service has fired since the last change.
    has_service_timer: bool,
    jump: Jump,
    jump_count: u32,
    /// The start of the latest postponement.
    jumped_at: Time,
    /// No jump passes a listed timer that is due before this time.
    exact_until: Time,
    /// When a run of processes ends, once it has made its last jump.
    final_round_end: Option<Time>,
    /// That run continues to a later horizon, until rows that an invariant reads change.
    awaits_late_work: bool,
    /// A task that no timer of the engine woke has made a repeated call.
    has_external_calls: bool,
    has_postponed: bool,
    needs_restore: bool,
    /// The latest timer started the second or a later round of its loop.
    is_repeating: bool,
    /// The previous round of that loop made no call.
    follows_silent_round: bool,
    /// The latest jump, with the site of its loop, if only periodic calls have followed it.
    unconfirmed_suspect: Option<(SuspectJump, u32)>,
    /// For each new timer that was set directly after a jump, that jump. A change after the timer makes it a suspect.
    jumps_before_timers: FxHashMap<TimerKey, (SuspectJump, u32)>,
    calendar: Calendar,
    hidden_timers: HiddenTimers,
    process_jumps: ProcessJumps,
    /// By [`ProcessRole`], whether an exit has been examined as a possible result of a jump.
    has_recorded_exit: [bool; 2],
    report: IdleReport,
}

impl Termination {
    pub fn new(pacing: Pacing, quiet_horizon: Option<Duration>) -> Self {
        Self { pacing, quiet_horizon, ..Self::default() }
    }

    pub fn allows_parking(&self) -> bool {
        self.pacing.precision == Precision::Fast
            && !self.pacing.assumes_clock_reads
            && !self.pacing.prevents_parking
    }

    pub fn is_reference(&self) -> bool {
        self.pacing.precision == Precision::Full
    }

    pub fn ends_at_violation(&self) -> bool {
        self.pacing.ends_at_violation
    }

    /// Whether there has been a jump since the last change.
    pub fn has_jumped(&self) -> bool {
        self.has_postponed
    }

    /// Whether the last change is older at `now` than the usual retention and grace periods that a run can reach.
    pub fn is_long_idle(&self, now: Time) -> bool {
        now - self.changed_at
            >= if self.listed_timers.is_some() { LISTED_LONG_IDLE } else { LONG_IDLE }
    }

    pub fn get_last_change_time(&self) -> Time {
        self.changed_at
    }

    /// Whether so many changes have followed jumps that the run is unlikely to end.
    pub fn has_too_many_suspects(&self) -> bool {
        let max_count = match self.listed_timers {
            _ if self.pacing.allows_many_deadlines => MAX_DEADLINES,
            Some(_) => MAX_LISTED_SUSPECTS,
            None => MAX_SUSPECTS,
        };
        self.report.suspects.len() > max_count
    }

    /// `behavior` is a digest of what the run did.
    pub fn into_report(mut self, behavior: u64) -> IdleReport {
        // What a deadline finds depends on the earlier calls, which no idle round may show.
        if self.report.samples_clock {
            let values = self.report.signatures.iter_mut().map(|signature| &mut signature.values);
            values.for_each(|values| *values ^= behavior);
        }
        self.report.signatures.extend(self.calls.list_signatures());
        IdleReport {
            last_change_at: self.changed_at,
            has_too_many_suspects: self.has_too_many_suspects(),
            ..self.report
        }
    }

    pub fn record_clock_read(&mut self) {
        self.reads_clock = true;
    }

    /// Records a repeated call in the round that the timer `key` started.
    pub fn record_repeated_call(&mut self, key: TimerKey, shape: u64, values: u64, writes: bool) {
        if let Some(state) = self.loops.get_mut(&key) {
            // A Bloom filter, so that the number of calls at one site makes no difference.
            state.shape |=
                [0, 6, 12].iter().fold(0, |bits, shift| bits | 1 << (shape >> shift & 63));
            state.values = state.values.wrapping_add(values);
            state.writes |= writes;
        }
    }

    /// Records that such a call differs from the earlier ones.
    pub fn record_varying_call(&mut self, key: TimerKey) {
        self.loops.entry(key).and_modify(|state| state.varies = true);
    }

    /// Records that the loop of `key` does not execute its rounds during `duration`. With `is_final`,
    /// nothing but idle loops is pending.
    pub fn record_skipped_rounds(&mut self, key: TimerKey, duration: Duration, is_final: bool) {
        let Some(state) = self.loops.get(&key) else { return };
        let round_count = duration.as_micros() / state.period.as_micros().max(1);
        let max_count = Precision::Full.get_exact_round_count().into();
        if let Some(magnitude) = round_count.min(max_count).checked_ilog(4) {
            self.calls.record_jump(magnitude);
            let shape = Digest::of(&(key.site, state.shape, is_final));
            self.report.add_signature(IdleSignature {
                magnitude,
                shape,
                values: Digest::of(&(shape, state.values)),
            });
        }
    }

    fn reset_jumps(&mut self, now: Time) {
        self.generation += 1;
        self.calls.clear_polls();
        self.process_jumps.clear_history();
        self.needs_restore |= std::mem::take(&mut self.has_postponed);
        (self.changed_at, self.active_at, self.idle_since) = (now, now, None);
        (self.jump, self.jump_count, self.final_round_end) = (Jump::default(), 0, None);
        (self.reads_clock, self.has_service_timer) = (false, false);
        (self.is_repeating, self.has_external_calls) = (false, false);
    }

    /// Whether a change has ended a jump, so that each pending event must be passed to `restore`.
    pub fn take_restore_request(&mut self) -> bool {
        std::mem::take(&mut self.needs_restore)
    }

    /// Moves a postponed event back to the first round of its loop that is not before `now`.
    pub fn restore(&self, schedule: &mut Schedule, now: Time) {
        if let (Trigger::Timer { key, .. }, true) =
            (schedule.trigger, schedule.at != schedule.due_at)
        {
            let period = get_period_micros(&self.loops[&key]);
            let delay = now.0.saturating_sub(schedule.due_at.0).next_multiple_of(period);
            schedule.at = schedule.at.min(Time(schedule.due_at.0 + delay));
        }
    }

    /// Records that the event of `schedule` fires at `now`.
    pub fn record_event(&mut self, schedule: Schedule, now: Time) {
        match schedule.trigger {
            Trigger::OneOff => self.reset_jumps(now),
            Trigger::Leg(key) => self.has_external_calls |= key.is_none(),
            Trigger::Timer { key, duration, kind } => {
                self.resume_suspect(key, now);
                if !self.loops.contains_key(&key) {
                    self.report.last_timeout_at = now;
                    self.reset_jumps(now);
                } else if !self.is_repeat(schedule) {
                    (self.active_at, self.jump_count, self.idle_since) = (now, 0, None);
                    if self.has_postponed && !self.depends_on_clock() {
                        // With no clock, the rounds that were skipped cannot matter to this one.
                        self.loops.values_mut().for_each(|state| state.skipped = None);
                    }
                }
                let state = self.loops.entry(key).or_default();
                if state.generation != self.generation {
                    let (generation, may_be_scheduler) = (self.generation, state.may_be_scheduler);
                    *state =
                        Loop { generation, fired_at: now, may_be_scheduler, ..Loop::default() };
                }
                state.period = duration.max(schedule.due_at - state.fired_at);
                state.max_duration = state.max_duration.max(duration);
                self.follows_silent_round =
                    state.shape == 0 && key != EXTERNAL && kind != TimerKind::Service;
                state.may_be_scheduler |= self.follows_silent_round && state.round_count > 1;
                (state.fired_at, state.shape, state.values) = (now, 0, 0);
                if schedule.at != schedule.due_at {
                    state.resumed_at = Some(now);
                }
                state.round_count = state.round_count.saturating_add(1);
                state.is_service = kind == TimerKind::Service;
                state.writes |= state.is_service;
                self.is_repeating = state.round_count > 1;
                self.has_service_timer |= state.is_service;
            }
        }
    }

    fn get_current_loop(&self, key: TimerKey) -> Option<&Loop> {
        self.loops.get(&key).filter(|state| state.generation == self.generation)
    }

    fn has_enough_rounds(&self, key: TimerKey) -> bool {
        let min_count = if key == EXTERNAL { MIN_EXTERNAL_ROUNDS } else { 0 };
        let count = self.pacing.precision.get_exact_round_count().max(min_count);
        self.get_current_loop(key).is_some_and(|state| state.round_count >= count)
    }

    /// Whether the event is a timer like those that its loop has already completed often enough.
    fn is_repeat(&self, schedule: Schedule) -> bool {
        let Trigger::Timer { key, duration, .. } = schedule.trigger else { return false };
        // The margin allows for jitter, and is less than the factor of an exponential backoff.
        self.has_enough_rounds(key) && duration * 2 <= self.loops[&key].max_duration * 3
    }

    fn may_read_clock(&self) -> bool {
        self.reads_clock || self.pacing.assumes_clock_reads
    }

    fn depends_on_clock(&self) -> bool {
        self.may_read_clock() || self.has_service_timer
    }

    /// Whether jumps end at the times of cron jobs.
    fn is_aligned(&self) -> bool {
        self.pacing.precision >= Precision::High && self.depends_on_clock()
    }

    fn get_horizon(&self) -> Duration {
        if let Some(timers) = &self.listed_timers {
            let horizon = listed_timers::get_horizon(timers, self.changed_at);
            // Before work is reported as lost, the run covers a deadline of a month.
            return if self.awaits_late_work { horizon.max(MONTH_AND_MARGIN) } else { horizon };
        }
        let is_silent = self.pacing.assumes_clock_reads
            && !self.has_external_calls
            && self.has_enough_rounds(EXTERNAL);
        if !is_silent {
            return HORIZON;
        }
        let period_count = EXTERNAL_PERIODS_PER_JUMP * self.pacing.precision.get_max_jump_count();
        self.loops[&EXTERNAL].period.saturating_mul(period_count).min(HORIZON)
    }

    fn is_extended(&self) -> bool {
        self.pacing.extension.is_some_and(|(start, end)| {
            self.changed_at >= start && self.report.last_visible_change_at <= end
        })
    }

    fn is_idle(&self, schedule: Schedule) -> bool {
        let Trigger::Timer { key, kind, .. } = schedule.trigger else { return false };
        let exact_duration = match (self.pacing.precision, self.quiet_horizon, kind) {
            (Precision::High | Precision::Full, Some(duration), _) => duration,
            (Precision::High | Precision::Full, None, TimerKind::Plain) => DEFAULT_QUIET_HORIZON,
            _ => Duration::ZERO,
        };
        let extended_round_count = match kind {
            TimerKind::Plain => EXTENDED_ROUNDS,
            TimerKind::Unchanged => EXTENDED_UNCHANGED_ROUNDS,
            TimerKind::Service => 0,
        };
        let is_in_extension = || {
            self.loops[&key].round_count < extended_round_count
                && schedule.at - self.changed_at
                    < if self.may_read_clock() { MONTH_AND_MARGIN } else { DAY_AND_MARGIN }
        };
        let is_batch = || schedule.at < self.pacing.batch_end && self.loops[&key].varies;
        self.is_repeat(schedule)
            && !((self.is_extended() || is_batch()) && is_in_extension())
            && self.loops[&key].fired_at >= self.active_at
            && schedule.at - self.changed_at >= exact_duration
    }

    /// Whether a jump must not pass the event.
    fn is_barrier(&self, schedule: Schedule) -> bool {
        match schedule.trigger {
            Trigger::OneOff => true,
            Trigger::Leg(key) => key.is_some_and(|key| !self.has_enough_rounds(key)),
            Trigger::Timer { .. } => !self.is_idle(schedule) && !self.is_past_horizon(schedule),
        }
    }

    /// Whether the event is a later round of a loop, and beyond the horizon. A one-off timer never is.
    fn is_past_horizon(&self, schedule: Schedule) -> bool {
        let Trigger::Timer { key, .. } = schedule.trigger else { return false };
        schedule.at > self.changed_at + self.get_horizon()
            && self.get_current_loop(key).is_some_and(|state| state.round_count > 1)
    }

    /// Decides what to do with `next`, the earliest of the `pending` events.
    pub fn decide<Events: Iterator<Item = Schedule>>(
        &mut self,
        next: Schedule,
        pending: impl Fn() -> Events,
    ) -> Decision {
        let Trigger::Timer { key, .. } = next.trigger else { return Decision::Fire };
        if self.is_past_horizon(next) && !pending().any(|event| self.is_barrier(event)) {
            self.record_skipped_rounds(key, HORIZON, true);
            self.report.observed_for = Some(self.get_horizon());
            return Decision::Stop;
        }
        if next.at != next.due_at || !self.is_idle(next) {
            return Decision::Fire;
        }
        let is_new_jump = next.at >= self.jump.target;
        let last_start = if is_new_jump { self.jump.start } else { self.jump.previous_start };
        let state = &self.loops[&key];
        let awaits_heartbeat =
            || state.writes && pending().any(|event| self.has_resumed_later(event, key));
        if state.fired_at < last_start || awaits_heartbeat() {
            return Decision::Fire;
        }
        if is_new_jump && !self.plan_jump(next.at, pending()) {
            return Decision::Stop;
        }
        let (mut limit, period) = (self.jump.target, get_period_micros(&self.loops[&key]));
        if let Some(barrier) = self.jump.barrier.filter(|_| self.depends_on_clock()) {
            // What the barrier causes must not be taken for a result of the jump.
            limit = limit.min(Time(barrier.0.saturating_sub(period.saturating_mul(3))));
        }
        if self.loops[&key].writes {
            // A heartbeat is as fresh as in exact time whenever a loop that may check it runs.
            let readers = pending().filter(|event| self.may_check_heartbeat(*event, key));
            limit = readers.map(|event| event.at).fold(limit, Time::min);
        }
        if self.is_aligned() {
            limit = self.list_scheduler_rounds(key, next).fold(limit, Time::min);
        }
        let at = Time(next.at.0 + limit.0.saturating_sub(next.at.0) / period * period);
        if at == next.at {
            return Decision::Fire;
        }
        self.record_postponement(key, next.at, at);
        Decision::Postpone(at)
    }

    fn record_postponement(&mut self, key: TimerKey, start: Time, end: Time) {
        self.record_skipped_rounds(key, end - start, self.jump.barrier.is_none());
        let state = self.loops.entry(key).or_default();
        state.skipped = Some((start, end));
        if state.varies
            && state.round_count < EXTENDED_ROUNDS
            && start - self.changed_at < DAY_AND_MARGIN
        {
            self.report.first_batch_jump_at.get_or_insert(start);
        }
        (self.has_postponed, self.jumped_at, self.unconfirmed_suspect) = (true, start, None);
        self.report.first_jump_at.get_or_insert(start);
        self.report.samples_clock |= self.depends_on_clock();
    }
}

fn get_period_micros(state: &Loop) -> u64 {
    (Time::default() + state.period).0.max(1)
}
