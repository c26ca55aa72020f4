use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::event::OutputLine;
use crate::trace::{Store, Transaction, UnknownOutcome};
use crate::verdict::Verdict;

/// One execution of a scenario under one fault plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The scenario's name.
    pub scenario: String,
    /// The verdict of this run.
    pub verdict: Verdict,
    /// The reason for an inconclusive verdict.
    pub reason: Option<String>,
    /// The seed that generated the run or found the failure, in decimal.
    pub seed: Option<String>,
    /// The faults that were injected, in the order in which they fired.
    pub faults: Vec<String>,
    /// A digest of every call, response and fault, with its simulated time.
    pub fingerprint: String,
    /// A shell-safe token that reproduces this run. See [`Case`](crate::Case).
    pub case: String,
    /// The path of its failure file, if one was written.
    pub file: Option<String>,
    /// The path of its HTML report, if one was written.
    pub report: Option<String>,
    /// The invariants that were checked.
    pub invariants: Vec<String>,
    /// The invariant violations.
    pub violations: Vec<Violation>,
    /// The reported and the actual status, if acknowledged work was never completed.
    #[doc(hidden)]
    pub views: Option<StatusReport>,
    /// The source location of each fault.
    #[doc(hidden)]
    pub places: Vec<FaultLocation>,
    /// The assumptions of the scenario and the service models.
    pub assumptions: Vec<String>,
    /// The measures, including the count of each note that the protocol recorded.
    pub measures: Vec<Measure>,
    /// The workload, unless it is the scenario's base workload.
    pub workload: Option<serde_json::Value>,
    /// The time without a state change after which polling loops were stopped. `None` if there were
    /// no such loops.
    pub quiet_for: Option<String>,
    /// The nodes and services, in diagram order.
    #[doc(hidden)]
    pub lanes: Vec<String>,
    /// The event trace.
    pub events: Vec<Event>,
    /// The distinct calls of the fault-free run that this run never makes.
    #[doc(hidden)]
    pub missing: Vec<Event>,
    /// The first calls whose outcome is unknown to their callers.
    #[doc(hidden)]
    pub beliefs: Vec<UnknownOutcome>,
    /// The multi-statement transactions.
    #[doc(hidden)]
    pub transactions: Vec<Transaction>,
    /// The change history of each store.
    #[doc(hidden)]
    pub stores: Vec<Store>,
    /// The lines that programs printed. A Rust scenario has none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<OutputLine>,
}

impl Run {
    /// Returns whether the run violated the invariant named `invariant`.
    pub fn breaks(&self, invariant: &str) -> bool {
        self.violations.iter().any(|violation| violation.invariant == invariant)
    }
}

/// A metric of a run, such as its peak backlog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    /// The metric's name.
    pub name: String,
    /// A count, a sum, or a time in seconds.
    pub value: f64,
    /// Whether `value` is the elapsed time of an interval that was still open when the run ended.
    pub endless: bool,
    /// The value, formatted for display.
    pub text: String,
}

/// The reported and the actual status of one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatusReport {
    /// The status that logs and dashboards would show.
    pub reported: Vec<String>,
    /// The actual status, which they would not show.
    pub actual: Vec<String>,
}

/// An invariant violation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// The invariant's name, such as `no-lost-intents`.
    pub invariant: String,
    /// A one-word classification, such as `lost`.
    pub symptom: String,
    /// A description in domain terms.
    pub message: String,
    /// The expected state.
    pub expected: String,
    /// The observed state.
    pub observed: String,
}

/// The calls adjacent to an injected fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultLocation {
    /// The fault, in the fault language.
    pub fault: String,
    /// The last call before the fault.
    pub after: Option<CallLocation>,
    /// The call that the fault affected, if any.
    pub at: Option<CallLocation>,
    /// The call that would have followed without the fault.
    pub before: Option<CallLocation>,
}

/// A call site in the source of a protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallLocation {
    /// Its name, such as `shop.commit`.
    pub point: String,
    /// Its `file:line`.
    pub source: String,
}
