//! A program's end of a connection to a broker.

use std::collections::VecDeque;
use std::time::Duration;

use crashpoint_core::faults::Point;
use crashpoint_core::{ConnectionId, Digest, Name, Time, name};
use crashpoint_engine::operations::{calls, connections, waits};
use crashpoint_engine::{CallKind, CallSpec, Engine, WaitId};
use crashpoint_models::broker::cluster::Acks;

use super::caller::{Caller, make_call_spec};
use super::error::{Error, Result};
use super::session::Session;
use crate::kafka::broker::Broker;
use crate::kafka::offsets::Commit;
use crate::kafka::reply::Reply;
use crate::kafka::request::{Body, Header, Request};
use crate::socket::Socket;

/// A call that fails later than this has met silence, and not an error.
const MAX_ERROR_DELAY: Duration = Duration::from_secs(1);

struct Call {
    wait: WaitId,
    header: Header,
    sent_at: Time,
    kind: RequestKind,
}

enum RequestKind {
    /// It has the response for when a fault loses it, or `None` if the client expects no response.
    Produce(Option<Reply>),
    Fetch,
    Other,
}

pub struct KafkaSession {
    socket: Socket,
    broker: Name,
    connection: Option<ConnectionId>,
    /// The calls in flight, oldest first. Only writes are pipelined: a broker reads a connection's next
    /// request after it has responded to the previous one, and other requests may wait.
    calls: VecDeque<Call>,
    is_finished: bool,
}

impl KafkaSession {
    pub fn new(engine: &mut Engine, caller: Caller, socket: Socket, broker: Name) -> Self {
        let connection = connections::connect(engine, caller.incarnation, broker, false);
        Self { socket, broker, connection, calls: VecDeque::new(), is_finished: false }
    }

    fn send_request(&mut self, engine: &mut Engine, caller: Caller, request: Request) {
        let (header, point) = (request.header, request.get_point());
        let is_incidental = match &request.body {
            Body::Fetch(_) => true,
            // Most clients repeat their automatic commit for as long as they are idle.
            Body::OffsetCommit(request) => engine
                .state()
                .get_model::<Broker>(self.broker)
                .is_ok_and(|broker| Commit::from(request).is_redundant(&broker.cluster)),
            _ => point.is_none(),
        };
        let kind = match &request.body {
            Body::Produce(produce) => RequestKind::Produce(
                (produce.acks != Acks::None).then(|| produce.make_timeout_reply(header.version)),
            ),
            Body::Fetch(_) => RequestKind::Fetch,
            _ => RequestKind::Other,
        };
        let (operation, object) = point.unwrap_or((name!("request"), None));
        let spec = CallSpec {
            connection: self.connection,
            kind: if is_incidental { CallKind::Incidental } else { CallKind::Regular },
            ..make_call_spec(Point { callee: self.broker, operation, object }, Digest::of(&object))
        };
        let (wait, sent_at) = (caller.start_call(engine, spec, request), engine.state().now());
        self.calls.push_back(Call { wait, header, sent_at, kind });
    }

    /// Passes on the outcome of the oldest call. Returns whether it has one.
    fn finish_call(&mut self, engine: &mut Engine, caller: Caller) -> bool {
        let Some(outcome) = self.calls.front().and_then(|call| waits::poll_wait(engine, call.wait))
        else {
            return false;
        };
        let Call { header: Header { api, version, correlation_id }, sent_at, kind, .. } =
            self.calls.pop_front().expect("the call is in flight");
        let is_connected = connections::is_link_open(engine, caller.incarnation, self.broker)
            && engine.state().now() - sent_at < MAX_ERROR_DELAY;
        let reply = match (outcome, kind) {
            (Ok(_), RequestKind::Produce(None)) => return true,
            (Ok(output), _) => output.response.expect("a call has a response").into_concrete(),
            // The later writes of the pipeline still take effect, and so can overtake the retry.
            (Err(_), RequestKind::Produce(Some(timeout_reply))) if is_connected => timeout_reply,
            (Err(_), _) => {
                self.close(engine);
                return true;
            }
        };
        self.socket.send(&reply.encode_frame(api, version, correlation_id));
        true
    }

    fn close(&mut self, engine: &mut Engine) {
        self.calls.drain(..).for_each(|call| calls::cancel_wait(engine, call.wait));
        self.connection.into_iter().for_each(|connection| connections::release(engine, connection));
        self.is_finished = true;
    }
}

impl Session for KafkaSession {
    fn poll(&mut self, engine: &mut Engine, caller: Caller) -> Result<bool> {
        if self.finish_call(engine, caller) {
            return Ok(true);
        }
        let (program, host) = (engine.get_replica_name(caller.incarnation), self.broker);
        let make_error = |cause| Error::InvalidRequest { program, host, cause: Box::new(cause) };
        let can_send = self.calls.iter().all(|call| matches!(call.kind, RequestKind::Produce(_)));
        match Request::find_frame(&self.socket.input).map_err(make_error)? {
            Some(size) if can_send => {
                let request = Request::decode(self.socket.take_input(size)).map_err(make_error)?;
                self.send_request(engine, caller, request);
            }
            None if self.socket.is_closed => self.close(engine),
            None if self.socket.is_full() => return Err(Error::OversizedMessage(host)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn get_socket(&mut self) -> &mut Socket {
        &mut self.socket
    }

    fn is_waiting(&self) -> bool {
        self.calls.iter().any(|call| !matches!(call.kind, RequestKind::Fetch))
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}
