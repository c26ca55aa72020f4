//! The identifiers that the engine shares with a back end.

use serde::{Deserialize, Serialize};

/// Identifies a replica of a node across its incarnations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReplicaId(pub usize);

/// Identifies a sequential activity of a node. Ids count up from zero and are not reused in a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId(pub usize);

slotmap::new_key_type! {
    /// Identifies something that a task is blocked on: a call, a timer or a signal.
    pub struct WaitId;
    /// Identifies a declared polling loop.
    pub struct LoopId;
}
