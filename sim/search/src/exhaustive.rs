//! Runs every plan of a given number of faults. It runs a plan, lists the injection points after its
//! last fault, and extends it by each fault that applies at one of them.
//!
//! Plans are ordered by their first fault, then their second, and so on, and faults by `rank_fault` and
//! then by their position in the run. Each prefix is run again for each level, which costs under a
//! percent and saves storing them.

use crashpoint_core::faults::{
    CallPhase, Fault, FaultAction, FaultDurations, FaultKindSet, InjectionPoint, ObservedTimeouts,
};
use crashpoint_engine::{RunResult, TraceLevel};

use crate::determinism::cross_check;
use crate::error::Inconclusive;
use crate::plan::Plan;
use crate::pool::{WorkUnit, WorkerPool};
use crate::runner::Runner;
use crate::stats::SearchStats;
use crate::stop::StopReason;
use crate::verdict::accept_run;

/// A plan of one fault is too short to be a work unit on its own.
const SINGLE_FAULTS_PER_UNIT: usize = 16;

/// How often the extensions of one plan are listed again. The first refinement leaves no suspect jump
/// in its run, and each later one shortens all jumps.
pub(crate) const MAX_REFINEMENT_COUNT: u32 = 8;

pub(crate) struct ExhaustiveSearch<'a> {
    /// The plan that has no faults.
    pub root: &'a Plan,
    pub kinds: FaultKindSet,
    pub base_timeouts: &'a ObservedTimeouts,
    pub single_faults: &'a [Fault],
}

/// Returns the faults that apply after the last fault of `result`, in the order in which they are tried.
pub(crate) fn list_extensions(
    result: &RunResult,
    kinds: FaultKindSet,
    durations: &FaultDurations,
) -> Vec<Fault> {
    let mut ranked = Vec::new();
    for kind in kinds.iter() {
        for point in result.get_remaining_points() {
            point.for_each_fault(kind, durations, |fault| {
                ranked.push((rank_fault(fault, point, durations), fault))
            });
        }
    }
    ranked.sort_by_key(|entry| entry.0);
    ranked.into_iter().map(|entry| entry.1).collect()
}

/// Protocols fail around their writes: when the writer does not learn that one has happened, or when
/// one happens late. Those faults come first, on the first call of each name before the later ones.
fn rank_fault(
    fault: Fault,
    point: &InjectionPoint,
    durations: &FaultDurations,
) -> impl Ord + Copy + use<> {
    // A crash of a node between two of its own calls is easier to understand than one of its callee.
    let crashes_callee =
        matches!(fault.action, FaultAction::Crash { target, .. } if target != fault.selector.node);
    let is_likely_to_fail = match fault.action {
        FaultAction::Crash { phase, .. } => phase == CallPhase::After && !crashes_callee,
        FaultAction::LoseResponse | FaultAction::Duplicate { later: Some(_) } => true,
        FaultAction::Delay { phase, duration } | FaultAction::Pause { phase, duration } => {
            phase == CallPhase::Before && durations.get_longest_stall() == duration
        }
        _ => false,
    };
    let tier =
        if is_likely_to_fail && point.has_durable_effect { fault.selector.nth.min(2) } else { 3 };
    (tier, fault.kind(), crashes_callee)
}

/// A node may use the system's clock only once a fault has let time pass. So each action is
/// cross-checked on the first call of each name, at its longest duration.
fn is_cross_check_sample(mut fault: Fault, runner: &Runner<'_>) -> bool {
    let longest_stall = runner.target.settings.longest_stall;
    fault.selector.nth == 1
        && fault.duration_mut().is_none_or(|duration| *duration == longest_stall)
}

