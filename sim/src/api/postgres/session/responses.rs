//! Writes backend messages to the output buffer.

use crashpoint_core::value::SqlError;
use crashpoint_sql::wire;
use pgwire::messages::Message;
use pgwire::messages::data::{FieldDescription, NoData, RowDescription};
use pgwire::messages::response::{ErrorResponse, ReadyForQuery, TransactionStatus as Status};

use super::framing::is_binary;
use super::state::{Prepared, Session};
use crate::api::lock;

impl Session {
    pub(super) fn send_message(&mut self, message: impl Message) {
        message.encode(&mut self.output).expect("a message fits in memory");
    }

    /// Sends an `ErrorResponse`. An unsupported feature stops the check instead, so that a node
    /// cannot catch it.
    pub(super) fn send_error(&mut self, error: &SqlError) {
        if self.status == Status::Transaction {
            (self.status, self.is_aborted) = (Status::Error, true);
        }
        let (source, code) = (lock(&self.origin).source, error.code().ok_or_else(|| error.clone()));
        if let Some(code) = self.db.cx.enter(|run| run.validate(source, code)).flatten() {
            let fields = [(b'S', "ERROR"), (b'V', "ERROR"), (b'C', code), (b'M', error.message())];
            let fields = fields
                .into_iter()
                .chain(error.list_object_fields())
                .map(|(key, text)| (key, text.to_owned()));
            self.send_message(ErrorResponse::new(fields.collect()));
        }
    }

    pub(super) fn send_ready(&mut self) {
        if self.status == Status::Idle {
            self.portals.clear();
        }
        (self.is_skipping, self.is_busy) = (false, false);
        self.send_message(ReadyForQuery::new(self.status));
    }

    pub(super) fn send_row_description(&mut self, prepared: &Prepared, formats: &[i16]) {
        let columns: Vec<_> = match prepared {
            Prepared::Statement(statement) if statement.returns_rows() => statement
                .columns()
                .iter()
                .map(|(name, ty)| (name.as_str(), wire::get_oid(*ty)))
                .collect(),
            Prepared::Catalog(catalog_query) => {
                catalog_query.get_column_oids().iter().map(|oid| ("", *oid)).collect()
            }
            _ => return self.send_message(NoData::new()),
        };
        let make_field = |(index, (name, oid)): (usize, (&str, u32))| {
            FieldDescription::new(
                name.to_owned(),
                0,
                0,
                oid,
                -1,
                -1,
                is_binary(formats, index).into(),
            )
        };
        self.send_message(RowDescription::new(
            columns.into_iter().enumerate().map(make_field).collect(),
        ));
    }
}
