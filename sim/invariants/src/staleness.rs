//! Checks that a key's revision never decreases.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use crashpoint_core::checker::{
    ChangeOrigin, CheckerError, InvariantChecker, InvariantResult, Violation,
};
use crashpoint_core::state::StateView;
use crashpoint_core::value::{Row, Value};
use crashpoint_core::{Name, name};

use crate::error::InvariantError;
use crate::format::{format_location, get_noun};
use crate::invariant::Invariant;
use crate::order_status::OrderStatus;
use crate::reader::SetReaders;
use crate::revision::compare_revisions;
use crate::rows::Rows;

/// No key in `rows` ever reverts to an older revision, even after it has been deleted.
///
/// A row's first column is its key, and its second is the revision, which is any increasing value.
/// Text is ordered as the number, time or version that it represents, and text with an ambiguous
/// order makes the check inconclusive. Null revisions are ignored.
pub fn no_stale_overwrite(rows: Rows) -> Invariant {
    Invariant::new(name!("no-stale-overwrite"), true, |settings| StalenessChecker {
        name: settings.name,
        readers: SetReaders::new([rows]),
        newest: BTreeMap::new(),
        status: OrderStatus::Unchecked,
        unordered_revisions: None,
    })
}

struct StalenessChecker {
    name: Name,
    readers: SetReaders,
    /// Each key's highest revision.
    newest: BTreeMap<Value, Value>,
    status: OrderStatus,
    /// The first two revisions of one key that could not be ordered.
    unordered_revisions: Option<[Value; 2]>,
}

impl StalenessChecker {
    /// Records a violation if `row` is older than its key's highest revision.
    fn check_revision(&mut self, row: &Row, change: Option<ChangeOrigin>) {
        let (key, revision, reader) = (&row[0], &row[1], &self.readers[0]);
        let Some(newest) = self.newest.get(key) else { return };
        if compare_revisions(revision, newest) != Some(Ordering::Less) || self.status.is_violated()
        {
            return;
        }
        let (noun, column, store) =
            (get_noun(&self.readers), reader.get_column_name(1), reader.get_service());
        self.status = OrderStatus::Violated(Violation {
            symptom: "stale",
            message: format!(
                "{noun} {key} was at {column} {newest} in {store}, and was overwritten with {column} {revision}{}",
                format_location(change)
            ),
            expected: format!("{column} {newest} or later"),
            observed: format!("{column} {revision}"),
            evidence: self.readers.collect_evidence(&row[..1]),
        });
    }

    fn record_revision(&mut self, row: &Row, change: Option<ChangeOrigin>) {
        let (key, revision) = (&row[0], &row[1]);
        if let Some(newest) = self.newest.get(key) {
            // The initial rows are fixtures, which do not count as checked.
            if change.is_some() && !self.status.is_violated() {
                self.status = OrderStatus::Held;
            }
            match compare_revisions(revision, newest) {
                Some(Ordering::Less) => return,
                Some(_) => {}
                None => {
                    self.unordered_revisions
                        .get_or_insert_with(|| [newest.clone(), revision.clone()]);
                }
            }
        }
        self.newest.insert(key.clone(), revision.clone());
    }
}

impl InvariantChecker for StalenessChecker {
    fn name(&self) -> Name {
        self.name
    }

    fn observe(
        &mut self,
        state: &dyn StateView,
        change: Option<ChangeOrigin>,
    ) -> Result<bool, CheckerError> {
        if change.is_none() {
            self.readers.open(state)?;
            self.readers[0].require_two_columns()?;
            self.readers.align_columns(1, self.readers[0].get_column_count() - 1)?;
        }
        let mut deltas = self.readers.read_deltas(state, change)?;
        let has_changed = !deltas.is_empty();
        deltas.retain(|(row, _, delta)| *delta > 0 && !row[1].unwrap_json().is_null());
        // The rows of one commit have no order, so they are checked only against earlier commits.
        let batch_size = if self.readers[0].is_log() { 1 } else { usize::MAX };
        for batch in deltas.chunks(batch_size) {
            batch.iter().for_each(|(row, ..)| self.check_revision(row, change));
            batch.iter().for_each(|(row, ..)| self.record_revision(row, change));
        }
        Ok(has_changed)
    }

    fn evaluate(
        &self,
        _: &dyn StateView,
        has_terminated: bool,
    ) -> Result<InvariantResult, CheckerError> {
        let make_error = |[newest, revision]: &[Value; 2]| InvariantError::UnorderedRevisions {
            newest: newest.literal(),
            revision: revision.literal(),
            set: self.readers[0].describe(),
        };
        let revisions = self.unordered_revisions.as_ref().filter(|_| has_terminated);
        Ok(self.status.to_result(revisions.map(make_error))?)
    }
}