impl ExhaustiveSearch<'_> {
    /// Whether there are at most `max_count` plans of two faults. Every shard gets the same answer.
    pub fn has_few_pairs(&self, runner: &Runner<'_>, max_count: usize) -> bool {
        let mut count = 0;
        self.single_faults.iter().all(|fault| {
            let result = runner.run(&self.root.with_faults(&[*fault]), TraceLevel::InjectionPoints);
            let durations = runner.target.choose_durations(self.base_timeouts, &result.timeouts);
            for point in result.get_remaining_points() {
                self.kinds
                    .iter()
                    .for_each(|kind| point.for_each_fault(kind, &durations, |_| count += 1));
            }
            count <= max_count && result.error.is_none()
        })
    }

    /// Runs the plans of exactly `fault_count` faults.
    pub fn run_level(
        &self,
        pool: &WorkerPool<'_>,
        fault_count: u32,
        stats: &mut SearchStats,
    ) -> Result<(), StopReason> {
        let is_short = fault_count == 1 && !pool.target.backend.has_slow_runs();
        let units: Vec<_> =
            self.single_faults.chunks(if is_short { SINGLE_FAULTS_PER_UNIT } else { 1 }).collect();
        pool.run_units(units.len() as u64, stats, &|unit| {
            let faults = units[unit.index as usize];
            self.extend_plan(unit, unit.runner, self.root, faults, fault_count)
        })
    }

    /// Adds each of `faults` to `prefix` in turn, and recurses until the plan has `fault_count` faults.
    fn extend_plan(
        &self,
        unit: &mut WorkUnit<'_>,
        runner: &Runner<'_>,
        prefix: &Plan,
        faults: &[Fault],
        fault_count: u32,
    ) -> Result<(), StopReason> {
        let (mut plan, is_single) = (prefix.clone(), fault_count == 1);
        for fault in faults {
            unit.check_cancellation()?;
            plan.faults.push(*fault);
            if plan.faults.len() == fault_count as usize {
                // Single faults are few enough for each of their deadlines to be met in exact time.
                let (result, pacing) = runner.run_refined(
                    &plan,
                    None,
                    runner.pacing.clone(),
                    is_single && !runner.target.backend.has_slow_runs(),
                    TraceLevel::Verdict,
                );
                if is_single && unit.pool.cross_checks && is_cross_check_sample(*fault, runner) {
                    cross_check(runner, &plan, &pacing, &result)
                        .map_err(|reason| StopReason::from_run(reason, &result, None))?;
                }
                accept_run(runner, &mut unit.stats, &plan, &result, &pacing, None)?;
            } else {
                self.run_extensions(unit, runner, &plan, fault_count)?;
            }
            plan.faults.pop();
        }
        Ok(())
    }

    /// Runs the plans of `fault_count` faults that begin with `prefix`. If shorter jumps remove the
    /// call of a later fault, the extensions are listed again with those jumps.
    fn run_extensions(
        &self,
        unit: &mut WorkUnit<'_>,
        runner: &Runner<'_>,
        prefix: &Plan,
        fault_count: u32,
    ) -> Result<(), StopReason> {
        let mut runner = runner.clone();
        for _ in 0..=MAX_REFINEMENT_COUNT {
            let (result, pacing) = runner.run_sampled(prefix, None, TraceLevel::InjectionPoints);
            if !result.unfired.is_empty() {
                return Err(StopReason::InexactPoints(pacing));
            }
            // The extensions must be executed with the jumps of the run in which they were found.
            runner.pacing = pacing;
            let durations = runner.target.choose_durations(self.base_timeouts, &result.timeouts);
            unit.stats.add_durations(&durations.stalls);
            let faults = list_extensions(&result, self.kinds, &durations);
            match self.extend_plan(unit, &runner, prefix, &faults, fault_count) {
                Err(StopReason::InexactPoints(pacing)) => runner.pacing = pacing,
                result => return result,
            }
        }
        let (reason, faults) = (Box::new(Inconclusive::UnstablePoints), prefix.faults.to_vec());
        Err(StopReason::Inconclusive(Inconclusive::InPlan { reason, faults }))
    }
}
