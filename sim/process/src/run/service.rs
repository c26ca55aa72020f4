//! What the driver needs of a service that programs connect to.

use crashpoint_engine::{Engine, ListedTimer};

use super::caller::Caller;
use super::error::Result;
use super::machine::Machine;
use super::session::Session;
use crate::socket::Socket;

/// A real server, or a model behind a wire protocol.
pub trait Service {
    /// Takes a connection that a program has opened.
    fn open_session(&self, engine: &mut Engine, caller: Caller, socket: Socket)
    -> Box<dyn Session>;

    /// Passes the service's responses and changes to the engine. Returns whether there was progress.
    fn poll(&mut self, machine: &mut Machine<'_>, engine: &mut Engine) -> Result<bool>;

    /// Adds the timers that belong to no process.
    fn list_timers(&self, _engine: &Engine, _timers: &mut Vec<ListedTimer>) {}

    /// Returns whether a fault has crashed it, and its processes have not been killed yet.
    fn has_crashed(&self) -> bool {
        false
    }

    /// Kills its processes, and starts others on the same files. The engine keeps calls from them until
    /// the downtime has passed.
    fn restart(&mut self, _machine: &mut Machine<'_>) -> Result<()> {
        Ok(())
    }

    /// Returns whether every row source can be read.
    fn is_readable(&self) -> bool {
        true
    }

    /// Reads the state at the end of the run.
    fn read_final_state(&mut self, _machine: &mut Machine<'_>, _engine: &mut Engine) -> Result<()> {
        Ok(())
    }
}
