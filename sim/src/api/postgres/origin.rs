//! Attributes a connection's statements to the tasks that issue them.

use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use crashpoint_engine::{TaskContext, TaskId};

use crate::api::lock;
use crate::run::{Cx, Source};

/// The task and the source location to which a connection's statements are attributed.
#[derive(Clone, Copy)]
pub(crate) struct StatementOrigin {
    pub task_context: TaskContext,
    pub source: Source,
}

/// The waker of a connection's task. A client queues each statement for that task and wakes it, so
/// the waking task is recorded as the statement's origin.
pub(super) struct OriginWaker {
    pub cx: Cx,
    pub connection_task: Option<TaskId>,
    pub inner: Waker,
    pub origin: Arc<Mutex<StatementOrigin>>,
}

impl Wake for OriginWaker {
    fn wake(self: Arc<Self>) {
        if let Some(task) = self
            .cx
            .enter(|run| run.engine.context.task)
            .filter(|task| *task != self.connection_task)
        {
            lock(&self.origin).task_context.task = task;
        }
        self.inner.wake_by_ref();
    }
}
