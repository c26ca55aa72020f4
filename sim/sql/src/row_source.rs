//! The result of a query, as a row source for invariants.

use std::collections::BTreeMap;

use crashpoint_core::Name;
use crashpoint_core::rows::{RowDeltas, RowId, RowSource, RowSourceError};
use crashpoint_core::state::StateView;
use crashpoint_core::value::{Row, Type};

use crate::incremental_query::IncrementalQuery;

struct QuerySource {
    database: Name,
    query: IncrementalQuery,
}

/// Prepares the query `sql` on the service `database`, and returns its committed result.
pub fn open_query(
    state: &dyn StateView,
    database: Name,
    sql: &str,
) -> Result<Box<dyn RowSource>, RowSourceError> {
    let query = IncrementalQuery::new(state.get_model(database)?, sql)
        .map_err(|error| RowSourceError::InvalidQuery { sql: sql.to_owned(), error })?;
    Ok(Box::new(QuerySource { database, query }))
}

impl RowSource for QuerySource {
    fn get_column_count(&self) -> usize {
        self.query.statement.columns().len()
    }

    fn get_column_name(&self, index: usize) -> &str {
        &self.query.statement.columns()[index].0
    }

    fn get_column_type(&self, index: usize) -> Option<Type> {
        Some(self.query.statement.columns()[index].1)
    }

    fn read_changes(&mut self, state: &dyn StateView) -> Result<RowDeltas, RowSourceError> {
        let mut deltas = RowDeltas::new();
        self.query
            .advance(state.get_model(self.database)?, |row, delta| deltas.push((row, delta)))?;
        Ok(deltas)
    }

    fn has_unique_rows(&self) -> bool {
        self.query.has_unique_rows()
    }

    fn list_row_ids(
        &self,
        state: &dyn StateView,
    ) -> Result<BTreeMap<Row, Vec<RowId>>, RowSourceError> {
        Ok(self.query.list_row_ids(state.get_model(self.database)?)?)
    }
}
