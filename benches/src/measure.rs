//! Looks up, checks and times scenarios.

use std::time::Instant;

use crashpoint::reports::Check;
use crashpoint::{Budget, Scenario, Verdict};

pub fn find_design(name: &str) -> Scenario {
    crashpoint_scenarios::catalogue().into_iter().find(|one| one.name() == name).unwrap()
}

pub fn check_holds(scenario: &Scenario, budget: &Budget) -> Check {
    let check = scenario.check(budget).unwrap();
    assert_eq!(check.verdict, Verdict::Holds, "{}: {:?}", check.scenario, check.reason);
    check
}

/// Runs `work` three times. Returns the minimum duration in seconds, and that run's result.
pub fn time_best_of_three<T>(work: impl Fn() -> T) -> (f64, T) {
    let timed = |_| {
        let start = Instant::now();
        let result = work();
        (start.elapsed().as_secs_f64(), result)
    };
    (0..3).map(timed).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}
