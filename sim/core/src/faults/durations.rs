//! The finite set of fault durations that a search tries.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The default duration of a stall. A call takes about a millisecond, so every other node can run
/// until it blocks.
pub const BRIEF_STALL: Duration = Duration::from_secs(1);

/// Timeouts that are computed from a deadline can all differ. Beyond this many, only a new minimum
/// or maximum is recorded.
const MAX_TIMEOUTS: usize = 8;

/// The timeouts and sleeps that were observed in a run.
#[derive(Clone, Debug, Default, Hash, Serialize, Deserialize)]
pub struct ObservedTimeouts {
    /// Timeouts, lease durations and retention periods, in ascending order.
    timeouts: SmallVec<[Duration; 4]>,
    /// The leases that the scenario declares. `MAX_TIMEOUTS` does not apply to them.
    leases: BTreeSet<Duration>,
    /// The longest sleep or polling interval that is shorter than the longest stall.
    longest_sleep: Duration,
}

impl ObservedTimeouts {
    /// Records a timeout of `duration`.
    pub fn record_timeout(&mut self, duration: Duration) {
        if let Err(index) = self.timeouts.binary_search(&duration)
            && (self.timeouts.len() < MAX_TIMEOUTS || index == 0 || index == self.timeouts.len())
        {
            self.timeouts.insert(index, duration);
            if self.timeouts.len() > MAX_TIMEOUTS {
                self.timeouts.remove(MAX_TIMEOUTS / 2);
            }
        }
    }

    /// Records a declared lease of `duration`. Zero is ignored.
    pub fn record_lease(&mut self, duration: Duration) {
        self.leases.extend(Some(duration).filter(|duration| !duration.is_zero()));
    }

    /// Records a sleep of `duration`, if it is shorter than `longest_stall`.
    pub fn record_sleep(&mut self, duration: Duration, longest_stall: Duration) {
        if duration < longest_stall {
            self.longest_sleep = self.longest_sleep.max(duration);
        }
    }

    /// Adds the observations of `other`.
    pub fn merge(&mut self, other: &Self) {
        other.timeouts.iter().for_each(|duration| self.record_timeout(*duration));
        self.leases.extend(&other.leases);
        self.longest_sleep = self.longest_sleep.max(other.longest_sleep);
    }
}

/// The magnitudes of the faults that a search tries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FaultDurations {
    /// The stall durations, in ascending order: one that is shorter than every timeout, one that
    /// slightly exceeds each timeout, and the longest.
    pub stalls: Vec<Duration>,
    /// The offset of a skew fault. Zero disables those faults.
    pub max_clock_skew: Duration,
    /// False if the scenario assumes that no request is delayed.
    pub allows_delays: bool,
}

impl FaultDurations {
    /// Derives the stall durations from `observed`. None exceeds `longest_stall`.
    pub fn new(
        observed: &ObservedTimeouts,
        longest_stall: Duration,
        max_clock_skew: Duration,
    ) -> Self {
        let mut timeouts = observed.leases.clone();
        timeouts.extend(&observed.timeouts);
        let brief = timeouts.first().map_or(BRIEF_STALL, |first| BRIEF_STALL.min(*first / 2));
        let mut stalls = vec![brief];
        stalls.extend(
            timeouts
                .iter()
                .take_while(|timeout| **timeout < longest_stall)
                .map(|timeout| add_margin(*timeout)),
        );
        if stalls.iter().all(|stall| *stall <= observed.longest_sleep) {
            stalls.push(add_margin(observed.longest_sleep));
        }
        // The longest stall is always tried, to exceed leases and retries that the harness cannot
        // observe.
        stalls.retain(|stall| *stall < longest_stall);
        stalls.push(longest_stall);
        stalls.dedup();
        Self { stalls, max_clock_skew, allows_delays: true }
    }

    /// Returns the last element of `stalls`.
    pub fn get_longest_stall(&self) -> Duration {
        self.stalls[self.stalls.len() - 1]
    }
}

/// Returns `timeout` plus a margin in which other nodes can react to its expiry, rounded down to
/// whole seconds.
fn add_margin(timeout: Duration) -> Duration {
    let margin = (timeout / 3).max(2 * BRIEF_STALL);
    Duration::from_secs((timeout + margin).as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_stalls_ms(timeouts_ms: &[u64], sleep_seconds: u64, longest_seconds: u64) -> Vec<u128> {
        let (mut observed, longest) =
            (ObservedTimeouts::default(), Duration::from_secs(longest_seconds));
        timeouts_ms.iter().for_each(|ms| observed.record_timeout(Duration::from_millis(*ms)));
        observed.record_sleep(Duration::from_secs(sleep_seconds), longest);
        FaultDurations::new(&observed, longest, Duration::ZERO)
            .stalls
            .iter()
            .map(Duration::as_millis)
            .collect()
    }

    #[test]
    fn stalls_exceed_each_timeout_up_to_the_longest_stall() {
        assert_eq!(
            list_stalls_ms(&[45_000, 5_000, 300_000], 0, 120),
            [1_000, 7_000, 60_000, 120_000]
        );
        assert_eq!(list_stalls_ms(&[45_000], 0, 50), [1_000, 50_000]);
    }

    #[test]
    fn excess_timeouts_keep_the_minimum_and_maximum() {
        let mut timeouts_ms = vec![20, 30, 40, 50, 60, 70, 80, 90, 35, 10, 100];
        timeouts_ms.iter_mut().for_each(|duration| *duration *= 3_000);
        let stalls =
            list_stalls_ms(&timeouts_ms, 0, 3_600).into_iter().skip(1).map(|stall| stall / 4_000);
        assert_eq!(Vec::from_iter(stalls), [10, 20, 30, 40, 70, 80, 90, 100, 900]);
    }

    #[test]
    fn excess_timeouts_do_not_displace_declared_lease() {
        let (mut observed, mut merged) = <(ObservedTimeouts, ObservedTimeouts)>::default();
        observed.record_lease(Duration::from_secs(165));
        (1..=20).for_each(|index| observed.record_timeout(Duration::from_secs(15 * index + 1)));
        merged.merge(&observed);
        let durations = FaultDurations::new(&merged, Duration::from_secs(3_600), Duration::ZERO);
        assert!(durations.stalls.contains(&Duration::from_secs(220)), "{:?}", durations.stalls);
    }

    #[test]
    fn brief_stall_is_shorter_than_every_timeout() {
        assert_eq!(list_stalls_ms(&[200], 0, 120), [100, 2_000, 120_000]);
    }

    #[test]
    fn one_stall_exceeds_the_longest_sleep() {
        assert_eq!(list_stalls_ms(&[30_000], 600, 3_600), [1_000, 40_000, 800_000, 3_600_000]);
        assert_eq!(list_stalls_ms(&[30_000], 600, 600), [1_000, 40_000, 600_000]);
    }
}
