//! Kafka's wire protocol, in front of the model of a cluster.

pub mod broker;
mod convert;
mod fetch;
mod groups;
mod metadata;
pub mod offsets;
mod produce;
mod records;
pub mod reply;
pub mod request;
pub mod rows;
#[cfg(test)]
mod tests;
mod transactions;
