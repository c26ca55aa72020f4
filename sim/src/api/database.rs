//! The SQL client: statements, transactions and dedicated connections.

use std::ops::Deref;
use std::panic::Location;

use crashpoint_core::faults::Point;
use crashpoint_core::{ConnectionId, IncarnationId, Name, name};
use crashpoint_engine::operations::{calls, connections};
use crashpoint_engine::{CallSpec, WaitId};
use crashpoint_sql::{Params, Reply, Request, ToSql};

use super::Row;
use super::permit::Permit;
use super::waiting::{ConnectionGuard, make_call_spec, take_response};
use crate::error::{Error, Result};
use crate::run::{Cx, RunState, Source};
use crate::scenario_error::InvalidCall;

/// A declared database. A node calls it through [`Cx::db`], and an invariant reads it through
/// [`Database::rows`].
#[derive(Clone, Copy, Debug)]
pub struct Database(pub(crate) Name);

/// Runs statements: each on a pooled connection and in a transaction of its own, unless this is
/// the `Db` of a [`Transaction`] or a [`Connection`].
///
/// After [`Error::NoAnswer`] a connection is broken, and its later statements fail too. SQL that
/// the model does not support, or that names a table or column which does not exist, stops the
/// check. The node cannot catch it as an error.
#[derive(Clone, Copy, Debug)]
pub struct Db {
    pub(super) cx: Cx,
    pub(super) database: Name,
    pub(super) connection: Option<ConnectionId>,
    pooled: bool,
}

/// An open transaction. Dropping it rolls it back. If its node crashes, it keeps its locks until
/// the database detects the crash, about ten seconds later.
pub struct Transaction {
    db: Db,
    source: Source,
    has_ended: bool,
    _permit: Option<Permit>,
}

/// A dedicated connection, for session state: `LISTEN`, `SET` and session-level advisory locks.
/// Dropping it closes it.
pub struct Connection {
    db: Db,
    _guard: ConnectionGuard,
    notification_count: usize,
}

/// A message sent by `NOTIFY`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Notification {
    /// The channel that it was sent on.
    pub channel: String,
    /// The payload, which is empty if none was given.
    pub payload: String,
}

impl Cx {
    /// Returns this node's connection pool for `database`.
    pub fn db(self, database: Database) -> Db {
        Db { cx: self, database: database.0, connection: None, pooled: true }
    }
}

impl Db {
    /// Runs a statement, and returns the number of rows that it changed or returned.
    #[track_caller]
    pub fn execute<'a>(
        &self,
        sql: &'a str,
        params: &[&dyn ToSql],
    ) -> impl Future<Output = Result<u64>> + Send + use<'a> {
        let call = self.execute_statement(sql, params);
        async { call.await.map(|(_, count)| count) }
    }

    /// Runs a statement, and returns its rows.
    #[track_caller]
    pub fn query<'a>(
        &self,
        sql: &'a str,
        params: &[&dyn ToSql],
    ) -> impl Future<Output = Result<Vec<Row>>> + Send + use<'a> {
        let call = self.execute_statement(sql, params);
        async { call.await.map(|(rows, _)| rows) }
    }

    /// Runs a statement that returns at most one row. More than one is an error.
    #[track_caller]
    pub fn query_opt<'a>(
        &self,
        sql: &'a str,
        params: &[&dyn ToSql],
    ) -> impl Future<Output = Result<Option<Row>>> + Send + use<'a> {
        let call = self.query(sql, params);
        async {
            let mut rows = call.await?;
            if rows.len() > 1 {
                Err(Error::other("the query returned more than one row"))
            } else {
                Ok(rows.pop())
            }
        }
    }

    /// Runs a statement that returns one row. Any other number is an error.
    #[track_caller]
    pub fn query_one<'a>(
        &self,
        sql: &'a str,
        params: &[&dyn ToSql],
    ) -> impl Future<Output = Result<Row>> + Send + use<'a> {
        let call = self.query_opt(sql, params);
        async { call.await?.ok_or_else(|| Error::other("the query returned no row")) }
    }

    /// Begins a transaction at read committed. For another level, make its first statement
    /// `SET TRANSACTION ISOLATION LEVEL ...`.
    #[track_caller]
    pub fn begin(&self) -> impl Future<Output = Result<Transaction>> + Send + use<> {
        let (db, source) = (*self, Location::caller());
        async move {
            // A nested `BEGIN` would silently continue the outer transaction.
            let is_nested = db.pooled && db.connection.is_some();
            db.cx.enter(|run| {
                run.validate(
                    source,
                    if is_nested { Err(InvalidCall::NestedTransaction) } else { Ok(()) },
                )
            });
            let _permit = db.acquire_permit().await?;
            let db = if db.pooled { db.with_new_connection(true) } else { db };
            let transaction = Transaction { db, source, has_ended: false, _permit };
            db.execute_at(source, "BEGIN", Params::new()).await.map(|_| transaction)
        }
    }

    /// Opens a connection outside of the pool.
    pub fn connect(&self) -> Connection {
        let db = self.with_new_connection(false);
        Connection {
            db,
            _guard: ConnectionGuard { cx: db.cx, id: db.connection },
            notification_count: 0,
        }
    }

    pub(super) fn with_new_connection(self, pooled: bool) -> Self {
        let connection = self
            .cx
            .enter(|run| {
                connections::connect(&mut run.engine, self.cx.incarnation, self.database, true)
            })
            .flatten();
        Self { connection, pooled, ..self }
    }

    #[track_caller]
    fn execute_statement<'a>(
        &self,
        sql: &'a str,
        params: &[&dyn ToSql],
    ) -> impl Future<Output = Result<(Vec<Row>, u64)>> + Send + use<'a> {
        self.execute_at(
            Location::caller(),
            sql,
            params.iter().map(|param| param.to_sql().0).collect(),
        )
    }

    /// Acquires a connection of the pool. Returns `None` if `self` already has a connection.
    async fn acquire_permit(self) -> Result<Option<Permit>> {
        match self.connection {
            Some(_) => Ok(None),
            None => Permit::acquire(self.cx, self.database).await.map(Some),
        }
    }

    async fn execute_at(
        self,
        source: Source,
        sql: &str,
        params: Params,
    ) -> Result<(Vec<Row>, u64)> {
        let _permit = self.acquire_permit().await?;
        let call = self.cx.wait(move |run, incarnation| {
            self.start_statement(run, incarnation, source, sql, params)
        });
        match convert_failure(take_response(call.await?))? {
            Reply::Done(statement, outcome) => {
                Ok((Row::from_rows(&statement.column_names, outcome.rows), outcome.count))
            }
            _ => unreachable!("the reply to `Execute` is `Done` or `Failed`"),
        }
    }

    pub(super) fn start_statement(
        self,
        run: &mut RunState,
        incarnation: IncarnationId,
        source: Source,
        sql: &str,
        params: Params,
    ) -> Option<WaitId> {
        let prepared = run
            .engine
            .state()
            .get_model::<crashpoint_sql::Database>(self.database)
            .map(|model| model.prepare(sql));
        let statement = run.validate(source, prepared)?;
        run.validate(
            source,
            statement
                .error()
                .filter(|error| error.is_programming_error())
                .cloned()
                .map_or(Ok(()), Err),
        )?;
        let spec = self.make_spec(source, statement.operation, statement.table);
        Some(calls::start_call(
            &mut run.engine,
            incarnation,
            spec,
            Box::new(Request::Execute { statement, params, pooled: self.pooled }),
        ))
    }

    fn make_spec(self, source: Source, operation: Name, object: Option<Name>) -> CallSpec {
        let point = Point { callee: self.database, operation, object };
        CallSpec {
            names_object: true,
            connection: self.connection,
            ..make_call_spec(point, source)
        }
    }

    /// Makes a call that is not a statement.
    #[track_caller]
    pub(super) fn send_request(
        self,
        operation: Name,
        request: Request,
    ) -> impl Future<Output = Result<Reply>> + Send {
        self.send_request_at(Location::caller(), operation, request)
    }

    pub(super) fn send_request_at(
        self,
        source: Source,
        operation: Name,
        request: Request,
    ) -> impl Future<Output = Result<Reply>> + Send {
        let spec = self.make_spec(source, operation, None);
        let call = self.cx.wait(move |run, incarnation| {
            Some(calls::start_call(&mut run.engine, incarnation, spec, Box::new(request)))
        });
        async { convert_failure(take_response(call.await?)) }
    }
}

