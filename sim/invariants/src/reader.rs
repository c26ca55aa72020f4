//! Reads the changes to the sets of rows that an invariant compares.

use std::collections::BTreeMap;
use std::ops::Deref;

use crashpoint_core::Name;
use crashpoint_core::checker::{ChangeOrigin, Evidence};
use crashpoint_core::state::StateView;
use crashpoint_core::value::{Base, Row, Value};
use smallvec::SmallVec;

use crate::column::Column;
use crate::cursor::RowCursor;
use crate::documents::sum_deltas;
use crate::error::InvariantError;
use crate::intent_counts::IntentCounts;
use crate::rows::{Rows, SourceDefinition, SourceKind};

/// Reads one set of [`Rows`] during a run.
pub(crate) struct SetReader {
    /// `open` replaces these by `cursors`.
    definitions: SmallVec<[SourceDefinition; 1]>,
    cursors: SmallVec<[RowCursor; 1]>,
    pub noun: Option<&'static str>,
}

impl SetReader {
    fn new(Rows { sources, noun }: Rows) -> Self {
        Self { definitions: sources, cursors: SmallVec::new(), noun }
    }

    fn open(&mut self, state: &dyn StateView) -> Result<(), InvariantError> {
        for definition in self.definitions.drain(..) {
            self.cursors.push(RowCursor::open(definition, state)?);
        }
        match self
            .cursors
            .iter()
            .find(|cursor| cursor.get_column_count() != self.get_column_count())
        {
            Some(mismatched) => Err(make_mismatch_error(mismatched, &self.cursors[0])),
            None => Ok(()),
        }
    }

    pub fn get_column_name(&self, index: usize) -> &str {
        self.cursors[0].source.get_column_name(index)
    }

    /// Returns whether one of the sources is a query that cannot return equal rows.
    pub fn is_deduplicated(&self) -> bool {
        self.cursors.iter().any(|cursor| cursor.source.has_unique_rows())
    }

    /// Returns the number of separate intents that `row` represents, given that it was added to the
    /// set `added` times and is in it `present` times. The result is at most 1 without
    /// [`SetReaders::enable_intent_counting`].
    pub fn get_intent_counts(&self, row: &Row, added: i64, present: i64) -> IntentCounts {
        // A row that was added once needs no look-up.
        let cursors = if added > 1 { &self.cursors[..] } else { &[] };
        IntentCounts::combine(
            cursors.iter().filter_map(|cursor| cursor.get_intent_counts(row)),
            added,
            present,
        )
    }

    pub fn get_column_count(&self) -> usize {
        self.cursors[0].get_column_count()
    }

    /// Returns an error unless the set has a key column and at least one more.
    pub fn require_two_columns(&self) -> Result<(), InvariantError> {
        if self.get_column_count() < 2 {
            Err(InvariantError::TooFewColumns { set: self.describe() })
        } else {
            Ok(())
        }
    }

    pub fn get_service(&self) -> Name {
        self.cursors[0].definition.service
    }

    pub fn describe(&self) -> String {
        self.cursors
            .iter()
            .map(|cursor| cursor.definition.describe())
            .collect::<Vec<_>>()
            .join(" or ")
    }

    /// Returns whether the set is an append-only log, in which the rows of one change are ordered.
    pub fn is_log(&self) -> bool {
        matches!(&self.cursors[..], [cursor] if matches!(&cursor.definition.kind, SourceKind::Documents(documents) if documents.is_append_only))
    }

    /// Describes the addition of a row to the set, as in `committed to shop`.
    pub fn describe_addition(&self) -> String {
        match &self.cursors[0].definition.kind {
            SourceKind::Query(..) => format!("committed to {}", self.get_service()),
            SourceKind::Documents(documents) => {
                format!("{} {}", documents.verb, self.get_service())
            }
        }
    }
}

fn make_mismatch_error(cursor: &RowCursor, first: &RowCursor) -> InvariantError {
    InvariantError::IncomparableColumns {
        set: cursor.definition.describe(),
        first_set: first.definition.describe(),
    }
}

/// Each item is a row, the index of its set, and the change in its number of copies in that set.
pub(crate) type SetDeltas = SmallVec<[(Row, usize, i64); 2]>;

/// The readers of all sets of one invariant.
pub(crate) struct SetReaders {
    readers: Vec<SetReader>,
    columns: Vec<Option<Column>>,
    /// Each row that has been added or removed, with the index of the event. It is empty unless the
    /// run is traced.
    history: Vec<(Row, Option<usize>)>,
}

