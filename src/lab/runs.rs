//! The lab's endpoints for one run, and the URL parameters that select a run.

use std::sync::atomic::{AtomicBool, Ordering};

use crashpoint::Scenario;
use crashpoint_reports::Case;
use serde_json::{Value, json};

use super::query::Query;
use crate::error::CliError;
use crate::output::format_replay_command;

const MAX_FAULTS: usize = 16;

/// Returns the URL parameters that select the run of `case`: its faults, which the page can edit, and
/// a `base` case if its workload or its timing is a seed's.
pub(super) fn to_url_params(scenario: &Scenario, case: &str) -> Result<Value, CliError> {
    let Case { faults, workload, timing, .. } = case.parse()?;
    // The workload of a program's case holds the values of `--env`, which the lab has already.
    let workload = workload.filter(|_| !scenario.has_slow_runs());
    let base = (workload.is_some() || timing.is_some())
        .then(|| Case { workload, timing, ..make_base_case(scenario) }.to_string());
    Ok(json!({ "fault": faults, "base": Vec::from_iter(base) }))
}

fn make_base_case(scenario: &Scenario) -> Case {
    Case {
        scenario: scenario.name().to_owned(),
        faults: Vec::new(),
        workload: None,
        timing: None,
        seed: None,
        invariant: None,
        fingerprint: String::new(),
    }
}

pub(super) fn get_seed_address(scenario: &Scenario, query: &Query) -> Result<Value, CliError> {
    let value = query.get_first("seed").unwrap_or_default();
    let seed =
        value.trim().parse().map_err(|_| CliError::InvalidSeed { value: value.to_owned() })?;
    let run = scenario.run_seed(seed);
    match run.reason.filter(|_| run.case.is_empty()) {
        Some(reason) => Err(CliError::SeedNotRun { seed, reason }),
        None => Ok(json!({ "address": to_url_params(scenario, &run.case)? })),
    }
}

/// Runs `scenario` with as much of the query's workload and faults as it can take. The response has
/// a note for each part that was left out.
pub(super) fn get_run(
    scenario: &Scenario,
    query: &Query,
    is_cancelled: &AtomicBool,
) -> Result<Value, CliError> {
    let (mut case, faults) = (make_base_case(scenario), query.get_all("fault"));
    if faults.len() > MAX_FAULTS {
        return Err(CliError::TooManyFaults { count: faults.len(), max: MAX_FAULTS });
    }
    if let Some(base) = query.get_first("base") {
        Case { workload: case.workload, timing: case.timing, .. } = base.parse()?;
    }
    let mut notes = Vec::new();
    let mut result = scenario.inspect_case(&Case { faults: faults.clone(), ..case.clone() });
    if result.is_err() {
        result = scenario.inspect_case(&case).or_else(|error| {
            notes.push(json!({ "fault": null, "reason": error.to_string() }));
            case.workload = None;
            scenario.inspect_case(&case)
        });
        for fault in faults.into_iter().take_while(|_| !is_cancelled.load(Ordering::Relaxed)) {
            case.faults.push(fault);
            match scenario.inspect_case(&case) {
                Ok(inspection) => result = Ok(inspection),
                Err(error) => {
                    notes.push(json!({ "fault": case.faults.pop(), "reason": error.to_string() }))
                }
            }
        }
    }
    let (run, points) = result?;
    Ok(
        json!({ "replay": format_replay_command(&run.case), "run": run, "points": points, "notes": notes }),
    )
}
