//! Formats rows and source locations for the messages of violations.

use crashpoint_core::checker::ChangeOrigin;
use crashpoint_core::value::Row;
use crashpoint_reports::text::shorten_path;

use crate::reader::SetReader;

/// Describes `row`, as in `payment 1 (amount 500)`.
pub(crate) fn describe_row(readers: &[SetReader], row: &Row) -> String {
    let describe_column = |index| format!("{} {}", readers[0].get_column_name(index), row[index]);
    let details = (1..row.len()).map(describe_column).collect::<Vec<_>>().join(", ");
    let details = if details.is_empty() { details } else { format!(" ({details})") };
    row.first().map(|id| format!("{} {id}{details}", get_noun(readers))).unwrap_or_default()
}

/// Returns the noun for one row of the sets.
pub(crate) fn get_noun(readers: &[SetReader]) -> &'static str {
    readers.iter().find_map(|reader| reader.noun).unwrap_or("row")
}

/// Formats the location of the call that made a change, as in ` at api.rs:14`. An `origin` of
/// `None` is the initial state.
pub(crate) fn format_location(origin: Option<ChangeOrigin>) -> String {
    match origin.map(|origin| origin.source) {
        Some(Some(source)) => {
            format!(" at {}:{}", shorten_path(source.file), source.line)
        }
        Some(None) => String::new(),
        None => " before the run".to_owned(),
    }
}

/// A row that one of two sets has in place of a violating row of the other.
pub(crate) struct Counterpart {
    pub row: Row,
    /// The index of the set that has `row`.
    pub set_index: usize,
}

impl Counterpart {
    /// Describes the columns that differ from `violating`, as in `total is 2 in ledger and 1 in cache`.
    pub fn describe_difference(&self, readers: &[SetReader], violating: &Row) -> String {
        let [own, other] = [1 - self.set_index, self.set_index].map(|index| {
            match readers[0].get_service() == readers[1].get_service() {
                true => readers[index].describe(),
                false => readers[index].get_service().to_string(),
            }
        });
        let columns = (0..violating.len()).filter(|index| violating[*index] != self.row[*index]);
        let differences = columns.map(|index| {
            let (name, own_value, other_value) =
                (readers[0].get_column_name(index), &violating[index], &self.row[index]);
            format!("{name} is {own_value} in {own} and {other_value} in {other}")
        });
        differences.collect::<Vec<_>>().join(", and ")
    }
}
