//! Runs chosen by seeds. One seed fixes the workload, the timing, the set of kinds and the faults.

use crashpoint_core::faults::{FaultDurations, FaultKindSet, InjectionPoint};
use crashpoint_core::panic::catch_panic;
use crashpoint_engine::{FaultSampler, TraceLevel};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use crate::error::Inconclusive;
use crate::plan::Plan;
use crate::pool::WorkerPool;
use crate::stats::SearchStats;
use crate::stop::StopReason;
use crate::target::Target;
use crate::verdict::accept_run;

const SEEDS_PER_UNIT: u64 = 32;
const MAX_FAULTS_PER_SEED: u64 = 6;

pub(crate) struct SeededSearch<'a> {
    pub target: &'a Target,
    /// The plan whose workload every seed keeps. With `None`, each seed generates its own.
    pub root: Option<&'a Plan>,
    pub kinds: FaultKindSet,
    pub durations: &'a FaultDurations,
    /// The number of injection points in the base run.
    pub point_count: usize,
}

/// Returns [`SeededSearch::point_count`], given the `points` of the base run.
pub(crate) fn count_points(points: &[InjectionPoint]) -> usize {
    points.iter().filter(|point| !point.is_idle_poll).count()
}

impl SeededSearch<'_> {
    /// Returns the plan of `seed`, which has no faults, and the sampler that adds them.
    pub fn make_plan(&self, seed: u64) -> Result<(Plan, FaultSampler), Inconclusive> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut plan =
            Plan { jitter_seed: Some(random.next_u64()), ..self.root.cloned().unwrap_or_default() };
        if let (None, Some(workloads)) = (self.root, self.target.backend.get_workloads()) {
            let generate = || workloads.generate(seed).map(|tree| tree.current());
            plan.workload = catch_panic(generate)
                .map_err(|panic| Inconclusive::WorkloadPanicked { seed, panic })?
                .map_err(|cause| Inconclusive::WorkloadRejected { seed, cause })?;
        }
        // Half of the seeds use a subset of the kinds, so that several faults of one kind are likely.
        let (uses_all_kinds, kind_bits) = (random.next_u64().is_multiple_of(2), random.next_u64());
        let subset: FaultKindSet =
            self.kinds.iter().filter(|kind| kind_bits >> *kind as u32 & 1 == 1).collect();
        let expected_fault_count = 1 << (random.next_u64() % 4);
        let sampler = FaultSampler {
            seed: random.next_u64(),
            threshold: (u64::MAX / self.point_count.max(1) as u64)
                .saturating_mul(expected_fault_count)
                .min(u64::MAX / 2),
            remaining_count: 1 + (random.next_u64() % MAX_FAULTS_PER_SEED) as u32,
            kinds: if uses_all_kinds || subset.iter().next().is_none() {
                self.kinds
            } else {
                subset
            },
            durations: self.durations.clone(),
        };
        Ok((plan, sampler))
    }

    /// Runs `count` seeds, from `first_seed` on.
    pub fn run_seeds(
        &self,
        pool: &WorkerPool<'_>,
        first_seed: u64,
        count: u64,
        stats: &mut SearchStats,
    ) -> Result<(), StopReason> {
        let unit_size = if self.target.backend.has_slow_runs() { 1 } else { SEEDS_PER_UNIT };
        pool.run_units(count.div_ceil(unit_size), stats, &|unit| {
            let start = unit.index * unit_size;
            for seed in (start..count.min(start.saturating_add(unit_size)))
                .map(|offset| first_seed + offset)
            {
                unit.check_cancellation()?;
                let (plan, sampler) = self.make_plan(seed).map_err(StopReason::Inconclusive)?;
                let (result, pacing) =
                    unit.runner.run_sampled(&plan, Some(&sampler), TraceLevel::Verdict);
                accept_run(unit.runner, &mut unit.stats, &plan, &result, &pacing, Some(seed))?;
            }
            Ok(())
        })
    }
}
