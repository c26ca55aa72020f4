//! Finds the jump that may have caused what a process does. The process can sleep in between, as for a
//! grace period, and no timer says which loop it belongs to.

use crashpoint_core::Time;

use super::SuspectJump;
use super::listed_timers::{LISTED_PERIOD, ListedTimer, MARGIN};

#[derive(Default)]
pub struct ProcessJumps {
    /// The start and the end of each jump since the last change.
    history: Vec<(Time, Time)>,
    /// The cause of whatever happens shortly after its `changed_at`.
    latest: Option<SuspectJump>,
    /// A fault was in progress during the latest jump.
    pub is_in_stall: bool,
}

impl ProcessJumps {
    pub fn record_jump(&mut self, start: Time, end: Time, is_in_stall: bool) {
        // It may pass a sleep that the previous jump has caused.
        let previous_start = self.history.last().map_or(start, |jump| jump.0);
        self.latest =
            Some(SuspectJump { start: previous_start, ..make_suspect((start, end), end) });
        self.history.push((start, end));
        self.is_in_stall = is_in_stall;
    }

    /// Records that `timer`, which no jump has passed, fires.
    pub fn record_timer(&mut self, timer: ListedTimer) {
        // A shorter one is the rest of a timer that a jump has stopped ahead of.
        if timer.duration <= MARGIN + LISTED_PERIOD {
            return;
        }
        let set_at =
            Time::default() + (timer.deadline - Time::default()).saturating_sub(timer.duration);
        let count = self.history.partition_point(|jump| jump.1 <= set_at);
        if let Some(jump) = self.history[..count].last().filter(|jump| is_recent(jump.1, set_at)) {
            self.latest = Some(make_suspect(*jump, timer.deadline));
        }
    }

    pub fn clear_history(&mut self) {
        self.history.clear();
    }

    /// Returns the jump that may have caused what happens at `now`.
    pub fn find_cause(&self, now: Time) -> Option<SuspectJump> {
        let jump = self.latest.filter(|jump| is_recent(jump.changed_at, now))?;
        Some(SuspectJump { changed_at: now, ..jump })
    }
}

fn is_recent(time: Time, now: Time) -> bool {
    now <= time + 2 * LISTED_PERIOD
}

fn make_suspect((start, end): (Time, Time), changed_at: Time) -> SuspectJump {
    let duration = end - start;
    let round_count = duration.div_duration_f64(LISTED_PERIOD) as u64;
    SuspectJump { start, duration, round_count, changed_at, has_new_outcome: false }
}
