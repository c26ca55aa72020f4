//! The event designs. An API records captured payments in a ledger, and a reporting service must
//! end with the same ids and amounts.

pub(crate) mod consumer;
pub(crate) mod dual_write;
pub(crate) mod handoff;
pub(crate) mod operations;
pub(crate) mod outbox;
mod relay;
mod reporting;
mod setting;
