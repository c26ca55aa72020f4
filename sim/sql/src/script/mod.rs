//! Runs a script of interleaved statements on an empty database.

mod connections;
mod error;
mod reader;

use std::time::Duration;

use connections::assign_connections;
use crashpoint_core::model::{Caller, Model, Step};
use crashpoint_core::{CallId, ConnectionId, IncarnationId, Mistake, Name, Time};
use crashpoint_reports::{SqlScript, SqlStep};
use error::{MAX_CONNECTIONS, MAX_LINE_BYTES, MAX_SCRIPT_BYTES, ScriptError};
use reader::{ScriptStatement, read_statements};
use slotmap::SlotMap;

use super::engine::Engine;
use super::protocol::{Params, Reply, Request};
use super::server::Database;

/// Binding a statement recurses once for each operator of a chain.
const STACK_BYTES: usize = 64 << 20;

/// Runs interleaved SQL on the database model, as `crashpoint sql` does.
///
/// A statement ends at a semicolon, or at the end of a line that holds all of it. A trailing
/// `-- NAME` picks its connection. A statement that must wait finishes when it is released, while
/// later lines go on. With a `seed`, whatever PostgreSQL leaves open is chosen by it: the plan, the
/// order of unsorted rows, and that of waiters that are woken together.
///
/// An error that PostgreSQL would give is the result of its step. SQL that the model does not
/// support, a line for a connection that is still waiting, or a comment that changes the result and
/// could be either a name or prose, is a [`Mistake`].
///
/// ```
/// let script = crashpoint_sql::run_sql(
///     "CREATE TABLE jobs (id int PRIMARY KEY)
///      BEGIN                        -- a
///      INSERT INTO jobs VALUES (1)  -- a
///      INSERT INTO jobs VALUES (1)  -- b
///      COMMIT                       -- a",
///     None,
/// )?;
/// assert!(script.steps[3].waited);
/// assert_eq!(script.steps[3].error.as_deref(), Some("23505"));
/// # Ok::<(), crashpoint_core::Mistake>(())
/// ```
pub fn run_sql(script: &str, seed: Option<u64>) -> Result<SqlScript, Mistake> {
    run_on_large_stack(script, seed).map_err(Mistake::new)
}

