//! A complete search: the base run, every plan by increasing number of faults, then seeds.

mod summary;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use crashpoint_core::faults::{Fault, FaultDurations, FaultKind, FaultKindSet};
use crashpoint_core::{Mistake, Name};
use crashpoint_engine::{NO_PANICS, Pacing, Precision, RunResult, TraceLevel};
use crashpoint_reports::{Case, Check, Elapsed, Verdict};

use crate::audit::{AuditedRounds, resolve_pacing, resolve_runner};
use crate::budget::Budget;
use crate::determinism::{check_base_run, cross_check};
use crate::exhaustive::{ExhaustiveSearch, MAX_REFINEMENT_COUNT, list_extensions};
use crate::plan::Plan;
use crate::pool::{WHOLE_SEARCH, WorkerPool};
use crate::report::{describe_plan, make_case};
use crate::reproduce::confirm_failure;
use crate::runner::Runner;
use crate::seeds::{SeededSearch, count_points};
use crate::shrink::shrink;
use crate::stats::SearchStats;
use crate::stop::StopReason;
use crate::target::Target;
use crate::verdict::accept_run;
use crate::watchdog::{WorkerRegistry, supervise, without_logging};

/// Searches `target` for a run that violates an invariant. An invalid `budget` is an error, and a
/// problem with the scenario is an inconclusive check.
pub fn check(target: &Target, budget: &Budget) -> Result<Check, Mistake> {
    Search { is_complete: true, ..Search::new(target, budget.clone()) }.run()
}

/// What the searches of one scenario have established. The cells of a matrix share it.
#[derive(Default)]
pub(crate) struct SharedState {
    pacing: Pacing,
    /// How often the search has started again with shorter jumps.
    refinement_count: u32,
    audited: AuditedRounds,
    has_checked_base_run: bool,
    /// The case of a run that represents the latest search, if that held.
    pub example: Option<Case>,
}

#[derive(Clone)]
pub(crate) struct Search {
    pub target: Target,
    pub budget: Budget,
    /// The plan whose workload every run has, if the search is of a stored case's workload.
    pub root: Option<Plan>,
    /// False for one cell of a matrix, and for the search of one case's workload.
    pub is_complete: bool,
    pub shared: Arc<Mutex<SharedState>>,
}

/// The run with no faults, from which the other plans are derived.
struct BaseRun {
    plan: Plan,
    result: RunResult,
    pacing: Pacing,
    durations: FaultDurations,
    /// The single faults of the search. The injection points of `result` have been dropped.
    single_faults: Vec<Fault>,
    point_count: usize,
}

impl Search {
    pub fn new(target: &Target, budget: Budget) -> Self {
        Self {
            target: target.clone(),
            budget,
            root: None,
            is_complete: false,
            shared: Arc::default(),
        }
    }

    pub fn run(self) -> Result<Check, Mistake> {
        self.budget.validate()?;
        self.target.backend.prepare_threads(self.budget.jobs);
        let (target, budget, empty) =
            (self.target.clone(), self.budget.clone(), self.make_empty_check());
        let started_at = Instant::now();
        let deadline = budget.time.and_then(|time| started_at.checked_add(time));
        let poll_budget = |run_counts| {
            budget.progress.iter().for_each(|report| report(target.name(), run_counts));
            budget.is_exhausted(deadline).then(|| budget.describe_exhaustion())
        };
        let (mut check, failure) = match supervise(&target, poll_budget, move |workers| {
            without_logging(|| self.search(workers, deadline, None))
        }) {
            Ok(result) => result?,
            Err(reason) => (Check { reason: Some(reason.to_string()), ..empty }, None),
        };
        // The failure is confirmed as a user would: from the text of its case, on another thread.
        match failure
            .map(|(case, pacing)| without_logging(|| confirm_failure(&target, &case, pacing)))
        {
            Some(Ok(run)) => (check.verdict, check.failure) = (Verdict::Violated, Some(run)),
            Some(Err(reason)) => check.reason = Some(reason.to_string()),
            None if check.reason.is_none() => check.verdict = Verdict::Holds,
            None => {}
        }
        check.elapsed = Elapsed(started_at.elapsed());
        check.shard.iter_mut().for_each(|shard| shard.elapsed = check.elapsed);
        Ok(check)
    }

