//! Runs a stored case on the current code.

use crashpoint_core::Mistake;
use crashpoint_reports::{Case, Replay, ReplayOutcome, Run};

use crate::budget::Budget;
use crate::check::Search;
use crate::plan::Plan;
use crate::report::RunReport;
use crate::reproduce::{has_fingerprint, parse_plan, reproduce_case};
use crate::target::Target;

/// Repeats `case`. If one of its faults no longer selects a call, running the others would show nothing.
/// The case's workload is then searched within `budget`, with as many faults as the case had.
pub fn replay(target: &Target, case: &Case, budget: &Budget) -> Result<Replay, Mistake> {
    replay_case(target, case, budget).map(|(replay, _)| replay)
}

/// Like [`replay`], and also returns whether the run gave no invariant anything to check.
pub(crate) fn replay_case(
    target: &Target,
    case: &Case,
    budget: &Budget,
) -> Result<(Replay, bool), Mistake> {
    let (RunReport { run, is_vacuous }, vanished) = reproduce_case(target, case)?;
    if vanished.is_empty() {
        let outcome = if has_fingerprint(&run, &case.fingerprint) {
            ReplayOutcome::Identical
        } else {
            ReplayOutcome::Changed
        };
        return Ok((Replay { outcome, run, vanished, search: None }, is_vacuous));
    }
    let budget = Budget {
        invariant: case.invariant.clone(),
        ..budget.clone().faults(case.faults.len().min(2) as u32)
    };
    let root = Some(Plan { workload: parse_plan(target, case)?.workload, ..Plan::default() });
    let search = Search { root, ..Search::new(target, budget) }.run()?;
    let run = search.failure.clone().unwrap_or(Run {
        verdict: search.verdict,
        reason: search.reason.clone(),
        violations: Vec::new(),
        ..run
    });
    Ok((Replay { outcome: ReplayOutcome::Vanished, run, vanished, search: Some(search) }, false))
}
