//! The cluster behind the calls of a Rust scenario.
//!
//! A real consumer has a background thread that joins its group, sends heartbeats and fetches. As calls,
//! those would be most of every run. So that thread is an *agent* that runs beside the cluster and makes
//! the same requests, and a scenario's call is one poll.

mod agent;
mod assignor;
mod delivery;
mod model;
mod protocol;
mod subscription;

pub use model::Broker;
pub use protocol::{
    Assignment, Delivery, FetchPositions, FetchedRecord, OffsetCommit, Poll, Reply, Request,
    Sequence, Slots,
};
pub use subscription::{Reset, Subscription, TopicPartition};
