//! A broker with Kafka's semantics.
//!
//! [`cluster`] is the model, with one method for each request of Kafka's protocol. [`clients`] puts it
//! behind the calls of a Rust scenario, and the process back end puts it behind the wire format.

pub mod clients;
pub mod cluster;
