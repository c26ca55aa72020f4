//! Minimizes a failing plan: fewer faults, no jitter, a smaller workload, shorter stalls.

use crashpoint_core::faults::{Fault, FaultAction, FaultDurations};
use crashpoint_engine::{Pacing, Precision, TraceLevel};

use crate::backend::WorkloadTree;
use crate::plan::Plan;
use crate::runner::Runner;

/// How many simplifications of a workload are tried.
const MAX_SIMPLIFICATIONS: usize = 1_000;
/// By how many calls a fault is moved back, one at a time, before the first call is tried.
const MAX_SELECTOR_SHIFT: u32 = 6;

struct Shrinker<'a> {
    runner: &'a Runner<'a>,
    /// The smallest plan so far. It fails, and each of its faults fires.
    best: Plan,
    pacing: Pacing,
}

/// Returns a failing plan from which no fault can be removed. `workload` is the tree of the workload
/// of `plan`, if a seed generated it.
pub(crate) fn shrink(
    runner: &Runner<'_>,
    plan: Plan,
    workload: Option<Box<dyn WorkloadTree>>,
    durations: &FaultDurations,
) -> Plan {
    let mut shrinker = Shrinker { runner, best: plan, pacing: runner.pacing.clone() };
    shrinker.remove_faults();
    shrinker.try_base_settings();
    if let Some(workload) = workload.filter(|_| shrinker.best.workload.is_some()) {
        shrinker.simplify_workload(workload);
        shrinker.try_base_settings();
    }
    // Whether a stall outlasts a loop's retries depends on their number, so fewer are skipped.
    shrinker.pacing.precision = runner.pacing.precision.max(Precision::Medium);
    shrinker.shorten_faults(durations);
    // The plan with no faults has held, and a slow run of it at this precision takes seconds.
    if shrinker.best.faults.len() > 1 || !runner.target.backend.has_slow_runs() {
        shrinker.remove_faults();
    }
    shrinker.best
}

impl Shrinker<'_> {
    /// If `plan` fails, keeps it without the faults that no longer fire, and returns true.
    fn try_plan(&mut self, plan: &Plan) -> bool {
        let (result, _) =
            self.runner.run_refined(plan, None, self.pacing.clone(), true, TraceLevel::Verdict);
        if result.is_violated() {
            self.best = plan.with_faults(&result.fired);
        }
        result.is_violated()
    }

    /// A simplification can renumber later calls, so the faults are also tried at earlier calls: each
    /// alone, and all together.
    fn try_with_shifts(&mut self, plan: Plan) -> bool {
        let mut tried = Vec::new();
        for shift in (0..=MAX_SELECTOR_SHIFT).chain([u32::MAX]) {
            let singles = (0..plan.faults.len()).map(|index| index..index + 1);
            for range in singles.chain(std::iter::once(0..plan.faults.len())) {
                let mut candidate = plan.clone();
                for fault in &mut candidate.faults[range] {
                    fault.selector.nth = fault.selector.nth.saturating_sub(shift).max(1);
                }
                if !tried.contains(&candidate.faults) && self.try_plan(&candidate) {
                    return true;
                }
                tried.push(candidate.faults);
            }
        }
        false
    }

    fn remove_faults(&mut self) {
        while (0..self.best.faults.len()).rev().any(|index| {
            let mut plan = self.best.clone();
            plan.faults.remove(index);
            self.try_with_shifts(plan)
        }) {}
    }

    /// Tries the base workload, and then the base schedule.
    fn try_base_settings(&mut self) {
        if self.best.workload.is_some() {
            self.try_with_shifts(Plan { workload: None, ..self.best.clone() });
        }
        if self.best.jitter_seed.is_some() {
            self.try_with_shifts(Plan { jitter_seed: None, ..self.best.clone() });
        }
    }

    fn simplify_workload(&mut self, mut workload: Box<dyn WorkloadTree>) {
        let mut has_failed = true;
        for _ in 0..MAX_SIMPLIFICATIONS {
            if !(if has_failed { workload.simplify() } else { workload.complicate() }) {
                return;
            }
            has_failed =
                self.try_with_shifts(Plan { workload: workload.current(), ..self.best.clone() });
        }
    }

    fn shorten_faults(&mut self, durations: &FaultDurations) {
        for index in (0..self.best.faults.len()).rev() {
            let Some(original) = self.best.faults.get(index).copied() else { continue };
            list_shorter_faults(original, durations).into_iter().any(|fault| {
                let mut plan = self.best.clone();
                plan.faults[index] = fault;
                self.try_plan(&plan)
            });
        }
    }
}

/// Returns the variants of `original` with no duration or a shorter one, simplest first.
fn list_shorter_faults(original: Fault, durations: &FaultDurations) -> Vec<Fault> {
    let (mut fault, mut default) = (original, original);
    let Some(duration) = fault.duration_mut().copied() else { return Vec::new() };
    match &mut default.action {
        FaultAction::Crash { downtime: duration, .. }
        | FaultAction::Duplicate { later: duration } => *duration = None,
        &mut FaultAction::HostLoss { phase, .. } => {
            default.action =
                FaultAction::Crash { target: default.selector.node, phase, downtime: None };
        }
        _ => {}
    }
    let shorter = durations.stalls.iter().filter(|stall| **stall < duration).map(|stall| {
        fault.duration_mut().into_iter().for_each(|duration| *duration = *stall);
        fault
    });
    Some(default).filter(|default| *default != original).into_iter().chain(shorter).collect()
}
