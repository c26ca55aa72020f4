//! The timers of a back end that can list them, as one that supervises processes can.

use std::time::Duration;

use crashpoint_core::Time;

use super::pacing::DAY;

/// The period that is assumed of listed timers. No jump is shorter, and a change within two periods
/// after a jump makes it a suspect.
pub const LISTED_PERIOD: Duration = Duration::from_secs(1);
/// A jump stops this far ahead of a timer that it may not pass, so what the timer causes is no suspect.
pub const MARGIN: Duration = LISTED_PERIOD.saturating_mul(3);
/// A runtime can wake up slightly early, and wait for the rest of a long timer with a short one. So after a
/// long wait, no jump passes a timer that is due within this duration.
pub const MAX_REMAINDER: Duration = Duration::from_millis(20);
/// A jump passes a timer only if it is this many times as long. Jumps grow with the time since the last
/// change, so a one-off timer is never passed, and a slow loop has several rounds in exact time.
pub const MIN_PERIODS_PER_JUMP: u32 = 4;
/// A jump of at most this duration is divided so that heartbeats renew every session. Longer ones start
/// ten minutes after the last change, which is twice Kafka's default `max.poll.interval.ms`.
pub const MAX_SESSION_JUMP: Duration = Duration::from_secs(300);
/// A week and a margin. A fixed-rate timer fires once for each period that is skipped, and in a real
/// process each firing has a cost, which rules out years.
const MIN_HORIZON: Duration = DAY.saturating_mul(8);
/// A longer timer stands for one that never expires.
const MAX_HORIZON: Duration = DAY.saturating_mul(400);

/// A pending timer of the back end.
#[derive(Clone, Copy)]
pub struct ListedTimer {
    /// When it expires.
    pub deadline: Time,
    /// For how long it was set. Zero lets any jump pass it, and `Duration::MAX` none.
    pub duration: Duration,
    /// It ends a session unless a heartbeat renews it, so a jump that passes it is an [`Interruption`](super::Interruption).
    pub is_session: bool,
}

/// What a jump does at a timer, by the timer's duration.
#[derive(Clone, Copy, Default)]
pub struct TimerLimits {
    /// The jump ends at the deadline of a longer timer, whose loop has not had its exact rounds or is too slow to skip.
    pub max_passed: Duration,
    /// The jump ends [`MARGIN`] ahead of a longer timer, which may be a one-off.
    pub max_reached: Duration,
}

/// Shortens a jump that would end at `end`, so that it respects `limits`. Returns `None` if it then passes no timer.
pub fn limit_jump(
    timers: &[ListedTimer],
    limits: TimerLimits,
    keeps_sessions: bool,
    end: Time,
) -> Option<Time> {
    let ends = timers.iter().filter_map(|timer| {
        if timer.is_session && keeps_sessions || timer.duration > limits.max_reached {
            Some(Time(timer.deadline.0.saturating_sub(MARGIN.as_micros() as u64)))
        } else {
            (timer.duration > limits.max_passed).then_some(timer.deadline)
        }
    });
    let end = ends.fold(end, Time::min);
    timers.iter().any(|timer| timer.deadline < end).then_some(end)
}

/// Returns how long a run continues after a change at `changed_at`. That covers each timer that the
/// change may have started.
pub fn get_horizon(timers: &[ListedTimer], changed_at: Time) -> Duration {
    let remaining = timers.iter().map(|timer| (timer.deadline - changed_at, timer.duration));
    let one_off = remaining.filter(|(remaining, duration)| {
        *remaining <= MAX_HORIZON && *remaining <= duration.saturating_add(DAY)
    });
    one_off.map(|(remaining, _)| remaining + DAY).fold(MIN_HORIZON, Duration::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_timer(deadline_seconds: u64, duration_seconds: u64) -> ListedTimer {
        let duration = Duration::from_secs(duration_seconds);
        ListedTimer { deadline: Time(deadline_seconds * 1_000_000), duration, is_session: false }
    }

    #[test]
    fn jump_passes_fast_timers_and_stops_ahead_of_slow_ones() {
        let (fast, slow) = (make_timer(101, 1), make_timer(130, 30));
        let [max_passed, max_reached] = [5, 12].map(Duration::from_secs);
        let (limits, end) = (TimerLimits { max_passed, max_reached }, Time(150_000_000));
        assert_eq!(
            limit_jump(&[fast, make_timer(110, 10)], limits, true, end),
            Some(Time(110_000_000))
        );
        assert_eq!(limit_jump(&[fast], limits, true, end), Some(end));
        assert_eq!(limit_jump(&[fast, slow], limits, true, end), Some(Time(127_000_000)));
        assert_eq!(limit_jump(&[slow], limits, true, end), None);
        let timers = [fast, ListedTimer { is_session: true, ..make_timer(130, 0) }];
        assert_eq!(
            [true, false].map(|keeps| limit_jump(&timers, limits, keeps, end)),
            [Some(Time(127_000_000)), Some(end)]
        );
    }

    #[test]
    fn horizon_covers_long_one_off_timers() {
        let month = 30 * DAY.as_secs();
        assert_eq!(get_horizon(&[make_timer(month, month)], Time(0)), 31 * DAY);
        assert_eq!(get_horizon(&[make_timer(2 * month, month)], Time(0)), MIN_HORIZON);
        assert_eq!(get_horizon(&[make_timer(99 * month, 99 * month)], Time(0)), MIN_HORIZON);
    }
}
