//! What a search with no violation has shown, whether one machine made it or several.

use crashpoint_reports::InvariantCoverage;

use crate::error::Inconclusive;

/// Returns the names of `invariants`, as a result lists them.
pub(crate) fn list_invariant_names<'a>(
    invariants: impl Iterator<Item = &'a InvariantCoverage>,
) -> Vec<String> {
    deduplicate(invariants.map(|InvariantCoverage { name, sometimes, .. }| match sometimes {
        true => format!("sometimes \"{name}\""),
        false => name.clone(),
    }))
}

/// Returns why a complete search with no violation has still shown nothing, if that is so.
/// `lacks_faults` means that it was to inject faults and found no injection point.
pub(crate) fn find_vacuity(
    invariants: &[InvariantCoverage],
    lacks_faults: bool,
) -> Option<Inconclusive> {
    match invariants.iter().find(|invariant| !invariant.exercised) {
        _ if invariants.is_empty() => Some(Inconclusive::NoInvariants),
        Some(InvariantCoverage { name, sometimes: true, .. }) => {
            Some(Inconclusive::UnmetCondition(name.clone()))
        }
        Some(InvariantCoverage { name, .. }) => Some(Inconclusive::VacuousInvariant(name.clone())),
        None => lacks_faults.then_some(Inconclusive::NoInjectionPoints),
    }
}

/// Returns the first occurrence of each of `texts`, in order.
pub(crate) fn deduplicate(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut distinct = Vec::new();
    for text in texts {
        if !distinct.contains(&text) {
            distinct.push(text);
        }
    }
    distinct
}