    /// After a restart, `divided_faults` are the single faults that the other shards have divided among them.
    fn search(
        &self,
        workers: &WorkerRegistry,
        deadline: Option<Instant>,
        divided_faults: Option<&[Fault]>,
    ) -> Result<(Check, Option<(Case, Pacing)>), Mistake> {
        let Self { target, budget, .. } = self;
        let mut pacing = self.lock_shared().pacing.clone();
        if !budget.reduces {
            pacing.precision = Precision::Full;
        }
        let mut pool = WorkerPool {
            target,
            invariant: self.resolve_invariant(workers)?,
            pacing,
            isolation_error: None,
            cross_checks: self.is_complete || budget.kinds == FaultKindSet::ALL,
            shard: budget.shard.unwrap_or(WHOLE_SEARCH),
            workers,
            budget,
            deadline,
        };
        let plan = self.root.clone().unwrap_or_default();
        // A slow back end caches the trace, which the check for determinism then compares.
        let has_slow_runs = target.backend.has_slow_runs();
        let trace_level =
            if has_slow_runs { TraceLevel::Full } else { TraceLevel::InjectionPoints };
        let (mut result, mut pacing) = pool.make_runner().run_sampled(&plan, None, trace_level);
        if result.usage.captures_memory {
            let error = pool.make_runner().find_isolation_error(&plan);
            pool.isolation_error = error;
        }
        // Each run would take several executions to find this limit again.
        let limits_jumps = has_slow_runs && pacing.max_jump != pool.pacing.max_jump;
        if limits_jumps {
            (pool.pacing.max_jump, pool.pacing.min_end) = (pacing.max_jump, pacing.min_end);
        }
        if pool.isolation_error.is_some() || limits_jumps {
            (result, pacing) = pool.make_runner().run_sampled(&plan, None, trace_level);
        }
        let durations = target.choose_durations(&result.timeouts, &result.timeouts);
        let planned_kinds = self.get_kinds().iter().filter(|_| self.injects_faults()).collect();
        let mut single_faults = list_extensions(&result, planned_kinds, &durations);
        if !has_slow_runs {
            // A parked loop has no idle polls.
            let pacing = Pacing { prevents_parking: true, ..pacing.clone() };
            let unparked =
                pool.make_runner().execute_at(&plan, &pacing, TraceLevel::InjectionPoints);
            let is_idle_poll = |fault: &Fault| {
                fault.selector.is_idle_poll() && fault.kind() == FaultKind::LoseRequest
            };
            single_faults.retain(|fault| !is_idle_poll(fault));
            let faults = list_extensions(&unparked, planned_kinds, &durations);
            single_faults.extend(faults.into_iter().filter(is_idle_poll));
        }
        if divided_faults.is_some_and(|faults| faults != single_faults) {
            pool.shard = WHOLE_SEARCH;
        }
        let point_count = count_points(&std::mem::take(&mut result.injection_points));
        (result.trace, result.next_point_index) = (None, 0);
        let base = BaseRun { plan, result, pacing, durations, single_faults, point_count };
        let (mut check, mut stats, mut failure) =
            (self.make_empty_check(), SearchStats::default(), None);
        let mut stop = self.run_stages(&pool, &base, &mut check, &mut stats).err();
        if let Some(StopReason::Violation(plan, seed)) = &stop {
            workers.has_failure.store(true, Relaxed);
            match self.minimize_failure(&pool.make_runner(), plan, *seed, &base.durations) {
                Ok(minimal) => failure = Some(minimal),
                Err(reason) => stop = Some(reason),
            }
            workers.has_failure.store(failure.is_some(), Relaxed);
        }
        // What followed an abandoned run shows nothing about the scenario.
        if workers.is_abandoned.load(Relaxed) {
            (stop, failure) = (Some(StopReason::Cancelled), None);
        }
        let refinement_count = self.lock_shared().refinement_count;
        let restart = match &stop {
            Some(StopReason::InsufficientPrecision(level)) => Some((Pacing::new(*level), 0)),
            Some(StopReason::InexactPoints(pacing)) if refinement_count < MAX_REFINEMENT_COUNT => {
                Some((pacing.clone(), refinement_count + 1))
            }
            _ => None,
        };
        if let Some((pacing, refinement_count)) = restart {
            *self.lock_shared() =
                SharedState { pacing, refinement_count, ..SharedState::default() };
            // Every shard restarts alike until it has executed a plan of its own.
            let own_faults = check.exhausted_faults.map(|_| base.single_faults.as_slice());
            return self.search(workers, deadline, divided_faults.or(own_faults));
        }
        let example = stats.example.get_plan().filter(|_| stop.is_none());
        self.lock_shared().example = example.and_then(|plan| describe_plan(target, plan).ok());
        Ok((self.summarize(check, &pool, &base, &stats, stop), failure))
    }

