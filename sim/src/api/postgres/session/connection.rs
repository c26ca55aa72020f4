//! Reads a connection's messages and dispatches them.

use std::sync::{Arc, Mutex};

use bytes::BytesMut;
use crashpoint_core::name;
use crashpoint_core::value::SqlError;
use crashpoint_sql::{Reply, Request, wire};
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::CloseComplete;
use pgwire::messages::response::{NotificationResponse, TransactionStatus as Status};
use pgwire::messages::startup::{Authentication, ParameterStatus};
use pgwire::messages::{DecodeContext, PgWireFrontendMessage as Frontend};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::framing::{is_sync_next, skip_message};
use super::state::{Portal, Prepared, Session, SessionError, SessionResult};
use crate::api::postgres::catalogs::OID;
use crate::api::postgres::origin::StatementOrigin;
use crate::api::waiting::ConnectionGuard;
use crate::api::{Db, lock};

const SERVER_PARAMETERS: [(&str, &str); 4] = [
    ("server_version", "15.0"),
    ("client_encoding", "UTF8"),
    ("integer_datetimes", "on"),
    ("TimeZone", "UTC"),
];

/// Serves one connection until either end closes it, or a fault breaks it.
pub(crate) async fn serve_connection(
    db: Db,
    mut stream: DuplexStream,
    origin: Arc<Mutex<StatementOrigin>>,
) {
    let db = db.with_new_connection(false);
    let _guard = ConnectionGuard { cx: db.cx, id: db.connection };
    let (statements, portals, output) = Default::default();
    let mut session = Session {
        db,
        origin,
        status: Status::Idle,
        statements,
        portals,
        is_skipping: false,
        is_busy: false,
        is_aborted: false,
        is_implicit: false,
        notification_count: None,
        output,
    };
    let (mut input, mut context) = (BytesMut::new(), DecodeContext::default());
    (context.awaiting_frontend_ssl, context.awaiting_frontend_startup) = (false, true);
    loop {
        // How an `Execute` outside of a transaction runs depends on the messages after it.
        let is_deferred = session.status == Status::Idle
            && input.first() == Some(&b'E')
            && is_sync_next(skip_message(&input).unwrap_or_default()).is_none();
        let decoded = if is_deferred { Ok(None) } else { Frontend::decode(&mut input, &context) };
        let result = match decoded {
            Ok(Some(message)) => {
                context.awaiting_frontend_startup = false;
                session.handle_message(message, &input).await
            }
            Ok(None) if stream.write_all_buf(&mut session.output).await.is_ok() => {
                let read = async {
                    stream.read_buf(&mut input).await.ok().filter(|size| *size > 0).map(drop)
                };
                db.cx
                    .race(read, session.forward_notification())
                    .await
                    .ok_or(SessionError::Disconnected)
            }
            _ => Err(SessionError::Disconnected),
        };
        if session.report_failure(result).await.is_err() {
            return;
        }
        // A response is flushed without waiting for the statements pipelined after it.
        if !session.is_busy && stream.write_all_buf(&mut session.output).await.is_err() {
            return;
        }
    }
}

impl Session {
    /// `input` holds the bytes that have arrived after `message`.
    async fn handle_message(&mut self, message: Frontend, input: &[u8]) -> SessionResult {
        let is_first = !std::mem::replace(&mut self.is_busy, true);
        match message {
            Frontend::Terminate(_) => return Err(SessionError::Disconnected),
            Frontend::Sync(_) if is_first => self.ping().await.map(|()| self.send_ready())?,
            Frontend::Sync(_) => {
                let result = self.end_implicit_transaction("COMMIT").await;
                self.report_failure(result).await?;
                self.send_ready();
            }
            Frontend::Flush(_) => {}
            _ if self.is_skipping => {}
            Frontend::Startup(_) => {
                self.send_message(Authentication::Ok);
                for (name, value) in SERVER_PARAMETERS {
                    self.send_message(ParameterStatus::new(name.to_owned(), value.to_owned()));
                }
                self.send_ready();
            }
            Frontend::Query(query) => {
                let result = self.execute_simple_query(&query.query).await;
                self.report_failure(result).await?;
                self.send_ready();
            }
            Frontend::Parse(parse) => self.handle_parse(parse).await?,
            Frontend::Bind(bind) => self.handle_bind(bind)?,
            Frontend::Execute(execute) => {
                self.handle_execute(execute, is_sync_next(input) == Some(true)).await?
            }
            Frontend::Describe(describe) if describe.target_type == b'S' => {
                let prepared = self.find_statement(&describe.name)?;
                self.send_message(ParameterDescription::new(match &prepared {
                    Prepared::Statement(statement) => {
                        statement.parameters().iter().map(|ty| wire::get_oid(*ty)).collect()
                    }
                    Prepared::Catalog(_) => vec![OID],
                    Prepared::Empty => Vec::new(),
                }));
                self.send_row_description(&prepared, &[]);
            }
            Frontend::Describe(describe) => {
                let Portal { prepared, formats, .. } = self.find_portal(&describe.name)?;
                let (prepared, formats) = (prepared.clone(), formats.clone());
                self.send_row_description(&prepared, &formats);
            }
            Frontend::Close(close) => {
                match close.target_type {
                    b'S' => drop(self.statements.remove(&close.name)),
                    _ => drop(self.portals.remove(&close.name)),
                }
                self.send_message(CloseComplete::new());
            }
            _ => return Err(SqlError::unsupported("COPY, or cancelling a statement").into()),
        }
        Ok(())
    }

    /// If `result` is an error, rolls back an implicit transaction and sends the error. Fails only
    /// if the connection is lost.
    async fn report_failure(&mut self, result: SessionResult) -> SessionResult {
        let Err(SessionError::Sql(error)) = result else { return result };
        if !error.is_unsupported() {
            self.end_implicit_transaction("ROLLBACK").await?;
        }
        self.send_error(&error);
        self.is_skipping = true;
        Ok(())
    }

    /// Forwards the next notification to the client. Returns `None` if the connection is lost
    /// first.
    async fn forward_notification(&mut self) -> Option<()> {
        let Some(seen) = self.notification_count else { return std::future::pending().await };
        let source = lock(&self.origin).source;
        let call =
            self.db.send_request_at(source, name!("notification"), Request::Notification { seen });
        let Reply::Notification { channel, payload } = call.await.ok()? else {
            unreachable!("the reply variant matches the request")
        };
        self.notification_count = Some(seen + 1);
        self.send_message(NotificationResponse::new(0, channel.into(), payload.into()));
        Some(())
    }
}
