//! Reads the changes to one source of a set, and normalizes them.

use std::collections::BTreeMap;

use crashpoint_core::rows::{RowId, RowSource, RowSourceError};
use crashpoint_core::state::StateView;
use crashpoint_core::value::{Row, Value};

use crate::column::Column;
use crate::intent_counts::{Duplicates, IntentCounter, IntentCounts};
use crate::rows::SourceDefinition;

/// The normalizer of each leading column, or `None` for a column that needs no normalization.
pub(crate) type Columns = [Option<Column>];

pub(crate) struct RowCursor {
    pub definition: SourceDefinition,
    pub source: Box<dyn RowSource>,
    /// `None` unless equal rows can be separate intents and the invariant counts them.
    counter: Option<IntentCounter>,
}

impl RowCursor {
    pub fn open(
        definition: SourceDefinition,
        state: &dyn StateView,
    ) -> Result<Self, RowSourceError> {
        Ok(Self { source: definition.open(state)?, definition, counter: None })
    }

    pub fn enable_intent_counting(&mut self) {
        let is_needed =
            self.definition.duplicates != Duplicates::Repeats && !self.source.has_unique_rows();
        self.counter = is_needed.then(IntentCounter::default);
    }

    pub fn get_intent_counts(&self, row: &Row) -> Option<IntentCounts> {
        let SourceDefinition { duplicates, selects_removed, .. } = self.definition;
        Some(self.counter.as_ref()?.get_intent_counts(row, duplicates, selects_removed))
    }

    pub fn get_column_count(&self) -> usize {
        self.source.get_column_count()
    }

    /// Calls `emit` with each row whose number of copies has changed, normalized by `columns`, and
    /// with the delta.
    pub fn advance(
        &mut self,
        state: &dyn StateView,
        columns: &mut Columns,
        mut emit: impl FnMut(Row, i64),
    ) -> Result<(), RowSourceError> {
        let (deltas, selects_removed) =
            (self.source.read_changes(state)?, self.definition.selects_removed);
        let needs_ids = self.counter.is_some() && deltas.iter().any(|(_, delta)| *delta > 0);
        let row_ids = if needs_ids { self.source.list_row_ids(state)? } else { BTreeMap::new() };
        for (row, delta) in deltas {
            let ids: &[RowId] = row_ids.get(&row).map_or(&[], Vec::as_slice);
            let row = normalize_row(row, columns);
            if let Some(counter) = &mut self.counter {
                counter.record(&row, delta, ids);
            }
            if !selects_removed || delta < 0 {
                emit(row, if selects_removed { -delta } else { delta });
            }
        }
        Ok(())
    }
}

fn normalize_row(row: Row, columns: &mut Columns) -> Row {
    if columns.iter().all(Option::is_none) {
        return row;
    }
    let normalize = |(index, value): (usize, &Value)| match columns.get_mut(index) {
        Some(Some(column)) => column.normalize(value),
        _ => value.clone(),
    };
    row.iter().enumerate().map(normalize).collect()
}
