//! The in-process back end, which runs a scenario's async Rust on the engine.

mod driver;
mod in_process;
mod workloads;

pub(crate) use in_process::InProcessBackend;
pub(crate) use workloads::{FixedSetup, GeneratedSetup};
