//! Tasks that a node spawns.

use std::panic::Location;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use crashpoint_engine::operations::tasks::add_child_task;

use super::lock;
use crate::run::{Cx, get_call_site};
use crate::runtime::executor;

/// A spawned task. Await it for its result, or drop it to detach it.
pub struct Task<T>(Arc<Mutex<JoinState<T>>>);

struct JoinState<T> {
    result: Option<T>,
    waker: Option<Waker>,
}

impl Cx {
    /// Starts a task on this node. It is paused and killed with the node.
    #[track_caller]
    pub fn spawn<T: 'static>(self, future: impl Future<Output = T> + 'static) -> Task<T> {
        let task = Task(Arc::new(Mutex::new(JoinState { result: None, waker: None })));
        let handle = Task(Arc::clone(&task.0));
        let future = Box::pin(async move {
            let result = future.await;
            let mut state = lock(&handle.0);
            state.result = Some(result);
            state.waker.take().into_iter().for_each(Waker::wake);
        });
        let call_site = get_call_site(Location::caller());
        self.enter(|run| {
            executor::spawn(add_child_task(&mut run.engine, self.incarnation, call_site), future)
        });
        task
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        let mut state = lock(&self.0);
        state.waker = Some(context.waker().clone());
        state.result.take().map_or(Poll::Pending, Poll::Ready)
    }
}
