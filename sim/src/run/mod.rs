//! The state of the run on this thread, which connects the nodes' futures to the engine.

mod code;
mod context;
mod payload;
mod pools;
mod source;
mod state;

pub(crate) use code::{Handler, NodeCode};
pub use context::Cx;
pub(crate) use payload::Payload;
pub(crate) use source::{Source, get_call_site, get_location};
pub(crate) use state::{DeferredAction, RunState, install_run, take_run, with_run};
