//! The number of runs needed to find a violation.

use crashpoint::{Budget, Scenario};
use crashpoint_scenarios::catalogue;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

/// The uniform search of a design stops after this many runs, or after `MAX_FAILURES` failures.
const MAX_RUNS: u32 = 4_000;
const MAX_FAILURES: u32 = 25;

/// Returns the mean number of runs per violation, with one to three faults per run, each sampled
/// uniformly from those that can be injected next. Returns `None` if no run fails.
fn measure_uniform_search(scenario: &Scenario, invariant: &str) -> Option<f64> {
    let (mut rng, mut runs, mut failures) = (Xoshiro256PlusPlus::seed_from_u64(0), 0, 0);
    while runs < MAX_RUNS && failures < MAX_FAILURES {
        let mut faults = Vec::new();
        for _ in 0..rng.random_range(1..=3) {
            faults.extend(scenario.points(&faults).unwrap().choose(&mut rng));
        }
        let violations = scenario.run(&faults).unwrap().violations;
        failures += u32::from(violations.iter().any(|violation| violation.invariant == invariant));
        runs += 1;
    }
    (failures > 0).then(|| f64::from(runs) / f64::from(failures))
}

pub fn count_runs_to_violation() {
    println!("| Design | Uniform | crashpoint | Fewer by |\n|---|---:|---:|---:|");
    let mut ratios = Vec::new();
    for scenario in catalogue() {
        let Some(invariant) = &scenario.get_info().breaks else { continue };
        let (uniform_runs, bound) = measure_uniform_search(&scenario, invariant)
            .map_or((MAX_RUNS.into(), "over "), |runs| (runs, ""));
        if uniform_runs > 20.0 {
            let check = scenario.check(&Budget::default().invariant(invariant)).unwrap();
            let (name, search_runs) = (&check.scenario, check.runs);
            assert!(check.failure.is_some(), "{name} holds");
            ratios.push(uniform_runs / search_runs as f64);
            println!(
                "| `{name}` | {bound}{uniform_runs:.0} | {search_runs} | {bound}{:.1}x |",
                uniform_runs / search_runs as f64
            );
        }
    }
    let mean = (ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
    println!("\nGeometric mean over {} designs: {mean:.1}x", ratios.len());
}
