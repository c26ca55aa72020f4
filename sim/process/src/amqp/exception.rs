//! Why the broker does not execute a method.

use std::fmt::Display;

use amq_protocol::protocol::{AMQPHardError, AMQPSoftError};

pub enum Exception {
    /// It closes the channel.
    Channel(AMQPSoftError, String),
    /// It closes the connection.
    Connection(AMQPHardError, String),
    /// RabbitMQ has the named feature, and the model does not.
    Unsupported(String),
}

pub type Result<T> = std::result::Result<T, Exception>;

impl Exception {
    pub fn not_found(kind: &str, name: &str) -> Self {
        Self::Channel(AMQPSoftError::NOTFOUND, format!("NOT_FOUND - no {kind} '{name}'"))
    }

    pub fn access_refused(reason: impl Display) -> Self {
        Self::Channel(AMQPSoftError::ACCESSREFUSED, format!("ACCESS_REFUSED - {reason}"))
    }

    pub fn locked(queue: &str) -> Self {
        Self::Channel(
            AMQPSoftError::RESOURCELOCKED,
            format!("RESOURCE_LOCKED - no exclusive access to queue '{queue}'"),
        )
    }

    pub fn precondition_failed(reason: impl Display) -> Self {
        Self::Channel(AMQPSoftError::PRECONDITIONFAILED, format!("PRECONDITION_FAILED - {reason}"))
    }

    pub fn not_implemented(feature: &str) -> Self {
        Self::Connection(AMQPHardError::NOTIMPLEMENTED, format!("NOT_IMPLEMENTED - {feature}"))
    }

    pub fn not_allowed(reason: impl Display) -> Self {
        Self::Connection(AMQPHardError::NOTALLOWED, format!("NOT_ALLOWED - {reason}"))
    }
}
