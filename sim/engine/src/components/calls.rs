//! The calls that are in flight.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use crashpoint_core::faults::Point;
use crashpoint_core::model::Message;
use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::{CallId, ConnectionId, Digest, IncarnationId, SourceLocation, Time};
use slotmap::SlotMap;

use super::injector::NumberedCall;
use super::repeats::CallIdentity;
use super::waits::WaitOutcome;
use crate::error::CallError;
use crate::ids::{TaskId, WaitId};

/// Where a call goes, and where it comes from.
#[derive(Clone, Copy)]
pub struct CallSpec {
    /// The callee, the operation and its object.
    pub point: Point,
    /// Whether the call's name in a fault includes the object.
    pub names_object: bool,
    /// The connection that carries it, if its protocol has connections.
    pub connection: Option<ConnectionId>,
    /// It is made by an HTTP client, which has no timeout of its own.
    pub is_http: bool,
    /// Which faults apply to it.
    pub kind: CallKind,
    /// Identifies the code that makes it. It is equal in every round of a loop.
    pub call_site: u64,
    /// The location of that code, for reports.
    pub location: Option<SourceLocation>,
}

/// Restricts the faults that apply to a call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallKind {
    /// No restriction.
    Regular,
    /// A driver makes it for itself, as a ping or a catalog read. It is an injection point only if it has
    /// an effect.
    Incidental,
    /// It is a segment of a byte stream, which the network cannot duplicate.
    Segment,
}

pub struct Call {
    pub spec: CallSpec,
    pub caller: IncarnationId,
    pub task: Option<TaskId>,
    /// The index of the callee, if it is a service.
    pub service: Option<usize>,
    /// The null id for a duplicate, which nothing waits for.
    pub wait: WaitId,
    /// `None` for a repeat or a duplicate, which are not injection points.
    pub numbered: Option<NumberedCall>,
    pub routine: RoutineState,
    pub identity: CallIdentity,
    pub request_digest: Digest,
    /// It belongs to a round of an unchanged polling loop, and takes no simulated time.
    pub is_unchanged: bool,
    /// The callee has executed it, with an effect.
    pub has_effect: bool,
    pub sent_at: Time,
    /// The bytes of its request that have not been counted against the limit.
    pub uncounted_size: usize,
    /// Its index among the trace's calls.
    pub trace_index: usize,
    pub stage: Stage,
    /// The task that handles it, if its callee is a node and its caller is connected.
    pub handler: Option<TaskId>,
    /// A crash of the callee does not stop its response.
    pub survives_crash: bool,
    /// See `Response::holds_idempotency_key`.
    pub holds_idempotency_key: bool,
    /// See `Response::can_reverse`.
    pub can_reverse: bool,
    pub faults: CallFaults,
}

/// What the `RoutineDetector` knows of a call. It is empty unless the caller is a process.
#[derive(Clone, Copy, Default)]
pub struct RoutineState {
    pub key: Option<u64>,
    /// The generation of the allowances when it was sent, if its request and, so far, its result have been seen.
    pub seen_in: Option<u64>,
    /// The call is predicted to be routine.
    pub is_predicted: bool,
    /// Its identity as a call of [`Point::REPEAT`], in its first rounds.
    pub numbered: Option<NumberedCall>,
}

/// What injected faults do to a call.
#[derive(Clone, Copy, Default)]
pub struct CallFaults {
    /// Added to the latency of its next leg.
    pub delay: Duration,
    /// Its next leg is lost.
    pub is_dropped: bool,
    /// A duplicate follows its next leg after this long.
    pub duplicate_delay: Option<Duration>,
    /// Its task is about to be cancelled, so it is sent only if another task waits for it.
    pub is_withheld: bool,
    /// Its caller disconnects once the handler has started.
    pub disconnects: bool,
    /// The HTTP status and reason phrase that its caller gets if it fails.
    pub status: Option<(u16, &'static str)>,
}

pub enum Stage {
    /// The request is in flight.
    Outbound(Box<dyn Message>),
    /// The callee has the request. The callee is this incarnation if it is a node.
    Serving(Option<IncarnationId>),
    /// The outcome is in flight.
    Inbound(WaitOutcome),
}

impl Call {
    /// The error that its caller gets if it fails.
    pub fn make_error(&self) -> CallError {
        match self.faults.status {
            Some((code, reason)) => CallError::Status(code, reason),
            None => CallError::NoResponse(self.spec.point.callee.as_str()),
        }
    }

    pub fn is_duplicate(&self) -> bool {
        self.wait == WaitId::default()
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.stage, Stage::Serving(_))
    }

    /// The incarnation that is handling it, if its callee is a node.
    pub fn get_server(&self) -> Option<IncarnationId> {
        if let Stage::Serving(server) = self.stage { server } else { None }
    }
}

#[derive(Default)]
pub struct CallTable {
    /// Each call with its sequence number, since slots are reused in no useful order.
    calls: SlotMap<CallId, (u64, Call)>,
    last_sequence: u64,
    /// The calls that were executed, other than those of unchanged rounds.
    pub executed_count: u64,
}

impl CallTable {
    pub fn insert(&mut self, call: Call) -> CallId {
        self.last_sequence += 1;
        self.calls.insert((self.last_sequence, call))
    }

    pub fn remove(&mut self, id: CallId) {
        self.calls.remove(id);
    }

    pub fn get(&self, id: CallId) -> Option<&Call> {
        self.calls.get(id).map(|entry| &entry.1)
    }

    pub fn get_mut(&mut self, id: CallId) -> Option<&mut Call> {
        self.calls.get_mut(id).map(|entry| &mut entry.1)
    }

    /// Returns all calls, in no order.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (CallId, &mut Call)> {
        self.calls.iter_mut().map(|(id, entry)| (id, &mut entry.1))
    }

    /// Returns the calls that match `filter`, in the order in which they were made.
    pub fn select(&self, filter: impl Fn(&Call) -> bool) -> Vec<CallId> {
        let matching = self.calls.iter().filter(|(_, entry)| filter(&entry.1));
        let mut ids: Vec<_> = matching.map(|(id, _)| id).collect();
        sort_by_key(&mut ids, |id| self.calls[*id].0);
        ids
    }
}

impl Index<CallId> for CallTable {
    type Output = Call;

    fn index(&self, id: CallId) -> &Call {
        &self.calls[id].1
    }
}

impl IndexMut<CallId> for CallTable {
    fn index_mut(&mut self, id: CallId) -> &mut Call {
        &mut self.calls[id].1
    }
}
