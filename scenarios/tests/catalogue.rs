//! Every design has the verdict that it declares.

use crashpoint::reports::{Run, text};
use crashpoint::{Budget, Verdict};
use crashpoint_scenarios::catalogue;

#[test]
fn broken_designs_violate_declared_invariant_with_minimal_failure() {
    for scenario in catalogue() {
        let Some(declared) = &scenario.get_info().breaks else { continue };
        let check = scenario.check(&Budget::default().invariant(declared)).unwrap();
        let failure = check.failure.as_ref().unwrap_or_else(|| panic!("{} holds", check.scenario));
        assert!(
            failure.violations.iter().any(|violation| violation.invariant == *declared),
            "{:?}",
            failure.violations
        );
        let report =
            text::check(&check, &|_| "crashpoint replay CASE".to_owned()).replace('\\', "/");
        insta::assert_snapshot!(check.scenario.replace('/', "-"), report);
    }
}

/// `.ci/deep seeds` adds the pairs of faults, and 14,100 seeds.
#[test]
fn correct_designs_hold() {
    for scenario in catalogue().iter().filter(|scenario| scenario.get_info().breaks.is_none()) {
        let check = scenario.check(&Budget::default().faults(1).seeds(500)).unwrap();
        assert_eq!(check.verdict, Verdict::Holds, "{}", text::check(&check, &str::to_owned));
    }
}

#[test]
fn only_listed_designs_fail_in_base_run() {
    let broken = catalogue().into_iter().filter(|s| s.run(&[]).unwrap().verdict != Verdict::Holds);
    let names: Vec<_> = broken.map(|scenario| scenario.name().to_owned()).collect();
    assert_eq!(
        names,
        [
            "consumer/poison-blocks",
            "migration/no-backfill",
            "ack-gap/commit-on-accept",
            "ack-gap/check-once",
            "ack-gap/behind-an-outbox",
            "saga/confirmed-too-early",
            "saga/ship-before-charge"
        ]
    );
}

/// Runs the design `name` with `fault`, which may be empty.
fn run_design(name: &str, fault: &str) -> Run {
    let scenario = catalogue().into_iter().find(|s| s.name() == name).unwrap();
    let faults: Vec<_> = fault.lines().map(|fault| fault.parse().unwrap()).collect();
    scenario.run(&faults).unwrap()
}

fn get_measures<const N: usize>(run: &Run, names: [&str; N]) -> [f64; N] {
    names.map(|name| run.measures.iter().find(|m| m.name == name).expect(name).value)
}

#[test]
fn outage_fails_dual_write_requests_and_grows_outbox_backlog() {
    let outage = |node| format!("outage kafka when {node} calls kafka.publish for 1m");
    let measure_names = ["failed requests", "ledger", "revenue"];
    assert_eq!(
        get_measures(&run_design("dual-write/db-first", &outage("api")), measure_names),
        [2.0, 750.0, 0.0]
    );
    assert_eq!(
        get_measures(&run_design("dual-write/publish-first", &outage("api")), measure_names),
        [2.0, 0.0, 0.0]
    );

    let outbox = run_design("outbox/polling", &outage("relay"));
    assert_eq!(
        (outbox.verdict, get_measures(&outbox, measure_names)),
        (Verdict::Holds, [0.0, 750.0, 750.0])
    );
    let [backlog, seconds] = get_measures(&outbox, ["peak backlog", "time to consistency"]);
    assert!(backlog == 2.0 && seconds > 60.0, "{:?}", outbox.measures);
}

#[test]
fn deduplicated_records_and_allowed_losses_are_measured() {
    let outbox = run_design("outbox/polling", "crash relay after kafka.publish");
    assert_eq!(get_measures(&outbox, ["a repeat is absorbed by the inbox"]), [1.0]);
    let telemetry = run_design("dual-write/telemetry", "lose-request api kafka.publish");
    assert_eq!(
        (telemetry.verdict, get_measures(&telemetry, ["loss allowed"])),
        (Verdict::Holds, [1.0])
    );
}

#[test]
fn seeded_run_diagrams_fit_100_columns() {
    for scenario in catalogue() {
        for seed in 0..10 {
            let output = text::run(&scenario.run_seed(seed), &|_| String::new());
            assert!(output.lines().all(|line| line.chars().count() <= 100), "{output}");
        }
    }
}

#[test]
fn accepted_job_is_lost_without_fault_error_or_lag() {
    let run = run_design("ack-gap/commit-on-accept", "");
    let views = run.views.unwrap();
    assert_eq!(
        views.reported,
        [
            "api: no error",
            "scheduler: no error",
            "customer: no error",
            "kafka: the lag of scheduler on payments is 0",
            "runner: accepted 2 jobs, and refused none",
        ]
    );
    assert_eq!(
        views.actual[1],
        "runner: job invoice-2/1 was rejected over the quota, and never ran"
    );
}

#[test]
fn reported_view_counts_errors() {
    let run = run_design("ack-gap/commit-on-accept", "lose-response api kafka.publish");
    assert_eq!(
        run.views.unwrap().reported[..3],
        ["api: 2 errors", "scheduler: no error", "customer: no error"]
    );
}

#[test]
fn declined_card_traces_reserve_decline_release_cancel() {
    let events = run_design("saga/orchestrated", "").events;
    let mut texts = events.iter().map(|event| event.text.as_str());
    for expected in [
        r#"reserve {"order":2,"#,
        r#"charge {"order":2,"#,
        r#""declined""#,
        r#"release {"order":2,"#,
        "UPDATE orders SET state = 'cancelled' WHERE id = 2",
    ] {
        assert!(texts.any(|text| text.starts_with(expected)), "{expected}");
    }
}

#[test]
fn refunded_saga_keeps_charge_and_refund_entries() {
    let run = run_design("saga/orchestrated", "lose-response orders payments.charge");
    assert_eq!(run.verdict, Verdict::Holds);
    let get_total = |name| &run.measures.iter().find(|measure| measure.name == name).unwrap().text;
    assert_eq!(get_total("payment entries"), "0 in 2 rows");
}

#[test]
fn crash_leaves_saga_inconsistent_and_two_phase_commit_locked() {
    let get_costs = |name| {
        let run = run_design(name, "crash orders after stock.reserve for 1m");
        assert_eq!(run.verdict, Verdict::Holds);
        get_measures(&run, ["visibly inconsistent", "time under lock"])
            .map(|seconds| seconds as u64)
    };
    assert_eq!((get_costs("saga/orchestrated"), get_costs("two-phase/logged")), ([60, 0], [0, 88]));

    let lost = run_design("two-phase/coordinator-lost", "crash orders after stock.reserve");
    assert!(lost.measures.iter().any(|m| m.name == "time under lock" && m.text == "without end"));
}
