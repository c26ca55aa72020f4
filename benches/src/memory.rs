//! Peak memory. Run it in a process of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crashpoint::{Budget, Scenario};

use crate::measure::find_design;
use crate::subjects::build_default_outbox;
use crate::workload::{STALLS, Workload};

/// Returns the peak resident memory in megabytes, sampled ten times per second.
fn measure_peak(scenario: &Scenario, budget: Budget) -> f64 {
    let peak = Arc::new(AtomicUsize::new(0));
    let shared_peak = Arc::clone(&peak);
    let resident = || memory_stats::memory_stats().expect("this platform reports it").physical_mem;
    let budget = budget.on_progress(move |_, _| _ = shared_peak.fetch_max(resident(), Relaxed));
    let check = scenario.check(&budget).unwrap();
    assert!(check.failure.is_none());
    peak.load(Relaxed) as f64 / 1e6
}

pub fn check_peak_memory() {
    let [small_peak, large_peak] = [100_000, 1_000_000].map(|seeds| {
        measure_peak(&find_design("outbox/polling"), Budget::default().faults(0).seeds(seeds))
    });
    println!(
        "outbox/polling: at most {small_peak:.1} MB over 100,000 seeds, and {large_peak:.1} MB over a million"
    );
    assert!(large_peak < small_peak + 2.0, "memory grows with the number of seeds");
}

pub fn measure_large_search() {
    let scenario =
        build_default_outbox(Workload { intents: 10_000, stalls: STALLS, dual_write: false });
    let peak = measure_peak(&scenario.portable(), Budget::default().faults(0).seeds(10).jobs(2));
    println!("10 seeds of 10,000 intents on two threads: at most {peak:.0} MB");
}
