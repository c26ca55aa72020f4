//! The rows of a query result.

use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use crashpoint_sql::{Datum, FromSql};
use smol_str::SmolStr;

/// One row of a result.
#[derive(Clone)]
pub struct Row {
    column_names: Arc<[SmolStr]>,
    values: crashpoint_core::value::Row,
}

/// A column's name, or its zero-based index. Do not implement it for other types.
pub trait Column: fmt::Display {
    #[doc(hidden)]
    fn position(&self, row: &Row) -> Option<usize>;
}

impl Column for usize {
    fn position(&self, row: &Row) -> Option<usize> {
        Some(*self).filter(|position| *position < row.values.len())
    }
}

impl Column for &str {
    fn position(&self, row: &Row) -> Option<usize> {
        row.column_names.iter().position(|name| name == self)
    }
}

impl Row {
    pub(crate) fn new(column_names: &Arc<[SmolStr]>, values: crashpoint_core::value::Row) -> Self {
        Self { column_names: Arc::clone(column_names), values }
    }

    pub(crate) fn from_rows(
        column_names: &Arc<[SmolStr]>,
        rows: Vec<crashpoint_core::value::Row>,
    ) -> Vec<Self> {
        rows.into_iter().map(|values| Self::new(column_names, values)).collect()
    }

    /// Returns the value of `column`.
    ///
    /// # Panics
    ///
    /// If there is no such column, or its value is not a `T`. In a node, that is a violation.
    #[track_caller]
    pub fn get<T: FromSql>(&self, column: impl Column) -> T {
        let Some(position) = column.position(self) else {
            panic!("the row has no column {column}. It has: {}", self.column_names.join(", "));
        };
        let value = &self.values[position];
        let Ok(value) = T::from_sql(Datum(value.clone())) else {
            panic!(
                "column {column} is {}, which cannot be read as {}",
                value.literal(),
                type_name::<T>()
            );
        };
        value
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = self
            .column_names
            .iter()
            .zip(&*self.values)
            .map(|(name, value)| format!("{name}: {}", value.literal()));
        write!(f, "{{{}}}", columns.collect::<Vec<_>>().join(", "))
    }
}
