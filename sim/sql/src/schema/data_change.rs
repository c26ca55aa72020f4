//! The changes to stored data that a schema statement requires.

use crashpoint_core::value::error::{Result, SqlError};

use crate::plan::Expr;

/// A change to stored data, or a check of it, that follows a catalog change.
pub(crate) enum DataChange {
    Restart {
        sequence: usize,
        at: i64,
    },
    Fill {
        table: usize,
        column: usize,
        value: Result<Expr>,
    },
    Reindex(usize),
    /// `check` must not be false for any row.
    Verify {
        table: usize,
        check: Expr,
        violation: SqlError,
    },
    /// Every row must satisfy the foreign key on `columns`.
    VerifyParents {
        table: usize,
        columns: Vec<usize>,
    },
    Truncate(usize),
    DropStorage(usize),
}

impl DataChange {
    pub(super) fn table(&self) -> Option<usize> {
        match *self {
            Self::Restart { .. } => None,
            Self::Fill { table, .. }
            | Self::Verify { table, .. }
            | Self::VerifyParents { table, .. } => Some(table),
            Self::Reindex(table) | Self::Truncate(table) | Self::DropStorage(table) => Some(table),
        }
    }
}
