//! The fault language: the kinds of fault, their injection points and their syntax.

mod durations;
mod examples;
mod fault;
mod injection_point;
mod kind;
mod parse;
mod parse_error;
mod point;

pub use durations::{FaultDurations, ObservedTimeouts};
pub use fault::{CallPhase, ConnectionName, Fault, FaultAction, HTTP_ERRORS};
pub use injection_point::InjectionPoint;
pub use kind::{FaultKind, FaultKindSet};
pub use point::{CallSelector, Point};
