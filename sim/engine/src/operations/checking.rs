//! Runs the invariant checkers, and applies the limits of a run.

use crashpoint_core::Name;
use crashpoint_core::checker::{ChangeOrigin, CheckerError, InvariantResult};

use crate::engine::Engine;
use crate::error::RunError;

/// Shows `change`, or the initial state if it is `None`, to every checker. Returns whether rows that
/// an invariant reads have changed.
pub fn observe_change(engine: &mut Engine, change: Option<ChangeOrigin>) -> bool {
    let (mut checkers, mut is_visible) = (std::mem::take(&mut engine.monitor.checkers), false);
    for checker in &mut checkers {
        match checker.observe(engine, change) {
            Ok(has_changed) => is_visible |= has_changed,
            Err(cause) => stop_uncheckable(engine, checker.name(), cause),
        }
    }
    engine.monitor.checkers = checkers;
    is_visible
}

pub fn stop_uncheckable(engine: &mut Engine, invariant: Name, cause: CheckerError) {
    engine.stop(RunError::UncheckableInvariant { invariant, cause: cause.into() });
}

/// Whether some invariant is violated already, whatever happens later.
/// Unless `includes_deadlines`, the invariants that have one are ignored.
pub fn has_violation(engine: &Engine, includes_deadlines: bool) -> bool {
    let checkers = engine
        .monitor
        .checkers
        .iter()
        .filter(|checker| includes_deadlines || !checker.has_deadline());
    let mut results = checkers.map(|checker| checker.evaluate(engine, false));
    results.any(|result| matches!(result, Ok(InvariantResult::Violated(_))))
}

/// Whether some invariant would be violated if the run ended now, though later work could satisfy it.
pub fn has_outstanding_work(engine: &Engine) -> bool {
    let mut results = engine.monitor.checkers.iter().map(|checker| checker.evaluate(engine, true));
    results.any(|result| matches!(result, Ok(InvariantResult::Violated(_))))
        && !has_violation(engine, false)
}

pub fn count_call(engine: &mut Engine) {
    engine.limits.count_call();
    if let Err(error) = engine.limits.check_calls(|| has_violation(engine, true)) {
        engine.stop(error);
    }
}

pub fn count_bytes(engine: &mut Engine, byte_count: usize) {
    if let Err(error) = engine.limits.count_bytes(byte_count) {
        engine.stop(error);
    }
}
