//! The database service: client sessions, statement scheduling and timeouts.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crashpoint_core::model::{
    Caller, Message, Model, ModelDescription, ResourceMask, Response, ServiceEvent, Step,
};
use crashpoint_core::value::error::{Result, SqlError};
use crashpoint_core::{CallId, ConnectionId, Digest, Measures, Name, Quantity, Time};
use smol_str::SmolStr;

use super::engine::{Block, Engine, Session, Settings, WaitTarget, get_activity_mask};
use super::exec::{Context, Interrupt, Progress, StatementResult};
use super::parse::{Control, Definition};
use super::protocol::{Params, Reply, Request};
use super::statement::{Command, Statement};

/// The wait before deadlock detection runs. This is PostgreSQL's default.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// A simulated PostgreSQL server.
pub struct Database {
    /// In a `RefCell`, because invariants run read-only queries through a shared reference.
    pub(super) engine: RefCell<Engine>,
    pub(super) deadlock_timeout: Duration,
    clients: Vec<Client>,
    session_count: u32,
    timeouts: Vec<Duration>,
}

struct Client {
    connection: Option<ConnectionId>,
    name: Name,
    session: Session,
    /// The blocked statement. `queue` holds the statements that were sent after it.
    running: Option<Box<PendingStatement>>,
    queue: VecDeque<PendingStatement>,
    notifications: Vec<(SmolStr, SmolStr)>,
    /// A call that waits for a notification, and the index of that notification.
    listener: Option<(CallId, usize)>,
    is_disconnected: bool,
    /// When its last statement finished.
    idle_since: Time,
}

struct PendingStatement {
    call: CallId,
    statement: Arc<Statement>,
    params: Params,
    progress: Progress,
}

/// The next scheduled event of a client.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ClientEvent {
    Resume,
    Dequeue,
    DeadlockCheck,
    LockTimeout,
    StatementTimeout,
    IdleTimeout,
}

impl Database {
    pub(super) fn new(engine: Engine) -> Self {
        let engine = RefCell::new(engine);
        Self {
            engine,
            deadlock_timeout: DEADLOCK_TIMEOUT,
            clients: Vec::new(),
            session_count: 0,
            timeouts: Vec::new(),
        }
    }

    /// Parses and binds `sql`, or returns it from the cache. See [`Statement::error`] for failures.
    pub fn prepare(&self, sql: &str) -> Arc<Statement> {
        self.engine.borrow().schema.prepare(sql)
    }

    /// Creates the replication slot `name`, which publishes the changes to `tables`.
    pub fn add_slot(&mut self, name: Name, tables: &[SmolStr]) -> Result<()> {
        let engine = self.engine.get_mut();
        let tables = tables.iter().map(|table| {
            engine.schema.catalog.find_table(&super::parse::parse_qualified_name(table)?)
        });
        engine.stream.add_slot(name, tables.collect::<Result<_>>()?);
        Ok(())
    }

    /// Whether a connection is inside `pg_sleep`.
    pub(super) fn is_sleeping(&self, connection: ConnectionId) -> bool {
        let client = self.clients.iter().find(|client| client.connection == Some(connection));
        let sleeps = |session| {
            self.engine
                .borrow()
                .locks
                .waits
                .iter()
                .any(|w| w.owner.session == session && matches!(w.target, WaitTarget::Sleep(_)))
        };
        client.is_some_and(|client| sleeps(client.session.id))
    }

    fn get_or_add_client(&mut self, caller: Caller, pooled: bool) -> usize {
        let existing = self.clients.iter().position(|client| {
            caller.connection.is_some() && client.connection == caller.connection
        });
        existing.unwrap_or_else(|| {
            self.session_count += 1;
            self.clients.push(Client {
                connection: caller.connection,
                name: caller.name,
                session: Session { id: self.session_count, pooled, ..Session::default() },
                running: None,
                queue: VecDeque::new(),
                notifications: Vec::new(),
                listener: None,
                is_disconnected: false,
                idle_since: Time::default(),
            });
            self.clients.len() - 1
        })
    }

