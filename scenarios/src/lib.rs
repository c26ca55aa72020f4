//! A catalogue of correct and broken designs that uses only crashpoint's public API.
//!
//! A broken design shares its code with the corresponding correct design, and differs only in the
//! lines that contain the bug.

mod bets;
mod catalogue;
mod lessons;
mod migration;
mod payments;
mod retry;
mod saga;

pub use catalogue::catalogue;
#[doc(hidden)]
pub use lessons::{Goal, Grade, LESSONS, Lesson, Shows};

crashpoint::reports::register_sources!();
