//! The result of a peer's runs.

use std::ops::Add;

use crate::workload::Workload;

/// Counters summed over runs.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub runs: u64,
    pub faults: u64,
    pub violations: u64,
}

impl Add for Totals {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            runs: self.runs + other.runs,
            faults: self.faults + other.faults,
            violations: self.violations + other.violations,
        }
    }
}

pub type Peer = fn(Workload, u64) -> Totals;
