//! The output of one run.

use crashpoint_core::checker::{InvariantResult, Violation};
use crashpoint_core::faults::{Fault, InjectionPoint, ObservedTimeouts};
use crashpoint_core::{Measures, Name};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::components::termination::IdleReport;
use crate::components::trace::Trace;
use crate::error::RunError;
use crate::usage::Usage;

/// The result of a run.
#[derive(Default, Serialize, Deserialize)]
pub struct RunResult {
    /// A hash of every call, response and fault, with its simulated time.
    pub fingerprint: u64,
    /// The number of calls executed.
    pub call_count: u64,
    /// The faults that were injected, in order.
    pub fired: Vec<Fault>,
    /// The requested faults that were never injected.
    pub unfired: Vec<Fault>,
    /// Those of the request, and the first further call that an unfired fault selects and that looked like
    /// an idle poll when it was sent. A fault before that call needs another execution, with this list.
    pub mispredicted_calls: Vec<u64>,
    /// Every injection point, in order, unless the trace level is `Verdict`.
    pub injection_points: Vec<InjectionPoint>,
    /// The index of the first injection point after the last fault.
    pub next_point_index: usize,
    /// The timeouts and sleeps that the run used.
    pub timeouts: ObservedTimeouts,
    /// Why the run is inconclusive. A violation that was found before it still counts.
    pub error: Option<RunError>,
    /// The result of each invariant, by name.
    pub invariants: SmallVec<[(Name, InvariantResult); 6]>,
    /// What the termination rule observed.
    pub idle: IdleReport,
    /// A hash that is equal for two executions that differ only in their timing and their idle rounds.
    pub behavior: u64,
    /// Some invariant is violated whatever happens later. It is set only at full precision, if the
    /// back end lists its timers, or if the changes never end.
    pub has_permanent_violation: bool,
    /// Each such violation is of a deadline, which time jumps may have made the work miss.
    pub has_missed_deadline: bool,
    /// The features that add assumptions to a verdict.
    pub usage: Usage,
    /// The figures to report beside the verdict.
    pub measures: Measures,
    /// What the models and the nodes assume, unless the trace level is `Verdict`.
    pub assumptions: Vec<String>,
    /// The events, if the trace level is `Full`.
    pub trace: Option<Box<Trace>>,
}

impl RunResult {
    /// Returns the result of a run that could not be executed.
    pub fn from_error(error: RunError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }

    /// Returns the violated invariants, by name.
    pub fn violations(&self) -> impl Iterator<Item = (Name, &Violation)> {
        self.invariants.iter().filter_map(|(name, result)| match result {
            InvariantResult::Violated(violation) => Some((*name, &**violation)),
            _ => None,
        })
    }

    /// Returns whether any invariant was violated.
    pub fn is_violated(&self) -> bool {
        self.violations().next().is_some()
    }

    /// Returns whether the run stopped at its limit of calls, steps or bytes.
    pub fn exceeds_limit(&self) -> bool {
        matches!(self.error, Some(RunError::LimitExceeded { .. }))
    }

    /// Returns the injection points after the last fault.
    pub fn get_remaining_points(&self) -> &[InjectionPoint] {
        &self.injection_points[self.next_point_index..]
    }
}
