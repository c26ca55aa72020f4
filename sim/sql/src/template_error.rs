//! The errors of loading a schema script and of waiving an object in it.

use std::fmt;

use crashpoint_core::Mistake;
use crashpoint_core::value::SqlError;
use smol_str::SmolStr;

/// The reason that a schema script could not be loaded.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SchemaError {
    /// A statement is invalid or unsupported.
    #[error("at {location}, {error}")]
    StatementFailed {
        /// The start of the statement.
        location: ScriptLocation,
        /// The error of the statement.
        error: SqlError,
    },
    /// The script ends inside a transaction block.
    #[error("it ends inside a transaction, which begins at {start}. Add a COMMIT")]
    UnfinishedTransaction {
        /// The first statement of the transaction.
        start: ScriptLocation,
    },
}

/// The reason that an object could not be waived.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WaiverError {
    /// The schema has no unsupported object with the given name.
    #[error("{}", Mistake::unknown("unsupported object", .name, .known))]
    UnknownObject {
        /// The given name.
        name: String,
        /// The names of the schema's unsupported objects.
        known: Vec<SmolStr>,
    },
}

/// A line of a schema script. It displays as `file:3` in a migration file, and otherwise as `line 3`.
#[derive(Clone, Debug, Default)]
pub struct ScriptLocation {
    pub(crate) file: Option<String>,
    pub(crate) line: usize,
}

impl fmt::Display for ScriptLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{file}:{}", self.line),
            None => write!(f, "line {}", self.line),
        }
    }
}
