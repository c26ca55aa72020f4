//! How much idle polling a run executes, and how much it skips.

use std::time::Duration;

use crashpoint_core::Time;
use serde::{Deserialize, Serialize};

pub(super) const MINUTE: Duration = Duration::from_secs(60);
pub(super) const HOUR: Duration = Duration::from_secs(3_600);
pub(super) const DAY: Duration = HOUR.saturating_mul(24);
/// Every daily job runs within this time.
pub(super) const DAY_AND_MARGIN: Duration = HOUR.saturating_mul(25);
pub(super) const WEEK: Duration = DAY.saturating_mul(7);
/// Every monthly job runs within this time.
pub(super) const MONTH_AND_MARGIN: Duration = DAY.saturating_mul(32);
/// How long a run continues after its last change. Jumps grow geometrically, so five years cost
/// only a few more rounds than a week, and cover retention periods and yearly jobs.
pub const HORIZON: Duration = HOUR.saturating_mul(5 * 8_766);

/// A jump advances a loop's count of rounds by one, and a loop may check a deadline only in every nth round.
/// So after this idle time, which exceeds a yearly deadline, the reference makes as many jumps as it has exact rounds.
pub(super) const COUNTING_START: Duration = WEEK.saturating_mul(60);

/// The levels of detail at which a run can be executed, from the cheapest to the reference.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub enum Precision {
    /// Parks idle polling loops. A search starts here.
    #[default]
    Fast,
    /// Executes every polling loop.
    Low,
    /// Has more exact rounds than `Low`.
    Medium,
    /// Has the reference's exact rounds and jumps, which a daily cron job needs.
    High,
    /// The reference, against which the other levels are audited. A cron scheduler has a round in every minute.
    Full,
}

impl Precision {
    /// Every level, in ascending order.
    pub const ALL: [Self; 5] = [Self::Fast, Self::Low, Self::Medium, Self::High, Self::Full];

    /// How many rounds each loop executes in exact time after a change, before any is skipped.
    pub const fn get_exact_round_count(self) -> u32 {
        match self {
            Self::Fast => 4,
            Self::Low => 32,
            Self::Medium => 256,
            Self::High | Self::Full => 1_024,
        }
    }

    /// How many jumps are made when a renewed lease or `Pacing::max_jump` keeps them short.
    /// Unrestricted jumps reach the horizon in about 50, or about 2,700 from `High` on.
    pub(super) fn get_max_jump_count(self) -> u32 {
        match self {
            Self::Fast => 128,
            Self::Low => 1_024,
            Self::Medium | Self::High | Self::Full => 4_096,
        }
    }

    /// The duration of the next jump of loops that read a clock, `idle` after the last change.
    pub(super) fn get_jump_duration(self, idle: Duration) -> Duration {
        if self < Self::High {
            return if idle < 13 * WEEK { idle / 2 } else { idle * 3 };
        }
        match idle {
            // A job that runs at a fixed minute of the day is seen.
            _ if idle < DAY_AND_MARGIN => MINUTE.min(idle / 8),
            _ if idle < WEEK + HOUR => HOUR.min(idle / 64),
            _ if idle < COUNTING_START => (idle / 8).min(COUNTING_START + HOUR - idle),
            _ if idle < COUNTING_START + HOUR * (self.get_exact_round_count() + 2) => HOUR,
            _ => idle / 8,
        }
    }
}

/// The settings of the termination rule for one execution of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pacing {
    /// How many rounds are executed in exact time.
    pub precision: Precision,
    /// Intervals in which jumps are shorter, because a change followed a jump there.
    pub windows: Vec<Window>,
    /// Set once a jump is known to cause a change, for example by expiring a heartbeat.
    pub max_jump: Option<Duration>,
    /// Jumps before this time do not count towards their limit, however short `max_jump` is.
    pub min_end: Time,
    /// An execution without `max_jump` has reached the horizon, and nothing that an invariant reads changed
    /// after its first suspect jump. So the reference need not reach the horizon in short jumps too.
    pub has_checked_horizon: bool,
    /// With `has_checked_horizon`, the reference still lasts for 25 hours. The long jumps may have
    /// suppressed a daily job, as by expiring its leader's lease.
    pub observes_first_day: bool,
    /// Treats every loop as one that reads a clock.
    pub assumes_clock_reads: bool,
    /// Parks no loop, so that each has idle polls.
    pub prevents_parking: bool,
    /// Treats every loop as a cron scheduler.
    pub assumes_schedulers: bool,
    /// From the first time on, loops get far more exact rounds, and the run continues towards the horizon
    /// even when only short jumps are possible. It confirms a violation that later work could still repair,
    /// so it ends when rows that an invariant reads change after the second time.
    pub extension: Option<(Time, Time)>,
    /// Until this time, a loop whose calls keep differing gets far more exact rounds. It may be a batch job
    /// that must finish before a timeout.
    pub batch_end: Time,
    /// Stops the run, as an endless one, at a violation that no later work can repair.
    pub ends_at_violation: bool,
    /// Set once the changes that keep following jumps are known to be real.
    pub allows_many_deadlines: bool,
}

/// An interval of a run with a limit on the duration of a jump. Zero is exact time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    /// The start of the interval.
    pub start: Time,
    /// The end of the interval.
    pub end: Time,
    /// The limit.
    pub max_jump: Duration,
}

impl Window {
    /// Returns whether `time` is in the interval.
    pub fn contains(&self, time: Time) -> bool {
        (self.start..self.end).contains(&time)
    }
}

impl Pacing {
    /// Returns the settings for `precision`, with no refinement.
    pub fn new(precision: Precision) -> Self {
        Self { precision, ..Self::default() }
    }

    /// Returns whether one of `windows` contains `time`.
    pub(super) fn is_in_window(&self, time: Time) -> bool {
        self.windows.iter().any(|window| window.contains(time))
    }

    /// Shortens the jump from `start` to `target` so that it respects `windows` and `max_jump`.
    pub(super) fn limit_jump(&self, start: Time, target: Time) -> Time {
        let windows = self.windows.iter().filter(|window| start < window.end);
        let limits =
            windows.map(|window| window.start.max(start + window.max_jump).min(window.end));
        limits.chain(self.max_jump.map(|duration| start + duration)).fold(target, Time::min)
    }
}
