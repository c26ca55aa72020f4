//! Connects invariants to the services of a Rust scenario.

mod closures;
mod sources;
mod state;

pub use closures::{always, eventually, sometimes};
pub use state::State;
