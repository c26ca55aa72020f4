//! Compares a run with the one that has no faults.

use std::collections::{BTreeMap, BTreeSet};

use crashpoint_reports::{Event, EventKind};

/// Returns what makes two events equal, whenever each happened.
fn make_key(event: &Event) -> (u8, String, Option<String>, String, Option<String>) {
    (
        event.kind as u8,
        event.node.clone(),
        event.to.clone(),
        event.text.clone(),
        event.result.clone(),
    )
}

/// Marks the `events` that `fault_free` does not have. Returns each distinct call of
/// `fault_free` that is not among `events`.
pub(super) fn compare_events(events: &mut [Event], fault_free: Vec<Event>) -> Vec<Event> {
    let mut unmatched_counts = BTreeMap::<_, usize>::new();
    fault_free.iter().for_each(|event| *unmatched_counts.entry(make_key(event)).or_default() += 1);
    let first_fault = events.iter().position(|event| event.kind == EventKind::Fault);
    for (index, event) in
        events.iter_mut().enumerate().filter(|(_, event)| event.kind != EventKind::Idle)
    {
        match unmatched_counts.get_mut(&make_key(event)) {
            Some(count @ 1..) => *count -= 1,
            _ => event.novel = first_fault.is_some_and(|first| index >= first),
        }
    }
    list_missing_calls(events, fault_free)
}

/// Results are not compared, and neither are deliveries, whose text is a result.
fn list_missing_calls(events: &[Event], mut fault_free: Vec<Event>) -> Vec<Event> {
    let identify_call = |event: &Event| (event.node.clone(), event.to.clone(), event.text.clone());
    let calls = events.iter().filter(|event| event.kind == EventKind::Call);
    let mut seen: BTreeSet<_> = calls.map(identify_call).collect();
    fault_free.retain(|event| event.kind == EventKind::Call && seen.insert(identify_call(event)));
    fault_free
}
