//! The order of the lanes of a sequence diagram.

use crashpoint_core::Name;
use crashpoint_reports::Event;

/// Orders `hosts` so that most arrows are short: `clients` first, then each other host after the one
/// that first exchanges a message with it.
pub fn order_lanes(clients: &[Name], hosts: &[Name], events: &[Event]) -> Vec<String> {
    let mut lanes: Vec<String> = clients.iter().map(Name::to_string).collect();
    let links: Vec<_> =
        events.iter().filter_map(|event| Some((&event.node, event.to.as_ref()?))).collect();
    while let Some(next) = lanes.iter().rev().find_map(|lane| {
        let mut neighbours = links.iter().filter_map(|&(from, to)| {
            (from == lane).then_some(to).or((to == lane).then_some(from))
        });
        neighbours.find(|neighbour| !lanes.contains(neighbour))
    }) {
        lanes.push(next.clone());
    }
    let unlinked: Vec<_> =
        hosts.iter().map(Name::to_string).filter(|host| !lanes.contains(host)).collect();
    [lanes, unlinked].concat()
}
