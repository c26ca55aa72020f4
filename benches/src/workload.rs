//! The workload that crashpoint and the peers run.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The interval between two payments.
pub const PAYMENT_INTERVAL: Duration = Duration::from_millis(20);
pub const EMPTY_CALLS: u64 = 60;
/// Stall durations in seconds: those that a search of `outbox/polling` tries, and the shortest.
pub const STALLS: &[u64] = &[1, 40, 60];
pub const SHORT_STALLS: &[u64] = &[1];

/// The workload parameters shared by crashpoint and the peers.
#[derive(Clone, Copy)]
pub struct Workload {
    pub intents: i64,
    pub stalls: &'static [u64],
    /// Enables the dual-write bug, which verifies that a peer detects violations.
    pub dual_write: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Payment {
    pub id: i64,
    pub amount: i64,
}

impl Payment {
    pub fn from_id(id: i64) -> Self {
        Self { id, amount: 100 + id }
    }
}
