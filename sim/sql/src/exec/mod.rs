//! Executes plans.
//!
//! A statement that must wait for a lock returns early, and keeps its locks and writes. To resume,
//! it runs again from the start under the same snapshot, and each effect that it already performed
//! is replayed from its [`Progress`]. It therefore resumes exactly, without a thread or a future.

mod builtin;
mod choice;
mod context;
mod define;
mod eval;
mod foreign;
mod limits;
mod outcome;
mod progress;
mod query;
mod rows;
mod scan;
mod statement;
mod write;

pub(crate) use context::{Context, ScanRestriction};
pub use outcome::StatementResult;
pub(crate) use outcome::{ExecResult, Interrupt};
pub(crate) use progress::Progress;
