//! The process of a Redis service during a run.

use std::rc::Rc;
use std::time::Duration;

use crashpoint_core::Time;
use crashpoint_engine::Engine;
use crashpoint_engine::operations::services::apply_step;

use super::caller::Caller;
use super::error::{Error, Result};
use super::machine::Machine;
use super::redis_session::RedisSession;
use super::redis_setup::describe_persistence;
use super::server_process::{START_TIMEOUT, ServerProcess};
use super::service::Service;
use super::session::Session;
use crate::config::{REDIS_PORT, SourceKind};
use crate::redis::observer::Changes;
use crate::redis::rows::ShownItems;
use crate::redis::store::StoreHandle;
use crate::socket::Socket;

/// Row sources are read after each command, and this often besides, because keys expire.
const OBSERVATION_INTERVAL: Duration = Duration::from_secs(1);

pub struct RedisServer<'a> {
    process: ServerProcess<'a>,
    pub handle: StoreHandle,
    /// `None` until the process has been observed.
    observed_at: Option<Time>,
    /// `None` before the first step.
    shown_items: Option<ShownItems>,
}

impl<'a> RedisServer<'a> {
    /// Waits for the server to start, and reads the initial results of `sources`.
    pub fn start<'s>(
        machine: &mut Machine<'_>,
        process: ServerProcess<'a>,
        sources: impl Iterator<Item = &'s SourceKind>,
    ) -> Result<Self> {
        let mut server =
            Self { process, handle: StoreHandle::default(), observed_at: None, shown_items: None };
        {
            let mut store = server.handle.0.borrow_mut();
            store.assumption = describe_persistence(server.process.config).to_owned();
            for source in sources {
                if let SourceKind::Command { query, .. } = source
                    && store.observer.results.iter().all(|entry| entry.0 != *query)
                {
                    store.observer.results.push((query.clone(), Default::default()));
                }
            }
        }
        if !machine.run_until(START_TIMEOUT, |machine| Ok(server.observe(machine)?.is_some()))? {
            return Err(machine.make_error(server.process.tree, "did not start."));
        }
        Ok(server)
    }

    /// Has the observer read the server's state. Returns `None` if time must pass first.
    fn observe(&mut self, machine: &mut Machine<'_>) -> Result<Option<Changes>> {
        self.process.check_running(machine)?;
        let observer = &mut self.handle.0.borrow_mut().observer;
        if !observer.check_connection() {
            observer.set_socket(self.process.endpoint.connect(REDIS_PORT)?);
        }
        if !observer.is_busy() {
            observer.start();
        }
        loop {
            machine.run_until_blocked()?;
            let has_progress = observer.transfer();
            if let Some(changes) = observer.finish() {
                self.observed_at = Some(machine.get_time());
                return changes.map(Some).map_err(Error::UnreadableExpiry);
            } else if !has_progress {
                return Ok(None);
            }
        }
    }
}

impl Service for RedisServer<'_> {
    fn open_session(
        &self,
        engine: &mut Engine,
        caller: Caller,
        socket: Socket,
    ) -> Box<dyn Session> {
        let (name, endpoint) = (self.process.config.name, Rc::clone(&self.process.endpoint));
        Box::new(RedisSession::new(engine, caller, socket, name, (endpoint, self.handle.clone())))
    }

    fn poll(&mut self, machine: &mut Machine<'_>, engine: &mut Engine) -> Result<bool> {
        // A fault may have crashed it since the processes last ran.
        if self.has_crashed() {
            return Ok(true);
        }
        let (name, handle) = (self.process.config.name, self.handle.clone());
        let transferred = handle.0.borrow_mut().transfer();
        let has_progress = transferred.map_err(|error| {
            machine
                .make_error(self.process.tree, format_args!("sent an unreadable reply: {error}."))
        })?;
        let is_due = {
            let store = handle.0.borrow();
            if store.has_oversized_reply() {
                return Err(Error::OversizedMessage(name));
            }
            let is_stale = |time| {
                !store.observer.results.is_empty()
                    && machine.get_time() - time >= OBSERVATION_INTERVAL
            };
            store.has_replies()
                || self.shown_items.is_none()
                || self.observed_at.is_none_or(is_stale)
        };
        let Some(mut changes) = is_due.then(|| self.observe(machine)).transpose()?.flatten() else {
            return Ok(has_progress);
        };
        // The first step shows the initial rows.
        while changes.has_new_result
            || self.shown_items.is_none()
            || handle.0.borrow().has_replies()
        {
            apply_step(engine, name, |_: &mut StoreHandle, step| {
                let mut store = handle.0.borrow_mut();
                self.shown_items
                    .get_or_insert_default()
                    .record_edits(step, &store.observer.results);
                store.fill_step(step, std::mem::take(&mut changes));
            });
        }
        Ok(true)
    }

    fn has_crashed(&self) -> bool {
        self.handle.0.borrow().has_crashed
    }

    fn restart(&mut self, machine: &mut Machine<'_>) -> Result<()> {
        self.process.restart(machine)?;
        self.handle.0.borrow_mut().reset();
        self.observed_at = None;
        Ok(())
    }

    fn read_final_state(&mut self, machine: &mut Machine<'_>, engine: &mut Engine) -> Result<()> {
        self.process.check_disk()?;
        self.observed_at = None;
        self.poll(machine, engine)?;
        self.observed_at.map(drop).ok_or(Error::UnreadableDatabase(self.process.config.name))
    }
}
