//! The result types of a crashpoint run, as plain data, and their renderers.
//!
//! A [`Run`] is one execution, a [`Check`] is a search over many, and a [`Matrix`] compares
//! designs. A [`Case`] holds the inputs that reproduce a run. The [`text`] module renders them for
//! a terminal, and [`json`] serializes them.

mod case;
mod check;
mod elapsed;
mod event;
#[doc(hidden)]
pub mod files;
mod formatting;
pub mod html;
pub mod json;
pub mod junit;
pub mod markdown;
mod matrix;
pub mod mermaid;
mod replay;
mod run;
#[doc(hidden)]
pub mod sources;
mod sql;
pub mod text;
mod trace;
mod verdict;
mod version;

pub use case::{Case, CaseError};
pub use check::Check;
pub use event::{Event, EventKind, OutputLine};
pub use matrix::{Cell, Design, Matrix};
pub use replay::{Replay, ReplayOutcome};
pub use run::{Measure, Run, Violation};
pub use verdict::Verdict;
// Internal to the crashpoint crates.
#[doc(hidden)]
pub use {
    check::{InvariantCoverage, Shard},
    elapsed::Elapsed,
    matrix::{CELL_LABELS, CellLabel, ScenarioInfo},
    run::{CallLocation, FaultLocation, StatusReport},
    sql::{SqlScript, SqlStep},
    trace::{Edit, InjectionPoint, Store, Transaction, UnknownOutcome},
};

register_sources!();
