//! Searches for faults that violate an invariant, then shrinks, reports and replays the failures.
//!
//! It executes runs through the [`Backend`] trait, and knows nothing else of how they are executed.
//!
//! This crate is internal and has no stable API. Depend on `crashpoint` instead.

mod audit;
mod backend;
mod budget;
mod check;
mod coverage;
mod determinism;
mod error;
mod example;
mod exhaustive;
mod fault_names;
mod heartbeat;
mod matrix;
mod plan;
mod pool;
mod refinement;
mod replay;
mod report;
mod reproduce;
mod runner;
mod seeds;
mod shards;
mod shrink;
mod single_run;
mod stats;
mod stop;
mod target;
pub mod testing;
#[cfg(test)]
mod tests;
mod verdict;
mod watchdog;

pub use backend::{Backend, Workload, WorkloadSource, WorkloadTree};
pub use budget::Budget;
pub use check::check;
pub use heartbeat::Heartbeat;
pub use matrix::build_matrix;
pub use replay::replay;
pub use shards::merge;
pub use single_run::{inspect_case, list_next_faults, run_faults, run_seed};
pub use target::Target;

crashpoint_reports::register_sources!();
