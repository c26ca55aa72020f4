//! The interface between the search and whatever executes runs.

use std::any::Any;
use std::error::Error;
use std::sync::Arc;

use crashpoint_engine::{RunError, RunRequest, RunResult};

use crate::heartbeat::Heartbeat;

/// The input of a scenario's clients, with its type erased. `None` is the base workload.
pub type Workload = Option<Arc<dyn Any + Send + Sync>>;

/// Executes the runs of one scenario. Several threads may call it at once.
pub trait Backend: Any + Send + Sync {
    /// Executes one run. Equal arguments must give equal results, and `request.trace_level` must not
    /// change the fingerprint. It reports its progress to `heartbeat`, and stops if that is abandoned.
    fn execute(
        &self,
        workload: &Workload,
        request: &RunRequest<'_>,
        heartbeat: &Heartbeat,
    ) -> RunResult;

    /// Like [`execute`](Self::execute), but never from a cache, so that runs can be compared.
    fn execute_again(
        &self,
        workload: &Workload,
        request: &RunRequest<'_>,
        heartbeat: &Heartbeat,
    ) -> RunResult {
        self.execute(workload, request, heartbeat)
    }

    /// Announces that up to `thread_count` threads are about to execute runs.
    fn prepare_threads(&self, _thread_count: usize) {}

    /// Returns whether a run takes about a second, and not about a millisecond. A search then has fewer
    /// seeds by default, and repeats a run with shorter jumps only to audit it or to confirm a violation.
    fn has_slow_runs(&self) -> bool {
        false
    }

    /// Returns whether nodes can read `SystemTime`, which the engine does not observe, at a cost that
    /// allows each of their loops a round in every minute of a month.
    fn has_hidden_clock(&self) -> bool {
        false
    }

    /// Returns the input that all runs share and that a case must store, such as environment variables.
    fn get_parameters(&self) -> Option<serde_json::Value> {
        None
    }

    /// Returns how many plans of two faults the default budget can afford.
    fn get_max_pair_count(&self) -> usize;

    /// Returns what every verdict of this back end assumes.
    fn list_assumptions(&self) -> Vec<String>;

    /// Returns the source of the seeds' workloads, if the scenario has more than its base workload.
    fn get_workloads(&self) -> Option<&dyn WorkloadSource> {
        None
    }

    /// Executes the run again in a stricter, slower way, and fails unless it has `fingerprint`. A search
    /// calls this for a sample of its runs.
    fn cross_check(
        &self,
        _workload: &Workload,
        _request: &RunRequest<'_>,
        _heartbeat: &Heartbeat,
        _fingerprint: u64,
    ) -> Result<(), RunError> {
        Ok(())
    }

    /// Fails if an invariant reads memory that a node loses when it restarts. It is called for a run
    /// with no faults whose `Usage::captures_memory` is set, and its error applies to every run whose
    /// `Usage::redeclares_node` is.
    fn check_memory_isolation(
        &self,
        _workload: &Workload,
        _request: &RunRequest<'_>,
        _heartbeat: &Heartbeat,
    ) -> Result<(), RunError> {
        Ok(())
    }
}

/// Generates and stores the workloads of a scenario.
pub trait WorkloadSource {
    /// Returns the workload of `seed`, with the means to simplify it.
    fn generate(&self, seed: u64) -> Result<Box<dyn WorkloadTree>, Box<dyn Error + Send + Sync>>;

    /// Converts a workload that this source has generated or decoded to JSON.
    fn encode(&self, workload: &(dyn Any + Send + Sync)) -> serde_json::Result<serde_json::Value>;

    /// Converts `json` to a workload.
    fn decode(&self, json: &serde_json::Value) -> serde_json::Result<Workload>;
}

/// A workload that can be shrunk. It is proptest's `ValueTree`, as a trait object.
pub trait WorkloadTree {
    /// Returns the current workload.
    fn current(&self) -> Workload;

    /// Moves to a simpler workload. Returns whether there was one.
    fn simplify(&mut self) -> bool;

    /// Partly undoes the last simplification. Returns whether that was possible.
    fn complicate(&mut self) -> bool;
}