fn convert_failure(reply: Reply) -> Result<Reply> {
    match reply {
        Reply::Failed(error) => Err(Error::Sql {
            code: error.code().unwrap_or_default(),
            message: error.message().to_owned(),
        }),
        reply => Ok(reply),
    }
}

impl Transaction {
    /// Commits. After [`Error::NoAnswer`] the outcome is unknown. As in PostgreSQL, committing a
    /// transaction that an error has aborted rolls it back, and is no error itself.
    #[track_caller]
    pub fn commit(self) -> impl Future<Output = Result> + Send {
        self.end_with(Location::caller(), "COMMIT".into())
    }

    /// Rolls back, and waits for the response.
    #[track_caller]
    pub fn rollback(self) -> impl Future<Output = Result> + Send {
        self.end_with(Location::caller(), "ROLLBACK".into())
    }

    /// The first phase of a two-phase commit. The transaction keeps its locks, through any crash,
    /// until some connection runs `COMMIT PREPARED` or `ROLLBACK PREPARED` with this `id`.
    #[track_caller]
    pub fn prepare(self, id: &str) -> impl Future<Output = Result> + Send + use<> {
        self.end_with(
            Location::caller(),
            format!("PREPARE TRANSACTION '{}'", id.replace('\'', "''")).into(),
        )
    }

    async fn end_with(mut self, source: Source, sql: smol_str::SmolStr) -> Result {
        let result = self.db.execute_at(source, &sql, Params::new()).await;
        self.has_ended = !matches!(result, Err(Error::NoAnswer(_)));
        result.map(drop)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let Self { db, source, has_ended, .. } = *self;
        db.cx.enter(|run| match (db.connection, db.pooled, has_ended) {
            (Some(connection), true, true) => connections::release(&mut run.engine, connection),
            (Some(connection), true, false) => connections::close(&mut run.engine, connection),
            (_, false, false) => db
                .start_statement(run, db.cx.incarnation, source, "ROLLBACK", Params::new())
                .into_iter()
                .for_each(|wait| run.cancel_wait(wait)),
            _ => {}
        });
    }
}

impl Connection {
    /// Waits for the next notification on a channel that this connection listens on. Those that
    /// are sent while it is not listening, or is broken, are lost.
    #[track_caller]
    pub fn notification(&mut self) -> impl Future<Output = Result<Notification>> + Send {
        let call = self.db.send_request(
            name!("notification"),
            Request::Notification { seen: self.notification_count },
        );
        async move {
            let Reply::Notification { channel, payload } = call.await? else {
                unreachable!("the reply variant matches the request")
            };
            self.notification_count += 1;
            Ok(Notification { channel: channel.into(), payload: payload.into() })
        }
    }
}

impl Deref for Transaction {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

impl Deref for Connection {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}
