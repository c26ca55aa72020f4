//! Decides which runs use snapshots, and verifies that those change no result.
//!
//! When a snapshot is first restored, the run that captured it is repeated with it. A run that ends with
//! an error, a violation that is reported and a sample of the other runs are repeated without any.

use std::collections::BTreeMap;
use std::rc::Rc;

use crashpoint_engine::{Precision, RunResult, TraceLevel};
use crashpoint_supervisor::{Sandbox, SnapshotCache, SnapshotKey, SnapshotUsage};

use super::driver::execute_run;
use super::environment::Environment;
use super::error::Error;
use crate::job::Job;

/// `off` disables snapshots. `log` reports their use on standard error.
const MODE_VARIABLE: &str = "CRASHPOINT_SNAPSHOTS";
/// The sample has the restored runs whose ordinal is a power of this.
const SAMPLE_BASE: u64 = 4;

/// The fingerprint of a run, whether it has a violation, and whether it has an error.
type Outcome = (u64, bool, bool);

fn get_outcome(result: &RunResult) -> Outcome {
    (result.fingerprint, result.is_violated(), result.error.is_some())
}

/// Executes the runs of one worker.
pub struct RunExecutor {
    sandbox: Sandbox,
    environment: Environment,
    /// `None` once a restored run has differed from a fresh one.
    snapshots: Option<SnapshotCache>,
    /// The job that captured each snapshot that has not been verified, and its outcome.
    origins: BTreeMap<SnapshotKey, Rc<(Job, Outcome)>>,
    restored_run_count: u64,
    next_sample: u64,
    is_logging: bool,
}

impl RunExecutor {
    pub fn new(sandbox: Sandbox, environment: Environment) -> Self {
        let mode = std::env::var(MODE_VARIABLE).unwrap_or_default();
        Self {
            sandbox,
            environment,
            snapshots: (mode != "off").then(SnapshotCache::default),
            origins: BTreeMap::new(),
            restored_run_count: 0,
            next_sample: SAMPLE_BASE,
            is_logging: mode == "log",
        }
    }

    pub fn execute(&mut self, job: Job) -> RunResult {
        let request = job.as_request();
        // The reference of an audit relies on no shortcut. A seed has start-ups of its own.
        let allows_restore = !job.is_repeat && request.pacing.precision != Precision::Full;
        let allows_capture =
            request.sampler.is_none() && request.pacing.precision != Precision::Full;
        let is_reported = request.trace_level == TraceLevel::Full;
        let (result, usage) = self.execute_with_cache(&job, allows_restore, allows_capture);
        let origin = Rc::new((job, get_outcome(&result)));
        self.origins.extend(usage.captured_keys.iter().map(|key| (*key, Rc::clone(&origin))));
        if usage.restored_count == 0 {
            return result;
        }
        self.restored_run_count += 1;
        let is_sampled = self.restored_run_count == self.next_sample;
        self.next_sample *= if is_sampled { SAMPLE_BASE } else { 1 };
        let is_suspect = usage.has_restore_error || !self.verify_snapshots(usage.first_used_keys);
        if !(is_suspect
            || is_sampled
            || result.error.is_some()
            || is_reported && result.is_violated())
        {
            return result;
        }
        let fresh = self.execute_fresh(&origin.0);
        if is_suspect {
            // No earlier result has depended on these snapshots.
            self.snapshots = None;
            self.log("disabled: a new snapshot does not reproduce the run that captured it");
        } else if get_outcome(&fresh) == origin.1 {
            self.log("a restored run has the fingerprint of a fresh one");
        } else {
            self.snapshots = None;
            // The search detects a program that is not deterministic.
            if !fresh.is_violated()
                && get_outcome(&fresh) == get_outcome(&self.execute_fresh(&origin.0))
            {
                return RunResult::from_error(Error::SnapshotMismatch.into());
            }
        }
        fresh
    }

    /// Returns whether the run that captured each of `keys` has the same outcome with its snapshots.
    fn verify_snapshots(&mut self, mut keys: Vec<SnapshotKey>) -> bool {
        while let Some(key) = keys.pop() {
            let Some(origin) = self.origins.remove(&key) else { continue };
            self.origins.retain(|_, other| !Rc::ptr_eq(other, &origin));
            let (result, usage) = self.execute_with_cache(&origin.0, true, false);
            if get_outcome(&result) != origin.1 {
                return false;
            }
            self.log(format_args!("verified in a run with {} restored", usage.restored_count));
            keys.extend(usage.first_used_keys);
        }
        true
    }

    fn execute_with_cache(
        &mut self,
        job: &Job,
        allows_restore: bool,
        allows_capture: bool,
    ) -> (RunResult, SnapshotUsage) {
        if let Some(cache) = &mut self.snapshots {
            (cache.allows_restore, cache.allows_capture) = (allows_restore, allows_capture);
        }
        let cache = self.snapshots.as_mut().filter(|_| allows_restore || allows_capture);
        let result = execute_run(&mut self.sandbox, &self.environment, &job.as_request(), cache);
        let usage = self.snapshots.as_mut().map(SnapshotCache::take_usage).unwrap_or_default();
        usage.rejections.iter().for_each(|reason| self.log(format_args!("not captured: {reason}")));
        (result, usage)
    }

    fn execute_fresh(&mut self, job: &Job) -> RunResult {
        self.execute_with_cache(job, false, false).0
    }

    fn log(&self, message: impl std::fmt::Display) {
        if self.is_logging {
            eprintln!("snapshots: {message}");
        }
    }
}
