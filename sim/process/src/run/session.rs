//! What the connections of a program to its services have in common.

use crashpoint_core::{ConnectionId, Name};
use crashpoint_engine::Engine;
use crashpoint_engine::operations::connections;

use super::caller::Caller;
use super::error::Result;
use crate::socket::Socket;

/// A program's end of a connection to a service.
pub trait Session {
    /// Takes one step, and returns whether there was one to take.
    fn poll(&mut self, engine: &mut Engine, caller: Caller) -> Result<bool>;

    fn get_socket(&mut self) -> &mut Socket;

    /// Returns whether it has a call in flight that an idle program would not have.
    fn is_waiting(&self) -> bool;

    /// Returns whether the connection must be closed, once its socket is flushed.
    fn is_finished(&self) -> bool;
}

/// The engine's record of a connection for which the service keeps state, and which a failed call closes.
#[derive(Clone, Copy)]
pub struct Link {
    pub id: ConnectionId,
    /// It was opened while the service was reachable. Otherwise the service never learns of it, and
    /// has nothing to close.
    pub is_established: bool,
}

impl Link {
    pub fn open(engine: &mut Engine, caller: Caller, service: Name) -> Self {
        let is_established = connections::is_link_open(engine, caller.incarnation, service);
        let id = connections::connect(engine, caller.incarnation, service, is_established);
        Self { id: id.expect("the service has been added"), is_established }
    }

    pub fn close(self, engine: &mut Engine) {
        if self.is_established {
            connections::close(engine, self.id)
        } else {
            connections::release(engine, self.id)
        }
    }
}