    fn start_statement(
        &mut self,
        step: &mut Step,
        client_index: usize,
        mut running: PendingStatement,
    ) {
        let engine = self.engine.get_mut();
        if running.statement.generation != engine.schema.generation {
            running.statement = engine.schema.prepare(&running.statement.text);
        }
        running.progress.started_at = step.now;
        if self.clients[client_index].session.block == Block::Outside {
            engine.begin(&mut self.clients[client_index].session, step.now);
        }
        let PendingStatement { statement, params, .. } = &mut running;
        let allowed = self
            .find_unsupported_usage(client_index, statement)
            .map_or(Ok(()), |find_unsupported_usage| {
                Err(SqlError::unsupported(find_unsupported_usage))
            });
        let typed = if statement.error().is_some() {
            allowed
        } else {
            allowed.and_then(|()| statement.check_parameters(params))
        };
        match typed.and_then(|()| self.bind_parameters(statement, params)) {
            Ok(()) => self.run_statement(step, client_index, running),
            Err(error) => self.finish_statement(step, client_index, running, Err(error)),
        }
    }

    /// The model has no table locks, so a schema change must not be concurrent with another
    /// transaction.
    fn find_unsupported_usage(
        &mut self,
        client_index: usize,
        statement: &Statement,
    ) -> Option<&'static str> {
        let (engine, client) = (self.engine.get_mut(), &self.clients[client_index]);
        let is_busy = |other: &Client| {
            other.session.id != client.session.id
                && (other.session.block != Block::Outside || other.running.is_some())
        };
        match &statement.command {
            _ if engine
                .schema_writer
                .is_some_and(|schema_writer| schema_writer != client.session.txn.id) =>
            {
                Some("a statement beside another transaction's uncommitted change to the schema")
            }
            Ok(Command::Define(Definition::Nothing | Definition::Analyze(_))) => None,
            Ok(Command::Define(_))
                if self.clients.iter().any(is_busy) || !engine.prepared.is_empty() =>
            {
                Some("changing the schema while another transaction is open")
            }
            Ok(Command::Control(Control::Begin(_))) if client.connection.is_none() => {
                Some("BEGIN on a pooled connection. Use `Db::begin`")
            }
            _ => None,
        }
    }

    /// Runs a statement until it completes or blocks.
    fn run_statement(
        &mut self,
        step: &mut Step,
        client_index: usize,
        mut running: PendingStatement,
    ) {
        let (engine, client) = (self.engine.get_mut(), &mut self.clients[client_index]);
        let schema = Arc::clone(&engine.schema);
        let (session, progress) = (&mut client.session, &mut running.progress);
        let mut context = Context { engine, session, step, progress, catalog: &schema.catalog };
        let result = context.execute(&running.statement, &running.params);
        if client.session.txn.xid.is_some() {
            client.session.txn.locked_at.get_or_insert(step.now);
        }
        let blocker = match result {
            Ok(outcome) => return self.finish_statement(step, client_index, running, Ok(outcome)),
            Err(Interrupt::Error(error)) => {
                return self.finish_statement(step, client_index, running, Err(error));
            }
            Err(Interrupt::Wait(blocker)) => blocker,
        };
        if running.progress.started_at == step.now && !matches!(blocker, WaitTarget::Sleep(_)) {
            step.record_note(|| format!("makes {} wait for a lock", client.name));
        }
        running.progress.snapshot.into_iter().for_each(|snapshot| engine.pin_snapshot(snapshot));
        engine.locks.wait(client.session.owner(), blocker, step.now);
        client.running = Some(Box::new(running));
    }

    fn finish_statement(
        &mut self,
        step: &mut Step,
        client_index: usize,
        running: PendingStatement,
        result: Result<StatementResult>,
    ) {
        let (engine, client) = (self.engine.get_mut(), &mut self.clients[client_index]);
        let PendingStatement { call, statement, progress, .. } = running;
        let session = &mut client.session;
        engine.locks.stop_waiting(session.id);
        if session.txn.snapshot.is_none() {
            engine.unpin_snapshot(session.txn.id);
        }
        let reply = match result {
            Ok(outcome) => Reply::Done(statement, outcome),
            Err(error) if error.is_unsupported() => {
                return step.unsupported = Some((call, error.to_string()));
            }
            Err(error) => {
                match statement.command {
                    Ok(Command::Control(Control::Commit | Control::Prepare(_))) => {
                        engine.roll_back(session, step)
                    }
                    _ => engine.abort(session, step),
                }
                Reply::Failed(error)
            }
        };
        // An error can depend on any state, such as a key, a lock or a timer.
        let read_set =
            if matches!(reply, Reply::Failed(_)) { ResourceMask::ALL } else { progress.read_set };
        let reads_clock = progress.is_volatile;
        step.responses.push(Response { read_set, reads_clock, ..Response::new(call, reply) });
        client.idle_since = step.now;
        let Settings { lock_timeout, statement_timeout, idle_in_transaction_timeout, .. } =
            session.settings;
        for timeout in
            [lock_timeout, statement_timeout, idle_in_transaction_timeout].into_iter().flatten()
        {
            if !self.timeouts.contains(&timeout) {
                self.timeouts.push(timeout);
            }
        }
        if client.is_disconnected {
            self.close_client(step, client_index);
        } else if session.pooled && session.block == Block::Outside && client.queue.is_empty() {
            self.clients.swap_remove(client_index);
        }
        self.deliver_pending(step);
    }

    /// Delivers notifications and changes to the calls that wait for them.
    fn deliver_pending(&mut self, step: &mut Step) {
        let engine = self.engine.get_mut();
        for client in &mut self.clients {
            let delivered = engine
                .notifications
                .iter()
                .filter(|(channel, _)| client.session.channels.contains(channel));
            client.notifications.extend(delivered.cloned());
            let between_transactions =
                client.session.block == Block::Outside && client.running.is_none();
            if let Some((call, index)) = client
                .listener
                .take_if(|(_, index)| between_transactions && *index < client.notifications.len())
            {
                let (channel, payload) = client.notifications[index].clone();
                step.responses.push(Response::new(call, Reply::Notification { channel, payload }));
            }
        }
        engine.notifications.clear();
        for (call, committed) in engine.stream.take_deliveries() {
            step.responses.push(Response::new(call, Reply::Changes(committed)));
        }
    }

    fn get_next_event(
        &self,
        client: &Client,
        jitter_seed: Option<u64>,
    ) -> Option<(Time, ClientEvent, u64)> {
        let Some(running) = &client.running else {
            let Session { block, settings, .. } = &client.session;
            let timeout = settings.idle_in_transaction_timeout.filter(|_| *block != Block::Outside);
            let expiry =
                timeout.map(|timeout| (client.idle_since + timeout, ClientEvent::IdleTimeout, 0));
            return client
                .queue
                .front()
                .map(|_| (Time::default(), ClientEvent::Dequeue, 0))
                .or(expiry);
        };
        let engine = self.engine.borrow();
        let (wait_index, wait) = engine
            .locks
            .waits
            .iter()
            .enumerate()
            .find(|(_, wait)| wait.owner.session == client.session.id)?;
        let settings = &client.session.settings;
        let on_lock = !matches!(wait.target, WaitTarget::Sleep(_));
        let events = [
            wait.is_ready.then_some((Time::default(), ClientEvent::Resume)),
            if let WaitTarget::Sleep(until) = wait.target {
                Some((until, ClientEvent::Resume))
            } else {
                None
            },
            (on_lock && !wait.is_deadlock_checked)
                .then(|| (wait.since + self.deadlock_timeout, ClientEvent::DeadlockCheck)),
            settings
                .lock_timeout
                .filter(|_| on_lock)
                .map(|timeout| (wait.since + timeout, ClientEvent::LockTimeout)),
            settings.statement_timeout.map(|timeout| {
                (running.progress.started_at + timeout, ClientEvent::StatementTimeout)
            }),
        ];
        // Waiters that wake at the same time race, and the seed decides their order.
        let rank = jitter_seed.map_or(wait_index as u64, |jitter_seed| {
            Digest::of(&(jitter_seed, wait.owner.txn, wait.since))
        });
        events.into_iter().flatten().min().map(|(at, due)| (at, due, rank))
    }

    fn close_client(&mut self, step: &mut Step, client_index: usize) {
        let (engine, mut client) = (self.engine.get_mut(), self.clients.swap_remove(client_index));
        if client.session.txn.xid.is_some() {
            step.record_note(|| format!("rolls back the open transaction of {}", client.name));
        }
        engine.locks.stop_waiting(client.session.id);
        engine.roll_back(&mut client.session, step);
        if engine.locks.release_session_locks(client.session.id) {
            step.invalidated.add(get_activity_mask());
        }
    }
}

