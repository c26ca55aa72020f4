//! A program's end of a connection to SQS.

use std::collections::VecDeque;

use crashpoint_core::faults::Point;
use crashpoint_core::{ConnectionId, Digest, Name};
use crashpoint_engine::operations::{calls, connections, waits};
use crashpoint_engine::{CallError, CallKind, CallSpec, Engine, WaitId};
use serde_json::Value;

use super::caller::{Caller, make_call_spec};
use super::error::{Error, Result};
use super::session::Session;
use crate::http::message::Request;
use crate::http::reader::RequestReader;
use crate::socket::Socket;
use crate::sqs::protocol::{
    Action, Failure, Plan, Reply, RequestError, join_results, split_request,
};

/// An HTTP request whose calls are in flight.
struct Exchange {
    request: Request,
    entry_ids: Option<Vec<Value>>,
    is_receive: bool,
    waits: VecDeque<WaitId>,
    results: Vec<std::result::Result<Value, Failure>>,
}

pub struct SqsSession {
    socket: Socket,
    name: Name,
    /// It keeps the entries of one batch in order. A retry has another, so that it can overtake a late request.
    connection: Option<ConnectionId>,
    reader: RequestReader,
    exchange: Option<Exchange>,
    is_finished: bool,
}

impl SqsSession {
    pub fn new(socket: Socket, name: Name) -> Self {
        Self {
            socket,
            name,
            connection: None,
            reader: RequestReader::default(),
            exchange: None,
            is_finished: false,
        }
    }

    fn start_calls(
        &mut self,
        engine: &mut Engine,
        caller: Caller,
        request: Request,
        Plan { calls, entry_ids }: Plan,
    ) {
        let (is_receive, mut waits) = (calls[0].action == Action::Receive, VecDeque::new());
        let connection = connections::connect(engine, caller.incarnation, self.name, false);
        if let Some(previous) = std::mem::replace(&mut self.connection, connection) {
            connections::release(engine, previous);
        }
        // A fault at one entry can kill the process.
        for call in calls {
            let (operation, object) = call.get_point();
            let spec = CallSpec {
                connection: self.connection,
                is_http: true,
                kind: if call.is_write() { CallKind::Regular } else { CallKind::Incidental },
                ..make_call_spec(
                    Point { callee: self.name, operation, object: Some(object) },
                    Digest::of(&object),
                )
            };
            waits.extend(
                engine
                    .is_running(caller.incarnation)
                    .then(|| caller.start_call(engine, spec, call)),
            );
        }
        self.exchange =
            Some(Exchange { request, entry_ids, is_receive, waits, results: Vec::new() });
    }

    /// Takes the outcome of the oldest call, and responds after the last. Returns whether it had one.
    fn finish_call(&mut self, engine: &mut Engine, caller: Caller) -> bool {
        let Some(exchange) = &mut self.exchange else { return false };
        let Some(outcome) = exchange.waits.front().and_then(|wait| waits::poll_wait(engine, *wait))
        else {
            return false;
        };
        exchange.waits.pop_front();
        let is_failed_entry = exchange.entry_ids.is_some()
            && connections::is_link_open(engine, caller.incarnation, self.name);
        exchange.results.push(match outcome {
            Ok(output) => {
                output.response.expect("a call has a response").into_concrete::<Reply>().result
            }
            Err(CallError::Status(status, reason)) => Err(Failure::from_status(status, reason)),
            Err(CallError::NoResponse(_)) if is_failed_entry => {
                Err(Failure::from_status(500, "internal error"))
            }
            Err(CallError::NoResponse(_)) => {
                self.close(engine);
                return true;
            }
        });
        if let Some(Exchange { request, entry_ids, results, .. }) =
            self.exchange.take_if(|exchange| exchange.waits.is_empty())
        {
            self.socket.send(&join_results(entry_ids, results).encode(&request));
            if request.closes_connection {
                self.close(engine);
            }
        }
        true
    }

    fn close(&mut self, engine: &mut Engine) {
        self.exchange
            .take()
            .into_iter()
            .flat_map(|exchange| exchange.waits)
            .for_each(|wait| calls::cancel_wait(engine, wait));
        self.connection.into_iter().for_each(|connection| connections::release(engine, connection));
        self.is_finished = true;
    }
}

impl Session for SqsSession {
    fn poll(&mut self, engine: &mut Engine, caller: Caller) -> Result<bool> {
        if self.finish_call(engine, caller) {
            return Ok(true);
        }
        let (program, host) = (engine.get_replica_name(caller.incarnation), self.name);
        let make_error =
            |cause: RequestError| Error::InvalidRequest { program, host, cause: cause.into() };
        let request =
            self.exchange.is_none().then(|| self.reader.read_request(&mut self.socket)).transpose();
        match request.map_err(|_| make_error(RequestError::UnsupportedProtocol))?.flatten() {
            Some(request) => match split_request(&request).map_err(make_error)? {
                Ok(plan) => self.start_calls(engine, caller, request, plan),
                Err(failure) => self.socket.send(&failure.into_response().encode(&request)),
            },
            None if self.socket.is_closed => self.close(engine),
            None if self.socket.is_full() => return Err(Error::OversizedMessage(host)),
            None => return Ok(false),
        }
        Ok(true)
    }

    fn get_socket(&mut self) -> &mut Socket {
        &mut self.socket
    }

    fn is_waiting(&self) -> bool {
        self.exchange.as_ref().is_some_and(|exchange| !exchange.is_receive)
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}
