//! The channel between a thread that executes runs and the watchdog.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

/// Shows the watchdog that a thread's runs are making progress, and lets it stop them.
#[derive(Default)]
// A cache line of its own, because each step of a run writes to it.
#[repr(align(128))]
pub struct Heartbeat {
    pub(crate) run_count: AtomicU64,
    pub(crate) step_count: AtomicU64,
    pub(crate) is_abandoned: AtomicBool,
}

impl Heartbeat {
    pub(crate) fn record_run(&self) {
        increment(&self.run_count);
    }

    /// Records that the run has made progress. Returns whether it may continue.
    #[inline]
    pub fn record_step(&self) -> bool {
        increment(&self.step_count);
        !self.is_abandoned.load(Relaxed)
    }
}

/// Only one thread writes at a time, so this needs no atomic read-modify-write.
#[inline]
fn increment(count: &AtomicU64) {
    count.store(count.load(Relaxed) + 1, Relaxed);
}
