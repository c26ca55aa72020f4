//! The result of a query on a real server, as a row source.

use std::collections::BTreeMap;

use crashpoint_core::rows::{RowDeltas, RowSource, RowSourceError};
use crashpoint_core::state::StateView;
use crashpoint_core::value::{Row, Type};
use crashpoint_core::{Mistake, Name};

use super::database::DatabaseHandle;
use super::observer::{QueryResult, TextRow};
use super::values::{decode_text, find_type};

struct QuerySource {
    database: DatabaseHandle,
    sql: String,
    columns: Vec<(String, u32)>,
    previous_rows: Vec<TextRow>,
}

fn get_result(database: &DatabaseHandle, sql: &str) -> Result<QueryResult, RowSourceError> {
    let result = database.0.borrow().observer.sources[sql].clone().unwrap_or_default();
    let make_error = |cause: &str| Mistake::new(format_args!("in `{sql}`, {cause}")).into();
    match &result.error {
        Some(error) => Err(make_error(error)),
        None if result.columns.is_empty() => {
            Err(make_error("there are no result columns. Use a SELECT"))
        }
        None => Ok(result),
    }
}

/// Opens `sql`, which the observer of `service` executes.
pub fn open_query(
    state: &dyn StateView,
    service: Name,
    sql: &str,
) -> Result<Box<dyn RowSource>, RowSourceError> {
    let database = state.get_model::<DatabaseHandle>(service)?.clone();
    let columns = get_result(&database, sql)?.columns;
    Ok(Box::new(QuerySource { database, sql: sql.to_owned(), columns, previous_rows: Vec::new() }))
}

impl RowSource for QuerySource {
    fn get_column_count(&self) -> usize {
        self.columns.len()
    }

    fn get_column_name(&self, index: usize) -> &str {
        &self.columns[index].0
    }

    fn get_column_type(&self, index: usize) -> Option<Type> {
        Some(find_type(self.columns[index].1))
    }

    fn read_changes(&mut self, _: &dyn StateView) -> Result<RowDeltas, RowSourceError> {
        let rows = get_result(&self.database, &self.sql)?.rows;
        let mut deltas = BTreeMap::<&TextRow, i64>::new();
        rows.iter().for_each(|row| *deltas.entry(row).or_default() += 1);
        self.previous_rows.iter().for_each(|row| *deltas.entry(row).or_default() -= 1);
        let decode_row = |row: &TextRow| -> Row {
            row.iter()
                .zip(&self.columns)
                .map(|(value, column)| decode_text(value.as_deref().map(str::as_bytes), column.1))
                .collect()
        };
        // Different texts, such as 1.0 and 1.00, can be one value.
        let mut changes = BTreeMap::<Row, i64>::new();
        deltas
            .into_iter()
            .filter(|entry| entry.1 != 0)
            .for_each(|(row, delta)| *changes.entry(decode_row(row)).or_default() += delta);
        self.previous_rows = rows;
        Ok(changes.into_iter().filter(|entry| entry.1 != 0).collect())
    }
}
