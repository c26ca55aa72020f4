//! Repeats runs, to detect a scenario whose verdict would be meaningless.

use std::time::Duration;

use crashpoint_engine::{Pacing, Precision, RunResult, TraceLevel};
use crashpoint_reports::Event;

use crate::error::Inconclusive;
use crate::plan::Plan;
use crate::runner::Runner;

/// How often the base run is repeated before a search builds on it.
const BASE_REPEAT_COUNT: usize = 2;

/// Checks that `base`, the run of `root`, is repeatable, and that it passes the back end's cross-check.
pub(crate) fn check_base_run(
    runner: &Runner<'_>,
    root: &Plan,
    base: &RunResult,
) -> Result<(), Inconclusive> {
    if runner.target.backend.has_slow_runs() {
        return compare_traces(runner, root, &runner.pacing);
    }
    for _ in 0..BASE_REPEAT_COUNT {
        compare_runs(base, runner.run(root, TraceLevel::Verdict))?;
    }
    // A loop may read the system's clock only long after the last change.
    let pacing = Pacing { assumes_clock_reads: true, ..Pacing::new(Precision::Low) };
    cross_check(runner, root, &pacing, &runner.execute(root, &pacing))
}

/// Has the back end cross-check `expected`, the run of `plan` at `pacing`.
pub(crate) fn cross_check(
    runner: &Runner<'_>,
    plan: &Plan,
    pacing: &Pacing,
    expected: &RunResult,
) -> Result<(), Inconclusive> {
    if expected.error.is_none()
        && let Err(error) = runner.cross_check(plan, pacing, expected)
    {
        compare_runs(expected, runner.execute(plan, pacing))?;
        return Err(error.into());
    }
    Ok(())
}

/// Executes `plan` again, and fails with the first call that differs from the earlier execution.
pub(crate) fn compare_traces(
    runner: &Runner<'_>,
    plan: &Plan,
    pacing: &Pacing,
) -> Result<(), Inconclusive> {
    let first = runner.execute_at(plan, pacing, TraceLevel::Full);
    let second = runner.execute_again(plan, pacing, TraceLevel::Full);
    if first.fingerprint == second.fingerprint {
        return Ok(());
    }
    let [first, second] = [first, second].map(|result| result.trace.unwrap_or_default().events);
    let index = first.iter().zip(&second).take_while(|(first, second)| first == second).count();
    Err(Inconclusive::Diverged([first.get(index), second.get(index)].map(describe_event)))
}

fn describe_event(event: Option<&Event>) -> String {
    let Some(Event { at_us, node, point, text, result, .. }) = event else {
        return "no further call that a report shows".to_owned();
    };
    let time = Duration::from_micros(*at_us);
    let result = result.as_ref().map(|result| format!(" -> {result}")).unwrap_or_default();
    format!("at {time:?}, {node} {}: {text}{result}", point.as_deref().unwrap_or_default())
}

fn compare_runs(expected: &RunResult, actual: RunResult) -> Result<(), Inconclusive> {
    // That the run has diverged is more useful than the limit that it then reached.
    let exceeds_limit = actual.exceeds_limit();
    match actual.error.filter(|_| !exceeds_limit) {
        Some(error) => Err(error.into()),
        None if actual.fingerprint != expected.fingerprint => Err(Inconclusive::Nondeterministic),
        None => Ok(()),
    }
}
