//! Retrying in memory.

use std::time::Duration;

use crashpoint::{Cx, Result};

/// Calls `attempt` every 5 s until it succeeds or the process crashes.
pub(crate) async fn retry<T>(cx: Cx, attempt: impl AsyncFn() -> Result<T>) -> T {
    loop {
        match attempt().await {
            Ok(done) => return done,
            Err(_) => cx.sleep(Duration::from_secs(5)).await,
        }
    }
}
