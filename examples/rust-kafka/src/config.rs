//! The settings in the environment.

use std::env;

use crate::error::Result;

/// A deliberate defect, selected by the variable `BUG`.
#[derive(Clone, Copy, PartialEq)]
pub enum Bug {
    DualWrite,
    MarkBeforeAck,
    NoInbox,
    AutoCommit,
}

pub struct Config {
    pub database_url: String,
    pub bootstrap_servers: String,
    pub bug: Option<Bug>,
}

impl Config {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            database_url: get_variable("DATABASE_URL")?,
            bootstrap_servers: get_variable("KAFKA")?,
            bug: parse_bug(&env::var_os("BUG").unwrap_or_default().to_string_lossy())?,
        })
    }
}

pub fn get_variable(name: &str) -> Result<String> {
    env::var(name).map_err(|error| format!("cannot read {name}: {error}").into())
}

fn parse_bug(name: &str) -> Result<Option<Bug>> {
    match name {
        "" => Ok(None),
        "dual-write" => Ok(Some(Bug::DualWrite)),
        "mark-before-ack" => Ok(Some(Bug::MarkBeforeAck)),
        "no-inbox" => Ok(Some(Bug::NoInbox)),
        "auto-commit" => Ok(Some(Bug::AutoCommit)),
        _ => Err(format!(
            "unknown BUG `{name}`: expected dual-write, mark-before-ack, no-inbox or auto-commit"
        )
        .into()),
    }
}
