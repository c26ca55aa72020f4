//! An order service with an outbox. It does not depend on crashpoint: it takes a
//! `tokio_postgres::Client`, and accesses its broker through two small traits.

pub mod api;
pub mod broker;
pub mod consumer;
pub mod relay;

use serde::{Deserialize, Serialize};

/// Any error. The caller retries or restarts.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The body of a request, and the payload of its event.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Order {
    /// Chosen by the customer, so that a retry is idempotent.
    pub id: i64,
    /// The price in cents.
    pub cents: i64,
}
