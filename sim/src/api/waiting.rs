//! The future that implements every call and sleep.

use std::pin::Pin;
use std::task::{Context, Poll};

use crashpoint_core::faults::Point;
use crashpoint_core::model::{Message, Model};
use crashpoint_core::{ConnectionId, IncarnationId, Name};
use crashpoint_engine::CallKind;
use crashpoint_engine::operations::{calls, connections};
use crashpoint_engine::{CallSpec, WaitId, WaitOutput};
use smol_str::SmolStr;

use crate::error::Result;
use crate::run::{Cx, Payload, RunState, Source, get_call_site, get_location};
use crate::scenario_error::InvalidCall;

/// Starts its wait at the first poll, and never completes in a dead incarnation.
pub(crate) struct WaitFuture<Start> {
    cx: Cx,
    start: Option<Start>,
    wait: Option<WaitId>,
}

/// Describes a call of `point` that has no connection and is not HTTP.
pub(crate) fn make_call_spec(point: Point, source: Source) -> CallSpec {
    let (call_site, location) = (get_call_site(source), Some(get_location(source)));
    CallSpec {
        point,
        kind: CallKind::Regular,
        names_object: false,
        connection: None,
        is_http: false,
        call_site,
        location,
    }
}

/// Returns the response of a completed call.
pub(crate) fn take_response<T: Message>(output: WaitOutput) -> T {
    output.response.expect("a call has a response").into_concrete()
}

impl Cx {
    /// Returns a future that calls `start` at its first poll. `start` returns `None` if it has
    /// stopped the run.
    pub(crate) fn wait<Start>(self, start: Start) -> WaitFuture<Start>
    where
        Start: FnOnce(&mut RunState, IncarnationId) -> Option<WaitId> + Unpin,
    {
        WaitFuture { cx: self, start: Some(start), wait: None }
    }

    /// Calls a service that has no connections, and whose model is an `M`.
    pub(super) async fn call_service<M: Model, Response: Message>(
        self,
        callee: Name,
        operation: Name,
        source: Source,
        is_http: bool,
        request: impl Message + Unpin,
    ) -> Result<Response> {
        let call = self.wait(move |run, caller| {
            run.validate(source, run.engine.state().get_model::<M>(callee).map(drop))?;
            let spec = CallSpec {
                is_http,
                ..make_call_spec(Point { callee, operation, object: None }, source)
            };
            Some(calls::start_call(&mut run.engine, caller, spec, Box::new(request)))
        });
        call.await.map(take_response)
    }

    /// Calls a node. A `point` with an object is an HTTP request for that path.
    pub(crate) async fn call_node(
        self,
        point: Point,
        source: Source,
        request: SmolStr,
    ) -> Result<Payload> {
        let call = self.wait(move |run, caller| {
            if run.engine.state().find_model(point.callee).is_some() {
                return run.validate(source, Err(InvalidCall::NotANode(point.callee)));
            }
            let is_http = point.object.is_some();
            let spec = CallSpec { is_http, names_object: is_http, ..make_call_spec(point, source) };
            Some(calls::start_call(&mut run.engine, caller, spec, Box::new(Payload(Ok(request)))))
        });
        call.await.map(take_response)
    }
}

impl<Start: FnOnce(&mut RunState, IncarnationId) -> Option<WaitId> + Unpin> Future
    for WaitFuture<Start>
{
    type Output = Result<WaitOutput>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { cx, start, wait } = &mut *self;
        let result = cx.enter(|run| {
            if let Some(start) = start.take() {
                run.check_stack_depth(cx.incarnation);
                *wait = start(run, cx.incarnation);
            }
            let outcome = run.poll_wait((*wait)?, context.waker());
            wait.take_if(|_| outcome.is_ready());
            Some(outcome)
        });
        result.flatten().unwrap_or(Poll::Pending)
    }
}

impl<Start> Drop for WaitFuture<Start> {
    fn drop(&mut self) {
        if let Some(wait) = self.wait {
            self.cx.enter(|run| run.cancel_wait(wait));
        }
    }
}

/// Closes a connection when a live incarnation drops it.
pub(super) struct ConnectionGuard {
    pub cx: Cx,
    pub id: Option<ConnectionId>,
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.cx.enter(|run| connections::close(&mut run.engine, id));
        }
    }
}