impl Database {
    fn record_initial_rows(&self, step: &mut Step) {
        let engine = self.engine.borrow();
        for (table, _) in engine.schema.catalog.all_tables() {
            let rows = engine.store.tables[table]
                .versions
                .values()
                .filter(|version| version.deleted.is_none());
            for row in [None].into_iter().chain(rows.map(|version| Some(&version.row))) {
                engine.trace_row_change(step, table, [None, row]);
            }
        }
    }

    fn close_connection(&mut self, step: &mut Step, connection: ConnectionId) {
        self.engine.get_mut().stream.detach(connection);
        if let Some(client_index) =
            self.clients.iter().position(|client| client.connection == Some(connection))
        {
            // A server detects a closed socket only between statements.
            self.clients[client_index].is_disconnected = true;
            if self.clients[client_index].running.is_none() {
                self.close_client(step, client_index);
            }
        }
    }

    fn list_assumptions(&self) -> Vec<String> {
        self.engine
            .borrow()
            .schema
            .catalog
            .waived
            .iter()
            .map(|name| format!("\"{name}\" is waived, and changes no result"))
            .collect()
    }
}

impl Model for Database {
    fn notify(&mut self, step: &mut Step, event: ServiceEvent<'_>) {
        match event {
            ServiceEvent::TraceStarted => self.record_initial_rows(step),
            ServiceEvent::ConnectionClosed(connection) => self.close_connection(step, connection),
            _ => {}
        }
    }

    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>) {
        let Caller { call, connection, .. } = caller;
        let stream = &mut self.engine.get_mut().stream;
        let reader = connection.unwrap_or_default();
        let outcome = match request.into_concrete() {
            Request::Execute { statement, params, pooled } => {
                let (client_index, running) = (
                    self.get_or_add_client(caller, pooled),
                    PendingStatement { call, statement, params, progress: Progress::default() },
                );
                let client = &mut self.clients[client_index];
                return match client.running.is_some() || !client.queue.is_empty() {
                    true => client.queue.push_back(running),
                    false => self.start_statement(step, client_index, running),
                };
            }
            Request::Notification { seen } => {
                let client_index = self.get_or_add_client(caller, false);
                self.clients[client_index].listener = Some((call, seen));
                Ok(())
            }
            Request::Changes { slot, after } => {
                stream.read(slot, reader, after, call).map(|()| stream.advance(reader, after))
            }
            Request::Confirm { slot, after, position } => {
                stream.confirm(slot, reader, after, position).map(|moved| {
                    (step.has_effect, step.has_durable_change) = (moved, moved);
                    step.responses.push(Response::new(call, Reply::Confirmed));
                })
            }
        };
        match outcome {
            Ok(()) => self.deliver_pending(step),
            Err(error) if error.is_unsupported() => {
                step.unsupported = Some((call, error.to_string()))
            }
            Err(error) => step.responses.push(Response::new(call, Reply::Failed(error))),
        }
    }

    /// Committed rows, sequences and prepared transactions survive.
    fn crash(&mut self, step: &mut Step) {
        (0..self.clients.len())
            .rev()
            .for_each(|client_index| self.close_client(step, client_index));
        self.engine.get_mut().stream.crash(step.jitter_seed);
    }

    fn get_deadline(&self) -> Option<Time> {
        self.clients
            .iter()
            .filter_map(|client| self.get_next_event(client, None))
            .map(|due| due.0)
            .min()
    }

    fn tick(&mut self, step: &mut Step) {
        let next = self
            .clients
            .iter()
            .enumerate()
            .filter_map(|(client_index, client)| {
                Some((self.get_next_event(client, step.jitter_seed)?, client_index))
            })
            .min();
        let Some(((_, due, _), client_index)) = next else { return };
        let client = &mut self.clients[client_index];
        let interruption = match due {
            ClientEvent::Dequeue => {
                return client
                    .queue
                    .pop_front()
                    .into_iter()
                    .for_each(|next| self.start_statement(step, client_index, next));
            }
            ClientEvent::IdleTimeout => {
                step.record_note(|| {
                    format!("disconnects {}, which is idle in a transaction", client.name)
                });
                step.closed_connections.extend(client.connection);
                return self.close_client(step, client_index);
            }
            ClientEvent::Resume => None,
            ClientEvent::DeadlockCheck => {
                // With a zero `deadlock_timeout` the checks are simultaneous, so the seed may
                // choose any victim.
                let jitter_seed = step.jitter_seed.filter(|_| self.deadlock_timeout.is_zero());
                if !self
                    .engine
                    .get_mut()
                    .locks
                    .is_deadlock_victim(client.session.owner(), jitter_seed)
                {
                    return;
                }
                Some(SqlError::new("40P01", "deadlock detected"))
            }
            ClientEvent::LockTimeout => {
                Some(SqlError::new("55P03", "canceling statement due to lock timeout"))
            }
            ClientEvent::StatementTimeout => {
                Some(SqlError::new("57014", "canceling statement due to statement timeout"))
            }
        };
        let running = *client.running.take().expect("the client has a blocked statement");
        match interruption {
            Some(error) => self.finish_statement(step, client_index, running, Err(error)),
            None => self.run_statement(step, client_index, running),
        }
    }

    /// A statement continues after its caller cancels. Only waits for notifications and changes are
    /// cancelled.
    fn cancel(&mut self, _: &mut Step, call: CallId) -> bool {
        let mut listeners = self.clients.iter_mut().map(|client| &mut client.listener);
        listeners.any(|listener| listener.take_if(|listener| listener.0 == call).is_some())
            || self.engine.get_mut().stream.cancel_read(call)
    }

    fn list_timeouts(&self, note: &mut dyn FnMut(Duration)) {
        self.timeouts.iter().copied().for_each(note);
    }

    fn describe(&self) -> ModelDescription {
        ModelDescription { assumptions: self.list_assumptions(), ..ModelDescription::default() }
    }

    fn measure(&self, now: Time, measures: &mut Measures) {
        let engine = self.engine.borrow();
        let open = self.clients.iter().map(|client| &client.session.txn);
        let open = open.chain(engine.prepared.iter().map(|prepared| &prepared.2));
        let duration = match open.filter_map(|txn| txn.locked_at).min() {
            Some(since) => Quantity::Unbounded(engine.max_lock_duration.max(now - since)),
            None if engine.max_lock_duration.is_zero() => return,
            None => Quantity::Duration(engine.max_lock_duration),
        };
        measures.record_max("time under lock", duration);
    }
}
