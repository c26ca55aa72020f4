//! Executes statements on the model, and tracks the transaction status.

use std::collections::VecDeque;

use bytes::BytesMut;
use crashpoint_core::value::SqlError;
use crashpoint_sql::{Params, Reply, Statement, split_statements, wire};
use pgwire::messages::data::DataRow;
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, TransactionStatus as Status,
};

use super::framing::is_binary;
use super::state::{Prepared, Session, SessionError, SessionResult};
use crate::api::lock;
use crate::api::postgres::origin::StatementOrigin;
use crate::api::waiting::take_response;

impl Session {
    /// Executes `sql` on the model. Returns its rows and its command tag.
    pub(super) async fn execute_statement(
        &mut self,
        sql: &str,
        params: Params,
        formats: &[i16],
    ) -> SessionResult<(VecDeque<DataRow>, String)> {
        let (db, StatementOrigin { task_context, source }) = (self.db, *lock(&self.origin));
        let operation = self.with_model(|model| model.prepare(sql).operation)?.as_str();
        let sql = match operation {
            "savepoint" | "release" | "rollback-to" if self.is_implicit => {
                let message = "savepoints can only be used in transaction blocks";
                return Err(SqlError::new("25P01", message).into());
            }
            "commit" | "prepare" if self.is_aborted => "ROLLBACK",
            "rollback" | "rollback-to" => sql,
            _ if self.is_aborted => return Err(SqlError::transaction_aborted().into()),
            _ => sql,
        };
        self.is_aborted = false;
        let call = db.cx.wait(move |run, incarnation| {
            let saved_context = std::mem::replace(&mut run.engine.context, task_context);
            let wait = db.start_statement(run, incarnation, source, sql, params);
            run.engine.context = saved_context;
            wait
        });
        let reply = take_response(call.await.map_err(|_| SessionError::Disconnected)?);
        let previous_status = self.status;
        self.status = match (operation, &reply, previous_status) {
            ("commit" | "rollback" | "prepare", ..) => Status::Idle,
            (_, Reply::Failed(_), Status::Idle) => Status::Idle,
            (_, Reply::Failed(_), _) => Status::Error,
            ("begin" | "rollback-to", ..) => Status::Transaction,
            _ => previous_status,
        };
        // A `BEGIN` makes the transaction explicit, with the statements before it.
        let is_explicit = operation == "begin" && self.status == Status::Transaction;
        self.is_implicit &= self.status != Status::Idle && !is_explicit;
        let (statement, outcome) = match reply {
            Reply::Done(statement, outcome) => (statement, outcome),
            Reply::Failed(error) => return Err(error.into()),
            _ => unreachable!("the reply to `Execute` is `Done` or `Failed`"),
        };
        let tag = match operation {
            "insert" => format!("INSERT 0 {}", outcome.count),
            "select" | "update" | "delete" => {
                format!("{} {}", operation.to_uppercase(), outcome.count)
            }
            "commit" if previous_status == Status::Error => "ROLLBACK".to_owned(),
            _ => operation.to_uppercase(),
        };
        if operation == "listen" {
            self.notification_count.get_or_insert(0);
        }
        let mut rows = VecDeque::new();
        for row in &outcome.rows {
            let mut data = BytesMut::new();
            for (index, (value, (_, ty))) in row.iter().zip(statement.columns()).enumerate() {
                wire::encode(value, *ty, is_binary(formats, index), &mut data)?;
            }
            rows.push_back(DataRow::new(data, row.len() as i16));
        }
        Ok((rows, tag))
    }

    /// The statements of a simple query are one transaction, unless they include transaction control.
    pub(super) async fn execute_simple_query(&mut self, script: &str) -> SessionResult {
        let statements = split_statements(script)?;
        if statements.is_empty() {
            self.ping().await?;
            self.send_message(EmptyQueryResponse::new());
        }
        for sql in &statements {
            let statement = self.with_model(|model| model.prepare(sql))?;
            if statements.len() > 1 {
                self.begin_implicit_transaction(&statement).await?;
            }
            let (rows, tag) = self.execute_statement(sql, Params::new(), &[]).await?;
            if statement.returns_rows() {
                self.send_row_description(&Prepared::Statement(statement), &[]);
            }
            rows.into_iter().for_each(|row| self.send_message(row));
            self.send_message(CommandComplete::new(tag));
        }
        self.end_implicit_transaction("COMMIT").await
    }

    /// Clients send an empty message to see whether the connection is alive.
    pub(super) async fn ping(&mut self) -> SessionResult {
        match self.execute_statement("SELECT 1", Params::new(), &[]).await {
            Err(SessionError::Disconnected) => Err(SessionError::Disconnected),
            _ => Ok(()),
        }
    }

    /// Opens a transaction for `statement` and those that follow it, unless one is open.
    pub(super) async fn begin_implicit_transaction(
        &mut self,
        statement: &Statement,
    ) -> SessionResult {
        let is_boundary = ["begin", "commit", "rollback"].contains(&statement.operation.as_str());
        if self.status == Status::Idle && !is_boundary {
            self.execute_statement("BEGIN", Params::new(), &[]).await?;
            self.is_implicit = true;
        }
        Ok(())
    }

    /// Runs `command`, which is `COMMIT` or `ROLLBACK`, if an implicit transaction is open.
    pub(super) async fn end_implicit_transaction(&mut self, command: &str) -> SessionResult {
        if self.is_implicit {
            self.execute_statement(command, Params::new(), &[]).await?;
        }
        Ok(())
    }
}
