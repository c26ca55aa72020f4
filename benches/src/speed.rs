//! Runs per second: compared with the peers, by core count, and by input size.

use crashpoint::{Budget, Scenario};

use crate::measure::{check_holds, find_design, time_best_of_three};
use crate::peers::totals::Peer;
use crate::peers::{on_madsim, on_turmoil};
use crate::subjects;
use crate::workload::{EMPTY_CALLS, SHORT_STALLS, STALLS, Workload};

const PEERS: [(&str, Peer); 2] =
    [("madsim", on_madsim::run_seeds), ("turmoil", on_turmoil::run_seeds)];

fn build_budget(count: u64) -> Budget {
    Budget::default().faults(0).seeds(count).jobs(1)
}

/// Returns runs per second and faults per run.
fn measure_rate(scenario: &Scenario, budget: &Budget) -> (f64, f64) {
    let (seconds, check) = time_best_of_three(|| check_holds(scenario, budget));
    (check.runs as f64 / seconds, check.injected as f64 / check.runs as f64)
}

pub fn compare_peers() {
    for (name, peer) in PEERS {
        let found =
            peer(Workload { intents: 3, stalls: SHORT_STALLS, dual_write: true }, 100).violations;
        assert!(found > 0, "{name} misses the dual write");
        println!("{name} finds the dual write in {found} of 100 seeds.");
    }
    println!("\nSeeds a second on one core, with faults a run in brackets:");
    println!(
        "{:<30}{:>14}{:>14}{:>14}{:>8}{:>14}{:>8}",
        "", "madsim", "turmoil", "portable", "", "isolated", ""
    );
    for (stalls, intents) in [(STALLS, 3), (STALLS, 30), (SHORT_STALLS, 3), (SHORT_STALLS, 30)] {
        let (workload, count) =
            (Workload { intents, stalls, dual_write: false }, 3_000 / intents as u64);
        let baseline = PEERS.map(|(name, peer)| {
            let (seconds, totals) = time_best_of_three(|| peer(workload, count.min(300)));
            assert_eq!(totals.violations, 0, "the outbox fails on {name}");
            (totals.runs as f64 / seconds, totals.faults as f64 / totals.runs as f64)
        });
        let format_cell =
            |(rate, faults): (f64, f64)| format!("{:>14}", format!("{rate:.0} ({faults:.1})"));
        let format_ratio = |measured: (f64, f64)| {
            format!(
                "{}{:>7.1}x",
                format_cell(measured),
                measured.0 / baseline[0].0.max(baseline[1].0)
            )
        };
        println!(
            "{:<30}{}{}{}",
            format!("{intents} intents, stalls {stalls:?}"),
            baseline.map(format_cell).concat(),
            format_ratio(measure_rate(
                &subjects::build_default_outbox(workload).portable(),
                &build_budget(10 * count)
            )),
            format_ratio(measure_rate(
                &subjects::build_default_outbox(workload),
                &build_budget(2 * count)
            )),
        );
    }
    for intents in [3, 30] {
        let workload = Workload { intents, stalls: STALLS, dual_write: false };
        let (scenario, count) =
            (subjects::build_default_outbox(workload).portable(), 30_000 / intents as u64);
        let [single, double] = [count, 2 * count]
            .map(|count| time_best_of_three(|| check_holds(&scenario, &build_budget(count))).0);
        println!(
            "{intents} intents, without the fixed cost of a search: {:.0} seeds a second",
            count as f64 / (double - single)
        );
    }
    let baseline =
        (2_000 * EMPTY_CALLS) as f64 / time_best_of_three(|| on_madsim::run_empty_calls(2_000)).0;
    let (seconds, check) = time_best_of_three(|| {
        subjects::build_empty_calls().check(&build_budget(20_000).only([])).unwrap()
    });
    let measured = check.calls as f64 / seconds;
    println!(
        "\nEmpty calls a second: madsim {baseline:.0}, crashpoint {measured:.0}, {:.1}x",
        measured / baseline
    );
    let (seconds, check) =
        time_best_of_three(|| check_holds(&find_design("outbox/polling"), &build_budget(10_000)));
    let measured = check.calls as f64 / seconds;
    println!(
        "Calls a second of outbox/polling, with its SQL: {measured:.0}, {:.1}x",
        measured / baseline
    );
}

pub fn measure_scaling() {
    for name in ["outbox/polling", "saga/orchestrated"] {
        let [one, two] =
            [1, 2].map(|jobs| measure_rate(&find_design(name), &build_budget(20_000).jobs(jobs)).0);
        println!("{name}: {one:.0} seeds a second on one core, {two:.0} on two, {:.2}x", two / one);
    }
    let measure_ms = |scenario: Scenario, runs| {
        // Subtracts the fixed cost of a search, such as its base runs.
        let [none, all] = [0, runs].map(|runs| {
            time_best_of_three(|| check_holds(&scenario, &build_budget(runs).only([]))).0
        });
        1e3 * (all - none) / runs as f64
    };
    let time = |intents| {
        let workload = Workload { intents, stalls: STALLS, dual_write: false };
        (
            intents,
            measure_ms(
                subjects::build_default_outbox(workload).portable(),
                40_000 / intents as u64,
            ),
        )
    };
    for [(_, before), (intents, time)] in [10, 100, 1_000, 10_000].map(time).array_windows() {
        println!(
            "{intents} intents: {time:.1} ms a run, {:.1}x that of a tenth as many",
            time / before
        );
    }
    println!(
        "A 100 ms loop beside a three-day timer: {:.3} ms a run",
        measure_ms(subjects::build_long_wait(), 10_000)
    );
    let [builtin, wire] =
        [false, true].map(|wire| measure_ms(subjects::build_thirty_jobs(wire), 2_000));
    println!("30 inserts: {builtin:.2} ms a run, or {wire:.2} ms through tokio-postgres");
}

/// The default search of one outbox, whose relay is an `every` loop or a plain sleep loop.
pub fn compare_loops() {
    let workload = Workload { intents: 2, stalls: &[3_600], dual_write: false };
    let [every, plain] = [false, true].map(|is_plain| {
        let scenario = subjects::build_outbox(workload, is_plain).portable();
        time_best_of_three(|| check_holds(&scenario, &Budget::default().jobs(1))).0
    });
    println!("`every`: {every:.2} s, a plain sleep loop: {plain:.2} s, {:.2}x", plain / every);
}
