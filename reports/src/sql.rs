use serde::{Deserialize, Serialize};

/// The result of running a script of interleaved SQL on the database model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SqlScript {
    /// The statements, in script order.
    pub steps: Vec<SqlStep>,
}

/// The result of one statement of a [`SqlScript`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SqlStep {
    /// The 1-based line number in the script.
    pub line: usize,
    /// The connection that it ran on.
    pub connection: String,
    /// The statement.
    pub sql: String,
    /// Whether the statement blocked on a lock.
    pub waited: bool,
    /// The last line that had been sent when the statement finished. `None` if it was still blocked
    /// at the end of the script.
    pub finished_at: Option<usize>,
    /// The column names, if the statement returns rows.
    pub columns: Option<Vec<String>>,
    /// The returned rows, in PostgreSQL's text format.
    pub rows: Vec<Vec<Option<String>>>,
    /// The number of rows that it returned or changed.
    pub count: u64,
    /// Whether the statement has a row count, that is, returns or changes rows.
    pub counted: bool,
    /// The SQLSTATE of its error.
    pub error: Option<String>,
    /// The message of its error.
    pub message: Option<String>,
}
