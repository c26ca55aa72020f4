//! The server end of PostgreSQL's wire protocol.
//!
//! Only the execution of a statement crosses the simulated network: a fault while it is parsed or
//! described is equivalent to a fault before it is executed.

mod connection;
mod execution;
mod extended_query;
mod framing;
mod responses;
mod state;

pub(super) use connection::serve_connection;
