//! The limits of a search.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crashpoint_core::faults::{FaultKind, FaultKindSet};
use crashpoint_engine::MAX_FAULTS;
use crashpoint_reports::Design;

use crate::error::{Inconclusive, InputError};

/// The extent of a search. The default is every plan of one fault, every plan of two if those are
/// few, then 5,000 seeds, on all cores.
///
/// ```
/// # use crashpoint_search as crashpoint;
/// let nightly = crashpoint::Budget::default().faults(2).seeds(100_000);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Budget {
    /// `None` is one fault, or two if those plans are few.
    pub(crate) faults: Option<u32>,
    /// `None` is the back end's default.
    pub(crate) seeds: Option<u64>,
    pub(crate) first_seed: u64,
    pub(crate) kinds: FaultKindSet,
    pub(crate) invariant: Option<String>,
    pub(crate) time: Option<Duration>,
    pub(crate) jobs: usize,
    pub(crate) shard: Option<(u32, u32)>,
    pub(crate) stop: Option<Arc<AtomicBool>>,
    pub(crate) progress: Option<Progress>,
    pub(crate) row_callback: Option<RowCallback>,
    pub(crate) reduces: bool,
}

pub(crate) type Progress = Arc<dyn Fn(&str, (u64, u64)) + Send + Sync>;
pub(crate) type RowCallback = Arc<dyn Fn(&Design) + Send + Sync>;

pub(crate) const DEFAULT_SEED_COUNT: u64 = 5_000;
const DEFAULT_SLOW_SEED_COUNT: u64 = 24;

/// More threads than this could only be a typo.
const MAX_JOBS: usize = 1_024;

impl Default for Budget {
    fn default() -> Self {
        let jobs = std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            faults: None,
            seeds: None,
            first_seed: 0,
            kinds: FaultKindSet::ALL,
            invariant: None,
            time: None,
            jobs,
            shard: None,
            stop: None,
            progress: None,
            row_callback: None,
            reduces: true,
        }
    }
}

impl Budget {
    /// Runs every plan of up to this many faults, and no more. Each one more multiplies the runs by
    /// hundreds.
    pub fn faults(self, faults: u32) -> Self {
        Self { faults: Some(faults), ..self }
    }

    /// Then runs this many seeds, each with its own workload, timing and faults.
    pub fn seeds(self, seeds: u64) -> Self {
        Self { seeds: Some(seeds), ..self }
    }

    /// Counts the seeds from here, and not from zero.
    pub fn first_seed(self, first_seed: u64) -> Self {
        Self { first_seed, ..self }
    }

    /// Injects only these kinds of fault. `sometimes` conditions are then not checked.
    pub fn only(self, kinds: impl IntoIterator<Item = FaultKind>) -> Self {
        Self { kinds: kinds.into_iter().collect(), ..self }
    }

    /// Checks only this invariant.
    pub fn invariant(self, name: &str) -> Self {
        Self { invariant: Some(name.to_owned()), ..self }
    }

    /// Stops after this much real time. A search that is stopped early is inconclusive.
    pub fn time(self, limit: Duration) -> Self {
        Self { time: Some(limit), ..self }
    }

    /// Stops in the same way once `flag` is set, as by a handler for Ctrl-C.
    #[doc(hidden)]
    pub fn stop_on(self, flag: Arc<AtomicBool>) -> Self {
        Self { stop: Some(flag), ..self }
    }

    /// Runs only shard `index`, from 1, of `count` shards of the plans and the seeds. Give the
    /// results of all to [`merge`](crate::merge) for the verdict.
    pub fn shard(self, index: u32, count: u32) -> Self {
        Self { shard: Some((index, count)), ..self }
    }

    /// Disables every reduction: no loop is parked, and every run has the exact rounds that otherwise only
    /// audited runs have. A scenario with polling loops takes far longer.
    pub fn unreduced(self) -> Self {
        Self { reduces: false, ..self }
    }

    /// Uses this many threads. The result is the same for any number.
    pub fn jobs(self, jobs: usize) -> Self {
        Self { jobs: jobs.clamp(1, MAX_JOBS), ..self }
    }

    /// Calls `report` several times a second with the scenario's name, the runs made so far, and
    /// the runs of its single faults and seeds. The last is zero until it is known.
    #[doc(hidden)]
    pub fn on_progress(self, report: impl Fn(&str, (u64, u64)) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    /// Calls `report` with each row of a matrix as soon as it is complete.
    #[doc(hidden)]
    pub fn on_row(self, report: impl Fn(&Design) + Send + Sync + 'static) -> Self {
        Self { row_callback: Some(Arc::new(report)), ..self }
    }

    pub(crate) fn get_seed_count(&self, has_slow_runs: bool) -> u64 {
        self.seeds.unwrap_or(if has_slow_runs {
            DEFAULT_SLOW_SEED_COUNT
        } else {
            DEFAULT_SEED_COUNT
        })
    }

    fn is_interrupted(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.load(Relaxed))
    }

    /// `deadline` is when its time runs out.
    pub(crate) fn is_exhausted(&self, deadline: Option<Instant>) -> bool {
        self.is_interrupted() || deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    pub(crate) fn describe_exhaustion(&self) -> Inconclusive {
        match self.is_interrupted() {
            true => Inconclusive::Interrupted,
            false => Inconclusive::TimeLimit(self.time.unwrap_or_default()),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), InputError> {
        if self.faults.unwrap_or(1) as usize > MAX_FAULTS {
            return Err(InputError::TooManyFaults);
        }
        if let Some((index, count)) =
            self.shard.filter(|(index, count)| !(1..=*count).contains(index))
        {
            return Err(InputError::InvalidShard { index, count });
        }
        self.first_seed
            .checked_add(self.seeds.unwrap_or(DEFAULT_SEED_COUNT).saturating_sub(1))
            .map(drop)
            .ok_or(InputError::SeedOverflow)
    }
}
