//! Trace data other than events: store contents, transactions, unknown call outcomes and injection
//! points.

use serde::{Deserialize, Serialize};

/// The change history of a table, a log, a consumer group's offsets or a ledger.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Store {
    /// The service that owns the store.
    pub service: String,
    /// The store's name within `service`.
    pub name: String,
    /// The column names.
    pub columns: Vec<String>,
    /// The changes to durable rows, in order. Applying a prefix gives the contents at that step.
    pub edits: Vec<Edit>,
}

/// An insert, delete or update of one row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// The number of events in the trace when the edit takes effect.
    pub after: usize,
    /// The previous row. `None` for an insert.
    pub old: Option<Vec<String>>,
    /// The new row. `None` for a delete.
    pub new: Option<Vec<String>>,
}

/// A multi-statement transaction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// The database.
    pub service: String,
    /// The event index of its `BEGIN`.
    pub first: usize,
    /// The event index of its last statement.
    pub last: usize,
    /// Whether the last statement committed or prepared the transaction.
    pub kept: bool,
}

/// A call whose outcome is unknown to its caller.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnknownOutcome {
    /// The caller.
    pub node: String,
    /// The call's name in the fault language.
    pub point: String,
    /// The outcome that the caller observed.
    pub believed: String,
    /// The actual outcome.
    pub happened: String,
    /// The index of the event that shows the actual outcome.
    pub event: usize,
}

/// A phase of a call, and the faults that a search injects there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InjectionPoint {
    /// The caller.
    pub node: String,
    /// The call's name in the fault language.
    pub point: String,
    /// `true` for the phase after the call takes effect, `false` for the phase before it is sent.
    pub after: bool,
    /// The faults, in the fault language.
    pub faults: Vec<String>,
}
