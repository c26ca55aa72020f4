//! The results of running a statement.

use crashpoint_core::value::Row;
use crashpoint_core::value::error::SqlError;

use crate::engine::WaitTarget;

/// The reason that a statement did not complete.
pub(crate) enum Interrupt {
    Error(SqlError),
    Wait(WaitTarget),
}

impl From<SqlError> for Interrupt {
    fn from(error: SqlError) -> Self {
        Self::Error(error)
    }
}

pub(crate) type ExecResult<T = ()> = Result<T, Interrupt>;

/// The result of a successful statement.
#[derive(Debug, Default)]
pub struct StatementResult {
    /// The returned rows.
    pub rows: Vec<Row>,
    /// The number of rows returned, or else the number changed.
    pub count: u64,
    /// It was meant to commit or prepare an aborted transaction, and rolled that back.
    pub is_rolled_back: bool,
}
