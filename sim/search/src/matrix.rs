//! Checks designs against each kind of fault.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use crashpoint_core::Mistake;
use crashpoint_core::checker::LOSS_ALLOWED;
use crashpoint_reports::{Case, Cell, Check, Design, Elapsed, Matrix, Verdict};

use crate::budget::Budget;
use crate::check::{Search, SharedState};
use crate::coverage::deduplicate;
use crate::error::InputError;
use crate::target::Target;

/// A cell of one kind of fault, or of none, gets the budget's seeds divided by this.
const SEED_DIVISOR: u64 = 10;
/// With fewer, threads would be idle for much of the time while the last design is checked.
const MIN_DESIGNS_PER_THREAD: usize = 4;

/// Checks each of `targets` with no fault, with each of the budget's kinds alone, and with all of them.
pub fn build_matrix<'a>(
    targets: impl Iterator<Item = &'a Target>,
    budget: &Budget,
) -> Result<Matrix, Mistake> {
    if budget.shard.is_some() {
        return Err(InputError::ShardedMatrix.into());
    }
    // One number must describe every cell, so pairs are not added where they are few.
    let faults = budget.faults.unwrap_or(1);
    let budget = &budget.clone().faults(faults);
    let targets: Vec<_> = targets.collect();
    let seeds = budget.get_seed_count(targets.iter().any(|target| target.backend.has_slow_runs()));
    let budget = &budget.clone().seeds(seeds);
    let designs = check_designs(&targets, budget)?;
    Ok(Matrix { faults, seeds, seeds_per_kind: seeds / SEED_DIVISOR, designs })
}

/// Checks several of `targets` at once, because a search shrinks and confirms a failure on one thread.
fn check_designs(targets: &[&Target], budget: &Budget) -> Result<Vec<Design>, Mistake> {
    let thread_count = budget.jobs.min(targets.len() / MIN_DESIGNS_PER_THREAD).max(1);
    let budget = budget.clone().jobs(budget.jobs.div_ceil(thread_count));
    let (next_index, rows) = (AtomicUsize::new(0), Mutex::new(BTreeMap::new()));
    let check_remaining = |budget: &Budget| {
        let indexes = std::iter::repeat_with(|| next_index.fetch_add(1, Relaxed));
        for index in indexes.take_while(|index| *index < targets.len()) {
            let row = check_design(targets[index], budget);
            budget.row_callback.iter().zip(&row).for_each(|(report, design)| report(design));
            rows.lock().unwrap_or_else(PoisonError::into_inner).insert(index, row);
        }
    };
    let silent_budget = Budget { progress: None, ..budget.clone() };
    thread::scope(|scope| {
        // A thread that cannot be started only leaves more work for this one.
        for _ in 1..thread_count {
            let _ = thread::Builder::new().spawn_scoped(scope, || check_remaining(&silent_budget));
        }
        check_remaining(&budget);
    });
    rows.into_inner().unwrap_or_else(PoisonError::into_inner).into_values().collect()
}

fn check_design(target: &Target, budget: &Budget) -> Result<Design, Mistake> {
    let (shared, started_at) = (Arc::<Mutex<SharedState>>::default(), Instant::now());
    let search =
        |budget| Search { shared: Arc::clone(&shared), ..Search::new(target, budget) }.run();
    let cell_budget = budget.clone().seeds(budget.get_seed_count(false) / SEED_DIVISOR);
    let kind_columns =
        budget.kinds.iter().map(|kind| (kind.to_string(), cell_budget.clone().only([kind])));
    let columns =
        [("none".to_owned(), cell_budget.clone().only([]))].into_iter().chain(kind_columns);
    let (mut checks, mut cells) = (Vec::<(String, Check)>::new(), Vec::new());
    for (column, budget) in columns.chain([("mixed".to_owned(), budget.clone())]) {
        // Every search starts with the base run, and ends if that fails.
        let check = match checks.first() {
            Some((_, first)) if first.failure.is_some() && first.exhausted_faults.is_none() => {
                first.clone()
            }
            _ => search(budget)?,
        };
        let example = shared.lock().unwrap_or_else(PoisonError::into_inner).example.take();
        cells.push(make_cell(&column, &check, example));
        checks.push((column, check));
    }

    let breaks = target.info.breaks.clone();
    let mut violations = checks
        .iter()
        .filter_map(|(_, check)| check.failure.as_ref())
        .flat_map(|failure| &failure.violations);
    let inconclusive =
        checks.iter().zip(&cells).find(|(_, cell)| cell.verdict == Some(Verdict::Inconclusive));
    let surprise = match (&breaks, violations.clone().next(), inconclusive) {
        (None, Some(violation), _) => {
            Some(format!("it is expected to hold, but {}", violation.message))
        }
        (.., Some(((column, check), _))) => {
            Some(format!("with {column}: {}", check.reason.clone().unwrap_or_default()))
        }
        (None, None, None) => None,
        (Some(expected), _, None) => {
            // Another invariant may be violated first in every cell.
            let is_found = violations.any(|violation| violation.invariant == *expected)
                || search(budget.clone().invariant(expected))?.verdict == Verdict::Violated;
            (!is_found).then(|| format!("it is expected to violate {expected}, and no run did"))
        }
    };
    let assumptions = deduplicate(checks.iter().flat_map(|(_, check)| check.assumptions.clone()));
    let elapsed = Elapsed(started_at.elapsed());
    Ok(Design { scenario: target.name().to_owned(), breaks, surprise, assumptions, cells, elapsed })
}

fn make_cell(column: &str, check: &Check, example: Option<Case>) -> Cell {
    let is_exhaustive = check.exhausted_faults > Some(0) && check.failure.is_none();
    let is_inapplicable =
        is_exhaustive && check.injected == 0 && !["none", "mixed"].contains(&column);
    let violation = check.failure.as_ref().and_then(|failure| failure.violations.first());
    let has_loss =
        check.measures.iter().any(|measure| measure.name == LOSS_ALLOWED && measure.value > 0.0);
    let allowed_loss =
        (has_loss && check.verdict == Verdict::Holds).then(|| LOSS_ALLOWED.to_owned());
    Cell {
        faults: column.to_owned(),
        verdict: (!is_inapplicable).then_some(check.verdict),
        symptom: violation.map(|violation| violation.symptom.clone()).or(allowed_loss),
        runs: check.runs,
        case: check.failure.as_ref().map(|failure| failure.case.clone()),
        example: example.map(|case| case.to_string()),
    }
}