impl Deref for SetReaders {
    type Target = [SetReader];

    fn deref(&self) -> &[SetReader] {
        &self.readers
    }
}

impl SetReaders {
    pub fn new(sets: impl IntoIterator<Item = Rows>) -> Self {
        let readers = sets.into_iter().map(SetReader::new).collect();
        Self { readers, columns: Vec::new(), history: Vec::new() }
    }

    /// Prepares the queries. It must be called before any other method.
    pub fn open(&mut self, state: &dyn StateView) -> Result<(), InvariantError> {
        if self.readers.is_empty() {
            return Err(InvariantError::NoSets);
        }
        self.readers.iter_mut().try_for_each(|reader| reader.open(state))
    }

    /// Makes the first `key_width` columns comparable across the sets, or returns an error if they
    /// are not. A set may have up to `extra_count` more columns, which are not normalized.
    pub fn align_columns(
        &mut self,
        key_width: usize,
        extra_count: usize,
    ) -> Result<(), InvariantError> {
        let cursors = || self.readers.iter().flat_map(|reader| &reader.cursors);
        let first = &self.readers[0].cursors[0];
        let has_documents =
            cursors().any(|cursor| matches!(cursor.definition.kind, SourceKind::Documents(_)));
        let is_comparable = |cursor: &RowCursor| {
            let has_same_type = |index| {
                let types =
                    cursor.source.get_column_type(index).zip(first.source.get_column_type(index));
                types.is_none_or(|(own, other)| own.compares_with(other))
            };
            (key_width..=key_width + extra_count).contains(&cursor.get_column_count())
                && (has_documents || (0..key_width).all(has_same_type))
        };
        if let Some(mismatched) = cursors().find(|cursor| !is_comparable(cursor)) {
            return Err(make_mismatch_error(mismatched, first));
        }
        let build_column = |index| {
            let types = || cursors().filter_map(move |cursor| cursor.source.get_column_type(index));
            // A `json` value is stored as text, in which key order and spacing are significant.
            let is_needed = has_documents || types().any(|ty| ty.base == Base::Json);
            is_needed.then(|| Column::new(types()))
        };
        self.columns = (0..key_width).map(build_column).collect();
        Ok(())
    }

    /// Makes the set at `index` record what [`SetReader::get_intent_counts`] needs.
    pub fn enable_intent_counting(&mut self, index: usize) {
        self.readers[index].cursors.iter_mut().for_each(RowCursor::enable_intent_counting);
    }

    /// Returns the deltas that `change` caused in the sets, or their initial rows if it is `None`.
    pub fn read_deltas(
        &mut self,
        state: &dyn StateView,
        change: Option<ChangeOrigin>,
    ) -> Result<SetDeltas, InvariantError> {
        let mut deltas = SetDeltas::new();
        for (set_index, SetReader { cursors, .. }) in self.readers.iter_mut().enumerate() {
            let start = deltas.len();
            for cursor in cursors.iter_mut() {
                if change.is_none_or(|change| change.service == cursor.definition.service) {
                    let emit = |row, delta| deltas.push((row, set_index, delta));
                    cursor.advance(state, &mut self.columns, emit)?;
                }
            }
            // A row that moves between two sources of a set does not change the set.
            if cursors.len() > 1 {
                let sums = sum_deltas(deltas.drain(start..).map(|(row, _, delta)| (row, delta)));
                deltas.extend(sums.map(|(row, delta)| (row, set_index, delta)));
            }
        }
        if state.is_traced() {
            let event_index = change.and_then(|change| change.event_index);
            self.history.extend(deltas.iter().map(|(row, ..)| (row.clone(), event_index)));
        }
        Ok(deltas)
    }

    /// Returns the evidence of a violation by `key`, which is the leading columns of a row. If that
    /// is empty, every row is part of the violation.
    pub fn collect_evidence(&self, key: &[Value]) -> Evidence {
        let is_violating = |row: &Row| key.first().is_none_or(|id| row[0] == *id);
        let changes = self.history.iter().filter(|(row, _)| is_violating(row));
        let mut entities = BTreeMap::<_, Vec<_>>::new();
        for (row, _) in self.history.iter().filter(|_| !key.is_empty()) {
            let values = row.iter().take(key.len()).map(Value::to_string);
            entities.entry((!is_violating(row), &row[0])).or_default().extend(values);
        }
        Evidence {
            event_indexes: changes.filter_map(|(_, event_index)| *event_index).collect(),
            entities: entities.into_values().collect(),
        }
    }
}
