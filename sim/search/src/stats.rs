//! What a search has covered.

use std::time::Duration;

use crashpoint_core::checker::InvariantResult;
use crashpoint_core::{Measures, Name, Quantity};
use crashpoint_engine::{RunResult, Usage};
use crashpoint_reports::InvariantCoverage;
use smallvec::SmallVec;

use crate::audit::Candidates;
use crate::example::Example;

#[derive(Default)]
pub(crate) struct SearchStats {
    pub run_count: u64,
    pub call_count: u64,
    pub fault_count: u64,
    /// The sum of the runs' fingerprints.
    pub fingerprint: u64,
    /// The shortest that loops were observed after the last change, among the runs that ended with any.
    pub observed_for: Option<Duration>,
    pub usage: Usage,
    pub audit_candidates: Candidates,
    pub example: Example,
    /// The durations that faults could have, in ascending order.
    pub durations: SmallVec<[Duration; 4]>,
    /// The maximum of each measure over the runs.
    pub measures: Measures,
    pub invariants: Vec<InvariantCoverage<Name>>,
    /// The index, within its stage, of the work unit that was added last.
    pub last_unit: u64,
}

impl SearchStats {
    pub fn add_run(&mut self, result: &RunResult) {
        self.run_count += 1;
        self.fingerprint = self.fingerprint.wrapping_add(result.fingerprint);
        self.call_count += result.call_count;
        self.fault_count += result.fired.len() as u64;
        self.add_observations(result.idle.observed_for, result.usage, &result.measures);
        for (index, (name, outcome)) in result.invariants.iter().enumerate() {
            let coverage = InvariantCoverage {
                name: *name,
                namesakes: result.invariants[..index]
                    .iter()
                    .filter(|earlier| earlier.0 == *name)
                    .count(),
                sometimes: matches!(outcome, InvariantResult::Sometimes(_)),
                exercised: !matches!(
                    outcome,
                    InvariantResult::Vacuous | InvariantResult::Sometimes(false)
                ),
            };
            InvariantCoverage::add(&mut self.invariants, coverage);
        }
    }

    /// Adds the statistics of the runs that follow these.
    pub fn merge(&mut self, later: Self) {
        self.audit_candidates.merge(later.audit_candidates, self.run_count);
        self.example.merge(later.example);
        self.run_count += later.run_count;
        self.fingerprint = self.fingerprint.wrapping_add(later.fingerprint);
        self.call_count += later.call_count;
        self.fault_count += later.fault_count;
        self.last_unit = later.last_unit;
        self.add_observations(later.observed_for, later.usage, &later.measures);
        self.add_durations(&later.durations);
        later
            .invariants
            .into_iter()
            .for_each(|coverage| InvariantCoverage::add(&mut self.invariants, coverage));
    }

    pub fn add_durations(&mut self, durations: &[Duration]) {
        for duration in durations {
            if let Err(index) = self.durations.binary_search(duration) {
                self.durations.insert(index, *duration);
            }
        }
    }

    fn add_observations(
        &mut self,
        observed_for: Option<Duration>,
        usage: Usage,
        measures: &Measures,
    ) {
        self.observed_for = self.observed_for.into_iter().chain(observed_for).min();
        self.usage.merge(usage);
        // The totals of different runs are not comparable.
        let comparable =
            measures.0.iter().filter(|(_, quantity)| !matches!(quantity, Quantity::Total { .. }));
        comparable.for_each(|(name, quantity)| self.measures.record_max(name, *quantity));
    }
}
