//! The `Parse`, `Bind` and `Execute` messages of the extended query protocol.

use crashpoint_sql::{Database, Params, add_parameter_casts, split_statements, wire};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Execute, Parse, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::framing::is_binary;
use super::state::{Portal, Prepared, Session, SessionResult};
use crate::api::postgres::catalogs::CatalogQuery;

impl Session {
    pub(super) async fn handle_parse(
        &mut self,
        Parse { name, mut query, type_oids, .. }: Parse,
    ) -> SessionResult {
        if type_oids.iter().any(|oid| *oid != 0) {
            let get_type_names = |model: &Database| {
                let get_name =
                    |oid: &u32| (*oid != 0).then(|| model.get_type_name(*oid)).transpose();
                type_oids.iter().map(get_name).collect::<Result<Vec<_>, _>>()
            };
            query = add_parameter_casts(&query, &self.with_model(get_type_names)??)?;
        }
        let prepared = match CatalogQuery::recognize(&query) {
            Some(catalog_query) => Prepared::Catalog(catalog_query),
            None => match self.with_model(|model| model.prepare(&query))? {
                statement if statement.error().is_none() => Prepared::Statement(statement),
                _ if split_statements(&query)?.is_empty() => Prepared::Empty,
                // The model must execute the statement, because its error aborts a transaction.
                _ => return self.execute_statement(&query, Params::new(), &[]).await.map(drop),
            },
        };
        self.statements.insert(name, prepared);
        self.send_message(ParseComplete::new());
        Ok(())
    }

    pub(super) fn handle_bind(&mut self, bind: Bind) -> SessionResult {
        let (prepared, formats) =
            (self.find_statement(&bind.statement_name)?, bind.result_column_format_codes);
        let (mut params, mut result) = (Params::new(), None);
        match &prepared {
            Prepared::Statement(statement) => {
                for (index, (bytes, ty)) in
                    bind.parameters.iter().zip(statement.parameters()).enumerate()
                {
                    let binary = is_binary(&bind.parameter_format_codes, index);
                    params.push(wire::decode(bytes.as_deref(), *ty, binary)?);
                }
            }
            Prepared::Catalog(catalog_query) => {
                let oid = bind.parameters.iter().flatten().find_map(|bytes| bytes.first_chunk());
                let info =
                    self.with_model(|model| model.get_enum_info(u32::from_be_bytes(*oid?)))?;
                let rows = info.map(|info| catalog_query.make_rows(&info)).unwrap_or_default();
                let tag = format!("SELECT {}", rows.len());
                result = Some((rows.into(), tag));
            }
            Prepared::Empty => {}
        }
        self.portals.insert(bind.portal_name, Portal { prepared, params, formats, result });
        self.send_message(BindComplete::new());
        Ok(())
    }

    /// A portal runs to completion at its first `Execute`. The statements up to a `Sync` are one
    /// transaction, so one that `is_last` before the `Sync` needs no `BEGIN`.
    pub(super) async fn handle_execute(
        &mut self,
        Execute { name, max_rows, .. }: Execute,
        is_last: bool,
    ) -> SessionResult {
        let portal = self.find_portal(&name)?;
        let (mut rows, tag) = match (portal.result.take(), portal.prepared.clone()) {
            (Some(result), _) => result,
            (None, Prepared::Statement(statement)) => {
                let (params, formats) =
                    (std::mem::take(&mut portal.params), portal.formats.clone());
                if !is_last && !statement.rejects_transaction_block() {
                    self.begin_implicit_transaction(&statement).await?;
                }
                self.execute_statement(&statement.text, params, &formats).await?
            }
            (None, _) => {
                self.send_message(EmptyQueryResponse::new());
                return Ok(());
            }
        };
        let limit =
            usize::try_from(max_rows).ok().filter(|max_count| (1..=rows.len()).contains(max_count));
        rows.drain(..limit.unwrap_or(rows.len())).for_each(|row| self.send_message(row));
        match limit {
            Some(_) => self.send_message(PortalSuspended::new()),
            None => self.send_message(CommandComplete::new(tag.clone())),
        }
        self.find_portal(&name)?.result = Some((rows, tag));
        Ok(())
    }
}
