//! Checks that the rounds which a search parks or skips make no difference.
//!
//! The reference for a plan is its run at [`Precision::Full`]. A search uses a cheaper precision, and
//! compares it with the reference for the base run, for each failure, and for one run of each kind of
//! idle round that it has met. After a difference it starts again at a higher precision.

use std::cmp::Reverse;

use crashpoint_core::sorting::sort_by_key;
use crashpoint_engine::{
    FaultSampler, IdleReport, IdleSignature, Pacing, Precision, RunResult, TraceLevel,
};
use rustc_hash::FxHashMap;

use crate::plan::Plan;
use crate::refinement::is_runaway;
use crate::runner::Runner;
use crate::watchdog::without_logging;

/// For each shape, how many different values a stage collects, how many of the new ones it audits,
/// and how many are audited in all.
const MAX_COLLECTED_VALUES: usize = 24;
const MAX_STAGE_AUDITS: usize = 6;
const MAX_VALUE_AUDITS: usize = 12;
const MAX_SLOW_VALUE_AUDITS: usize = 2;

/// Returns the cheapest pacing, from that of `runner` on, whose run of `plan` agrees with the one at
/// `reference_precision`, and that run.
pub(crate) fn resolve_pacing(
    runner: &Runner<'_>,
    plan: &Plan,
    sampler: Option<&FaultSampler>,
    reference_precision: Precision,
) -> (RunResult, Pacing) {
    let execute = |pacing| runner.run_refined(plan, sampler, pacing, true, TraceLevel::Verdict);
    let (result, pacing) = execute(runner.pacing.clone());
    // No later round can repair a permanent violation, but an earlier jump may have slowed down a loop.
    let is_confirmed = || {
        let IdleReport { first_jump_at, last_visible_change_at, .. } = result.idle;
        let pacing =
            Pacing { precision: Precision::Full, ends_at_violation: true, ..pacing.clone() };
        first_jump_at.is_none_or(|time| time > last_visible_change_at)
            || runner.execute(&plan.with_faults(&result.fired), &pacing).has_permanent_violation
    };
    if is_runaway(&result)
        || pacing.precision >= reference_precision
        || result.has_permanent_violation && runner.target.backend.has_slow_runs() && is_confirmed()
        || !result.usage.skips_rounds && result.idle.observed_for.is_none()
    {
        return (result, pacing);
    }
    let is_exact = result.idle.suspects.is_empty();
    // The windows mark the deadlines, which saves finding them again.
    let (reference, reference_pacing) = runner.run_refined(
        plan,
        sampler,
        Pacing { precision: reference_precision, ..pacing.clone() },
        is_exact,
        TraceLevel::Verdict,
    );
    let agrees = |result: &RunResult| {
        let get_verdict = |result: &RunResult| (result.is_violated(), result.error.is_some());
        // Without a spontaneous change the skipped rounds did nothing, and only jitter can differ.
        get_verdict(result) == get_verdict(&reference)
            && (result.behavior == reference.behavior
                || !is_exact
                || !reference.idle.has_spontaneous_change)
    };
    // Programs have no schedulers that the engine can recognise, so `High` costs them as much as the reference.
    let limit =
        if runner.target.backend.has_slow_runs() { Precision::High } else { reference_precision };
    let higher =
        Precision::ALL.into_iter().filter(|level| pacing.precision < *level && *level < limit);
    let higher: Vec<_> = higher.collect();
    let mut candidates = [(result, pacing)]
        .into_iter()
        .chain(higher.into_iter().map(|level| execute(Pacing::new(level))));
    let found = candidates.find(|(result, _)| agrees(result));
    found.unwrap_or((reference, reference_pacing))
}

/// Returns a runner for reporting `plan`. Its run is the same whichever search has found the plan.
pub(crate) fn resolve_runner<'a>(
    runner: &Runner<'a>,
    plan: &Plan,
    sampler: Option<&FaultSampler>,
) -> Runner<'a> {
    without_logging(|| {
        let mut resolved = runner.clone();
        resolved.pacing = Pacing::default();
        let (result, pacing) = resolve_pacing(&resolved, plan, sampler, Precision::Full);
        if result.usage.captures_memory {
            resolved.isolation_error = runner.find_isolation_error(plan);
        }
        resolved.pacing = pacing;
        resolved
    })
}

/// A run that may be audited.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub plan: Plan,
    pub seed: Option<u64>,
    signature: IdleSignature,
    /// Its position among the runs of its stage.
    order: u64,
}

/// The candidates of one stage of a search, by shape. For each of a shape's first values, it keeps the
/// first run that skipped the most rounds. They do not depend on how the runs were distributed among threads.
#[derive(Default)]
pub(crate) struct Candidates(FxHashMap<u64, Vec<Candidate>>);

impl Candidates {
    /// Offers the `order`th run, whose plan `make_plan` returns.
    pub fn offer(
        &mut self,
        signature: IdleSignature,
        order: u64,
        seed: Option<u64>,
        make_plan: impl FnOnce() -> Plan,
    ) {
        let known = self.0.entry(signature.shape).or_default();
        let is_better = |candidate: &Candidate| candidate.signature.magnitude < signature.magnitude;
        let make_candidate = || Candidate { plan: make_plan(), seed, signature, order };
        match known.iter().position(|candidate| candidate.signature.values == signature.values) {
            Some(index) if is_better(&known[index]) => known[index] = make_candidate(),
            None if known.len() < MAX_COLLECTED_VALUES || known.iter().all(is_better) => {
                known.push(make_candidate())
            }
            _ => {}
        }
    }

    /// Adds the candidates of later runs, which follow `run_count` earlier ones.
    pub fn merge(&mut self, later: Self, run_count: u64) {
        for Candidate { plan, seed, signature, order } in later.0.into_values().flatten() {
            self.offer(signature, order + run_count, seed, || plan);
        }
    }
}

/// The idle rounds that have passed an audit, by shape. The cells of one design in a matrix share them.
#[derive(Clone, Default)]
pub(crate) struct AuditedRounds(FxHashMap<u64, Vec<IdleSignature>>);

impl AuditedRounds {
    /// Returns the `candidates` that show something new, in the order of their runs, and records them.
    pub fn select(&mut self, candidates: Candidates, has_slow_runs: bool) -> Vec<Candidate> {
        let max_value_count = if has_slow_runs { MAX_SLOW_VALUE_AUDITS } else { MAX_VALUE_AUDITS };
        let mut selected = Vec::new();
        for (shape, mut candidates) in candidates.0 {
            let audited = self.0.entry(shape).or_default();
            let max_count = max_value_count.min(audited.len() + MAX_STAGE_AUDITS);
            sort_by_key(&mut candidates, |candidate| Reverse(candidate.signature.magnitude));
            for candidate in candidates {
                let IdleSignature { magnitude, values, .. } = candidate.signature;
                let has_room = audited.len() < max_count;
                let mut as_long = audited.iter().filter(|known| known.magnitude >= magnitude);
                if as_long.all(|known| has_room && known.values != values) {
                    audited.push(candidate.signature);
                    selected.push(candidate);
                }
            }
        }
        sort_by_key(&mut selected, |candidate| candidate.order);
        selected.dedup_by_key(|candidate| candidate.order);
        selected
    }
}
