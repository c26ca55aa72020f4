//! Publishing to a broker.

mod buffer;
mod client;
mod delivery;
mod partitioner;
mod publish;
mod settings;
mod transactions;

pub use client::Producer;
pub use settings::{Partitioner, ProducerSettings};
