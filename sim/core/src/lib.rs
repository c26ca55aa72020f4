//! The types that crashpoint's other crates share: time, names, faults, values, and the interfaces of
//! service models, row sources and invariant checkers.
//!
//! This crate is internal and has no stable API. Depend on `crashpoint` instead.

pub mod checker;
mod digest;
pub mod faults;
mod ids;
mod measures;
mod mistake;
pub mod model;
mod name;
pub mod panic;
pub mod rows;
pub mod sorting;
mod source;
pub mod spelling;
pub mod state;
mod time;
pub mod value;

pub use digest::Digest;
pub use ids::{CallId, ConnectionId, IncarnationId};
pub use measures::{Measures, Quantity};
pub use mistake::Mistake;
pub use name::{InternedName, Name};
pub use source::SourceLocation;
pub use time::Time;

crashpoint_reports::register_sources!();
