//! PostgreSQL's wire protocol, and the real server as a service of the engine.

pub mod database;
pub mod frames;
pub mod frontend;
mod intervals;
pub mod observer;
pub mod reply;
pub mod source;
pub mod statement;
mod timed_source;
pub mod values;
