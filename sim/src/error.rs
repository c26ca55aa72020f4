//! The errors that a node can catch.

use std::fmt::Display;

use crashpoint_engine::CallError;

/// The result of a call, and of a node's code.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The connection failed. The call may have taken effect, or may take effect later.
    #[error("no answer from {0}")]
    NoAnswer(&'static str),
    /// A [`Cx::timeout`](crate::Cx::timeout) expired. A call that was in flight may still take
    /// effect.
    #[error("timed out")]
    TimedOut,
    /// The database rejected a statement.
    #[error("{message} (SQLSTATE {code})")]
    Sql {
        /// PostgreSQL's code for the error, such as `23505` for a duplicate key.
        code: &'static str,
        /// The error message.
        message: String,
    },
    /// An offset was not committed, because its partition has been reassigned since it was read.
    #[error("the group has rebalanced")]
    Rebalanced,
    /// A newer client has taken this one's transactional id or instance id, or its transaction has timed out.
    #[error("the client is fenced")]
    Fenced,
    /// A provider or a queue responded with an HTTP error. After a 500 the call may have taken effect.
    #[error("HTTP {code}: {reason}")]
    Status {
        /// The HTTP status code, such as 500.
        code: u16,
        /// The cause of the error.
        reason: &'static str,
    },
    /// The server's handler returned an error. Its earlier effects are not rolled back.
    #[error("the server failed: {0}")]
    Remote(String),
    /// A message could not be deserialized as the requested type.
    #[error("unreadable message: {0}")]
    Unreadable(String),
    /// An application-defined error.
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// Creates an application-defined error from `message`.
    pub fn other(message: impl Display) -> Self {
        Self::Other(message.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<Box<dyn std::error::Error + Send + Sync>> for Error {
    fn from(error: Box<dyn std::error::Error + Send + Sync>) -> Self {
        error.downcast().map_or_else(Self::other, |error| *error)
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        match error {
            CallError::NoResponse(callee) => Self::NoAnswer(callee),
            CallError::Status(code, reason) => Self::Status { code, reason },
        }
    }
}
