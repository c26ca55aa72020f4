//! Tests of the search against a fake back end, which uses neither the engine nor any model.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crashpoint_core::checker::{InvariantResult, Violation};
use crashpoint_core::faults::{CallPhase, CallSelector, Fault, FaultKind, InjectionPoint, Point};
use crashpoint_core::{Digest, Time, name};
use crashpoint_engine::{RunError, RunRequest, RunResult, SuspectJump, Trace, TraceLevel};
use crashpoint_reports::{Check, ReplayOutcome, Verdict};

use crate::error::Inconclusive;
use crate::{Backend, Budget, Heartbeat, Target, Workload, check, merge, replay, run_faults};

/// A node that makes `call_count` calls, whose requests can be lost. `decide` receives the numbers of
/// the lost ones, and returns whether the invariant is violated.
struct FakeBackend {
    call_count: u32,
    decide: fn(&[u32]) -> Result<bool, RunError>,
    /// Added to each fingerprint, and then increased by `drift`.
    counter: AtomicU64,
    drift: u64,
}

impl Backend for FakeBackend {
    fn execute(&self, _: &Workload, request: &RunRequest<'_>, heartbeat: &Heartbeat) -> RunResult {
        let (mut result, mut trace) = (RunResult::default(), Trace::default());
        for nth in 1..=self.call_count {
            heartbeat.record_step();
            let point = Point { callee: name!("db"), operation: name!("write"), object: None };
            let selector = CallSelector { node: name!("api"), point, nth };
            result.injection_points.push(InjectionPoint::new(selector, CallPhase::Before, false));
            for fault in request.faults.iter().filter(|fault| fault.selector == selector) {
                result.fired.push(*fault);
                result.next_point_index = nth as usize;
                trace.fault_targets.push((None, CallPhase::Before));
            }
        }
        result.unfired =
            request.faults.iter().filter(|fault| !result.fired.contains(fault)).copied().collect();
        let lost: Vec<_> = result.fired.iter().map(|fault| fault.selector.nth).collect();
        result.fingerprint = Digest::of(&(&lost, self.counter.fetch_add(self.drift, Relaxed)));
        let [message, expected, observed] = ["lost", "kept", "lost"].map(str::to_owned);
        let violation = Violation {
            symptom: "lost",
            message,
            expected,
            observed,
            evidence: Default::default(),
        };
        match (self.decide)(&lost) {
            Ok(true) => {
                result.invariants.push((name!("kept"), InvariantResult::Violated(violation.into())))
            }
            Ok(false) => result.invariants.push((name!("kept"), InvariantResult::Held)),
            Err(error) => result.error = Some(error),
        }
        trace.hosts = vec![name!("api"), name!("db")];
        result.trace = (request.trace_level == TraceLevel::Full).then(|| trace.into());
        result
    }

    fn get_max_pair_count(&self) -> usize {
        10
    }

    fn list_assumptions(&self) -> Vec<String> {
        vec!["the back end is fake".to_owned()]
    }
}

fn make_backend(call_count: u32, decide: fn(&[u32]) -> Result<bool, RunError>) -> FakeBackend {
    FakeBackend { call_count, decide, counter: AtomicU64::new(0), drift: 0 }
}

fn make_target(call_count: u32, decide: fn(&[u32]) -> Result<bool, RunError>) -> Target {
    Target::new("fake", make_backend(call_count, decide))
}

fn make_budget() -> Budget {
    Budget::default().only([FaultKind::LoseRequest]).seeds(0)
}

fn run_check(target: &Target, budget: Budget) -> Check {
    check(target, &budget).unwrap()
}

#[test]
fn exhaustive_search_runs_every_subset_of_points() {
    let check = run_check(&make_target(6, |_| Ok(false)), make_budget().faults(3));
    assert_eq!((check.verdict, check.exhausted_faults), (Verdict::Holds, Some(3)));
    assert_eq!((check.runs, check.injected), (1 + 6 + 15 + 20, 6 + 2 * 15 + 3 * 20));
    assert!(check.assumptions.contains(&"the back end is fake".to_owned()));
}

#[test]
fn default_budget_runs_pairs_only_within_limit_of_back_end() {
    let get_depth = |call_count| {
        run_check(&make_target(call_count, |_| Ok(false)), make_budget()).exhausted_faults
    };
    assert_eq!([5, 6].map(get_depth), [Some(2), Some(1)]);
}

#[test]
fn failure_needs_both_faults_and_replays() {
    let target = make_target(5, |lost| Ok(lost.contains(&2) && lost.contains(&4)));
    let check = run_check(&target, make_budget());
    let failure = check.failure.unwrap();
    assert_eq!(check.exhausted_faults, Some(1));
    assert_eq!(failure.faults, ["lose-request api db.write#2", "lose-request api db.write#4"]);
    let case = failure.case.parse().unwrap();
    let replayed = replay(&target, &case, &make_budget()).unwrap();
    assert_eq!(
        (replayed.outcome, replayed.run.verdict),
        (ReplayOutcome::Identical, Verdict::Violated)
    );

    // With fewer calls the second fault selects nothing, so the workload is searched again.
    let replayed = replay(&make_target(3, |lost| Ok(lost == [3])), &case, &make_budget()).unwrap();
    assert_eq!(
        (replayed.outcome, replayed.run.faults),
        (ReplayOutcome::Vanished, vec!["lose-request api db.write#3".to_owned()])
    );
}

