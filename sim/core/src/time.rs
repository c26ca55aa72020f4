//! Simulated time.

use serde::{Deserialize, Serialize};
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

/// Microseconds since the start of the run.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(pub u64);

impl Time {
    /// The start of every run, 2024-01-01 00:00:00 UTC, in Unix microseconds.
    pub const EPOCH: i64 = 1_704_067_200_000_000;

    /// Returns the wall-clock time.
    pub fn to_system(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(Self::EPOCH as u64 + self.0)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    /// Rounds up, so that a sleep never ends early, and saturates, so that it may be infinite.
    #[inline]
    fn add(self, duration: Duration) -> Self {
        let whole_seconds = duration.as_secs().saturating_mul(1_000_000);
        let fraction = duration.subsec_nanos().div_ceil(1_000).into();
        Self(self.0.saturating_add(whole_seconds).saturating_add(fraction))
    }
}

impl Sub for Time {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}
