//! The errors of the supervisor.

use std::io;

/// Why a sandbox cannot be created, or a run cannot continue.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The kernel refused to create the sandbox's namespaces.
    #[error(
        "Cannot create a user namespace ({0}). Set the sysctl user.max_user_namespaces above 0 and, on \
         Ubuntu, kernel.apparmor_restrict_unprivileged_userns to 0. In a container, allow `unshare` and `mount`."
    )]
    NoNamespaces(io::Error),
    /// A command could not be executed.
    #[error("Cannot start `{command}`: {cause}.")]
    CannotStart {
        /// The program that was to be executed.
        command: String,
        /// What failed.
        cause: String,
    },
    /// A thread has been running for too long without blocking.
    #[error(
        "`{command}` runs without ever waiting. Look for a busy loop, and make it sleep or block."
    )]
    Spinning {
        /// The command line of the thread's process.
        command: String,
    },
    /// A process has exceeded a limit on its resources.
    #[error("`{command}` {excess}. Look for a leak, or make the workload smaller.")]
    LimitExceeded {
        /// The command line of the process.
        command: String,
        /// What it did, as a predicate.
        excess: String,
    },
    /// A process needs something that cannot be simulated.
    #[error("`{command}` {operation}, which cannot be simulated.")]
    Unsupported {
        /// The command line of the process.
        command: String,
        /// What it did, as a predicate.
        operation: String,
    },
    /// One of the supervisor's own system calls failed.
    #[error("Cannot {action}: {cause}.")]
    System {
        /// What the supervisor was doing, as an infinitive.
        action: String,
        /// The kernel's error.
        cause: io::Error,
    },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Converts a system call's error to [`Error::System`].
pub(crate) trait Context<T> {
    fn context(self, action: impl std::fmt::Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl std::fmt::Display) -> Result<T> {
        self.map_err(|cause| Error::System { action: action.to_string(), cause: cause.into() })
    }
}
