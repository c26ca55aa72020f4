//! Chooses the end of each jump, and decides when there have been enough.

use std::time::Duration;

use crashpoint_core::Time;

use super::listed_timers::{MIN_PERIODS_PER_JUMP, TimerLimits};
use super::pacing::{COUNTING_START, DAY, DAY_AND_MARGIN, HOUR, MINUTE, MONTH_AND_MARGIN, WEEK};
use super::{Jump, MIN_EXTERNAL_ROUNDS, Precision, Schedule, Termination, Trigger};

/// The limit on jumps in the first week from [`Precision::High`] on, and in an extended run.
const MAX_EXTENDED_JUMPS: u32 = 250_000;
/// During a fault that loses requests, the reference skips no round of a loop with a longer period.
const MAX_RETRY_TIMER: Duration = Duration::from_millis(900);
/// During such a fault, a timer that an event loop hides is late by at most this duration.
const MAX_LISTED_RETRY_JUMP: Duration = Duration::from_secs(3);

impl Termination {
    /// Plans a jump from `start`. Returns false if the run is over instead.
    pub(super) fn plan_jump(
        &mut self,
        start: Time,
        pending: impl Iterator<Item = Schedule>,
    ) -> bool {
        let (idle, idle_since) = (start - self.changed_at, *self.idle_since.get_or_insert(start));
        let horizon = self.get_horizon() + (self.horizon_start - self.changed_at);
        let (mut barrier, mut is_fixed, mut has_one_off) = (None::<Time>, false, false);
        for event in pending.filter(|event| self.is_barrier(*event)) {
            barrier = Some(barrier.map_or(event.at, |known| known.min(event.at)));
            has_one_off |= matches!(event.trigger, Trigger::OneOff);
            // A timer that an idle loop has set, such as a lease, may be renewed for ever.
            is_fixed |= match event.trigger {
                Trigger::Timer { duration, .. } => event.due_at < idle_since + duration,
                _ => true,
            };
        }
        self.jump_count += u32::from(
            !is_fixed && start >= self.pacing.min_end && !self.pacing.is_in_window(start),
        );
        let min_idle = match (self.pacing.has_checked_horizon, self.pacing.observes_first_day) {
            (false, _) => WEEK,
            (true, true) => DAY_AND_MARGIN,
            (true, false) => Duration::ZERO,
        };
        let is_exhausted = match self.pacing.precision {
            _ if self.is_extended() => self.jump_count > MAX_EXTENDED_JUMPS,
            Precision::High | Precision::Full if idle < min_idle => {
                self.jump_count > MAX_EXTENDED_JUMPS
            }
            precision => self.jump_count > precision.get_max_jump_count(),
        };
        if !is_fixed && (is_exhausted || idle >= horizon) {
            self.report.observed_for = Some(idle.min(self.get_horizon()));
            return false;
        }
        let unlimited = self.choose_target(start, barrier, self.changed_at + horizon);
        let mut target = self.pacing.limit_jump(start, unlimited);
        let duration = target - start;
        let mut max_reached = duration / MIN_PERIODS_PER_JUMP;
        let mut max_passed = max_reached.min(idle / self.pacing.precision.get_exact_round_count());
        if target == unlimited && barrier.is_none() && idle >= MINUTE * MIN_EXTERNAL_ROUNDS {
            // The reference's jumps last a minute for a day. A margin ahead of each slower timer, such as that
            // of a Node.js server, would quadruple its rounds.
            max_reached = max_reached.max(MINUTE);
        }
        if self.pacing.precision >= Precision::High
            && self.calls.has_loss
            && has_one_off
            && idle < 2 * HOUR
        {
            // A limit on attempts must be reached as in exact time. The wait between two attempts may consist
            // of short sleeps, or be hidden behind the faster timer of an event loop.
            let limit =
                if self.listed_timers.is_some() { MAX_LISTED_RETRY_JUMP } else { MAX_RETRY_TIMER };
            (target, max_passed) = (target.min(start + limit), max_passed.min(MAX_RETRY_TIMER));
        }
        if self.is_aligned() {
            let is_at_job;
            (target, is_at_job) =
                self.calendar.align_jump(start, target, self.listed_timers.is_some());
            self.jump_count = self.jump_count.saturating_sub(is_at_job.into());
            let hidden_job =
                self.listed_timers.as_ref().and(self.hidden_timers.find_next_job(start));
            target = target.min(hidden_job.unwrap_or(target));
        }
        let timer_limits = TimerLimits { max_passed, max_reached };
        self.jump = Jump {
            start,
            target,
            duration,
            timer_limits,
            barrier,
            previous_start: self.jump.start,
        };
        true
    }

    /// Returns the end of a jump from `start`, before windows and the calendar shorten it.
    fn choose_target(&self, start: Time, barrier: Option<Time>, horizon_end: Time) -> Time {
        let idle = start - self.changed_at;
        let mut target = barrier.unwrap_or(horizon_end);
        if self.depends_on_clock() {
            // The barrier is approached in steps, so that a deadline just before it is seen in time.
            let limit = barrier.map_or(target - start, |barrier| (barrier - start) * 3 / 4);
            // Periodic calls postpone the horizon, which must not let the jumps grow without limit.
            let idle = if barrier.is_some() { idle } else { idle.min(self.get_horizon()) };
            target = start + self.pacing.precision.get_jump_duration(idle).min(limit);
        }
        // Any loop that can read `SystemTime` may have a monthly job.
        let grace_horizon =
            if self.pacing.assumes_clock_reads { MONTH_AND_MARGIN } else { WEEK + DAY };
        if self.is_extended() && self.may_read_clock() && idle < grace_horizon {
            // Work may be accepted only shortly after it is due, as with a scheduler's grace time.
            target = target.min(start + MINUTE);
        }
        if self.is_aligned() && self.calendar.needs_every_day() && idle < COUNTING_START {
            target = target.min(start + DAY);
        }
        target
    }
}
