//! A program's end of a connection to RabbitMQ.

use std::collections::BTreeMap;

use crashpoint_core::faults::Point;
use crashpoint_core::{Digest, Name};
use crashpoint_engine::operations::{calls, connections, waits};
use crashpoint_engine::{CallKind, CallSpec, Engine, WaitId};

use super::caller::{Caller, make_call_spec};
use super::error::{Error, Result};
use super::session::{Link, Session};
use crate::amqp::protocol::{DecodeError, Decoder, Reply, Request};
use crate::socket::Socket;

pub struct AmqpSession {
    socket: Socket,
    name: Name,
    link: Link,
    decoder: Decoder,
    /// The calls in flight, each with whether it is a [`Request::Listen`].
    calls: Vec<(WaitId, bool)>,
    /// The segments that have arrived ahead of an earlier one.
    segments: BTreeMap<u64, Vec<u8>>,
    sent_count: u64,
    is_finished: bool,
}

impl AmqpSession {
    pub fn new(engine: &mut Engine, caller: Caller, socket: Socket, name: Name) -> Self {
        let link = Link::open(engine, caller, name);
        Self {
            socket,
            name,
            link,
            decoder: Decoder::default(),
            calls: Vec::new(),
            segments: BTreeMap::new(),
            sent_count: 0,
            is_finished: false,
        }
    }

    fn send_request(&mut self, engine: &mut Engine, caller: Caller, request: Request) {
        let ((operation, object, is_regular), is_listen) =
            (request.get_point(), matches!(request, Request::Listen));
        let spec = CallSpec {
            connection: Some(self.link.id),
            kind: if is_regular { CallKind::Regular } else { CallKind::Incidental },
            ..make_call_spec(Point { callee: self.name, operation, object }, Digest::of(&object))
        };
        self.calls.push((caller.start_call(engine, spec, request), is_listen));
    }

    /// Passes on the outcome of one call. Returns whether any had one.
    fn finish_call(&mut self, engine: &mut Engine) -> bool {
        let finished = self
            .calls
            .iter()
            .enumerate()
            .find_map(|(index, call)| Some((index, waits::poll_wait(engine, call.0)?)));
        let Some((index, outcome)) = finished else { return false };
        self.calls.remove(index);
        let Ok(output) = outcome else {
            self.close(engine);
            return true;
        };
        let Reply(segments) = output.response.expect("a call has a response").into_concrete();
        self.segments.extend(segments.into_iter().map(|segment| (segment.index, segment.bytes)));
        while let Some(bytes) = self.segments.remove(&self.sent_count) {
            self.socket.send(&bytes);
            self.sent_count += 1;
        }
        true
    }

    fn close(&mut self, engine: &mut Engine) {
        self.calls.drain(..).for_each(|(wait, _)| calls::cancel_wait(engine, wait));
        self.link.close(engine);
        self.is_finished = true;
    }
}

impl Session for AmqpSession {
    fn poll(&mut self, engine: &mut Engine, caller: Caller) -> Result<bool> {
        if self.finish_call(engine) {
            return Ok(true);
        }
        let (program, host) = (engine.get_replica_name(caller.incarnation), self.name);
        let make_error =
            |cause: DecodeError| Error::InvalidRequest { program, host, cause: cause.into() };
        match Decoder::find_frame(&self.socket.input).map_err(make_error)? {
            Some(size) => {
                if let Some(request) =
                    self.decoder.decode_frame(&self.socket.take_input(size)).map_err(make_error)?
                {
                    self.send_request(engine, caller, request);
                }
            }
            None if self.socket.is_closed || connections::is_closed(engine, self.link.id) => {
                self.close(engine)
            }
            None if self.sent_count > 0 && !self.calls.iter().any(|(_, is_listen)| *is_listen) => {
                self.send_request(engine, caller, Request::Listen)
            }
            None => return Ok(false),
        }
        Ok(true)
    }

    fn get_socket(&mut self) -> &mut Socket {
        &mut self.socket
    }

    fn is_waiting(&self) -> bool {
        self.calls.iter().any(|(_, is_listen)| !is_listen)
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}
