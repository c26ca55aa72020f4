//! The messages of a queue, for a row source.

use crashpoint_core::Name;
use crashpoint_core::state::{StateView, UnknownService};
use smol_str::SmolStr;

use super::service::Sqs;
use crate::broker_model::History;

pub fn list_bodies(
    state: &dyn StateView,
    host: Name,
    queue: Name,
    history: History,
) -> Result<&[SmolStr], UnknownService> {
    Ok(match (state.get_model::<Sqs>(host)?.queues.find(queue.as_str()), history) {
        (Ok(queue), History::Sent) => &queue.sent,
        (Ok(queue), History::Acknowledged) => &queue.deleted,
        _ => &[],
    })
}
