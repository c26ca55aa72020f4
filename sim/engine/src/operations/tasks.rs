//! Creates tasks.

use crashpoint_core::{IncarnationId, Name};
use smol_str::SmolStr;

use super::invalidation::invalidate_memory;
use crate::command::Command;
use crate::components::cluster::TaskState;
use crate::components::limits::MAX_TASKS;
use crate::engine::Engine;
use crate::error::RunError;
use crate::ids::TaskId;

pub(crate) fn add_task(engine: &mut Engine, state: TaskState) -> TaskId {
    let task = engine.cluster.add_task(state);
    if task.0 == MAX_TASKS {
        engine.stop(RunError::TooManyTasks(MAX_TASKS));
    }
    invalidate_memory(engine, state.incarnation);
    task
}

/// Registers the task at `index` among those that `incarnation` starts with.
pub fn add_main_task(engine: &mut Engine, incarnation: IncarnationId, index: usize) -> TaskId {
    add_task(engine, engine.cluster.make_main_task(incarnation, index, engine.now))
}

/// Registers a task that the current task spawns at `call_site`.
pub fn add_child_task(engine: &mut Engine, incarnation: IncarnationId, call_site: u64) -> TaskId {
    let state =
        engine.cluster.make_child_task(incarnation, engine.context.task, call_site, engine.now);
    add_task(engine, state)
}

/// Starts a task for each webhook of `service`.
pub(crate) fn start_webhooks(engine: &mut Engine, service: Name, event: &SmolStr) {
    let sender =
        engine.cluster.replicas.iter().find(|replica| replica.node.webhook_source == Some(service));
    let Some((Some(incarnation), route_count)) =
        sender.map(|replica| (replica.incarnation, replica.node.routes.len()))
    else {
        return;
    };
    for route_index in 0..route_count {
        let task = add_child_task(engine, incarnation, crashpoint_core::Digest::of(event));
        engine.commands.push(Command::StartWebhook {
            task,
            incarnation,
            route_index,
            event: event.clone(),
        });
    }
}
