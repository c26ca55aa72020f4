//! Checks inside `cargo test`: environment variables, saved failures and the command that repeats one.

mod environment;
mod failures;
mod run;

pub use environment::{apply_environment, format_replay_command};
pub use run::run_test;
