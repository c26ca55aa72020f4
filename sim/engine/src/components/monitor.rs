//! The invariant checkers of a run, and the observations that only they and the report need.

use crashpoint_core::checker::Evidence;
use crashpoint_core::checker::{InvariantChecker, InvariantResult, Violation};
use crashpoint_core::panic::Panic;
use crashpoint_core::state::Exchange;
use crashpoint_core::{Measures, Name, Quantity, name};
use smallvec::SmallVec;

/// The invariant that every scenario has.
pub const NO_PANICS: Name = name!("no-panics");

#[derive(Default)]
pub struct Monitor {
    pub checkers: Vec<Box<dyn InvariantChecker>>,
    /// The only invariant to check.
    filter: Option<Name>,
    /// The first panic, and the name of its replica.
    panic: Option<(Name, Panic)>,
    /// How many of the workload's requests have not succeeded, once it has made any.
    unsuccessful_request_count: Option<u64>,
    note_counts: SmallVec<[(&'static str, u64); 2]>,
    /// The successful requests to the nodes whose responses some invariant reads.
    exchanges: Vec<(Name, Vec<Exchange>)>,
}

impl Monitor {
    pub fn new(filter: Option<Name>) -> Self {
        Self { filter, ..Self::default() }
    }

    /// Keeps those of `checkers` that match the filter.
    pub fn set_checkers(&mut self, mut checkers: Vec<Box<dyn InvariantChecker>>) {
        if let Some(filter) = self.filter {
            checkers
                .retain(|checker| checker.name().as_str().eq_ignore_ascii_case(filter.as_str()));
        }
        self.checkers = checkers;
    }

    pub fn record_request(&mut self) {
        *self.unsuccessful_request_count.get_or_insert(0) += 1;
    }

    pub fn record_success(&mut self) {
        self.unsuccessful_request_count.iter_mut().for_each(|count| *count -= 1);
    }

    pub fn record_note(&mut self, label: &'static str) {
        match self.note_counts.iter_mut().find(|entry| entry.0 == label) {
            Some(entry) => entry.1 += 1,
            None => self.note_counts.push((label, 1)),
        }
    }

    pub fn has_note(&self, label: &str) -> bool {
        self.note_counts.iter().any(|entry| entry.0 == label)
    }

    pub fn enable_exchanges(&mut self, node: Name) {
        self.exchanges.push((node, Vec::new()));
    }

    /// Returns `None` unless the exchanges of `node` are enabled.
    pub fn get_exchanges_mut(&mut self, node: Name) -> Option<&mut Vec<Exchange>> {
        self.exchanges.iter_mut().find(|entry| entry.0 == node).map(|entry| &mut entry.1)
    }

    pub fn get_exchanges(&self, node: Name) -> &[Exchange] {
        self.exchanges.iter().find(|entry| entry.0 == node).map_or(&[], |entry| &entry.1)
    }

    pub fn record_panic(&mut self, replica: Name, panic: Panic) {
        self.panic.get_or_insert((replica, panic));
    }

    pub fn has_panic(&self) -> bool {
        self.panic.is_some()
    }

    /// Returns the result of [`NO_PANICS`], if it is violated or was asked for. A run with a panic has
    /// not shown that any other invariant holds, so the filter does not hide one.
    pub fn check_panics(&mut self) -> Option<InvariantResult> {
        let Some((replica, Panic { message, source })) = self.panic.take() else {
            return (self.filter == Some(NO_PANICS)).then_some(InvariantResult::Held);
        };
        Some(InvariantResult::Violated(Box::new(Violation {
            symptom: "panic",
            message: format!("{replica} panicked at {source}: {message}"),
            expected: "no node panics".to_owned(),
            observed: message,
            evidence: Evidence::default(),
        })))
    }

    pub fn measure(&self, measures: &mut Measures) {
        if let Some(count) = self.unsuccessful_request_count {
            measures.record_max("failed requests", Quantity::Count(count));
        }
        for (label, count) in &self.note_counts {
            measures.record_max(label, Quantity::Occurrences(*count));
        }
    }
}