    fn run_stages(
        &self,
        pool: &WorkerPool<'_>,
        base: &BaseRun,
        check: &mut Check,
        stats: &mut SearchStats,
    ) -> Result<(), StopReason> {
        let (kinds, budget, durations) = (self.get_kinds(), &self.budget, &base.durations);
        if base.result.error.is_none() && !self.lock_shared().has_checked_base_run {
            check_base_run(&pool.make_runner(), &base.plan, &base.result)
                .map_err(StopReason::Inconclusive)?;
            self.lock_shared().has_checked_base_run = true;
        }
        stats.add_durations(&durations.stalls);
        accept_run(&pool.make_runner(), stats, &base.plan, &base.result, &base.pacing, None)?;
        // Where an audit takes seconds, that of the base run waits for the next stage, which may fail at once.
        // Shards must agree on the precision before they divide the plans.
        if !self.target.backend.has_slow_runs() || pool.shard != WHOLE_SEARCH {
            self.audit_stage(pool, stats)?;
        }
        check.exhausted_faults = Some(0);

        let exhaustive = ExhaustiveSearch {
            root: &base.plan,
            kinds,
            base_timeouts: &base.result.timeouts,
            single_faults: &base.single_faults,
        };
        let seed_count = budget.get_seed_count(self.target.backend.has_slow_runs());
        let planned_count = (base.single_faults.len() as u64).saturating_add(seed_count);
        let shard_count = u64::from(pool.shard.1);
        pool.workers.planned_count.store(
            pool.workers.run_count.load(Relaxed).saturating_add(planned_count / shard_count),
            Relaxed,
        );
        let mut max_pair_count = self.target.backend.get_max_pair_count();
        if budget.reduces {
            // A run costs more the more rounds it executes.
            max_pair_count *= Precision::Fast.get_exact_round_count() as usize;
            max_pair_count /= pool.pacing.precision.get_exact_round_count() as usize;
        }
        for fault_count in 1..=if self.injects_faults() { budget.faults.unwrap_or(2) } else { 0 } {
            if budget.faults.is_none()
                && fault_count == 2
                && !exhaustive.has_few_pairs(&pool.make_runner(), max_pair_count)
            {
                break;
            }
            exhaustive.run_level(pool, fault_count, stats)?;
            self.audit_stage(pool, stats)?;
            check.exhausted_faults = Some(fault_count);
        }

        let (plan_count, point_count) = (stats.run_count, base.point_count);
        let seeded = SeededSearch {
            target: &self.target,
            root: self.root.as_ref(),
            kinds,
            durations,
            point_count,
        };
        let result = seeded.run_seeds(pool, budget.first_seed, seed_count, stats);
        check.seeds = stats.run_count - plan_count;
        result.and_then(|()| self.audit_stage(pool, stats))
    }

