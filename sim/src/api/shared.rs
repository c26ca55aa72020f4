//! Serialization and locking for all clients.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use smol_str::SmolStr;

use crate::error::Result;

/// Serializes a message as JSON, so that no memory is shared between nodes.
pub(crate) fn encode(value: &(impl Serialize + ?Sized)) -> Result<SmolStr> {
    Ok(serde_json::to_string(value)?.into())
}

/// Locks `shared`. A run has one thread, so the mutex exists only to make handles `Send`.
pub(super) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
