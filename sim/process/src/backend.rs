//! Implements the search's `Backend` trait with a pool of worker processes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crashpoint_engine::{RunError, RunRequest, RunResult, TraceLevel};
use crashpoint_search::{Backend, Heartbeat, Workload};

use crate::config::Config;
use crate::job::{Job, encode_line};
use crate::pool::WorkerPool;

/// Shrinking, confirming and reporting a failure ask for the same few runs several times.
const MAX_CACHED_RUNS: usize = 64;

struct CachedRun {
    /// The job, at the lowest trace level.
    key: String,
    trace_level: TraceLevel,
    result_line: String,
}

pub struct ProcessBackend {
    pool: WorkerPool,
    overrides: BTreeMap<String, String>,
    cache: Mutex<VecDeque<CachedRun>>,
}

impl ProcessBackend {
    /// `overrides` are the variables of `config` that came from the command line.
    pub fn new(config: &Config, overrides: BTreeMap<String, String>) -> Self {
        Self { pool: WorkerPool::new(encode_line(config)), overrides, cache: Mutex::default() }
    }

    fn lock_cache(&self) -> MutexGuard<'_, VecDeque<CachedRun>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn decode_result(line: Result<String, RunError>) -> RunResult {
    line.and_then(|line| serde_json::from_str(&line).map_err(RunError::from_backend))
        .unwrap_or_else(RunResult::from_error)
}

impl Backend for ProcessBackend {
    fn execute(&self, _: &Workload, request: &RunRequest<'_>, heartbeat: &Heartbeat) -> RunResult {
        let trace_level = request.trace_level;
        let untraced = RunRequest { trace_level: TraceLevel::Verdict, ..*request };
        let key = encode_line(&Job::from_request(&untraced));
        let is_match = |run: &&CachedRun| run.key == key && run.trace_level >= trace_level;
        if let Some(run) = self.lock_cache().iter().find(is_match) {
            return decode_result(Ok(run.result_line.clone()));
        }
        decode_result(self.pool.execute(&Job::from_request(request), heartbeat).inspect(|line| {
            let mut cache = self.lock_cache();
            cache.push_front(CachedRun { key, trace_level, result_line: line.clone() });
            cache.truncate(MAX_CACHED_RUNS);
        }))
    }

    fn execute_again(
        &self,
        _: &Workload,
        request: &RunRequest<'_>,
        heartbeat: &Heartbeat,
    ) -> RunResult {
        let mut job = Job::from_request(request);
        job.is_repeat = true;
        decode_result(self.pool.execute(&job, heartbeat))
    }

    fn prepare_threads(&self, thread_count: usize) {
        self.pool.start_workers(thread_count);
    }

    fn has_slow_runs(&self) -> bool {
        true
    }

    fn get_parameters(&self) -> Option<serde_json::Value> {
        (!self.overrides.is_empty()).then(|| serde_json::json!({ "env": self.overrides }))
    }

    fn get_max_pair_count(&self) -> usize {
        0
    }

    fn list_assumptions(&self) -> Vec<String> {
        vec!["a crash loses a program's memory, and not its files".to_owned()]
    }
}
