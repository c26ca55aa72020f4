//! The record of a run that is reported. The runs of a search have none, and format no text.

mod lanes;
mod log;
mod stores;
mod transactions;

pub use log::{EventOrigin, Trace, TracedCall, make_event};
