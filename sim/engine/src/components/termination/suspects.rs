//! Records changes, and attributes each to the jump that it directly follows, if there is one.

use crashpoint_core::{Digest, Time};

use super::{
    EXTERNAL, IdleSignature, Precision, SuspectJump, Termination, TimerKey, get_period_micros,
};

impl Termination {
    /// Records a fault, or a change to rows that an invariant reads.
    pub fn record_change(&mut self, now: Time) {
        self.record_unconfirmed_change(now);
        self.confirm_suspect();
    }

    /// Records a change to rows that an invariant reads.
    pub fn record_visible_change(&mut self, now: Time) {
        self.record_change(now);
        self.record_session_change(now);
        self.record_effect();
        self.hidden_timers.record_origin(now);
        (self.report.last_visible_change_at, self.awaits_late_work) = (now, false);
        if let Some(interruption) = &mut self.report.interruption {
            interruption.has_visible_change = true;
        }
    }

    /// Records a change that may depend on a session, such as one to a broker.
    pub fn record_session_change(&mut self, now: Time) {
        if let Some(interruption) = &mut self.report.interruption {
            interruption.last_change_at = Some(now);
        }
    }

    /// Records a call that is not a repeat. If it follows a jump, that is reported only once
    /// [`confirm_suspect`](Self::confirm_suspect) is called.
    pub fn record_unconfirmed_change(&mut self, now: Time) {
        self.report.has_spontaneous_change |= self.is_repeating;
        if self.is_repeating && self.pacing.precision >= Precision::High {
            self.calendar.record_job(now, self.follows_silent_round);
        }
        self.record_possible_result(now);
        self.jumps_before_timers.clear();
        self.reset_jumps(now);
    }

    /// Records an event that a jump may have caused, and that may cause the next change.
    pub fn record_possible_result(&mut self, now: Time) {
        if let Some(window) = self.pacing.windows.last() {
            self.report.has_change_in_window |= (window.start..=window.end).contains(&now);
        }
        self.unconfirmed_suspect = self.find_recent_jump(now).or(self.unconfirmed_suspect);
    }

    pub fn confirm_suspect(&mut self) {
        if let Some((suspect, site)) = self.unconfirmed_suspect.take() {
            self.report.suspects.push(suspect);
            let shape = Digest::of(&site);
            self.report.add_signature(IdleSignature { magnitude: 0, shape, values: shape });
        }
    }

    /// Records a new call that has an effect, or that tells its caller something new.
    pub fn record_effect(&mut self) {
        let (unconfirmed, jumped_at) = (self.unconfirmed_suspect.as_mut(), self.jumped_at);
        let latest = unconfirmed.map(|entry| &mut entry.0).or(self.report.suspects.last_mut());
        if let Some(jump) = latest.filter(|jump| jump.changed_at >= jumped_at) {
            jump.has_new_outcome = true;
        }
    }

    /// Records that the timer `key` is set. A loop may sleep between seeing a deadline and acting on it.
    pub fn record_timer_start(&mut self, key: TimerKey, now: Time) {
        if (self.has_postponed || self.unconfirmed_suspect.is_some())
            && self.get_current_loop(key).is_none()
            && let Some(jump) = self.unconfirmed_suspect.or_else(|| self.find_recent_jump(now))
        {
            self.jumps_before_timers.insert(key, jump);
        }
    }

    /// If the timer `key`, which fires at `now`, was set directly after a jump, has the next change follow that jump.
    pub(super) fn resume_suspect(&mut self, key: TimerKey, now: Time) {
        if !self.jumps_before_timers.is_empty()
            && let Some((jump, site)) = self.jumps_before_timers.remove(&key)
        {
            self.unconfirmed_suspect = Some((SuspectJump { changed_at: now, ..jump }, site));
        }
    }

    /// Returns the latest postponement whose loop has not completed two rounds since, and the site of that loop.
    fn find_recent_jump(&self, now: Time) -> Option<(SuspectJump, u32)> {
        if !self.has_postponed {
            return None;
        }
        if self.listed_timers.is_some() {
            return self.process_jumps.find_cause(now).map(|jump| (jump, EXTERNAL.site));
        }
        let postponements = self.loops.iter().filter_map(|(key, state)| {
            let (start, end) = state.skipped.filter(|(start, _)| *start >= self.changed_at)?;
            let is_recent = start <= now && now <= end + 2 * state.period;
            is_recent.then_some((start, end, key.site, get_period_micros(state)))
        });
        let (start, end, site, period) = postponements.max()?;
        let (duration, round_count) = (end - start, (end.0 - start.0) / period);
        Some((
            SuspectJump { start, duration, round_count, changed_at: now, has_new_outcome: false },
            site,
        ))
    }
}
