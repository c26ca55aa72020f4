//! Counts how many separate intents the equal rows of one source represent.

use std::collections::{BTreeMap, BTreeSet};

use crashpoint_core::rows::RowId;
use crashpoint_core::value::Row;

/// A count that is known only to be within `min..=max`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Bounds {
    pub min: i64,
    pub max: i64,
}

impl From<bool> for Bounds {
    fn from(is_one: bool) -> Self {
        Self { min: is_one.into(), max: is_one.into() }
    }
}

/// The number of separate intents that the copies of one row represent.
#[derive(Clone, Copy, Default)]
pub(crate) struct IntentCounts {
    /// The intents that were ever in the set.
    pub total: Bounds,
    /// The intents that are in the set now.
    pub present: Bounds,
}

/// How a source's equal rows are interpreted.
#[derive(Clone, Copy, PartialEq)]
pub enum Duplicates {
    /// They repeat one intent, like redeliveries in a topic.
    Repeats,
    /// They may be separate intents, like two equal entries of a ledger.
    Ambiguous,
    /// They are separate intents if they coexist, like the rows of a query. If different table rows
    /// produce them one after another, they may be separate intents.
    Separate,
}

/// The history of each row of one source.
#[derive(Default)]
pub(crate) struct IntentCounter(BTreeMap<Row, History>);

#[derive(Default)]
struct History {
    present: i64,
    /// The maximum of `present`.
    peak: i64,
    removed: i64,
    /// The additions, except those in which a table row returned to the result.
    new_additions: i64,
    row_ids: BTreeSet<RowId>,
}

impl IntentCounter {
    /// Records a change by `delta` in the number of copies of `row`. `row_ids` identifies the table
    /// rows that produce it, and is empty if those are unknown.
    pub fn record(&mut self, row: &Row, delta: i64, row_ids: &[RowId]) {
        let history = self.0.entry(row.clone()).or_default();
        let known_count = history.row_ids.len();
        history.row_ids.extend(row_ids.iter().cloned());
        let new_count = (history.row_ids.len() - known_count) as i64;
        history.new_additions +=
            if row_ids.is_empty() { delta } else { delta.min(new_count) }.max(0);
        history.present += delta;
        history.peak = history.peak.max(history.present);
        history.removed += (-delta).max(0);
    }

    /// Returns the intents that `row` represents in the source, or among the source's removed rows
    /// if `is_removed`.
    pub fn get_intent_counts(
        &self,
        row: &Row,
        duplicates: Duplicates,
        is_removed: bool,
    ) -> IntentCounts {
        let Some(history) = self.0.get(row) else { return IntentCounts::default() };
        let (peak, present) = (history.peak, history.present);
        let (total, present) = match duplicates {
            Duplicates::Repeats => return IntentCounts::default(),
            Duplicates::Ambiguous => {
                (Bounds { min: 0, max: peak }, Bounds { min: 0, max: present })
            }
            Duplicates::Separate => (
                Bounds { min: peak, max: peak.max(history.new_additions) },
                Bounds { min: present, max: present },
            ),
        };
        if !is_removed {
            return IntentCounts { total, present };
        }
        let total =
            Bounds { min: total.min.min(history.removed), max: total.max.min(history.removed) };
        IntentCounts { total, present: total }
    }
}

impl IntentCounts {
    /// Combines the counts of the `sources` of one set, to which the row was added `added` times
    /// and which contains it `present` times. Rows in different sources may be the same intent.
    pub fn combine(sources: impl Iterator<Item = Self> + Clone, added: i64, present: i64) -> Self {
        let combine_bounds = |get_bounds: fn(Self) -> Bounds, count: i64| {
            let bounds = sources.clone().map(get_bounds);
            let min = bounds.clone().map(|bounds| bounds.min).max().unwrap_or(0);
            let max: i64 = bounds.map(|bounds| bounds.max).sum();
            Bounds { min: min.max(1).min(count), max: max.max(1).min(count) }
        };
        Self {
            total: combine_bounds(|intents| intents.total, added),
            present: combine_bounds(|intents| intents.present, present),
        }
    }
}
