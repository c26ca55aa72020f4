//! The interface of a stock invariant that can be checked one row at a time.

use crashpoint_core::checker::ChangeOrigin;
use crashpoint_core::{Measures, Name};

use crate::backlog::Backlog;
use crate::error::InvariantError;
use crate::format::format_location;
use crate::intent_counts::Bounds;
use crate::reader::SetReader;
use crate::row_counts::RowCounts;

#[derive(Clone, Copy, Default)]
pub(crate) struct RuleOptions {
    /// Violations are measured, but not reported.
    pub is_measure_only: bool,
    /// A set may have one more column after the key, which is an amount.
    pub has_amounts: bool,
    /// The rule needs `RowCounts::addition_changes`.
    pub tracks_order: bool,
    /// The number of leading sets for which `RowCounts::intents` is computed.
    pub intent_set_count: usize,
}

/// A condition on the counts of one row. In each method, `counts` and `readers` have one entry per
/// set, in the order in which the sets were passed to the invariant.
pub(crate) trait Rule: 'static {
    /// Returns what the rule needs of its checker.
    fn get_options(&self) -> RuleOptions {
        RuleOptions::default()
    }

    /// Validates the sets, and returns the number of leading columns that identify a row.
    fn get_key_width(&self, readers: &[SetReader]) -> Result<usize, InvariantError> {
        Ok(readers[0].get_column_count())
    }

    /// Returns how many copies of the row violate the rule. The bounds differ if that depends on
    /// whether equal rows are separate intents.
    fn count_violations(&self, counts: &[RowCounts], readers: &[SetReader]) -> Bounds;

    /// Returns whether the row makes the check non-vacuous.
    fn is_exercised(&self, counts: &[RowCounts]) -> bool;

    /// Describes the violation by `subject`.
    fn explain(&self, subject: &ViolatingRow<'_>) -> Explanation;

    /// Adds the rule's measures at the end of a run.
    fn measure(&self, _backlog: &Backlog, _measures: &mut Measures) {}
}

/// The text fields of a `Violation`.
pub(crate) struct Explanation {
    pub symptom: &'static str,
    pub message: String,
    pub expected: String,
    pub observed: String,
}

/// A row that violates a rule, with the context that is needed to describe it.
pub(crate) struct ViolatingRow<'a> {
    /// The row's description, as in `payment 1 (amount 500)`.
    pub name: String,
    pub noun: &'static str,
    pub counts: &'a [RowCounts],
    pub readers: &'a [SetReader],
    pub origins: &'a [ChangeOrigin],
}

impl ViolatingRow<'_> {
    /// Formats the location of the call that first added the row to a set, as in ` at api.rs:14`.
    pub fn format_first_location(&self, set_index: usize) -> String {
        self.format_change_location(self.counts[set_index].first_change)
    }

    /// Formats the location of the call that last affected the row in a set.
    pub fn format_last_location(&self, set_index: usize) -> String {
        self.format_change_location(self.counts[set_index].last_change)
    }

    pub fn get_service(&self, set_index: usize) -> Name {
        self.readers[set_index].get_service()
    }

    pub fn format_change_location(&self, change: u32) -> String {
        format_location(self.origins.get((change as usize).wrapping_sub(1)).copied())
    }
}
