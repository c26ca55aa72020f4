//! Statistics of the rows that temporarily violate a rule.

use std::time::Duration;

use crashpoint_core::{Measures, Quantity};

/// The number of pending violations, and how long they lasted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Backlog {
    /// The number of pending violations.
    pub pending_count: u64,
    /// The maximum of `pending_count`.
    pub peak_count: u64,
    /// The longest duration of a violation that was later resolved.
    pub max_resolved_duration: Option<Duration>,
    /// The longest duration of a violation that is still pending at the end of the run.
    pub max_pending_duration: Option<Duration>,
}

impl Backlog {
    pub fn measure_time_to_consistency(&self, measures: &mut Measures) {
        if let Some(duration) = self
            .max_pending_duration
            .map(Quantity::Unbounded)
            .or(self.max_resolved_duration.map(Quantity::Duration))
        {
            measures.record_max("time to consistency", duration);
        }
    }

    pub fn measure_inconsistency_window(&self, measures: &mut Measures) {
        let resolved = Quantity::Duration(self.max_resolved_duration.unwrap_or_default());
        measures.record_max(
            "visibly inconsistent",
            self.max_pending_duration.map_or(resolved, Quantity::Unbounded),
        );
    }
}
