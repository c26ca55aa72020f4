//! Merges the results of the shards of a search.

use std::time::Duration;

use crashpoint_core::Mistake;
use crashpoint_core::sorting::sort_by_key;
use crashpoint_reports::{Check, Elapsed, InvariantCoverage, Verdict};

use crate::coverage::{deduplicate, find_vacuity, list_invariant_names};
use crate::error::{Inconclusive, InputError};
use crate::report::format_fingerprint;

const MAX_LISTED_SHARDS: usize = 20;

/// Merges the results of [shards](crate::Budget::shard) into one for each scenario, with the verdict
/// and the failure that one machine would give. A missing shard leaves it inconclusive, unless
/// another has found a violation.
///
/// Shards that are not of one search, with the same code and budget, are a [`Mistake`].
pub fn merge(mut shards: Vec<Check>) -> Result<Vec<Check>, Mistake> {
    let mut merged = Vec::new();
    while let Some(scenario) = shards.first().map(|check| check.scenario.clone()) {
        merged.push(merge_scenario(
            shards.extract_if(.., |check| check.scenario == scenario).collect(),
        )?);
    }
    Ok(merged)
}

fn merge_scenario(checks: Vec<Check>) -> Result<Check, InputError> {
    let (scenario, mut shards) = (checks[0].scenario.clone(), Vec::new());
    for mut check in checks {
        shards.push((
            check.shard.take().ok_or_else(|| InputError::NotAShard(scenario.clone()))?,
            check,
        ));
    }
    // A shard that was retried is here twice. A failure takes precedence, then a complete result.
    sort_by_key(&mut shards, |(shard, check)| {
        (shard.index, check.failure.is_none(), shard.ended_at.is_none(), check.reason.is_some())
    });
    let first = shards[0].0.clone();
    // A shard that the watchdog abandoned has no hash.
    let mut hashes = shards.iter().map(|(shard, _)| &shard.search).filter(|hash| !hash.is_empty());
    let is_one_search = hashes.next().is_none_or(|expected| hashes.all(|hash| hash == expected));
    if !is_one_search || shards.iter().any(|(shard, _)| shard.count != first.count) {
        return Err(InputError::MismatchedShards(scenario));
    }
    shards.dedup_by_key(|(shard, _)| shard.index);

    let whole = shards.iter().find(|(shard, check)| shard.covers_search && check.reason.is_none());
    let counted = whole.map_or(&shards[..], std::slice::from_ref);
    let (mut merged, mut invariants) = (counted[0].1.clone(), counted[0].0.judged.clone());
    for (shard, check) in &counted[1..] {
        add_coverage(&mut merged, check);
        shard
            .judged
            .iter()
            .for_each(|invariant| InvariantCoverage::add(&mut invariants, invariant.clone()));
    }
    let is_missing =
        |index: &u32| shards.binary_search_by_key(index, |(shard, _)| shard.index).is_err();
    let missing: Vec<_> = (1..=first.count).filter(is_missing).take(MAX_LISTED_SHARDS).collect();
    let stopped = shards.iter().filter(|(shard, _)| shard.ended_at.is_some());
    let first_stopped =
        stopped.min_by_key(|(shard, check)| (check.exhausted_faults, shard.ended_at));
    let cancellation = shards
        .iter()
        .find_map(|(shard, check)| Some(format!("Shard {shard}: {}", check.reason.as_ref()?)));
    let vacuity = find_vacuity(&invariants, first.wants_faults && merged.injected == 0);
    if !missing.is_empty() {
        merged.exhausted_faults = merged.exhausted_faults.min(Some(0));
    }
    (merged.failure, merged.reason) = match first_stopped {
        Some((_, check)) => (check.failure.clone(), check.reason.clone()),
        None if !missing.is_empty() => {
            (None, Some(Inconclusive::MissingShards { count: first.count, missing }.to_string()))
        }
        None => (None, cancellation.or(vacuity.map(|reason| reason.to_string()))),
    };
    merged.verdict = match (&merged.failure, &merged.reason) {
        (Some(_), _) => Verdict::Violated,
        (None, Some(_)) => Verdict::Inconclusive,
        (None, None) => Verdict::Holds,
    };
    merged.elapsed = Elapsed(
        shards
            .iter()
            .map(|(shard, _)| shard.elapsed.0)
            .fold(Duration::ZERO, Duration::saturating_add),
    );
    Ok(Check { invariants: list_invariant_names(invariants.iter()), ..merged })
}

fn add_coverage(merged: &mut Check, shard: &Check) {
    // Every shard executes the base run.
    merged.runs += shard.runs.saturating_sub(1);
    merged.calls += shard.calls;
    merged.injected += shard.injected;
    merged.seeds += shard.seeds;
    let [sum, addend] =
        [&*merged, shard].map(|check| u64::from_str_radix(&check.fingerprint, 16).unwrap_or(0));
    merged.fingerprint = format_fingerprint(sum.wrapping_add(addend));
    merged.exhausted_faults = merged.exhausted_faults.min(shard.exhausted_faults);
    let parse_duration = |text: &String| humantime::parse_duration(text).ok();
    let horizons = merged.quiet_horizon.take().into_iter().chain(shard.quiet_horizon.clone());
    merged.quiet_horizon = horizons.min_by_key(parse_duration);
    merged.assumptions = deduplicate(merged.assumptions.iter().chain(&shard.assumptions).cloned());
    merged.durations.extend(shard.durations.iter().cloned());
    sort_by_key(&mut merged.durations, parse_duration);
    merged.durations.dedup();
    for measure in &shard.measures {
        match merged.measures.iter_mut().find(|known| known.name == measure.name) {
            Some(known) if (measure.endless, measure.value) > (known.endless, known.value) => {
                *known = measure.clone()
            }
            Some(_) => {}
            None => merged.measures.push(measure.clone()),
        }
    }
}
