//! Predicts the timers that an event loop hides behind its earliest one. A jump that passes such a timer
//! makes it late, which slows down a loop and has a scheduler drop a job as missed.

use std::time::Duration;

use crashpoint_core::Time;
use rustc_hash::FxHashMap;

use super::listed_timers::ListedTimer;
use super::pacing::{DAY, HOUR, MINUTE};

/// A jump ends this long after a job may be due. The job's timer has then expired, whatever its rounding,
/// and it is within the shortest usual grace time, which is APScheduler's second.
pub const JOB_DELAY: Duration = Duration::from_millis(400);
/// The calls of a site within this interval are one round.
const MIN_PERIOD: Duration = Duration::from_millis(100);
/// Each origin adds about a hundred jumps to the reference.
const MAX_ORIGIN_COUNT: usize = 8;

#[derive(Default)]
pub struct HiddenTimers {
    /// By call site.
    rounds: FxHashMap<u64, Round>,
    /// The latest times at which a program may have scheduled a job, in order.
    origins: Vec<Time>,
}

struct Round {
    started_at: Time,
    /// Unknown in the first round.
    period: Option<Duration>,
}

impl HiddenTimers {
    /// Records a call of `site` at `now`. The latest jump started at `jumped_at`.
    pub fn record_call(&mut self, site: u64, now: Time, jumped_at: Time) {
        let round = self.rounds.entry(site).or_insert(Round { started_at: now, period: None });
        let gap = now - round.started_at;
        if gap >= MIN_PERIOD {
            // A jump can only have made the gap longer.
            let limit = round.period.filter(|_| jumped_at >= round.started_at);
            *round = Round { started_at: now, period: Some(gap.min(limit.unwrap_or(gap))) };
        }
    }

    /// Lists a timer for the next round of each call that has recurred, unless that is overdue at `now`.
    pub fn list_rounds(&self, now: Time) -> impl Iterator<Item = ListedTimer> {
        self.rounds.values().filter_map(move |round| {
            let duration = round.period?;
            let deadline = round.started_at + duration;
            (deadline > now).then_some(ListedTimer { deadline, duration, is_session: false })
        })
    }

    /// Records a start of a program or a change at `now`, from which a job's delay may count.
    pub fn record_origin(&mut self, now: Time) {
        if self.origins.last().is_some_and(|origin| now - *origin < JOB_DELAY / 2) {
            return;
        }
        if self.origins.len() == MAX_ORIGIN_COUNT {
            self.origins.remove(0);
        }
        self.origins.push(now);
    }

    /// Returns the first time after `start` at which a job may have just become due: a whole number of
    /// minutes after an origin in its first hour, of hours in its first day, or else of days.
    pub fn find_next_job(&self, start: Time) -> Option<Time> {
        let find_after = |origin: &Time| {
            let first = *origin + JOB_DELAY;
            let elapsed = start.max(first) - first;
            let unit = match elapsed {
                _ if elapsed < HOUR => MINUTE,
                _ if elapsed < DAY => HOUR,
                _ => DAY,
            };
            first + unit * (elapsed.div_duration_f64(unit) as u32 + 1)
        };
        self.origins.iter().map(find_after).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_time(seconds: u64) -> Time {
        Time(seconds * 1_000_000)
    }

    #[test]
    fn only_a_gap_with_no_jump_lengthens_a_period() {
        let mut timers = HiddenTimers::default();
        let deadlines = [(1, 0), (11, 0), (40, 15), (70, 15)].map(|(now, jumped_at)| {
            timers.record_call(7, make_time(now), make_time(jumped_at));
            timers.list_rounds(make_time(now)).next().map(|timer| timer.deadline)
        });
        assert_eq!(deadlines, [None, Some(21), Some(50), Some(100)].map(|at| at.map(make_time)));
        assert_eq!(timers.list_rounds(make_time(100)).count(), 0);
    }

    #[test]
    fn jobs_are_expected_at_whole_minutes_then_hours_then_days() {
        let mut timers = HiddenTimers::default();
        timers.record_origin(make_time(7));
        let times = [7, 68, 3_608, 86_408].map(|start| timers.find_next_job(make_time(start)));
        assert_eq!(times, [67, 127, 7_207, 172_807].map(|at| Some(make_time(at) + JOB_DELAY)));
    }
}
