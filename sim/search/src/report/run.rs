//! Builds the `Run` and the `Case` of an executed plan.

use std::time::Duration;

use crashpoint_core::checker::{InvariantResult, UNDONE};
use crashpoint_core::faults::{CallPhase, FaultAction};
use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::{Measures, Quantity};
use crashpoint_engine::{RunResult, Trace, TraceLevel};
use crashpoint_reports::text::{format_count, format_duration};
use crashpoint_reports::{Case, FaultLocation, Measure, Run, Verdict, Violation};

use super::divergence::compare_events;
use super::slice::mark_causal_slice;
use crate::coverage::deduplicate;
use crate::error::Inconclusive;
use crate::plan::Plan;
use crate::runner::Runner;
use crate::target::Target;
use crate::watchdog::without_logging;

pub(crate) struct RunReport {
    pub run: Run,
    /// The run is inconclusive because no invariant had anything to check.
    pub is_vacuous: bool,
}

pub(crate) fn format_fingerprint(fingerprint: u64) -> String {
    format!("{fingerprint:016x}")
}

pub(crate) fn format_whole_seconds(duration: Duration) -> String {
    format_duration(Duration::from_secs(duration.as_secs()))
}

/// Returns the case of `plan`, with no fingerprint.
pub(crate) fn describe_plan(target: &Target, plan: &Plan) -> Result<Case, Inconclusive> {
    let workload = target.backend.get_workloads().zip(plan.workload.as_deref());
    let workload = workload.map(|(source, workload)| source.encode(workload)).transpose();
    Ok(Case {
        scenario: target.name().to_owned(),
        faults: plan.faults.iter().map(ToString::to_string).collect(),
        workload: workload
            .map_err(Inconclusive::UnencodableWorkload)?
            .or_else(|| target.backend.get_parameters())
            .map(|json| [json]),
        timing: plan.jitter_seed.map(|seed| seed.to_string()),
        seed: None,
        invariant: None,
        fingerprint: String::new(),
    })
}

pub(crate) fn make_case(
    runner: &Runner<'_>,
    plan: &Plan,
    result: &RunResult,
    seed: Option<u64>,
) -> Result<Case, Inconclusive> {
    Ok(Case {
        seed: seed.map(|seed| seed.to_string()),
        invariant: runner.invariant.map(|name| name.to_string()),
        fingerprint: format_fingerprint(result.fingerprint),
        ..describe_plan(runner.target, &plan.with_faults(&result.fired))?
    })
}

pub(crate) fn convert_measures(measures: &Measures) -> Vec<Measure> {
    let convert = |(name, quantity): &(&str, Quantity)| {
        let (value, text) = match *quantity {
            Quantity::Count(count) => (count as f64, count.to_string()),
            Quantity::Occurrences(count) => (count as f64, format_count(count, "time")),
            Quantity::Duration(time) => (
                time.as_secs_f64(),
                format_duration(Duration::from_millis(time.as_millis() as u64)),
            ),
            Quantity::Unbounded(time) => (time.as_secs_f64(), "without end".to_owned()),
            Quantity::Total { row_count, sum } => {
                (sum, format!("{sum} in {}", format_count(row_count, "row")))
            }
        };
        Measure {
            name: (*name).to_owned(),
            value,
            endless: matches!(quantity, Quantity::Unbounded(_)),
            text,
        }
    };
    measures.0.iter().map(convert).collect()
}

/// Returns the report of a run that could not be executed.
pub(crate) fn make_inconclusive_report(target: &Target, reason: &Inconclusive) -> RunReport {
    let run = Run {
        scenario: target.name().to_owned(),
        reason: Some(reason.to_string()),
        ..Run::default()
    };
    RunReport { run, is_vacuous: false }
}

fn is_vacuous(result: &RunResult) -> bool {
    result
        .invariants
        .iter()
        .all(|entry| matches!(entry.1, InvariantResult::Vacuous | InvariantResult::Sometimes(_)))
}

