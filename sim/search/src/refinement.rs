//! Executes a run again with shorter jumps, until no change directly follows a jump.
//!
//! A loop that compares the clock with a deadline sees it only at the end of a jump, and a jump can
//! expire a heartbeat. Neither may cause a violation.

use std::time::Duration;

use crashpoint_core::Time;
use crashpoint_engine::{
    IdleReport, Interruption, MAX_SESSION_JUMP, Pacing, Precision, RunError, RunResult,
    SuspectJump, Window,
};

/// A jump over at most this many rounds is replaced by exact time. A longer one is divided.
const MAX_EXACT_ROUNDS: u64 = 256;
const DIVISOR: u32 = 64;
/// The result is shorter than the previous jump, which caused no change.
const COARSE_DIVISOR: u32 = 16;
/// Short jumps come in series, and a window around one would move a periodic call to the next. So their windows are wider.
const MAX_SHORT_JUMP: Duration = Duration::from_secs(16);
const SHORT_JUMP_MARGIN: Duration = Duration::from_secs(60);
/// A deadline takes one to three refinements. After this many, the rest is executed in exact time.
const MAX_REFINEMENTS: usize = 48;
const MAX_EXECUTIONS: usize = 56;
/// The window of a missed deadline has about this many jumps. One takes microseconds, or milliseconds for programs.
const MAX_DEADLINE_JUMPS: u32 = 100_000;
const MAX_SLOW_DEADLINE_JUMPS: u32 = 16_384;
/// The engine keeps a batch job in exact time for about this long after a change.
const MAX_BATCH_DURATION: Duration = Duration::from_secs(86_400);
/// A later timer is not taken for the timeout of a batch job.
const MAX_BATCH_TIMEOUT: Duration = MAX_BATCH_DURATION.saturating_mul(32);
/// Each window that keeps sessions costs seconds for each simulated day.
const MAX_SESSION_WINDOWS: usize = 8;

/// Whether the run was stopped because it would never end.
pub(crate) fn is_runaway(result: &RunResult) -> bool {
    result.exceeds_limit() || result.idle.has_too_many_suspects
}

/// Calls `execute` with `pacing` and its refinements, and returns the last result with its pacing.
/// Unless `is_required`, a run that holds is refined only if an [`Interruption`] or an expired heartbeat may have
/// changed its verdict. With `has_slow_runs`, all suspects are refined in each execution, and no
/// run is extended.
pub(crate) fn refine(
    pacing: Pacing,
    is_required: bool,
    has_slow_runs: bool,
    execute: &dyn Fn(&Pacing) -> RunResult,
) -> (RunResult, Pacing) {
    let mut refinement = Refinement {
        inherited_count: pacing.windows.len(),
        pacing,
        is_required,
        has_slow_runs,
        execution_count: 0,
        refined_jump: None,
        has_kept_sessions: false,
    };
    let result = loop {
        let mut result = execute(&refinement.pacing);
        refinement.execution_count += 1;
        if result.exceeds_limit() {
            return (result, refinement.pacing);
        }
        if refinement.keep_sessions(&result) || refinement.end_at_violation(&result) {
            continue;
        }
        if refinement.extend_batches(&result) {
            continue;
        }
        let suspects = refinement.select_suspects(&result);
        if suspects.is_empty() {
            if refinement.add_deadline_window(&result) || refinement.observe_first_day(&result) {
                continue;
            }
            break result;
        }
        if refinement.execution_count > MAX_EXECUTIONS && result.is_violated() {
            result.invariants.clear();
            result.error = Some(RunError::UnconfirmedViolation);
            return (result, refinement.pacing);
        }
        if !refinement.shorten_jumps(&result, &suspects) {
            return (result, refinement.pacing);
        }
    };
    let pacing = refinement.pacing;
    let extended = make_extended_pacing(&result, &pacing)
        .filter(|_| !has_slow_runs)
        .map(|pacing| refine(pacing, is_required, has_slow_runs, execute));
    extended.filter(|(result, _)| result.error.is_none()).unwrap_or((result, pacing))
}

/// The state between the executions of one run.
struct Refinement {
    /// The pacing of the next execution.
    pacing: Pacing,
    /// How many of its windows were found in other runs.
    inherited_count: usize,
    is_required: bool,
    has_slow_runs: bool,
    execution_count: usize,
    /// The jump that the latest window replaces.
    refined_jump: Option<SuspectJump>,
    has_kept_sessions: bool,
}

impl Refinement {
    /// Whether each change of `result` must happen at its exact time.
    fn is_exact(&self, result: &RunResult) -> bool {
        self.is_required || result.is_violated() || result.error.is_some()
    }

