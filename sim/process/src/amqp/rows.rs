//! The messages of a queue, for a row source.

use crashpoint_core::Name;
use crashpoint_core::state::{StateView, UnknownService};
use smol_str::SmolStr;

use super::broker::Broker;
use crate::broker_model::History;

pub fn list_bodies(
    state: &dyn StateView,
    host: Name,
    queue: Name,
    history: History,
) -> Result<&[SmolStr], UnknownService> {
    Ok(state
        .get_model::<Broker>(host)?
        .host
        .histories
        .get(queue.as_str())
        .map_or(&[], |lists| &lists[history as usize]))
}
