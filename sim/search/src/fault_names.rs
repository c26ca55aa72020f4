//! Matches the faults that a user has written against a run.

use crashpoint_core::faults::{Fault, FaultAction, FaultDurations, FaultKind};
use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::spelling::sort_by_distance;
use crashpoint_core::{Mistake, Name};
use crashpoint_engine::{RunResult, TraceLevel};

use crate::error::InputError;
use crate::plan::Plan;
use crate::runner::Runner;
use crate::target::Target;
use crate::watchdog::without_logging;

const MAX_SUGGESTIONS: usize = 5;

/// Gives the names in `plan` the letter case that the scenario uses. An exact match is left alone.
pub(crate) fn normalize_case(runner: &Runner<'_>, mut plan: Plan) -> Plan {
    // A call may be made only after an earlier fault has fired.
    for _ in 0..plan.faults.len() {
        let result = without_logging(|| match runner.target.backend.has_slow_runs() {
            true => runner.execute_at(&plan, &runner.pacing, TraceLevel::Full),
            false => runner.run(&plan, TraceLevel::Full),
        });
        let (names, previous) = (list_names(&result), plan.faults.clone());
        for name in plan
            .faults
            .iter_mut()
            .flat_map(|fault| fault.names_mut())
            .filter(|name| !names.contains(name))
        {
            let lowercase = name.as_str().to_lowercase();
            *name = names
                .iter()
                .copied()
                .find(|known| known.as_str().to_lowercase() == lowercase)
                .unwrap_or(*name);
        }
        if plan.faults == previous {
            break;
        }
    }
    plan
}

fn list_names(result: &RunResult) -> Vec<Name> {
    let mut names = result.trace.as_ref().map_or_else(Vec::new, |trace| trace.hosts.clone());
    for point in &result.injection_points {
        names.push(point.selector.point.operation);
        names.extend(point.selector.point.object.iter().chain(&point.groups));
    }
    sort_by_key(&mut names, |name| name.as_str());
    names.dedup();
    names
}

/// Returns the faults of `plan` that had no effect in `result`: they never fired, or name no host.
pub(crate) fn list_ineffective_faults<'a>(
    plan: &'a Plan,
    result: &'a RunResult,
) -> impl Iterator<Item = &'a Fault> {
    let trace = result.trace.as_ref().filter(|_| result.error.is_none());
    plan.faults.iter().filter(move |fault| {
        trace.is_some_and(|trace| {
            result.unfired.contains(fault)
                || fault.list_hosts().iter().any(|host| !trace.hosts.contains(host))
        })
    })
}

/// Fails unless each fault of `plan` had an effect, so that none is mistaken for one that was survived.
pub(crate) fn validate_faults(
    target: &Target,
    plan: &Plan,
    result: &RunResult,
) -> Result<(), InputError> {
    let Some(trace) = &result.trace else { return Ok(()) };
    for &fault in &plan.faults {
        let hosts = fault.list_hosts();
        if let Some(host) = hosts.iter().find(|host| !trace.hosts.contains(host)) {
            let mistake = Mistake::unknown("node or service", host.as_str(), &trace.hosts);
            return Err(InputError::UnknownHost { fault, mistake });
        }
        if matches!(fault.kind(), FaultKind::Crash | FaultKind::Pause | FaultKind::Terminate)
            && trace.clients.contains(&hosts[0])
        {
            return Err(InputError::FaultOnClient { fault, client: hosts[0] });
        }
    }
    let Some(&fault) = list_ineffective_faults(plan, result).next() else { return Ok(()) };
    let durations = target.choose_durations(&result.timeouts, &result.timeouts);
    let mut alternatives =
        sort_by_distance(&fault.to_string(), list_alternatives(fault, result, &durations));
    alternatives.truncate(MAX_SUGGESTIONS);
    Err(if alternatives.is_empty() {
        InputError::InapplicableFault(fault)
    } else {
        InputError::UnfiredFault { fault, alternatives }
    })
}

/// Returns the same fault at every point that accepts it, or else the other faults of its kind.
fn list_alternatives(fault: Fault, result: &RunResult, durations: &FaultDurations) -> Vec<Fault> {
    let mut faults = Vec::new();
    for point in &result.injection_points {
        let mut action = fault.action;
        if let FaultAction::Crash { target: subject, .. }
        | FaultAction::Disconnect { server: subject, .. }
        | FaultAction::Terminate { node: subject, .. } = &mut action
            && *subject == fault.selector.node
        {
            *subject = point.selector.node;
        }
        faults.extend(point.accepts(&action).then_some(Fault { selector: point.selector, action }));
    }
    if faults.is_empty() {
        for point in &result.injection_points {
            point.for_each_fault(fault.kind(), durations, |fault| faults.push(fault));
        }
    }
    faults
}
