//! The graceful shutdown of an incarnation: the signal, the cleanup, and the kill after the grace period.

use crashpoint_core::IncarnationId;
use crashpoint_reports::EventKind;
use crashpoint_reports::text::format_duration;

use super::faults::kill_incarnation;
use super::recording::{mark_last_event_notable, record_node_event};
use super::tasks::add_child_task;
use super::waits::{complete_wait, create_wait};
use crate::command::Command;
use crate::components::cluster::{RESTART_DELAY, ShutdownPhase};
use crate::components::waits::WaitOutput;
use crate::engine::Engine;
use crate::event::Event;
use crate::ids::WaitId;

/// Has the current task handle the termination signal, in place of the default action.
pub fn subscribe_to_signal(engine: &mut Engine, id: IncarnationId) {
    let task = engine.context.task;
    engine.cluster.get_task_mut(id, task).delays_exit = true;
    let shutdown = &mut engine.cluster[id].shutdown;
    shutdown.is_subscribed = true;
    shutdown.has_external_subscriber |= task.is_none();
}

/// Subscribes to the termination signal, and returns a wait for it.
pub fn wait_for_signal(engine: &mut Engine, id: IncarnationId) -> WaitId {
    subscribe_to_signal(engine, id);
    let wait = create_wait(engine, id);
    let shutdown = &mut engine.cluster[id].shutdown;
    shutdown.waits.retain(|wait| engine.waits.get_pending(*wait).is_some());
    shutdown.waits.push(wait);
    if shutdown.phase != ShutdownPhase::Running {
        complete_wait(engine, wait, Ok(WaitOutput::default()));
    }
    wait
}

pub(crate) fn deliver_signal(engine: &mut Engine, id: IncarnationId) {
    let shutdown = &mut engine.cluster[id].shutdown;
    if shutdown.phase != ShutdownPhase::Running {
        return;
    }
    if !shutdown.is_subscribed {
        return start_exit(engine, id);
    }
    shutdown.phase = ShutdownPhase::Draining;
    for wait in std::mem::take(&mut shutdown.waits) {
        complete_wait(engine, wait, Ok(WaitOutput::default()));
    }
    let grace_period = engine.cluster.get_replica(id).node.grace_period;
    engine.events.push(engine.now + grace_period, Event::GracePeriodEnds(id));
    exit_if_drained(engine, id);
}

/// Starts the exit of a draining incarnation once its main tasks, its handlers and the tasks that
/// awaited the signal have finished. A back end calls this after each task has run.
#[inline]
pub fn exit_if_drained(engine: &mut Engine, id: IncarnationId) {
    let (cluster, shutdown) = (&engine.cluster, &engine.cluster[id].shutdown);
    if shutdown.phase == ShutdownPhase::Draining
        && !shutdown.has_external_subscriber
        && !cluster.list_tasks(id).any(|task| cluster.get_task(task).delays_exit)
    {
        start_exit(engine, id);
    }
}

fn start_exit(engine: &mut Engine, id: IncarnationId) {
    if !engine.cluster[id].is_alive {
        return;
    }
    engine.cluster[id].shutdown.phase = ShutdownPhase::Exiting;
    engine.commands.extend(engine.cluster.list_tasks(id).map(Command::CancelTask));
    let cleanup = add_child_task(engine, id, 0);
    engine.commands.push(Command::StartCleanup(cleanup, id));
    engine.events.push(engine.now, Event::Exit(id));
}

/// The engine's tasks have been cancelled. The back end's follow, while the incarnation is still alive.
pub(crate) fn finish_exit(engine: &mut Engine, id: IncarnationId) {
    record_node_event(engine, id, EventKind::Note, || "cleans up and exits".to_owned());
    engine.commands.push(Command::Exit(id));
}

pub(crate) fn end_grace_period(engine: &mut Engine, id: IncarnationId) {
    let grace_period = engine.cluster.get_replica(id).node.grace_period;
    let make_text =
        || format!("is killed after its grace period of {}", format_duration(grace_period));
    record_node_event(engine, id, EventKind::Error, make_text);
    mark_last_event_notable(engine);
    kill_incarnation(engine, id, RESTART_DELAY);
}
