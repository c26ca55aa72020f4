//! Builds the result of a search from its statistics.

use crashpoint_core::faults::FaultKindSet;
use crashpoint_core::{Digest, Name};
use crashpoint_engine::{TraceLevel, Usage};
use crashpoint_reports::text::format_duration;
use crashpoint_reports::{Check, Elapsed, InvariantCoverage, Shard, Verdict};

use super::{BaseRun, Search};
use crate::budget::Budget;
use crate::coverage::{find_vacuity, list_invariant_names};
use crate::error::Inconclusive;
use crate::pool::{WHOLE_SEARCH, WorkerPool};
use crate::report::{convert_measures, format_fingerprint, format_whole_seconds};
use crate::runner::Runner;
use crate::stats::SearchStats;
use crate::stop::StopReason;

impl Search {
    /// Completes `check` for a search that ended with `stats`, and with `stop` if it ended early.
    pub(super) fn summarize(
        &self,
        mut check: Check,
        pool: &WorkerPool<'_>,
        base: &BaseRun,
        stats: &SearchStats,
        stop: Option<StopReason>,
    ) -> Check {
        let (invariants, is_shard) = (self.list_coverage(stats), check.shard.is_some());
        if let Some(shard) = &mut check.shard {
            shard.search = self.identify_search(pool, base, &check.kinds);
            shard.covers_search = pool.shard == WHOLE_SEARCH;
            let is_decided =
                matches!(stop, Some(StopReason::Inconclusive(_) | StopReason::Violation(..)));
            (shard.ended_at, shard.judged) =
                (is_decided.then_some(stats.last_unit), invariants.clone());
        }
        let reason = match stop {
            None if is_shard => None,
            None => find_vacuity(&invariants, self.injects_faults() && stats.fault_count == 0),
            Some(StopReason::Inconclusive(reason)) => Some(reason),
            Some(StopReason::InexactPoints(_)) => Some(Inconclusive::UnstablePoints),
            Some(StopReason::Cancelled) => Some(self.budget.describe_exhaustion()),
            Some(StopReason::Violation(..) | StopReason::InsufficientPrecision(_)) => None,
        };
        if stats.run_count > 0 {
            check.fingerprint =
                format_fingerprint(stats.fingerprint.wrapping_sub(base.result.fingerprint));
        }
        Check {
            reason: reason.map(|reason| reason.to_string()),
            runs: stats.run_count,
            calls: stats.call_count,
            injected: stats.fault_count,
            invariants: list_invariant_names(
                invariants.iter().filter(|invariant| !invariant.sometimes || !is_shard),
            ),
            durations: stats.durations.iter().copied().map(format_duration).collect(),
            assumptions: self.target.list_assumptions(&base.result.assumptions, stats.usage),
            quiet_horizon: stats.observed_for.map(format_whole_seconds),
            measures: convert_measures(&stats.measures),
            ..check
        }
    }

    /// Returns a hash that is equal for the shards of one search.
    fn identify_search(&self, pool: &WorkerPool<'_>, base: &BaseRun, kinds: &[String]) -> String {
        let Budget { faults, first_seed, invariant, reduces, .. } = &self.budget;
        let seeds = self.budget.get_seed_count(self.target.backend.has_slow_runs());
        let usage = Usage { reads_clock: true, skips_rounds: true, ..Usage::default() };
        let assumptions = self.target.list_assumptions(&base.result.assumptions, usage);
        // Shards may have reached different precisions, so this uses the default.
        let runner = Runner::new(&self.target, pool.invariant, pool.workers);
        let fingerprint = runner.run(&base.plan, TraceLevel::Verdict).fingerprint;
        let invariants: Vec<_> = base.result.invariants.iter().map(|entry| entry.0).collect();
        let name = self.target.name();
        format_fingerprint(Digest::of(&(
            name,
            faults,
            seeds,
            first_seed,
            invariant,
            reduces,
            kinds,
            assumptions,
            fingerprint,
            invariants,
        )))
    }

    pub(super) fn make_empty_check(&self) -> Check {
        Check {
            scenario: self.target.name().to_owned(),
            verdict: Verdict::Inconclusive,
            reason: None,
            runs: 0,
            calls: 0,
            injected: 0,
            fingerprint: format_fingerprint(0),
            exhausted_faults: None,
            seeds: 0,
            first_seed: self.budget.first_seed.to_string(),
            invariants: Vec::new(),
            kinds: self.get_kinds().iter().map(|kind| kind.to_string()).collect(),
            durations: Vec::new(),
            assumptions: self.target.list_assumptions(&[], Usage::default()),
            quiet_horizon: None,
            measures: Vec::new(),
            failure: None,
            shard: self.budget.shard.map(|(index, count)| Shard {
                index,
                count,
                search: String::new(),
                ended_at: Some(0),
                wants_faults: self.injects_faults(),
                judged: Vec::new(),
                covers_search: false,
                elapsed: Elapsed::default(),
            }),
            elapsed: Elapsed::default(),
        }
    }

    /// `sometimes` conditions count only in a complete search with every kind of fault.
    fn list_coverage(&self, stats: &SearchStats) -> Vec<InvariantCoverage> {
        let counts_conditions = self.is_complete && self.budget.kinds == FaultKindSet::ALL;
        let counted =
            stats.invariants.iter().filter(|invariant| counts_conditions || !invariant.sometimes);
        let convert =
            |&InvariantCoverage { name, namesakes, sometimes, exercised }: &InvariantCoverage<
                Name,
            >| {
                InvariantCoverage { name: name.to_string(), namesakes, sometimes, exercised }
            };
        counted.map(convert).collect()
    }
}
