//! What the engine asks of a back end.

use crashpoint_core::model::Message;
use crashpoint_core::{CallId, IncarnationId, Name};
use smol_str::SmolStr;

use crate::ids::{ReplicaId, TaskId, WaitId};

/// An action on the nodes. A back end takes these after each operation, and executes them in order.
pub enum Command {
    /// The wait has an outcome, so the task that polled it can continue.
    Wake(WaitId),
    /// Schedule a task that became runnable while its incarnation was paused.
    ScheduleTask(TaskId),
    /// Start a task that handles a request.
    StartHandler {
        /// The new task.
        task: TaskId,
        /// The server.
        incarnation: IncarnationId,
        /// The call to [respond](crate::operations::calls::respond) to.
        call: CallId,
        /// The route or the HTTP method.
        route: Name,
        /// The request.
        request: Box<dyn Message>,
    },
    /// Start a task that delivers a service's event to one webhook.
    StartWebhook {
        /// The new task.
        task: TaskId,
        /// The node that makes the service's webhook calls.
        incarnation: IncarnationId,
        /// The index of the webhook among that node's routes.
        route_index: usize,
        /// The event, as JSON.
        event: SmolStr,
    },
    /// Start a task that releases the state of an exiting incarnation's handlers.
    StartCleanup(TaskId, IncarnationId),
    /// Stop a task of a live incarnation. Its cleanup code runs and can have effects.
    CancelTask(TaskId),
    /// Drop a task of a dead incarnation.
    DiscardTask(TaskId),
    /// [Start an incarnation](crate::operations::nodes::start_incarnation) of this replica.
    Boot(ReplicaId),
    /// Freeze the incarnation.
    Pause(IncarnationId),
    /// Unfreeze the incarnation.
    Resume(IncarnationId),
    /// Destroy the incarnation, which the engine already treats as dead.
    Kill(IncarnationId),
    /// Stop the rest of a terminating incarnation, then [report its exit](crate::operations::nodes::exit).
    Exit(IncarnationId),
}
