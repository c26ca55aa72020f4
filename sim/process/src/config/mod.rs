//! The contents of a `crashpoint.toml`, and its parser.

mod brokers;
mod file;
mod item;
mod requirements;
mod services;
mod sources;
#[cfg(test)]
mod tests;
mod types;

pub use file::parse_config;
pub use item::ConfigError;
pub use types::*;
