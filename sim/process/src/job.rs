//! The messages to a worker process. Each is one line of JSON.
//!
//! A worker reads a [`Config`](crate::config::Config), and then answers each [`Job`] with a `RunResult`.

use crashpoint_core::Name;
use crashpoint_core::faults::Fault;
use crashpoint_engine::{FaultSampler, Pacing, RunRequest, RunSettings, TraceLevel};
use serde::{Deserialize, Serialize};

/// The first argument of a worker process.
pub const WORKER_ARGUMENT: &str = "__worker";
/// In place of a worker's index, has it test the host, print the results and exit.
pub const PROBE_ARGUMENT: &str = "probe";

/// An owned [`RunRequest`].
#[derive(Serialize, Deserialize)]
pub struct Job {
    settings: RunSettings,
    faults: Vec<Fault>,
    mispredicted_calls: Vec<u64>,
    sampler: Option<FaultSampler>,
    jitter_seed: Option<u64>,
    invariant: Option<Name>,
    pacing: Pacing,
    trace_level: TraceLevel,
    /// It checks an earlier execution, so it must not rely on a snapshot.
    pub is_repeat: bool,
}

impl Job {
    pub fn from_request(request: &RunRequest<'_>) -> Self {
        let RunRequest { settings, jitter_seed, invariant, trace_level, .. } = *request;
        Self {
            settings,
            faults: request.faults.to_vec(),
            mispredicted_calls: request.mispredicted_calls.to_vec(),
            sampler: request.sampler.cloned(),
            jitter_seed,
            invariant,
            pacing: request.pacing.clone(),
            trace_level,
            is_repeat: false,
        }
    }

    pub fn as_request(&self) -> RunRequest<'_> {
        let Self { settings, jitter_seed, invariant, trace_level, .. } = *self;
        RunRequest {
            settings,
            faults: &self.faults,
            mispredicted_calls: &self.mispredicted_calls,
            sampler: self.sampler.as_ref(),
            jitter_seed,
            invariant,
            pacing: &self.pacing,
            trace_level,
        }
    }
}

pub fn encode_line(message: &impl Serialize) -> String {
    serde_json::to_string(message).expect("messages are plain data") + "\n"
}