/// Returns the report of `result`, which is the run of `plan` with a full trace.
pub(crate) fn build_report(
    runner: &Runner<'_>,
    plan: &Plan,
    mut result: RunResult,
    seed: Option<u64>,
) -> RunReport {
    let (target, mut trace) = (runner.target, result.trace.take().unwrap_or_default());
    let case = match make_case(runner, plan, &result, seed) {
        Ok(case) => case,
        Err(reason) => return make_inconclusive_report(target, &reason),
    };
    let run_fault_free =
        || without_logging(|| runner.run(&plan.with_faults(&[]), TraceLevel::Full));
    let fault_free = (!result.fired.is_empty()).then(run_fault_free);
    // Faults that prevent all of the work are survived, if there was work to prevent.
    let is_vacuous =
        result.error.is_none() && is_vacuous(&result) && fault_free.as_ref().is_none_or(is_vacuous);
    let reason = result
        .error
        .clone()
        .map(Inconclusive::Run)
        .or(is_vacuous.then_some(Inconclusive::VacuousRun));
    let verdict = match reason {
        _ if result.is_violated() => Verdict::Violated,
        Some(_) => Verdict::Inconclusive,
        None => Verdict::Holds,
    };
    let places = (0..result.fired.len())
        .map(|index| locate_fault(runner, plan, &result, &trace, index))
        .collect();
    mark_causal_slice(&mut trace, &result);
    let missing = fault_free.and_then(|result| result.trace).map_or_else(Vec::new, |fault_free| {
        let is_fault_free_truncated = fault_free.is_truncated();
        // A fault must not reorder the lanes.
        trace.lanes = fault_free.lanes;
        // An omitted event can be the counterpart of any other.
        if trace.is_truncated() || is_fault_free_truncated {
            return Vec::new();
        }
        compare_events(&mut trace.events, fault_free.events)
    });
    let views = result.violations().find(|(_, violation)| violation.symptom == UNDONE).map(
        |(_, violation)| {
            let mut status = std::mem::take(&mut trace.status);
            status.actual.insert(0, violation.message.clone());
            status
        },
    );
    let checked =
        result.invariants.iter().filter(|entry| !matches!(entry.1, InvariantResult::Sometimes(_)));
    let run = Run {
        scenario: case.scenario.clone(),
        verdict,
        reason: reason.map(|reason| reason.to_string()),
        seed: case.seed.clone(),
        faults: case.faults.clone(),
        fingerprint: case.fingerprint.clone(),
        case: case.to_string(),
        file: None,
        report: None,
        invariants: deduplicate(checked.map(|(name, _)| name.to_string())),
        violations: convert_violations(target, &result),
        views,
        places,
        assumptions: target.list_assumptions(&result.assumptions, result.usage),
        measures: convert_measures(&result.measures),
        workload: case.workload.map(|[json]| json),
        quiet_for: result.idle.observed_for.map(format_whole_seconds),
        lanes: trace.lanes,
        events: trace.events,
        missing,
        beliefs: trace.unknown_outcomes,
        transactions: trace.transactions,
        stores: trace.stores,
        output: trace.output,
    };
    RunReport { run, is_vacuous }
}

/// The invariant that the scenario is expected to violate comes first.
fn convert_violations(target: &Target, result: &RunResult) -> Vec<Violation> {
    let violations = result.violations().map(|(name, violation)| Violation {
        invariant: name.to_string(),
        symptom: violation.symptom.to_owned(),
        message: violation.message.clone(),
        expected: violation.expected.clone(),
        observed: violation.observed.clone(),
    });
    let mut violations: Vec<_> = violations.collect();
    sort_by_key(&mut violations, |violation| {
        Some(&violation.invariant) != target.info.breaks.as_ref()
    });
    violations
}

/// Locates the fired fault at `index`. One that stops a node falls between two of its calls. The second
/// may never have been made, so it is found in the run without this fault, which is the same up to there.
fn locate_fault(
    runner: &Runner<'_>,
    plan: &Plan,
    result: &RunResult,
    trace: &Trace,
    index: usize,
) -> FaultLocation {
    let (fault, (call_index, phase)) = (result.fired[index], trace.fault_targets[index]);
    let location = FaultLocation { fault: fault.to_string(), after: None, at: None, before: None };
    let Some(call_index) = call_index else { return location };
    let (task, faulted) =
        (trace.calls[call_index].task, Some(trace.calls[call_index].location.clone()));
    let stops_caller = match fault.action {
        FaultAction::Crash { target: node, .. }
        | FaultAction::Disconnect { server: node, .. }
        | FaultAction::Terminate { node, .. } => node == fault.selector.node,
        action => matches!(action, FaultAction::Pause { .. } | FaultAction::HostLoss { .. }),
    };
    if !stops_caller && phase != CallPhase::Idle {
        return FaultLocation { at: faulted, ..location };
    }
    if phase == CallPhase::Before {
        let previous = trace.calls[..call_index].iter().rfind(|call| call.task == task);
        return FaultLocation {
            after: previous.map(|call| call.location.clone()),
            before: faulted,
            ..location
        };
    }
    let without_fault =
        without_logging(|| runner.run(&plan.with_faults(&result.fired[..index]), TraceLevel::Full));
    let mut later_calls =
        without_fault.trace.unwrap_or_default().calls.into_iter().skip(call_index + 1);
    FaultLocation {
        after: faulted,
        before: later_calls.find(|call| call.task == task).map(|call| call.location),
        ..location
    }
}
