//! Distributes numbered work units among threads, and merges their results in numerical order. So a
//! search stops at the same run, with the same counts, on any number of threads.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use crashpoint_core::Name;
use crashpoint_engine::{Pacing, RunError};

use crate::budget::Budget;
use crate::runner::Runner;
use crate::stats::SearchStats;
use crate::stop::StopReason;
use crate::target::Target;
use crate::watchdog::{STACK_SIZE, WorkerRegistry, without_logging};

/// The shard that has every work unit.
pub(crate) const WHOLE_SEARCH: (u32, u32) = (1, 1);

pub(crate) struct WorkerPool<'a> {
    pub target: &'a Target,
    pub invariant: Option<Name>,
    pub pacing: Pacing,
    pub isolation_error: Option<RunError>,
    /// Whether the back end cross-checks a sample of the single faults.
    pub cross_checks: bool,
    /// The 1-based index of the shard to execute, and the number of shards.
    pub shard: (u32, u32),
    pub workers: &'a WorkerRegistry,
    pub budget: &'a Budget,
    pub deadline: Option<Instant>,
}

/// A work unit in progress.
pub(crate) struct WorkUnit<'a> {
    /// Its index among the units of all shards.
    pub index: u64,
    pub runner: &'a Runner<'a>,
    pub stats: SearchStats,
    pub pool: &'a WorkerPool<'a>,
    /// Its index among the units of this shard.
    local_index: u64,
    /// No unit from this local index on can affect the result.
    local_end: &'a AtomicU64,
}

impl WorkUnit<'_> {
    /// Must be called before each run.
    pub fn check_cancellation(&self) -> Result<(), StopReason> {
        let WorkerPool { budget, workers, deadline, .. } = self.pool;
        let is_obsolete =
            self.local_index >= self.local_end.load(Relaxed) || workers.is_abandoned.load(Relaxed);
        if is_obsolete || budget.is_exhausted(*deadline) {
            Err(StopReason::Cancelled)
        } else {
            Ok(())
        }
    }
}

struct OrderedResults<'a> {
    next_index: u64,
    /// The units that finished before some earlier unit.
    pending: BTreeMap<u64, (SearchStats, Result<(), StopReason>)>,
    stats: &'a mut SearchStats,
    result: Result<(), StopReason>,
}

impl OrderedResults<'_> {
    fn add(&mut self, index: u64, stats: SearchStats, result: Result<(), StopReason>) {
        self.pending.insert(index, (stats, result));
        while let Some((stats, result)) =
            self.pending.remove(&self.next_index).filter(|_| self.result.is_ok())
        {
            self.stats.merge(stats);
            (self.next_index, self.result) = (self.next_index + 1, result);
        }
    }
}

impl WorkerPool<'_> {
    pub fn make_runner(&self) -> Runner<'_> {
        let mut runner = Runner::new(self.target, self.invariant, self.workers);
        (runner.pacing, runner.isolation_error) =
            (self.pacing.clone(), self.isolation_error.clone());
        runner
    }

    /// Executes this shard's part of `unit_count` units, up to and including the first that stops the search.
    pub fn run_units(
        &self,
        unit_count: u64,
        stats: &mut SearchStats,
        work: &(dyn Fn(&mut WorkUnit<'_>) -> Result<(), StopReason> + Sync),
    ) -> Result<(), StopReason> {
        self.run_shard(self.shard, unit_count, stats, work)
    }

    /// The same for shard `shard_index` of `shard_count`.
    pub fn run_shard(
        &self,
        (shard_index, shard_count): (u32, u32),
        unit_count: u64,
        stats: &mut SearchStats,
        work: &(dyn Fn(&mut WorkUnit<'_>) -> Result<(), StopReason> + Sync),
    ) -> Result<(), StopReason> {
        let (first, stride) = (u64::from(shard_index - 1), u64::from(shard_count));
        let local_count = unit_count.saturating_sub(first).div_ceil(stride);
        let (next, local_end) = (AtomicU64::new(0), &AtomicU64::new(local_count));
        let results = Mutex::new(OrderedResults {
            next_index: 0,
            pending: BTreeMap::new(),
            stats,
            result: Ok(()),
        });
        let run_worker = || {
            let runner = &self.make_runner();
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for local_index in indexes.take_while(|index| *index < local_end.load(Relaxed)) {
                let index = first + local_index * stride;
                let stats = SearchStats { last_unit: index, ..SearchStats::default() };
                let mut unit =
                    WorkUnit { index, runner, stats, pool: self, local_index, local_end };
                let result = work(&mut unit);
                if result.is_err() {
                    local_end.fetch_min(local_index + 1, Relaxed);
                }
                self.workers.run_count.fetch_add(unit.stats.run_count, Relaxed);
                results.lock().unwrap_or_else(PoisonError::into_inner).add(
                    local_index,
                    unit.stats,
                    result,
                );
            }
        };
        thread::scope(|scope| {
            // A thread that cannot be started only leaves more work for this one.
            for _ in 1..local_count.min(self.budget.jobs as u64) {
                let _ = thread::Builder::new()
                    .stack_size(STACK_SIZE)
                    .spawn_scoped(scope, || without_logging(run_worker));
            }
            run_worker();
        });
        let results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
        // A violation stands even if the time ran out in an earlier unit.
        let mut later = results.pending.into_values();
        match (
            results.result,
            later.find(|(_, result)| matches!(result, Err(StopReason::Violation(..)))),
        ) {
            (Err(StopReason::Cancelled), Some((stats, violation))) => {
                results.stats.merge(stats);
                violation
            }
            (result, _) => result,
        }
    }
}