    /// Shortens the jumps that have expired a session, if that may matter. Returns whether it did.
    fn keep_sessions(&mut self, result: &RunResult) -> bool {
        let Some(Interruption { start, last_change_at: Some(end), has_visible_change }) =
            result.idle.interruption
        else {
            return false;
        };
        if !(has_visible_change || result.is_violated() || is_endless(result))
            || self.pacing.max_jump.is_some_and(|duration| duration <= MAX_SESSION_JUMP)
        {
            return false;
        }
        // Changes that go away with the interruption, or that never end, need every session kept.
        if self.has_kept_sessions && !result.idle.has_change_in_window
            || is_endless(result)
            || self.execution_count > MAX_SESSION_WINDOWS
        {
            self.pacing.max_jump = Some(MAX_SESSION_JUMP);
        } else {
            self.pacing.windows.push(Window { start, end, max_jump: MAX_SESSION_JUMP });
        }
        (self.has_kept_sessions, self.refined_jump) = (true, None);
        true
    }

    /// Has a run whose changes never end stop at its violation, so that no later jump is refined. Returns
    /// whether `result` must be executed again for that.
    fn end_at_violation(&mut self, result: &RunResult) -> bool {
        result.idle.has_too_many_suspects
            && result.has_permanent_violation
            && !self.has_slow_runs
            && !std::mem::replace(&mut self.pacing.ends_at_violation, true)
    }

    /// A jump suspends a batch job, which may then run into a timeout that it would not reach. Keeps such
    /// loops in exact time, and returns whether `result` must be executed again for that.
    fn extend_batches(&mut self, result: &RunResult) -> bool {
        let IdleReport { first_batch_jump_at, last_timeout_at, last_visible_change_at, .. } =
            result.idle;
        let is_needed = |jumped_at: &Time| {
            let follows = |time: Time| *jumped_at < time && time - *jumped_at < MAX_BATCH_TIMEOUT;
            self.pacing.precision >= Precision::High
                && *jumped_at >= self.pacing.batch_end
                && (result.is_violated()
                    || follows(last_timeout_at)
                    || follows(last_visible_change_at))
        };
        let Some(jumped_at) = first_batch_jump_at.filter(is_needed) else { return false };
        // At least doubling the time limits the number of executions.
        let end = last_visible_change_at.max(jumped_at) + MAX_BATCH_DURATION;
        (self.pacing.batch_end, self.refined_jump) = (end + (end - Time::default()), None);
        true
    }

    /// Returns the suspect jumps of `result` on which its verdict may depend.
    fn select_suspects(&self, result: &RunResult) -> Vec<SuspectJump> {
        let precedes_visible_change =
            |jump: &SuspectJump| jump.changed_at <= result.idle.last_visible_change_at;
        let windows = &self.pacing.windows[self.inherited_count..];
        let is_examined = |time| windows.iter().any(|window| window.contains(time));
        // A jump may have expired the heartbeat of a live process, whose lost work another then repeated.
        let may_repair_loss = |jump: &SuspectJump| {
            self.has_slow_runs
                && jump.has_new_outcome
                && precedes_visible_change(jump)
                && !(is_examined(jump.start) && is_examined(jump.changed_at))
        };
        let is_decided = self.has_slow_runs
            && result.has_permanent_violation
            && result.error.is_none()
            && self.pacing.precision != Precision::Full;
        let is_selected = |jump: &SuspectJump| match self.is_exact(result) {
            true => !is_decided || precedes_visible_change(jump),
            false => may_repair_loss(jump),
        };
        result.idle.suspects.iter().copied().filter(is_selected).collect()
    }

    /// Jumps that cause no change can still make work miss a deadline: they slow down a loop that counts its
    /// rounds, and delay each step of a schedule. They can also let a loop with a limit on its rounds last until
    /// work is due. Adds a window up to the late work, and returns whether it did.
    fn add_deadline_window(&mut self, result: &RunResult) -> bool {
        let (start, end) = (Time::default(), result.idle.last_visible_change_at);
        let jump_count =
            if self.has_slow_runs { MAX_SLOW_DEADLINE_JUMPS } else { MAX_DEADLINE_JUMPS };
        let max_jump = (end - start) / jump_count;
        let is_similar = |window: &Window| {
            window.start == start && window.end >= end && window.max_jump <= 2 * max_jump
        };
        let may_outlast_limit = !self.has_slow_runs
            && self.pacing.precision >= Precision::High
            && result.idle.has_spontaneous_change
            && !result.is_violated();
        let is_needed = (result.has_missed_deadline || may_outlast_limit)
            && result.idle.first_jump_at.is_some_and(|time| time < end)
            && self.execution_count <= MAX_REFINEMENTS
            && !self.pacing.windows.iter().any(is_similar);
        if is_needed {
            // Shorter jumps can also move the work to a slightly later time.
            let end = end + (end - start) / 8;
            self.pacing.windows.push(Window { start, end, max_jump });
            self.refined_jump = None;
        }
        is_needed
    }

    /// Has the reference last for a day in short jumps, for the base run and before work is called lost.
    /// Returns whether `result` must be executed again for that.
    fn observe_first_day(&mut self, result: &RunResult) -> bool {
        let may_be_late = result.is_violated() && !result.has_permanent_violation;
        self.pacing.has_checked_horizon
            && (may_be_late || result.fired.is_empty())
            && !std::mem::replace(&mut self.pacing.observes_first_day, true)
            && self.pacing.precision == Precision::Full
    }

