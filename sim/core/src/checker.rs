//! The interface between the engine and an invariant.

use serde::{Deserialize, Serialize};

use crate::measures::Measures;
use crate::name::Name;
use crate::name::StaticText;
use crate::source::SourceLocation;
use crate::state::StateView;
use crate::time::Time;

/// The measure of the intents that a `loss-allowed` invariant found lost.
pub const LOSS_ALLOWED: &str = "loss allowed";

/// The symptom of work that was acknowledged and never done.
pub const UNDONE: &str = "undone";

/// Why an invariant cannot be evaluated. It makes the check inconclusive.
pub type CheckerError = Box<dyn std::error::Error + Send + Sync>;

/// Checks one invariant in one run. It reads the run's state and never changes it.
pub trait InvariantChecker {
    /// Returns the invariant's name.
    fn name(&self) -> Name;

    /// Reads the initial state if `change` is `None`, and otherwise the state after that durable
    /// change. Returns whether the rows that it reads have changed.
    fn observe(
        &mut self,
        state: &dyn StateView,
        change: Option<ChangeOrigin>,
    ) -> Result<bool, CheckerError>;

    /// Returns the result so far. Unless `has_terminated`, the run could still do pending work, so
    /// missing effects are not violations.
    fn evaluate(
        &self,
        state: &dyn StateView,
        has_terminated: bool,
    ) -> Result<InvariantResult, CheckerError>;

    /// Returns whether the passing of time alone can violate it.
    fn has_deadline(&self) -> bool {
        false
    }

    /// Adds its measures of a run that ended at `now`.
    fn measure(&self, _now: Time, _measures: &mut Measures) {}

    /// Returns whether it calls a user's closure that owns data, which a node could share.
    fn captures_memory(&self) -> bool {
        false
    }
}

/// Adds measures of the final state of a traced run.
pub type Gauge = Box<dyn FnOnce(&dyn StateView, &mut Measures) -> Result<(), CheckerError>>;

/// The step in which a change became durable.
#[derive(Clone, Copy, Debug)]
pub struct ChangeOrigin {
    /// The service that changed, or the node that responded.
    pub service: Name,
    /// The location of the call that made the change.
    pub source: Option<SourceLocation>,
    /// The index of its event. `None` if the run is not traced, or no event shows the change.
    pub event_index: Option<usize>,
}

/// The result of one invariant in one run.
#[derive(Debug, Serialize, Deserialize)]
pub enum InvariantResult {
    /// The run produced nothing for it to check.
    Vacuous,
    /// It held.
    Held,
    /// It was violated.
    Violated(Box<Violation>),
    /// It is a `sometimes` condition, which was met or not.
    Sometimes(bool),
}

/// The description of a violated invariant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Violation {
    /// What went wrong in one word, such as `lost`.
    #[serde(deserialize_with = "crate::name::deserialize_text")]
    pub symptom: StaticText,
    /// What went wrong, in the terms of the application.
    pub message: String,
    /// What should have been true.
    pub expected: String,
    /// What was true instead.
    pub observed: String,
    /// Where a report starts its causal slice. It is empty unless the run is traced.
    pub evidence: Evidence,
}

/// The rows of a violation, and the events that changed them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    /// The index of each event that changed a violating row.
    pub event_indexes: Vec<usize>,
    /// The values of each entity that the invariant has read, starting with the violating one. An
    /// entity is the rows that have one first column. It is empty if the rows have no key.
    pub entities: Vec<Vec<String>>,
}
