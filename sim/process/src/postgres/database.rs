//! A real server as a service of the engine. A request is written to its connection at once, and its
//! response is collected after the server has run.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use crashpoint_core::model::{
    Caller, Message, Model, ModelDescription, Response, ServiceEvent, Step,
};
use crashpoint_core::{CallId, ConnectionId, Time};

use super::frontend::{Batch, ResponseEnd};
use super::observer::Observer;
use super::reply::{Reply, find_reply};
use crate::socket::Socket;

/// The server's end of a client's connection.
pub struct Upstream {
    id: ConnectionId,
    pub socket: Socket,
    call: Option<(CallId, Batch)>,
    /// After an error, the server ignores extended queries until a `Sync`.
    is_skipping: bool,
    /// The id of the server process, once the start-up has given it.
    pid: Option<i32>,
}

impl Upstream {
    /// Returns the call, and its response if that is complete. A closed connection completes it.
    fn take_reply(&mut self) -> Option<(CallId, Reply)> {
        let end = match self.call.as_ref()?.1.end {
            ResponseEnd::Count(_) if self.is_skipping => ResponseEnd::Count(0),
            end => end,
        };
        let input = &self.socket.input;
        let size = find_reply(input, end).or(self.socket.is_closed.then_some(input.len()))?;
        let (call, batch) = self.call.take()?;
        let reply = Reply { bytes: self.socket.take_input(size), batch };
        self.is_skipping = (self.is_skipping || reply.is_error()) && !reply.has_frame(b'Z');
        self.pid = self.pid.or_else(|| reply.find_backend_pid());
        Some((call, reply))
    }
}

#[derive(Default)]
pub struct Database {
    /// In the order in which they were last written to.
    upstreams: Vec<Upstream>,
    pub observer: Observer,
    /// A fault has crashed it, and its processes have not been killed yet.
    pub has_crashed: bool,
    /// The responses that the engine has not taken yet, in reverse order.
    replies: Vec<(CallId, Reply)>,
    /// The intervals in the statements so far. Each may be a lease.
    intervals: BTreeSet<Duration>,
}

impl Database {
    pub fn add_connection(&mut self, id: ConnectionId, socket: Socket) {
        self.upstreams.push(Upstream { id, socket, call: None, is_skipping: false, pid: None });
    }

    pub fn find_upstream(&mut self, id: ConnectionId) -> Option<&mut Upstream> {
        self.upstreams.iter_mut().find(|upstream| upstream.id == id)
    }

    /// Returns whether a response does not fit into its buffer.
    pub fn has_oversized_reply(&self) -> bool {
        self.upstreams.iter().any(|upstream| upstream.call.is_some() && upstream.socket.is_full())
    }

    /// Returns whether a response that the engine has not taken yet reports a full disk.
    pub fn reports_full_disk(&self) -> bool {
        self.replies.iter().any(|(_, reply)| reply.reports_full_disk())
    }

    /// Exchanges bytes with the server, and collects its responses. Returns whether any were transferred.
    pub fn transfer(&mut self) -> bool {
        let mut has_progress = false;
        for upstream in &mut self.upstreams {
            has_progress |= upstream.socket.transfer();
            self.replies.extend(upstream.take_reply());
        }
        has_progress
    }

    /// Forgets the connections of a server that has been killed.
    pub fn reset(&mut self) {
        self.upstreams.clear();
        self.observer.disconnect();
        self.has_crashed = false;
    }

    /// Returns the server processes that have a call and have not responded.
    pub fn list_blocked_pids(&self) -> Vec<i32> {
        self.upstreams
            .iter()
            .filter(|upstream| upstream.call.is_some())
            .filter_map(|upstream| upstream.pid)
            .collect()
    }

    pub fn has_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    /// Puts the next response into `step`. If state has changed, that is attributed to the response of the
    /// latest request that can have committed.
    pub fn fill_step(&mut self, step: &mut Step, has_change: bool) {
        let is_committed = |(_, reply): &(CallId, Reply)| !reply.is_in_transaction();
        let index = match has_change {
            true => self.replies.iter().rposition(is_committed),
            false => self.replies.len().checked_sub(1),
        };
        (step.has_effect, step.has_durable_change) = (has_change, has_change);
        if let Some((call, reply)) = index.map(|index| self.replies.remove(index)) {
            step.has_effect |= reply.has_written();
            step.responses.push(Response::new(call, reply));
        }
        let row_edits = std::mem::take(&mut self.observer.row_edits);
        if step.trace_enabled {
            step.row_edits.extend(row_edits);
        }
    }
}

/// The engine and the back end each have a handle. Neither borrows it while it calls the other.
#[derive(Clone, Default)]
pub struct DatabaseHandle(pub Rc<RefCell<Database>>);

impl Model for DatabaseHandle {
    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>) {
        let Database { upstreams, intervals, .. } = &mut *self.0.borrow_mut();
        let batch: Batch = request.into_concrete();
        intervals.extend(batch.list_intervals());
        let Some(index) =
            upstreams.iter().position(|upstream| Some(upstream.id) == caller.connection)
        else {
            return step.closed_connections.extend(caller.connection);
        };
        let mut upstream = upstreams.remove(index);
        upstream.socket.send(&batch.bytes);
        upstream.call = Some((caller.call, batch));
        upstreams.push(upstream);
    }

    fn notify(&mut self, step: &mut Step, event: ServiceEvent<'_>) {
        let mut database = self.0.borrow_mut();
        match event {
            ServiceEvent::ConnectionClosed(id) => {
                database.upstreams.retain(|upstream| upstream.id != id)
            }
            ServiceEvent::TraceStarted => step.row_edits.append(&mut database.observer.row_edits),
            _ => {}
        }
    }

    fn crash(&mut self, _: &mut Step) {
        self.0.borrow_mut().has_crashed = true;
        self.0.borrow_mut().replies.clear();
    }

    fn get_deadline(&self) -> Option<Time> {
        None
    }

    fn tick(&mut self, _: &mut Step) {}

    fn list_timeouts(&self, record: &mut dyn FnMut(Duration)) {
        self.0.borrow().intervals.iter().copied().for_each(record);
    }

    fn describe(&self) -> ModelDescription {
        let assumption = "invariants need no state from between two commits of one call".to_owned();
        ModelDescription { assumptions: vec![assumption], ..ModelDescription::default() }
    }
}
