//! Ends the reference's jumps at the times at which cron jobs run. Such a job acts only if its loop
//! executes a round in the right minute, and simulated time starts at midnight.

use std::time::Duration;

use crashpoint_core::Time;

use super::hidden_timers::JOB_DELAY;
use super::pacing::{DAY, HOUR, MINUTE, WEEK};

/// The last round at or before this offset is in the same minute, for any period of up to a minute.
const OFFSET_IN_MINUTE: Duration = Duration::from_secs(59);
const MAX_JOB_COUNT: usize = 8;

#[derive(Default)]
pub struct Calendar {
    /// The start of each minute in which an idle loop has caused a change, for different times of day.
    job_times: Vec<Time>,
    /// One of those loops had made no call in its previous round, as a cron scheduler does.
    has_scheduler: bool,
    jump_count: usize,
}

impl Calendar {
    /// Records a change that an idle loop has caused at `now`.
    pub fn record_job(&mut self, now: Time, is_scheduler: bool) {
        let time = truncate_to_minute(now);
        self.job_times.retain(|known| !(time.0 - known.0).is_multiple_of(to_micros(DAY)));
        if self.job_times.len() == MAX_JOB_COUNT {
            self.job_times.remove(0);
        }
        self.job_times.push(time);
        self.has_scheduler |= is_scheduler;
    }

    /// Whether a job may act on one day only, so that no jump should be longer.
    pub fn needs_every_day(&self) -> bool {
        self.has_scheduler
    }

    /// Shortens the jump from `start` to `target`, so that it ends in a job's minute, or else in the first
    /// minute of an hour, or else in any minute. With `fires_at_end`, timers fire at the end of the jump and
    /// not at their last round before it. Also returns whether it ends at a job.
    pub fn align_jump(&mut self, start: Time, target: Time, fires_at_end: bool) -> (Time, bool) {
        let offset = if fires_at_end { JOB_DELAY } else { OFFSET_IN_MINUTE };
        let find_latest = |origin: Time, period: Duration| {
            let elapsed = target.0.checked_sub((origin + offset).0)?;
            Some(Time(target.0 - elapsed % to_micros(period))).filter(|time| *time > start)
        };
        let find_job = |time: &Time| find_latest(*time, WEEK).or_else(|| find_latest(*time, DAY));
        self.jump_count += 1;
        let job_time = if target - start <= DAY {
            self.job_times.iter().filter_map(find_job).min()
        } else {
            // This jump passes every job, so the jobs alternate.
            self.job_times.get(self.jump_count % self.job_times.len().max(1)).and_then(find_job)
        };
        let hour =
            find_latest(Time(0), HOUR).filter(|_| job_time.is_none() || target - start <= HOUR);
        let minute = || find_latest(Time(0), MINUTE);
        let end = job_time.into_iter().chain(hour).min().or_else(minute).unwrap_or(target);
        (end, job_time == Some(end))
    }
}

/// Returns the first round in the minute of `target`, of a loop whose next round is at `next`. A scheduler
/// that compares seconds too acts only in that round.
pub fn find_first_round(next: Time, period_micros: u64, target: Time) -> Option<Time> {
    let minute = truncate_to_minute(target);
    let delay = minute.0.saturating_sub(next.0).next_multiple_of(period_micros);
    (next.0 < minute.0 + period_micros).then_some(Time(next.0 + delay))
}

pub fn truncate_to_minute(time: Time) -> Time {
    Time(time.0 - time.0 % to_micros(MINUTE))
}

fn to_micros(duration: Duration) -> u64 {
    (Time::default() + duration).0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_time(days: u32, hours: u32, minutes: u32, seconds: u64) -> Time {
        Time(0) + DAY * days + HOUR * hours + MINUTE * minutes + Duration::from_secs(seconds)
    }

    #[test]
    fn jump_ends_in_first_minute_of_hour_or_at_end_of_minute() {
        let (mut calendar, start) = (Calendar::default(), make_time(0, 5, 30, 0));
        let targets = [Duration::from_secs(10), MINUTE, HOUR].map(|duration| start + duration);
        assert_eq!(
            targets.map(|target| calendar.align_jump(start, target, false).0),
            [make_time(0, 5, 30, 10), make_time(0, 5, 30, 59), make_time(0, 6, 0, 59)]
        );
    }

    #[test]
    fn jump_ends_at_weekday_and_minute_of_known_job() {
        let (mut calendar, start) = (Calendar::default(), make_time(8, 0, 0, 0));
        calendar.record_job(make_time(0, 2, 17, 3), false);
        assert_eq!(
            [2, 10].map(|days| calendar.align_jump(start, start + DAY * days, true).0),
            [make_time(9, 2, 17, 0), make_time(14, 2, 17, 0)].map(|time| time + JOB_DELAY)
        );
    }
}