    /// Shortens the jumps of `suspects`, which is not empty. Returns false if `result` is final instead.
    fn shorten_jumps(&mut self, result: &RunResult, suspects: &[SuspectJump]) -> bool {
        let (first, last) = (suspects[0], suspects[suspects.len() - 1]);
        let (is_endless, is_exact) = (is_endless(result), self.is_exact(result));
        let is_exhausted = self.execution_count > MAX_REFINEMENTS;
        match self.refined_jump.take() {
            _ if is_exhausted && !result.is_violated() => return false,
            Some(jump) if !result.idle.has_change_in_window => {
                self.limit_jumps(result, jump, first)
            }
            Some(_) if is_endless && self.pacing.allows_many_deadlines => return false,
            Some(_) if is_endless => self.pacing.allows_many_deadlines = true,
            _ if is_exhausted => {
                let (start, end) = (first.start, last.changed_at);
                self.pacing.windows.push(Window { start, end, max_jump: Duration::ZERO });
            }
            _ => {
                // Of changes that never end, a late one shows whether the jumps keep them going.
                let suspect = if is_endless { last } else { first };
                self.refined_jump = Some(suspect);
                let others = suspects[1..].iter().filter(|_| self.has_slow_runs && !is_endless);
                let jumps = others.copied().chain([suspect]);
                self.pacing.windows.extend(jumps.map(|jump| make_window(jump, is_exact)));
            }
        }
        true
    }

    /// Makes every jump shorter than `cause`, whose change went away with it. `first` is a suspect of `result`.
    fn limit_jumps(&mut self, result: &RunResult, cause: SuspectJump, first: SuspectJump) {
        let pacing = &mut self.pacing;
        let is_checked = pacing.has_checked_horizon || pacing.max_jump.is_none();
        let first_jump_at =
            pacing.windows.iter().map(|window| window.start).fold(first.start, Time::min);
        pacing.has_checked_horizon = self.has_slow_runs
            && is_checked
            && result.error.is_none()
            && result.idle.last_visible_change_at < first_jump_at;
        pacing.max_jump = Some(cause.duration / 2);
        if !is_endless(result) {
            // The window may only have moved a slow loop's round, and with it the change.
            let end = cause.changed_at + (cause.changed_at - Time::default());
            pacing.min_end = pacing.min_end.max(end);
        }
    }
}

fn is_endless(result: &RunResult) -> bool {
    result.idle.has_too_many_suspects && !result.is_violated()
}

/// Returns a pacing that waits longer, if the reference's `result` has a violation that later work could repair.
fn make_extended_pacing(result: &RunResult, pacing: &Pacing) -> Option<Pacing> {
    let idle = &result.idle;
    let may_be_late =
        result.is_violated() && idle.observed_for.is_some() && !result.has_permanent_violation;
    let is_confirmed = pacing.extension.is_some_and(|(_, end)| idle.last_visible_change_at <= end);
    if !may_be_late || is_confirmed || pacing.precision != Precision::Full {
        return None;
    }
    // Its duration at least doubles each time, which limits the number of executions.
    let start = pacing.extension.map_or(idle.last_change_at, |(start, _)| start);
    let end = idle.last_change_at + (idle.last_change_at - start);
    Some(Pacing { extension: Some((start, end)), ..pacing.clone() })
}

/// Unless `is_exact`, the window shows only whether the jump caused the change, and not when that is due.
fn make_window(suspect: SuspectJump, is_exact: bool) -> Window {
    if !is_exact && suspect.duration <= MAX_SHORT_JUMP {
        let start =
            Time::default() + (suspect.start - Time::default()).saturating_sub(SHORT_JUMP_MARGIN);
        return Window {
            start,
            end: suspect.changed_at + SHORT_JUMP_MARGIN,
            max_jump: Duration::ZERO,
        };
    }
    let max_jump = match suspect.round_count {
        _ if !is_exact => suspect.duration / COARSE_DIVISOR,
        ..=MAX_EXACT_ROUNDS => Duration::ZERO,
        _ => suspect.duration / DIVISOR,
    };
    // The margin has the loop execute a round after the time of the change, and inside the window.
    let margin = 2 * suspect.duration.div_f64(suspect.round_count.max(1) as f64);
    Window { start: suspect.start, end: suspect.changed_at + margin, max_jump }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_runs_that_hold_only_base_run_observes_first_day() {
        let fault = "lose-request api db.write".parse().unwrap();
        let actual = [Vec::new(), vec![fault]].map(|fired| {
            let pacing = Pacing { has_checked_horizon: true, ..Pacing::new(Precision::Full) };
            let execute = |pacing: &Pacing| RunResult {
                fired: fired.clone(),
                call_count: pacing.observes_first_day.into(),
                ..RunResult::default()
            };
            refine(pacing, true, true, &execute).0.call_count
        });
        assert_eq!(actual, [1, 0]);
    }
}