#[test]
fn threads_and_shards_do_not_change_result() {
    let target = make_target(40, |lost| Ok(lost.len() == 2 && lost[0] >= 20));
    let expected = run_check(&target, make_budget().faults(2).jobs(1));
    assert_eq!(expected.verdict, Verdict::Violated);
    assert_eq!(run_check(&target, make_budget().faults(2).jobs(4)), expected);
    let shards = (1..=3).map(|index| run_check(&target, make_budget().faults(2).shard(index, 3)));
    assert_eq!(merge(shards.collect()).unwrap()[0].failure, expected.failure);
}

#[test]
fn run_error_is_inconclusive_and_names_its_plan() {
    let target =
        make_target(
            3,
            |lost| if lost == [2] { Err(RunError::DurationExceeded) } else { Ok(false) },
        );
    let check = run_check(&target, make_budget());
    let expected = format!(
        "{}\nThis occurred in the run with:\n lose-request api db.write#2",
        RunError::DurationExceeded
    );
    assert_eq!((check.verdict, check.reason), (Verdict::Inconclusive, Some(expected)));
}

#[test]
fn nondeterministic_back_end_is_inconclusive() {
    let backend =
        FakeBackend { call_count: 3, decide: |_| Ok(false), counter: AtomicU64::new(0), drift: 1 };
    let check = run_check(&Target::new("fake", backend), make_budget());
    assert_eq!(check.reason, Some(Inconclusive::Nondeterministic.to_string()));
}

#[test]
fn unfired_fault_is_rejected_with_alternatives() {
    let fault: Fault = "lose-request api db.write#3".parse().unwrap();
    let message = run_faults(&make_target(2, |_| Ok(false)), &[fault]).unwrap_err().to_string();
    assert!(
        message.contains("The most similar faults that would fire:\n  lose-request api db.write#2"),
        "{message}"
    );
}

/// A time jump causes a harmless call, and each window removes one such call.
struct JumpingBackend {
    get_call_count: fn(window_count: u32) -> u32,
    /// A run is refined if it has this many faults, and its last call is lost.
    refined_fault_count: usize,
    /// It applies only with a window.
    decide: fn(&[u32]) -> Result<bool, RunError>,
}

impl Backend for JumpingBackend {
    fn execute(&self, _: &Workload, request: &RunRequest<'_>, heartbeat: &Heartbeat) -> RunResult {
        let window_count = request.pacing.windows.len() as u32;
        let call_count = (self.get_call_count)(window_count);
        let decide = if window_count == 0 { |_: &[u32]| Ok(false) } else { self.decide };
        let mut result = make_backend(call_count, decide).execute(&None, request, heartbeat);
        let has_new_outcome = result.fired.len() == self.refined_fault_count
            && result.fired.last().is_some_and(|fault| fault.selector.nth == call_count);
        result.idle.has_change_in_window = window_count > 0;
        result.idle.last_visible_change_at = Time(60_000_000);
        if window_count == 0 || has_new_outcome && !result.is_violated() {
            result.idle.suspects.push(SuspectJump {
                start: Time(0),
                duration: Duration::from_secs(60),
                round_count: 60,
                changed_at: Time(60_000_000),
                has_new_outcome,
            });
        }
        result
    }

    fn has_slow_runs(&self) -> bool {
        true
    }

    fn get_max_pair_count(&self) -> usize {
        0
    }

    fn list_assumptions(&self) -> Vec<String> {
        Vec::new()
    }
}

fn make_jumping_target(
    refined_fault_count: usize,
    decide: fn(&[u32]) -> Result<bool, RunError>,
) -> Target {
    let get_call_count = |window_count| if window_count == 0 { 3 } else { 2 };
    Target::new("fake", JumpingBackend { get_call_count, refined_fault_count, decide })
}

#[test]
fn fault_that_refinement_removes_restarts_search_with_exact_points() {
    let failure = run_check(&make_jumping_target(1, |lost| Ok(lost == [2])), make_budget()).failure;
    assert_eq!(failure.unwrap().faults, ["lose-request api db.write#2"]);
}

#[test]
fn second_fault_that_refinement_removes_extends_first_fault_again() {
    let target = make_jumping_target(2, |lost| Ok(lost == [1, 2]));
    let failure = run_check(&target, make_budget().faults(2)).failure;
    assert_eq!(
        failure.unwrap().faults,
        ["lose-request api db.write", "lose-request api db.write#2"]
    );
}

#[test]
fn shard_that_finds_other_points_executes_plans_of_every_shard() {
    let merge_shards = |target: &Target| {
        let shards = (1..=3).map(|index| run_check(target, make_budget().shard(index, 3)));
        merge(shards.collect()).unwrap().remove(0)
    };
    let failure = merge_shards(&make_jumping_target(1, |lost| Ok(lost == [2]))).failure;
    assert_eq!(failure.unwrap().faults, ["lose-request api db.write#2"]);

    let target = make_jumping_target(1, |_| Ok(false));
    assert_eq!(merge_shards(&target), run_check(&target, make_budget()));
}

#[test]
fn points_that_change_with_every_refinement_are_inconclusive() {
    for fault_count in [1, 2] {
        let backend = JumpingBackend {
            get_call_count: |window_count| 30 - window_count,
            refined_fault_count: fault_count as usize,
            decide: |_| Ok(false),
        };
        let check = run_check(&Target::new("fake", backend), make_budget().faults(fault_count));
        let reason = check.reason.unwrap();
        assert!(reason.starts_with(&Inconclusive::UnstablePoints.to_string()), "{reason}");
    }
}
