//! Follows each stored row through its updates.

use std::collections::BTreeMap;

use super::entities::split_tokens;
use crashpoint_reports::Store;

/// One row of a store, from its insertion to its removal.
pub struct RowHistory<'a> {
    pub store: &'a Store,
    /// The cells of its first version.
    pub cells: &'a [String],
    /// The index of the event that inserted it, or `None` if it is part of the initial state.
    pub insertion: Option<usize>,
    /// The index of each event that wrote it.
    pub writes: Vec<usize>,
}

pub fn list_row_histories(stores: &[Store]) -> Vec<RowHistory<'_>> {
    let mut histories = Vec::<RowHistory<'_>>::new();
    for store in stores {
        let mut present = BTreeMap::<&[String], Vec<usize>>::new();
        for edit in &store.edits {
            let event_index = edit.after.checked_sub(1);
            let known = edit.old.as_deref().and_then(|old| present.get_mut(old)?.pop());
            let index = known.unwrap_or_else(|| {
                let cells = edit.new.as_deref().unwrap_or_default();
                histories.push(RowHistory {
                    store,
                    cells,
                    insertion: event_index,
                    writes: Vec::new(),
                });
                histories.len() - 1
            });
            histories[index].writes.extend(event_index);
            edit.new.iter().for_each(|new| present.entry(new).or_default().push(index));
        }
    }
    histories
}

/// Returns the values of a row that the event at `event_index` wrote, and then those of the other rows
/// of its store. They stand in for the entities of an invariant whose rows have no key. The row is the
/// one that shares the most values with the violation's `message`.
pub fn list_store_entities(
    histories: &[RowHistory<'_>],
    event_index: usize,
    message: &str,
) -> Vec<Vec<String>> {
    let count_shared = |row: &&RowHistory<'_>| {
        split_tokens(message).filter(|token| row.cells.iter().any(|cell| cell == token)).count()
    };
    let written = histories.iter().filter(|row| row.writes.contains(&event_index));
    let Some(subject) = written.rev().max_by_key(count_shared) else { return Vec::new() };
    let others = histories.iter().filter(|row| {
        std::ptr::eq(row.store, subject.store) && row.cells.first() != subject.cells.first()
    });
    [subject].into_iter().chain(others).map(|row| row.cells.to_vec()).collect()
}
