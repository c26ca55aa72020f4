//! The input of one run.

use std::time::Duration;

use crashpoint_core::Name;
use crashpoint_core::faults::Fault;
use serde::{Deserialize, Serialize};

use crate::components::sampler::FaultSampler;
use crate::components::termination::Pacing;

/// Everything that determines a run, other than the scenario and its workload.
#[derive(Clone, Copy)]
pub struct RunRequest<'a> {
    /// The scenario's settings.
    pub settings: RunSettings,
    /// The faults to inject. There are at most [`MAX_FAULTS`](crate::MAX_FAULTS).
    pub faults: &'a [Fault],
    /// Calls that look like repeats when they are sent, and are to be numbered then all the same.
    /// See [`RunResult::mispredicted_calls`](crate::RunResult::mispredicted_calls).
    pub mispredicted_calls: &'a [u64],
    /// Chooses further faults during the run.
    pub sampler: Option<&'a FaultSampler>,
    /// Varies latencies and other unspecified behaviour. `None` is the base schedule.
    pub jitter_seed: Option<u64>,
    /// The only invariant to check. `None` is all of them.
    pub invariant: Option<Name>,
    /// The settings of the termination rule.
    pub pacing: &'a Pacing,
    /// How much the result contains.
    pub trace_level: TraceLevel,
}

/// The settings that all runs of a scenario share.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RunSettings {
    /// The maximum duration of a delay, pause, outage or partition.
    pub longest_stall: Duration,
    /// The maximum offset of a replica's clock.
    pub max_clock_skew: Duration,
    /// For how long after a change every loop runs in exact time at full precision.
    pub quiet_horizon: Option<Duration>,
}

impl Default for RunSettings {
    fn default() -> Self {
        Self {
            longest_stall: Duration::from_secs(3_600),
            max_clock_skew: Duration::from_secs(60),
            quiet_horizon: None,
        }
    }
}

/// How much a run records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
pub enum TraceLevel {
    /// Only its fingerprint, its measures and the results of its invariants.
    Verdict,
    /// Also the points at which further faults could be injected.
    InjectionPoints,
    /// Also every event, for a report.
    Full,
}
