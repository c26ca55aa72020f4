//! Decides whether a search continues after a run.

use crashpoint_engine::{Pacing, Precision, RunError, RunResult, TraceLevel};

use crate::audit::resolve_pacing;
use crate::determinism::compare_traces;
use crate::error::Inconclusive;
use crate::plan::Plan;
use crate::refinement::is_runaway;
use crate::runner::Runner;
use crate::stats::SearchStats;
use crate::stop::StopReason;

/// One run in this many is repeated, to detect what is nondeterministic only after a fault.
const RECHECK_INTERVAL: u64 = 128;

/// Adds `result`, the run of `plan` at the refined `pacing`, to `stats`. Returns why the search must stop, unless the run held.
pub(crate) fn accept_run(
    runner: &Runner<'_>,
    stats: &mut SearchStats,
    plan: &Plan,
    result: &RunResult,
    pacing: &Pacing,
    seed: Option<u64>,
) -> Result<(), StopReason> {
    if matches!(result.error, Some(RunError::Abandoned)) {
        return Err(StopReason::Cancelled);
    }
    stats.add_run(result);
    let make_fired_plan = || plan.with_faults(&result.fired);
    if result.is_violated() {
        return Err(StopReason::Violation(Box::new(make_fired_plan()), seed));
    }
    stats.example.offer(plan, result);
    for signature in &result.idle.signatures {
        stats.audit_candidates.offer(*signature, stats.run_count, seed, make_fired_plan);
    }
    if let Some(error) = &result.error {
        if !is_runaway(result) {
            // Skipped rounds may have left an invariant undecided.
            let precision =
                resolve_pacing(runner, &make_fired_plan(), None, Precision::Full).1.precision;
            if precision > runner.pacing.precision {
                return Err(StopReason::InsufficientPrecision(precision));
            }
        }
        return Err(StopReason::from_run(error.clone(), result, seed));
    }
    // Each fault of an enumerated plan was found in a run of the faults before it, at `runner.pacing`.
    // A loop with a limit on its rounds may end before it is an idle poll, once the jumps are shorter.
    let is_refined = *pacing != runner.pacing;
    let has_missed_fault =
        result.unfired.iter().any(|fault| !is_refined || !fault.selector.is_idle_poll());
    if has_missed_fault && is_refined {
        // This is the run of a shorter plan with shorter jumps, and it has other points.
        let prefix = make_fired_plan();
        let exact = runner.run_refined(&prefix, None, pacing.clone(), true, TraceLevel::Verdict).1;
        return Err(StopReason::InexactPoints(exact));
    }
    let differs_on_repeat = || {
        result.fingerprint.is_multiple_of(RECHECK_INTERVAL)
            && runner.execute_again(&make_fired_plan(), pacing, TraceLevel::Verdict).fingerprint
                != result.fingerprint
    };
    if has_missed_fault || differs_on_repeat() {
        let difference = runner
            .target
            .backend
            .has_slow_runs()
            .then(|| compare_traces(runner, &make_fired_plan(), pacing).err());
        let reason = difference.flatten().unwrap_or(Inconclusive::Nondeterministic);
        return Err(StopReason::from_run(reason, result, seed));
    }
    Ok(())
}