fn run_on_large_stack(script: &str, seed: Option<u64>) -> Result<SqlScript, ScriptError> {
    if script.len() > MAX_SCRIPT_BYTES {
        return Err(ScriptError::ScriptTooLarge);
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || run_script(script, seed));
        let thread = thread.map_err(ScriptError::ThreadSpawn)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn run_script(script: &str, seed: Option<u64>) -> Result<SqlScript, ScriptError> {
    if let Some(index) = script.lines().position(|line| line.len() > MAX_LINE_BYTES) {
        return Err(ScriptError::LineTooLong { line: index + 1 });
    }
    let statements = read_statements(script)?;
    if statements.is_empty() {
        return Err(ScriptError::Empty);
    }
    let assignment = assign_connections(&statements)?;
    let result = Runner::new(seed).run(&statements, &assignment.connections)?;
    // A comment that could be either a name or prose is an error only if the choice has an effect.
    if let Some((connections, error)) = assignment.alternative
        && let Ok(alternative) = Runner::new(seed).run(&statements, &connections)
    {
        let is_same = |(step, other): (&SqlStep, SqlStep)| {
            *step == SqlStep { connection: step.connection.clone(), ..other }
        };
        if !result.steps.iter().zip(alternative.steps).all(is_same) {
            return Err(error);
        }
    }
    Ok(result)
}

struct Runner {
    database: Database,
    step: Step,
    connections: SlotMap<ConnectionId, Name>,
    /// The index in `steps` of each unfinished call.
    pending_steps: SlotMap<CallId, usize>,
    steps: Vec<SqlStep>,
}

impl Runner {
    fn new(seed: Option<u64>) -> Self {
        let mut database = Database::new(Engine::default());
        // As in an interactive session, deadlock detection runs for each wait before the next
        // statement.
        database.deadlock_timeout = Duration::ZERO;
        let step = Step { jitter_seed: seed, ..Step::default() };
        Self {
            database,
            step,
            connections: SlotMap::default(),
            pending_steps: SlotMap::default(),
            steps: Vec::new(),
        }
    }

    fn run(
        mut self,
        statements: &[ScriptStatement<'_>],
        connections: &[&str],
    ) -> Result<SqlScript, ScriptError> {
        for (statement, connection) in statements.iter().zip(connections) {
            if let Some(error) = &statement.parse_error {
                return Err(ScriptError::Parse { line: statement.line, error: error.clone() });
            }
            self.send_statement(statement.line, connection, &statement.sql)?;
        }
        self.run_due_events(|runner| !runner.pending_steps.is_empty())?;
        Ok(SqlScript { steps: self.steps })
    }

    fn send_statement(&mut self, line: usize, name: &str, sql: &str) -> Result<(), ScriptError> {
        let known =
            self.connections.iter().find(|(_, known)| known.as_str().eq_ignore_ascii_case(name));
        let connection =
            known.map(|(id, _)| id).unwrap_or_else(|| self.connections.insert(Name::new(name)));
        if self.connections.len() > MAX_CONNECTIONS {
            return Err(ScriptError::TooManyConnections { line });
        }
        let name = self.connections[connection];
        let find_pending_step = |runner: &Self| {
            runner
                .pending_steps
                .values()
                .copied()
                .find(|step| runner.steps[*step].connection == name.as_str())
        };
        // Time advances only if a timeout or the end of a sleep can unblock this connection.
        self.run_due_events(|runner| find_pending_step(runner).is_some())?;
        if let Some(step) = find_pending_step(self) {
            let blocked_line = self.steps[step].line;
            return Err(ScriptError::ConnectionBlocked { line, name, blocked_line });
        }
        let call = self.pending_steps.insert(self.steps.len());
        self.steps.push(SqlStep {
            line,
            connection: name.to_string(),
            sql: sql.to_owned(),
            ..SqlStep::default()
        });
        self.step.now = self.step.now + Duration::from_millis(1);
        let request = Request::Execute {
            statement: self.database.prepare(sql),
            params: Params::new(),
            pooled: false,
        };
        self.database.handle(
            &mut self.step,
            Caller { call, connection: Some(connection), incarnation: IncarnationId(0), name },
            Box::new(request),
        );
        self.collect_responses()?;
        if let Some(step) = self.pending_steps.get(call) {
            self.steps[*step].waited = !self.database.is_sleeping(connection);
        }
        self.run_due_events(|runner| runner.database.is_sleeping(connection))
    }

    /// Processes the events that are due, and advances time while `should_advance_time` returns
    /// true.
    fn run_due_events(
        &mut self,
        should_advance_time: impl Fn(&Self) -> bool,
    ) -> Result<(), ScriptError> {
        while let Some(due) = self
            .database
            .get_deadline()
            .filter(|due| *due <= self.step.now || should_advance_time(self))
        {
            self.step.now = Time::max(self.step.now, due);
            self.database.tick(&mut self.step);
            self.collect_responses()?;
        }
        Ok(())
    }

    fn collect_responses(&mut self) -> Result<(), ScriptError> {
        if let Some((call, reason)) = self.step.unsupported.take() {
            return Err(ScriptError::Unsupported {
                line: self.steps[self.pending_steps[call]].line,
                reason,
            });
        }
        let last_line = self.steps.last().map(|step| step.line);
        for response in self.step.responses.drain(..) {
            let step = &mut self.steps[self
                .pending_steps
                .remove(response.call)
                .expect("each response has a pending call")];
            step.finished_at = last_line;
            match response.message.into_concrete() {
                Reply::Done(statement, outcome) => {
                    let columns = statement.columns();
                    let text = |row: &[_]| {
                        row.iter()
                            .zip(columns)
                            .map(|(value, (_, ty))| {
                                crashpoint_core::value::Value::to_output_text(value, *ty)
                            })
                            .collect()
                    };
                    (step.rows, step.count) =
                        (outcome.rows.iter().map(|row| text(row)).collect(), outcome.count);
                    step.columns = statement
                        .returns_rows()
                        .then(|| columns.iter().map(|column| column.0.to_string()).collect());
                    step.counted = statement.plan().is_some();
                }
                Reply::Failed(error) => {
                    (step.error, step.message) =
                        (error.code().map(str::to_owned), Some(error.message().to_owned()))
                }
                _ => unreachable!("a script sends only `Execute` requests"),
            }
        }
        Ok(())
    }
}
