//! The state of one session.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use bytes::BytesMut;
use crashpoint_core::value::SqlError;
use crashpoint_sql::{Database, Params, Statement};
use pgwire::messages::data::DataRow;
use pgwire::messages::response::TransactionStatus as Status;

use crate::api::postgres::catalogs::CatalogQuery;
use crate::api::postgres::origin::StatementOrigin;
use crate::api::{Db, lock};

/// Why a frontend message failed.
pub(super) enum SessionError {
    Sql(SqlError),
    /// The connection is lost.
    Disconnected,
}

pub(super) type SessionResult<T = ()> = Result<T, SessionError>;

impl From<SqlError> for SessionError {
    fn from(error: SqlError) -> Self {
        Self::Sql(error)
    }
}

#[derive(Clone)]
pub(super) enum Prepared {
    Statement(Arc<Statement>),
    Catalog(CatalogQuery),
    Empty,
}

pub(super) struct Portal {
    pub prepared: Prepared,
    pub params: Params,
    pub formats: Vec<i16>,
    /// The remaining rows and the command tag, once the portal has been executed.
    pub result: Option<(VecDeque<DataRow>, String)>,
}

pub(super) struct Session {
    pub db: Db,
    pub origin: Arc<Mutex<StatementOrigin>>,
    pub status: Status,
    pub statements: BTreeMap<Option<String>, Prepared>,
    pub portals: BTreeMap<Option<String>, Portal>,
    /// After an error, messages are skipped up to the next `Sync`.
    pub is_skipping: bool,
    /// Whether any message has arrived since the last `ReadyForQuery`.
    pub is_busy: bool,
    /// Whether an error raised outside of the model has aborted the transaction.
    pub is_aborted: bool,
    /// Whether the open transaction has no `BEGIN` from the client. It then ends at the next
    /// `Sync`, at the end of a simple query, or at an error.
    pub is_implicit: bool,
    /// The number of notifications forwarded, or `None` before the first `LISTEN`.
    pub notification_count: Option<usize>,
    pub output: BytesMut,
}

impl Session {
    pub(super) fn with_model<T>(&self, read: impl FnOnce(&Database) -> T) -> SessionResult<T> {
        let source = lock(&self.origin).source;
        let result = self.db.cx.enter(|run| {
            let result = run.engine.state().get_model(self.db.database).map(read);
            run.validate(source, result)
        });
        result.flatten().ok_or(SessionError::Disconnected)
    }

    pub(super) fn find_statement(&self, name: &Option<String>) -> SessionResult<Prepared> {
        let make_error = || SqlError::new("26000", "the prepared statement does not exist");
        Ok(self.statements.get(name).ok_or_else(make_error)?.clone())
    }

    pub(super) fn find_portal(&mut self, name: &Option<String>) -> SessionResult<&mut Portal> {
        Ok(self
            .portals
            .get_mut(name)
            .ok_or_else(|| SqlError::new("34000", "the portal does not exist"))?)
    }
}