    /// Compares the runs of the latest stage that have new idle rounds with the reference.
    fn audit_stage(
        &self,
        pool: &WorkerPool<'_>,
        stats: &mut SearchStats,
    ) -> Result<(), StopReason> {
        let mut audited = self.lock_shared().audited.clone();
        let selected = audited.select(
            std::mem::take(&mut stats.audit_candidates),
            self.target.backend.has_slow_runs(),
        );
        let result = pool.run_shard(
            WHOLE_SEARCH,
            selected.len() as u64,
            &mut SearchStats::default(),
            &|unit| {
                unit.check_cancellation()?;
                let candidate = &selected[unit.index as usize];
                // The base run shows whether a scheduler has jobs that only the highest precision executes.
                let is_base_run = candidate.seed.is_none() && candidate.plan.faults.is_empty();
                let precision = match is_base_run || self.target.backend.has_slow_runs() {
                    true => Precision::Full,
                    false => Precision::High,
                };
                let (result, pacing) =
                    resolve_pacing(unit.runner, &candidate.plan, None, precision);
                // Restarting a search of slow runs would take far longer than shrinking this failure.
                let is_decided = result.is_violated() && self.target.backend.has_slow_runs();
                if pacing.precision > pool.pacing.precision && !is_decided {
                    Err(StopReason::InsufficientPrecision(pacing.precision))
                } else if result.is_violated() {
                    Err(StopReason::Violation(
                        Box::new(candidate.plan.with_faults(&result.fired)),
                        candidate.seed,
                    ))
                } else {
                    result.error.clone().map_or(Ok(()), |error| {
                        Err(StopReason::from_run(error, &result, candidate.seed))
                    })
                }
            },
        );
        match result {
            Ok(()) => self.lock_shared().audited = audited,
            // Among shards, a failure in the stage itself comes first.
            Err(_) => stats.last_unit = u32::MAX.into(),
        }
        result
    }

    /// Shrinks a failing `plan`, and returns its case and its pacing if the reference confirms the failure.
    fn minimize_failure(
        &self,
        runner: &Runner<'_>,
        plan: &Plan,
        seed: Option<u64>,
        durations: &FaultDurations,
    ) -> Result<(Case, Pacing), StopReason> {
        let workloads = self.target.backend.get_workloads().filter(|_| self.root.is_none());
        let workload =
            workloads.zip(seed).and_then(|(workloads, seed)| workloads.generate(seed).ok());
        let plan = shrink(runner, plan.clone(), workload, durations);
        let resolved = resolve_runner(runner, &plan, None);
        let (result, pacing) = resolved.run_sampled(&plan, None, TraceLevel::Verdict);
        match Precision::ALL.into_iter().find(|level| *level > runner.pacing.precision) {
            Some(next) if !result.is_violated() => {
                Err(StopReason::InsufficientPrecision(next.max(resolved.pacing.precision)))
            }
            _ => {
                cross_check(&resolved, &plan, &pacing, &result)
                    .map_err(|reason| StopReason::from_run(reason, &result, None))?;
                let case =
                    make_case(&resolved, &plan, &result, seed).map_err(StopReason::Inconclusive)?;
                Ok((case, resolved.pacing))
            }
        }
    }

    /// Returns the name of the budget's invariant, as the scenario spells it.
    fn resolve_invariant(&self, workers: &WorkerRegistry) -> Result<Option<Name>, Mistake> {
        let Some(requested) = &self.budget.invariant else { return Ok(None) };
        let base = Runner::new(&self.target, None, workers)
            .run(&self.root.clone().unwrap_or_default(), TraceLevel::Verdict);
        let names = base.invariants.iter().map(|entry| entry.0).chain([NO_PANICS]);
        let found = names.clone().find(|name| name.as_str().eq_ignore_ascii_case(requested.trim()));
        // A base run with an error may not list its invariants. The search then reports that error.
        let found = found.or(base.error.as_ref().map(|_| Name::new(requested)));
        found.map(Some).ok_or_else(|| Mistake::unknown("invariant", requested, names))
    }

    fn get_kinds(&self) -> FaultKindSet {
        self.target.get_kinds().iter().filter(|kind| self.budget.kinds.contains(*kind)).collect()
    }

    fn injects_faults(&self) -> bool {
        self.budget.kinds.iter().next().is_some() && self.budget.faults != Some(0)
    }

    fn lock_shared(&self) -> MutexGuard<'_, SharedState> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
