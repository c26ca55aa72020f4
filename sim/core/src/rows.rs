//! The interface through which invariants read rows, whatever stores them.

use std::collections::BTreeMap;

use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::mistake::Mistake;
use crate::state::{StateView, UnknownService};
use crate::value::{Row, SqlError, Type};

/// Rows, each with the change in its number of copies.
pub type RowDeltas = SmallVec<[(Row, i64); 2]>;

/// Identifies the stored rows that a result row is read from. An update does not change it.
pub type RowId = SmallVec<[u32; 2]>;

/// A multiset of rows that is followed through one run, such as the result of a query.
pub trait RowSource {
    /// Returns the number of columns.
    fn get_column_count(&self) -> usize;

    /// Returns the name of the column at `index`.
    fn get_column_name(&self, index: usize) -> &str;

    /// Returns the type of the column at `index`, or `None` if each value has its own, as in JSON.
    fn get_column_type(&self, index: usize) -> Option<Type>;

    /// Returns the changes since the previous call. The first call returns a snapshot of all rows.
    /// It must be called after each durable change of the source's service.
    fn read_changes(&mut self, state: &dyn StateView) -> Result<RowDeltas, RowSourceError>;

    /// Returns whether it can never contain two equal rows.
    fn has_unique_rows(&self) -> bool {
        false
    }

    /// Returns the ids of the rows that the last `read_changes` added, and possibly of other rows.
    /// The map is empty if the source has no ids.
    fn list_row_ids(
        &self,
        _state: &dyn StateView,
    ) -> Result<BTreeMap<Row, Vec<RowId>>, RowSourceError> {
        Ok(BTreeMap::new())
    }
}

/// Why the state of a service cannot be read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum RowSourceError {
    #[error(transparent)]
    UnknownService(#[from] UnknownService),
    #[error(transparent)]
    UnknownName(#[from] Mistake),
    #[error("in `{sql}`, {error}")]
    InvalidQuery { sql: String, error: SqlError },
    #[error(transparent)]
    QueryFailed(#[from] SqlError),
    #[error("the message {json} has no field `{field}`")]
    MissingField { json: String, field: SmolStr },
    #[error("the message {0} is not a valid `jsonb` value")]
    InvalidJson(String),
    #[error("in the record {json}, {error}")]
    InvalidRecord { json: SmolStr, error: serde_json::Error },
    #[error(transparent)]
    Conversion(Box<dyn std::error::Error + Send + Sync>),
}
