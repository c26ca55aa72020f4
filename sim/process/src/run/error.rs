//! Why a run of programs cannot continue.

use crashpoint_core::Name;
use crashpoint_engine::RunError;

use crate::socket::MAX_INPUT_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} `crashpoint doctor` tests this machine.")]
    Supervisor(#[from] crashpoint_supervisor::Error),
    #[error("Cannot open a socket or a file for the run: {0}.")]
    Io(#[from] std::io::Error),
    /// `subject` names a command, `problem` is a predicate, and `output` is its last lines.
    #[error("{subject} {problem}{output}")]
    Command { subject: String, problem: String, output: String },
    #[error("Cannot issue a certificate for `hosts`: {0}.")]
    Certificate(Box<dyn std::error::Error + Send + Sync>),
    #[error("A message to or from `{0}` is larger than {size} MiB. Make the workload smaller.", size = MAX_INPUT_BYTES >> 20)]
    OversizedMessage(Name),
    #[error(
        "`{0}` has written more than 1 GiB to files. Make the workload smaller, and write logs to standard output."
    )]
    DiskFull(Name),
    #[error(
        "`{0}` got no response, though no fault was injected. Look for a handler that hangs or streams."
    )]
    UnansweredRequest(String),
    #[error(
        "At the end of the run, the queries of invariants could not be executed on `{0}`: a lock blocks one, or the server is down."
    )]
    UnreadableDatabase(Name),
    #[error(
        "Redis rejected the script that reads the time to live of its keys: {0}. Remove the setting in `config` that disables EVAL, SCAN or PTTL."
    )]
    UnreadableExpiry(String),
    #[error(
        "The workload never started, because some program kept exiting before the others were ready."
    )]
    WorkloadNotStarted,
    #[error(
        "A run that was restored from a snapshot differs from a fresh one, so other results may be wrong. This is a bug in crashpoint. Set CRASHPOINT_SNAPSHOTS=off."
    )]
    SnapshotMismatch,
    /// `cause` describes what was sent, and the remedy.
    #[error("`{program}` sent `{host}` {cause}.")]
    InvalidRequest { program: Name, host: Name, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error(transparent)]
    Run(#[from] RunError),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        match error {
            Error::Run(error) => error,
            error => Self::from_backend(error),
        }
    }
}
