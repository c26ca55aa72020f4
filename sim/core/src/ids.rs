//! The identifiers that the engine and the service models share.

use serde::{Deserialize, Serialize};

/// Identifies one incarnation of a replica: a process, from its start to its exit or crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IncarnationId(pub usize);

slotmap::new_key_type! {
    /// Identifies a call that has not returned.
    pub struct CallId;
    /// Identifies a connection, which holds state across calls: a transaction, a group membership.
    pub struct ConnectionId;
}
