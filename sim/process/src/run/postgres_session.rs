//! A program's end of a connection to PostgreSQL.

use std::rc::Rc;

use crashpoint_core::faults::Point;
use crashpoint_core::{ConnectionId, Name};
use crashpoint_engine::operations::{calls, connections, waits};
use crashpoint_engine::{CallKind, CallSpec, Engine, WaitId};

use super::caller::{Caller, make_call_spec};
use super::error::{Error, Result};
use super::network::Endpoint;
use super::session::{Link, Session};
use crate::config::POSTGRES_PORT;
use crate::postgres::database::DatabaseHandle;
use crate::postgres::frontend::{Batch, Frontend};
use crate::postgres::reply::Reply;
use crate::postgres::statement::Role;
use crate::socket::Socket;

/// The codes that a first message has in place of a protocol version.
const CANCEL_REQUEST: u32 = 80_877_102;
const SSL_REQUEST: u32 = 80_877_103;
const GSS_REQUEST: u32 = 80_877_104;

pub struct PostgresSession {
    socket: Socket,
    name: Name,
    endpoint: Rc<Endpoint>,
    database: DatabaseHandle,
    /// `None` before the start-up message.
    link: Option<Link>,
    frontend: Frontend,
    /// The outstanding call. Later batches of a pipeline wait for it.
    wait: Option<WaitId>,
    /// Replication has started, so bytes are relayed in both directions.
    is_streaming: bool,
    is_finished: bool,
}

impl PostgresSession {
    pub fn new(
        socket: Socket,
        name: Name,
        endpoint: Rc<Endpoint>,
        database: DatabaseHandle,
    ) -> Self {
        Self {
            socket,
            name,
            endpoint,
            database,
            link: None,
            frontend: Frontend::default(),
            wait: None,
            is_streaming: false,
            is_finished: false,
        }
    }

    fn close(&mut self, engine: &mut Engine) {
        self.link.into_iter().for_each(|link| link.close(engine));
        self.is_finished = true;
    }

    fn read_startup(&mut self, engine: &mut Engine, caller: Caller) -> Result<bool> {
        let read_word =
            |offset| Some(u32::from_be_bytes(*self.socket.input.get(offset..)?.first_chunk()?));
        let header = read_word(0)
            .zip(read_word(4))
            .filter(|(size, _)| *size as usize <= self.socket.input.len());
        let Some((size, code)) = header else {
            self.is_finished = self.socket.is_closed;
            return Ok(self.is_finished);
        };
        let (bytes, name) = (self.socket.take_input(size.max(8) as usize), self.name);
        match code {
            SSL_REQUEST | GSS_REQUEST => self.socket.send(b"N"),
            CANCEL_REQUEST => {
                if connections::is_link_open(engine, caller.incarnation, name) {
                    self.endpoint
                        .connect(POSTGRES_PORT)?
                        .iter_mut()
                        .for_each(|socket| socket.send(&bytes));
                }
                self.is_finished = true;
            }
            _ => {
                let link = *self.link.insert(Link::open(engine, caller, name));
                if link.is_established
                    && let Some(socket) = self.endpoint.connect(POSTGRES_PORT)?
                {
                    self.database.0.borrow_mut().add_connection(link.id, socket);
                }
                self.send_batch(engine, caller, Batch::from_startup(bytes));
            }
        }
        Ok(true)
    }

    fn send_batch(&mut self, engine: &mut Engine, caller: Caller, batch: Batch) {
        let point =
            Point { callee: self.name, operation: batch.name.operation, object: batch.name.object };
        let kind = if batch.name.role == Role::Incidental {
            CallKind::Incidental
        } else {
            CallKind::Regular
        };
        let spec = CallSpec {
            connection: self.link.map(|link| link.id),
            kind,
            ..make_call_spec(point, batch.name.shape)
        };
        self.wait = Some(caller.start_call(engine, spec, batch));
    }

    fn poll_call(&mut self, engine: &mut Engine, wait: WaitId) -> bool {
        match waits::poll_wait(engine, wait) {
            Some(Ok(output)) => {
                let reply: Reply = output.response.expect("a call has a response").into_concrete();
                self.socket.send(&reply.bytes);
                self.frontend.read_response(&reply.bytes);
                self.is_streaming = reply.has_frame(b'W');
            }
            Some(Err(_)) => self.close(engine),
            // A client that has closed its socket is still owed the batches that it sent before.
            None if self.socket.is_closed && matches!(self.socket.input[..], [] | [b'X', ..]) => {
                calls::cancel_wait(engine, wait);
                self.close(engine);
            }
            None => return false,
        }
        self.wait = None;
        true
    }

    /// Relays what is not a call or a response: notifications, a replication stream, and the server's close.
    fn relay_bytes(
        &mut self,
        engine: &mut Engine,
        caller: Caller,
        connection: ConnectionId,
    ) -> bool {
        let is_link_open = connections::is_link_open(engine, caller.incarnation, self.name);
        let is_closed = match self
            .database
            .0
            .borrow_mut()
            .find_upstream(connection)
            .map(|upstream| &mut upstream.socket)
        {
            Some(_) if !is_link_open => false,
            Some(upstream) => {
                if upstream.relay_to(&mut self.socket)
                    || self.is_streaming && self.socket.relay_to(upstream)
                {
                    return true;
                }
                upstream.is_closed
            }
            None => true,
        };
        // A batch that has been sent already is a call, which fails.
        let is_closed = is_closed && (self.socket.input.is_empty() || self.is_streaming);
        if is_closed {
            self.close(engine);
        }
        is_closed
    }
}

impl Session for PostgresSession {
    fn poll(&mut self, engine: &mut Engine, caller: Caller) -> Result<bool> {
        let Some(Link { id: connection, .. }) = self.link else {
            return self.read_startup(engine, caller);
        };
        if let Some(wait) = self.wait {
            return Ok(self.poll_call(engine, wait));
        }
        if connections::is_closed(engine, connection) {
            self.is_finished = true;
            return Ok(true);
        }
        if self.relay_bytes(engine, caller, connection) {
            return Ok(true);
        }
        match (!self.is_streaming).then(|| self.frontend.find_batch(&self.socket.input)).flatten() {
            Some(_) if self.socket.input[0] == b'X' => self.close(engine),
            Some(size) => {
                let batch = self.frontend.read_batch(self.socket.take_input(size));
                self.send_batch(engine, caller, batch);
            }
            None if self.socket.is_closed => self.close(engine),
            None if self.socket.is_full() => {
                return Err(Error::OversizedMessage(self.name));
            }
            None => return Ok(false),
        }
        Ok(true)
    }

    fn get_socket(&mut self) -> &mut Socket {
        &mut self.socket
    }

    fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}
