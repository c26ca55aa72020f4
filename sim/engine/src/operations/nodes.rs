//! The life cycle of an incarnation: starting, running tasks, resuming and failing.

use std::fmt::Display;

use crashpoint_core::panic::Panic;
use crashpoint_core::{Digest, IncarnationId, Time, name};
use crashpoint_reports::EventKind;

use super::faults::{kill_incarnation, update_reachability};
use super::invalidation::{invalidate_all, invalidate_current_round};
use super::recording::{mark_last_event_notable, record_node_event};
use super::transport::send_request;
use crate::command::Command;
use crate::components::cluster::{NodeSpec, RESTART_DELAY};
use crate::components::termination::ProcessRole;
use crate::engine::{Engine, TaskContext};
use crate::error::RunError;
use crate::event::Event;
use crate::ids::{ReplicaId, TaskId};

/// Returns the declaration of the node of `replica`, and how many incarnations the replica has had.
pub fn describe_replica(engine: &Engine, replica: ReplicaId) -> (&NodeSpec, u64) {
    let replica = &engine.cluster.replicas[replica.0];
    (&replica.node, replica.incarnation_count)
}

/// Starts the next incarnation of `replica`, in response to [`Command::Boot`]. Ids count up from zero.
pub fn start_incarnation(engine: &mut Engine, replica: ReplicaId) -> IncarnationId {
    engine.termination.record_start(engine.now);
    let id = engine.cluster.start_incarnation(replica, engine.now);
    if engine.cluster.replicas[replica.0].incarnation_count > 1 {
        record_node_event(engine, id, EventKind::Recovery, || {
            "restarts with empty memory".to_owned()
        });
    }
    id
}

/// Makes `task` the current task and returns its incarnation, unless it must not run now. The task
/// of a paused incarnation gets a [`Command::ScheduleTask`] later.
#[inline]
pub fn enter_task(engine: &mut Engine, task: TaskId) -> Option<IncarnationId> {
    let id = engine.cluster.get_task(task).incarnation;
    let incarnation = &mut engine.cluster[id];
    if incarnation.paused_until.is_some() {
        incarnation.paused_tasks.push(task);
        return None;
    }
    engine.context.task = engine.is_running(id).then_some(task);
    engine.context.task.map(|_| id)
}

/// Records that `task` of `incarnation` has blocked, or has finished.
#[inline]
pub fn leave_task(
    engine: &mut Engine,
    incarnation: IncarnationId,
    task: TaskId,
    is_finished: bool,
) {
    engine.context = TaskContext::default();
    if is_finished {
        engine.cluster.get_task_mut(incarnation, Some(task)).delays_exit = false;
    }
}

/// Records that the current task has drawn a random number, so its requests may vary.
pub fn record_random_draw(engine: &mut Engine, incarnation: IncarnationId) {
    invalidate_current_round(engine);
    engine.cluster.get_task_mut(incarnation, engine.context.task).varied_at = Some(engine.now);
}

/// Has the next request of the current task compared in full with earlier ones, as if it had drawn no random number.
pub fn clear_random_draw(engine: &mut Engine, incarnation: IncarnationId) {
    engine.cluster.get_task_mut(incarnation, engine.context.task).varied_at = None;
}

/// Records a note that the code under test makes.
pub fn record_note(engine: &mut Engine, incarnation: IncarnationId, label: &'static str) {
    engine.monitor.record_note(label);
    record_node_event(engine, incarnation, EventKind::Note, || label.to_owned());
}

/// A main task has ended with `error`. That ends the incarnation, unless it is a client.
pub fn fail(engine: &mut Engine, incarnation: IncarnationId, error: &dyn Display) {
    let is_client = engine.cluster.get_replica(incarnation).node.is_client;
    let verb = if is_client { "fails" } else { "exits" };
    record_node_event(engine, incarnation, EventKind::Error, || format!("{verb}: {error}"));
    if !is_client {
        check_process_exit(engine, engine.cluster[incarnation].started_at, ProcessRole::Main);
        restart_with_backoff(engine, incarnation);
    }
}

/// Records the exit of a descendant of a program's command, which started at `started_at`.
pub fn record_worker_exit(engine: &mut Engine, started_at: Time) {
    check_process_exit(engine, started_at, ProcessRole::Worker);
}

/// Records the exit of a program's process, which started at `started_at`. If a jump may have caused it,
/// the run stops, and the search executes it again with shorter jumps.
fn check_process_exit(engine: &mut Engine, started_at: Time, role: ProcessRole) {
    if engine.termination.listed_timers.is_some()
        && engine.termination.record_process_exit(engine.now, started_at, role)
    {
        engine.stop(RunError::ExitAfterJump);
    }
}

/// Records a panic, which ends `incarnation`. That is `None` if the back end cannot tell which it was.
pub fn record_panic(engine: &mut Engine, incarnation: Option<IncarnationId>, panic: Panic) {
    if incarnation.is_some_and(|id| !engine.cluster[id].is_alive) {
        return;
    }
    let name = incarnation.map_or(name!("a spawned task"), |id| engine.get_replica_name(id));
    // Only the first is a change, so that a node which keeps panicking still terminates.
    if !engine.monitor.has_panic() {
        engine.termination.record_change(engine.now);
    }
    if let Some(id) = incarnation {
        record_node_event(engine, id, EventKind::Error, || format!("panics: {}", panic.message));
        mark_last_event_notable(engine);
        restart_with_backoff(engine, id);
    }
    engine.update_fingerprint(Digest::of(&name));
    engine.monitor.record_panic(name, panic);
}

fn restart_with_backoff(engine: &mut Engine, incarnation: IncarnationId) {
    let downtime = engine.cluster.take_restart_delay(incarnation, engine.now);
    kill_incarnation(engine, incarnation, downtime);
}

/// Ends an incarnation whose cleanup has run, in response to [`Command::Exit`].
pub fn exit(engine: &mut Engine, incarnation: IncarnationId) {
    kill_incarnation(engine, incarnation, RESTART_DELAY);
}

/// Ends the pause of an incarnation, unless a later fault has extended it.
pub(crate) fn resume(engine: &mut Engine, id: IncarnationId) {
    let incarnation = &mut engine.cluster[id];
    if incarnation.paused_until.take_if(|until| *until <= engine.now).is_none() {
        return;
    }
    engine.commands.extend(incarnation.paused_tasks.drain(..).map(Command::ScheduleTask));
    // These go first, or a pause would reorder the calls of one connection.
    for call in std::mem::take(&mut incarnation.unsent_calls) {
        send_request(engine, call);
    }
    engine.commands.push(Command::Resume(id));
    record_node_event(engine, id, EventKind::Recovery, || "resumes".to_owned());
    engine.events.push(engine.now, Event::Resumed(id));
    invalidate_all(engine);
    update_reachability(engine, id);
}
