//! The trait that every simulated service implements.

use std::any::Any;
use std::time::Duration;

use crashpoint_reports::StatusReport;

use super::message::Message;
use super::step::Step;
use crate::ids::{CallId, ConnectionId, IncarnationId};
use crate::measures::Measures;
use crate::name::Name;
use crate::time::Time;

/// A service, as a state machine with no I/O and no clock of its own.
///
/// Each method that takes a [`Step`] makes at most one durable change, so invariants see every state.
pub trait Model: Any {
    /// Handles `request`. The response goes into this step or a later one.
    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>);

    /// Reacts to `event`. A model ignores the events that do not apply to it.
    fn notify(&mut self, _step: &mut Step, _event: ServiceEvent<'_>) {}

    /// The caller no longer waits for `call`. Returns whether the model will never respond to it.
    fn cancel(&mut self, _step: &mut Step, _call: CallId) -> bool {
        false
    }

    /// Discards all state that is not durable. The engine fails the calls that have no response.
    fn crash(&mut self, step: &mut Step);

    /// Returns the time of its earliest timer.
    fn get_deadline(&self) -> Option<Time>;

    /// Fires its earliest timer.
    fn tick(&mut self, step: &mut Step);

    /// Passes each timeout that it has used in this run to `record`. A search tries stalls that
    /// exceed them.
    fn list_timeouts(&self, record: &mut dyn FnMut(Duration));

    /// Adds its measures of a run that ended at `now`.
    fn measure(&self, _now: Time, _measures: &mut Measures) {}

    /// Describes its final state and its assumptions, for the report of a traced run.
    fn describe(&self) -> ModelDescription {
        ModelDescription::default()
    }
}

/// The origin of a request.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// The call to respond to.
    pub call: CallId,
    /// The connection that the request arrived on, if the protocol has connections.
    pub connection: Option<ConnectionId>,
    /// The process that sent it.
    pub incarnation: IncarnationId,
    /// The name of that process's replica.
    pub name: Name,
}

/// Something that happens to a service, other than a request, a timer or a crash.
#[derive(Clone, Copy)]
pub enum ServiceEvent<'a> {
    /// A traced run starts. The model reports its initial rows with [`Step::record_edit`].
    TraceStarted,
    /// A client closed this connection, or it was found dead.
    ConnectionClosed(ConnectionId),
    /// Heartbeats from a process have stopped, or have resumed.
    ReachabilityChanged {
        /// The process.
        incarnation: IncarnationId,
        /// Whether its heartbeats arrive from now on.
        is_reachable: bool,
    },
    /// A fault revokes the partitions that a process owns in a consumer group.
    Rebalanced {
        /// The consumer group.
        group: Name,
        /// The process.
        incarnation: IncarnationId,
    },
    /// A fault repeats the delivery that is the response to this call.
    DeliveryDuplicated(CallId),
    /// A fault delays a response that [holds an idempotency key](super::Response::holds_idempotency_key).
    ResponseDelayed(CallId, Duration),
    /// A fault makes the action that this call has just completed fail after a delay.
    ActionReversed(CallId, Duration),
    /// The call gets the status of a crash, because of one or of a fault. The request is given if the service
    /// has not handled it yet.
    CallInterrupted(CallId, Option<&'a dyn Message>),
}

/// What a report says about a service.
#[derive(Default)]
pub struct ModelDescription {
    /// What its dashboard would show, and what that would omit.
    pub status: StatusReport,
    /// What the model assumes about the real system.
    pub assumptions: Vec<String>,
}
