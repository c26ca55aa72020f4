//! The handle through which a node's code reaches its run.

use crashpoint_core::IncarnationId;

/// A node's access to everything outside of it: services, other nodes, time and randomness.
///
/// It belongs to one incarnation of one node: one process, from its start to its crash or exit. Once
/// that has ended, nothing done through it, or through a handle that it returned, has any effect.
#[derive(Clone, Copy, Debug)]
pub struct Cx {
    pub(crate) run_id: u64,
    pub(crate) incarnation: IncarnationId,
}
