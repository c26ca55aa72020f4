//! A program's end of a connection to another program or to an outside API.
//!
//! Each HTTP/1.1 request is a call. With any other protocol the connection is a *tunnel*, in which each
//! segment that the caller writes is a call, and what the server writes is relayed.

use std::hash::Hash;

use crashpoint_core::faults::Point;
use crashpoint_core::model::Message;
use crashpoint_core::{Digest, IncarnationId, Name, name};
use crashpoint_engine::operations::{calls, connections, waits};
use crashpoint_engine::{CallError, CallKind, CallSpec, Engine, WaitId};
use crashpoint_reports::text::format_count;

use super::caller::{Caller, make_call_spec};
use super::error::{Error, Result};
use super::session::Session;
use crate::http::message::{Malformed, Request, Response};
use crate::http::reader::RequestReader;
use crate::socket::Socket;

pub const SEGMENT_ROUTE: Name = name!("send");

/// The caller, and the number of the connection among its own.
pub type SessionId = (IncarnationId, u64);

/// Bytes of a tunnel. An empty segment acknowledges one.
pub struct Segment {
    pub tunnel_id: SessionId,
    pub bytes: Vec<u8>,
}

impl Message for Segment {
    /// The bytes may be encrypted with a key that differs between runs.
    fn digest(&self, digest: &mut Digest) {
        self.bytes.len().hash(digest);
    }

    fn describe(&self) -> String {
        if self.bytes.is_empty() {
            "received".to_owned()
        } else {
            format_count(self.bytes.len() as u64, "byte")
        }
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }
}

pub struct HttpSession {
    socket: Socket,
    pub callee: Name,
    is_program: bool,
    pub id: SessionId,
    /// The server's end of a tunnel. One is also opened for a caller that connects and sends nothing, in
    /// case the server speaks first.
    pub upstream: Option<Socket>,
    is_tunnel: bool,
    has_received: bool,
    reader: RequestReader,
    /// The outstanding call, and its request unless it is a segment.
    call: Option<(WaitId, Option<Request>)>,
    pub is_finished: bool,
}

impl HttpSession {
    pub fn new(socket: Socket, callee: Name, is_program: bool, id: SessionId) -> Self {
        Self {
            socket,
            callee,
            is_program,
            id,
            upstream: None,
            is_tunnel: false,
            has_received: false,
            reader: RequestReader::default(),
            call: None,
            is_finished: false,
        }
    }

    /// Returns true once, if the caller has connected to a program and waits without sending.
    pub fn take_silence(&mut self) -> bool {
        self.is_program && !self.is_finished && !std::mem::replace(&mut self.has_received, true)
    }

    fn start_tunnel(&mut self, engine: &mut Engine, caller: Caller) -> bool {
        let consequence =
            if self.is_program { "it gets only connection-level faults" } else { "it is closed" };
        caller.record_note(
            engine,
            &format!("has a connection to {} that is not HTTP/1.1, so {consequence}", self.callee),
        );
        (self.is_tunnel, self.is_finished) = (self.is_program, !self.is_program);
        true
    }

    fn relay_bytes(&mut self, engine: &mut Engine, caller: Caller) -> bool {
        let Some(upstream) = &mut self.upstream else { return false };
        let has_progress = upstream.transfer();
        if !self.is_tunnel && !upstream.input.is_empty() {
            return self.start_tunnel(engine, caller);
        }
        if !connections::is_link_open(engine, caller.incarnation, self.callee) {
            return has_progress;
        }
        self.is_finished = upstream.is_closed;
        upstream.relay_to(&mut self.socket) || has_progress || self.is_finished
    }

    fn poll_call(&mut self, engine: &mut Engine, wait: WaitId) -> bool {
        let Some(outcome) = waits::poll_wait(engine, wait) else {
            self.is_finished = self.socket.is_closed && !self.is_tunnel;
            if self.is_finished {
                calls::cancel_wait(engine, wait);
            }
            return self.is_finished;
        };
        let (response, request) = match (outcome, self.call.take().and_then(|call| call.1)) {
            (Ok(output), Some(request)) => {
                let message = output.response.expect("a call has a response");
                (
                    if self.is_program {
                        message.into_concrete()
                    } else {
                        Response::from_api(message.into_concrete())
                    },
                    request,
                )
            }
            (Err(CallError::Status(status, reason)), Some(request)) => {
                (Response::from_error(status, reason), request)
            }
            (outcome, _) => {
                self.is_finished = outcome.is_err();
                return true;
            }
        };
        self.socket.send(&response.encode(&request));
        self.is_finished = request.closes_connection;
        true
    }
}

impl Session for HttpSession {
    fn poll(&mut self, engine: &mut Engine, caller: Caller) -> Result<bool> {
        self.has_received |= !self.socket.input.is_empty();
        if self.relay_bytes(engine, caller) {
            return Ok(true);
        }
        if let Some((wait, _)) = self.call {
            return Ok(self.poll_call(engine, wait));
        }
        if !self.is_tunnel {
            match self.reader.read_request(&mut self.socket) {
                Ok(Some(request)) => {
                    self.upstream = None;
                    self.call = Some((
                        caller.send_request(engine, self.callee, request.clone(), !self.is_program),
                        Some(request),
                    ));
                    return Ok(true);
                }
                Ok(None) => {}
                Err(Malformed) => return Ok(self.start_tunnel(engine, caller)),
            }
        } else if !self.socket.input.is_empty() {
            let spec = make_call_spec(
                Point { callee: self.callee, operation: SEGMENT_ROUTE, object: None },
                0,
            );
            let segment =
                Segment { tunnel_id: self.id, bytes: std::mem::take(&mut self.socket.input) };
            self.call = Some((
                caller.start_call(engine, CallSpec { kind: CallKind::Segment, ..spec }, segment),
                None,
            ));
            return Ok(true);
        }
        if self.socket.is_full() {
            return Err(Error::OversizedMessage(self.callee));
        }
        if self.socket.has_failed_handshake() {
            caller.record_note(
                engine,
                &format!("did not complete a TLS handshake with {}", self.callee),
            );
        }
        self.is_finished = self.socket.is_closed;
        Ok(self.is_finished)
    }

    fn get_socket(&mut self) -> &mut Socket {
        &mut self.socket
    }

    fn is_waiting(&self) -> bool {
        self.call.is_some()
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}
