//! Blocks tasks, and wakes them.

use crashpoint_core::IncarnationId;

use super::invalidation::{invalidate_current_round, invalidate_memory};
use crate::command::Command;
use crate::components::waits::WaitOutput;
use crate::engine::Engine;
use crate::error::CallError;
use crate::ids::WaitId;

/// Creates a wait of the current task.
pub(crate) fn create_wait(engine: &mut Engine, incarnation: IncarnationId) -> WaitId {
    engine.waits.insert(incarnation, engine.context.task, engine.context.polling_loop)
}

/// Creates a wait that the back end completes, such as one for a pooled connection.
pub fn create_external_wait(engine: &mut Engine, incarnation: IncarnationId) -> WaitId {
    let wait = create_wait(engine, incarnation);
    invalidate_current_round(engine);
    wait
}

/// Gives the wait `id` its outcome, unless it has one or was cancelled.
pub fn complete_wait(engine: &mut Engine, id: WaitId, outcome: Result<WaitOutput, CallError>) {
    let Some(wait) = engine.waits.complete(id, outcome) else { return };
    if wait.is_polled {
        engine.commands.push(Command::Wake(id));
    }
    if wait.polling_loop.is_none() {
        let incarnation = wait.incarnation;
        invalidate_memory(engine, incarnation);
    }
}

/// Takes the outcome of the wait `id`. If it has none yet, a [`Command::Wake`] announces it later.
#[inline]
pub fn poll_wait(engine: &mut Engine, id: WaitId) -> Option<Result<WaitOutput, CallError>> {
    engine.waits.poll(id)
}
