//! Models of a Kafka broker, an SQS queue, an outside API, a payment provider, a job control plane and user-defined
//! services. Each is a state machine with no I/O.
//!
//! This crate is internal and has no stable API. Depend on `crashpoint` instead.

pub mod api;
pub mod broker;
pub mod custom;
pub mod jobs;
pub mod provider;
pub mod queue;

crashpoint_reports::register_sources!();
