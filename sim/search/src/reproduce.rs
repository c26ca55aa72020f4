//! Executes the run that a case describes.

use crashpoint_core::{Mistake, Name};
use crashpoint_engine::{Pacing, TraceLevel};
use crashpoint_reports::{Case, Run, Verdict};

use crate::audit::resolve_runner;
use crate::error::{Inconclusive, InputError};
use crate::fault_names::{list_ineffective_faults, normalize_case};
use crate::plan::Plan;
use crate::report::{RunReport, build_report, make_inconclusive_report};
use crate::runner::with_runner;
use crate::target::Target;
use crate::watchdog::without_logging;

/// With how many other jitter seeds the faults of a case are tried, before it is called fixed.
const TIMING_VARIANT_COUNT: u64 = 200;
const SLOW_TIMING_VARIANT_COUNT: u64 = 8;
/// How many of those that fail are compared with the reference.
const MAX_CONFIRMATIONS: usize = 3;

/// Returns the report of a failure that a search has just found, if it fails again from its text.
/// `pacing` is what `resolve_runner` has returned for it, which saves executing the reference again.
pub(crate) fn confirm_failure(
    target: &Target,
    case: &Case,
    pacing: Pacing,
) -> Result<Run, Inconclusive> {
    let case: Case = case.to_string().parse().map_err(Inconclusive::UnstorableFailure)?;
    let plan = parse_plan(target, &case).map_err(Inconclusive::UnreplayableFailure)?;
    let seed =
        parse_seed(&case.seed).map_err(|error| Inconclusive::UnreplayableFailure(error.into()))?;
    let run = with_runner(target, case.invariant.as_deref().map(Name::new), move |runner| {
        let (plan, mut runner) = (normalize_case(runner, plan), runner.clone());
        runner.pacing = pacing;
        build_report(&runner, &plan, runner.run(&plan, TraceLevel::Full), seed).run
    })?;
    let is_confirmed = run.verdict == Verdict::Violated && run.fingerprint == case.fingerprint;
    if is_confirmed { Ok(run) } else { Err(Inconclusive::UnreproducibleFailure) }
}

pub(crate) fn parse_plan(target: &Target, case: &Case) -> Result<Plan, Mistake> {
    if !target.matches_case(case) {
        return Err(InputError::WrongScenario {
            expected: target.name().to_owned(),
            actual: case.scenario.clone(),
        }
        .into());
    }
    let faults = case.faults.iter().map(|fault| fault.parse()).collect::<Result<Vec<_>, _>>()?;
    let workload = match &case.workload {
        Some([json]) if target.backend.get_parameters().as_ref() == Some(json) => None,
        Some([json]) => {
            let workloads = target.backend.get_workloads().ok_or(InputError::UnexpectedWorkload)?;
            workloads.decode(json).map_err(InputError::IncompatibleWorkload)?
        }
        None => None,
    };
    Ok(Plan { workload, jitter_seed: parse_seed(&case.timing)?, ..Plan::from_faults(&faults)? })
}

/// Returns the report of the run of `case`, and those of its faults that no longer select a call.
pub(crate) fn reproduce_case(
    target: &Target,
    case: &Case,
) -> Result<(RunReport, Vec<String>), Mistake> {
    let (plan, seed, fingerprint) =
        (parse_plan(target, case)?, parse_seed(&case.seed)?, case.fingerprint.clone());
    let reproduced = with_runner(target, case.invariant.as_deref().map(Name::new), move |runner| {
        let plan = normalize_case(runner, plan);
        let report_plan = |plan: &Plan| {
            let runner = &resolve_runner(runner, plan, None);
            let result = runner.run(plan, TraceLevel::Full);
            let ineffective: Vec<_> =
                list_ineffective_faults(plan, &result).map(ToString::to_string).collect();
            (build_report(runner, plan, result, seed), ineffective)
        };
        let (report, ineffective) = report_plan(&plan);
        if report.run.verdict != Verdict::Holds
            || !ineffective.is_empty()
            || has_fingerprint(&report.run, &fingerprint)
        {
            return (report, ineffective);
        }
        // A change may have shifted a race by a millisecond without fixing it.
        let is_violated = |plan: &Plan| {
            let result = without_logging(|| runner.run(plan, TraceLevel::Verdict));
            result.is_violated() && result.unfired.is_empty()
        };
        let variant_count = if runner.target.backend.has_slow_runs() {
            SLOW_TIMING_VARIANT_COUNT
        } else {
            TIMING_VARIANT_COUNT
        };
        let variants =
            (0..variant_count).map(|seed| Plan { jitter_seed: Some(seed), ..plan.clone() });
        let mut reports =
            variants.filter(is_violated).take(MAX_CONFIRMATIONS).map(|plan| report_plan(&plan));
        let confirmed = reports.find(|(report, ineffective)| {
            report.run.verdict == Verdict::Violated && ineffective.is_empty()
        });
        confirmed.unwrap_or((report, ineffective))
    });
    Ok(reproduced.unwrap_or_else(|reason| (make_inconclusive_report(target, &reason), Vec::new())))
}

fn parse_seed(text: &Option<String>) -> Result<Option<u64>, InputError> {
    text.as_ref()
        .map(|text| text.trim().parse().map_err(|_| InputError::InvalidSeed(text.clone())))
        .transpose()
}

pub(crate) fn has_fingerprint(run: &Run, fingerprint: &str) -> bool {
    run.fingerprint.eq_ignore_ascii_case(fingerprint.trim())
}
