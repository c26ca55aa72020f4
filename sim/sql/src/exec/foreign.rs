//! Enforces foreign keys as PostgreSQL does: with internal queries at the end of a statement, which
//! lock and wait like any other query.

use crashpoint_core::unsupported;
use crashpoint_core::value::Value;
use crashpoint_core::value::error::SqlError;

use super::context::{Context, Executor};
use super::outcome::{ExecResult, StatementResult};
use super::progress::Effect;
use crate::catalog::{ForeignKeyTrigger, Operation, TriggerAction};
use crate::engine::{Snapshot, TriggerEvent, UndoRecord, VersionId};

/// Each level of a cascade uses stack space.
const MAX_CASCADE_DEPTH: u32 = 500;

impl Executor<'_, '_> {
    pub(super) fn queue_triggers(
        &mut self,
        table: usize,
        old: Option<VersionId>,
        new: Option<VersionId>,
    ) -> ExecResult {
        let operation = match (old, new) {
            (None, _) => Operation::Insert,
            (_, None) => Operation::Delete,
            _ => Operation::Update,
        };
        let triggers = self.cx.catalog.table(table).triggers.iter().enumerate();
        for (trigger_index, trigger) in
            triggers.filter(|(_, trigger)| trigger.operation == operation)
        {
            if let (Some(old), Some(new)) = (old, new) {
                let (old, new) =
                    (self.cx.engine.store.get(table, old), self.cx.engine.store.get(table, new));
                // The pending check of a version that this transaction wrote is skipped once it is
                // deleted, so its successor must be checked.
                let unchecked = matches!(trigger.action, TriggerAction::RequireParent { .. })
                    && old.created.pending_txn().is_some();
                if !unchecked
                    && trigger.columns.iter().all(|column| old.row[*column] == new.row[*column])
                {
                    continue;
                }
            }
            let event = TriggerEvent { table, trigger: trigger_index, old, new };
            if trigger.deferred {
                self.cx.run_once(|cx| {
                    cx.session.txn.log.push(UndoRecord::Deferred(event));
                    Ok(Effect::Done)
                })?;
            } else {
                self.events.push(event);
            }
        }
        Ok(())
    }
}

impl Context<'_> {
    pub(super) fn fire_deferred_triggers(&mut self) -> ExecResult {
        for trigger_index in 0..self.session.txn.log.len() {
            if let UndoRecord::Deferred(event) = self.session.txn.log[trigger_index] {
                if self.engine.schema_writer.is_some() {
                    unsupported!(
                        "a deferred foreign key check in a transaction that changes the schema"
                    );
                }
                self.fire_trigger(event)?;
            }
        }
        Ok(())
    }

    pub(super) fn fire_trigger(
        &mut self,
        TriggerEvent { table, trigger, old, new }: TriggerEvent,
    ) -> ExecResult {
        let ForeignKeyTrigger { columns, violation, action: task, .. } =
            &self.catalog.table(table).triggers[trigger];
        let key = |id: Option<VersionId>| -> Vec<Value> {
            let row = id.map(|id| &self.engine.store.get(table, id).row);
            row.iter().flat_map(|row| columns.iter().map(|column| row[*column].clone())).collect()
        };
        let (old_key, new_key) = (key(old), key(new));
        let violated = match task {
            TriggerAction::RequireParent { query, match_full } => {
                let find_live_version = |cx: &mut Self| {
                    Ok(Effect::Version(
                        new.filter(|id| cx.engine.store.get(table, *id).deleted.is_none()),
                    ))
                };
                match new_key.iter().filter(|part| part.is_null()).count() {
                    _ if self.run_once(find_live_version)?.into_version().is_none() => false,
                    0 => self.run_nested(query, &new_key, false)?.count == 0,
                    nulls => *match_full && nulls < new_key.len(),
                }
            }
            _ if old_key.iter().any(Value::is_null) => false,
            TriggerAction::RequireNoChild { query, replaced } => {
                let replacement = replaced
                    .as_ref()
                    .map(|replaced| self.run_nested(replaced, &old_key, true))
                    .transpose()?;
                replacement.is_none_or(|found| found.count == 0)
                    && self.run_nested(query, &old_key, true)?.count > 0
            }
            TriggerAction::RunStatement(statement) => {
                self.run_nested(statement, &[old_key, new_key].concat(), true).map(|_| false)?
            }
        };
        if violated {
            return Err(violation.clone().into());
        }
        Ok(())
    }

    /// Runs `sql` as the transaction's next command. With `latest`, it sees every commit at any
    /// isolation level.
    pub(super) fn run_nested(
        &mut self,
        sql: &str,
        params: &[Value],
        latest: bool,
    ) -> ExecResult<StatementResult> {
        let statement = self.engine.schema.prepare(sql);
        let plan = statement
            .plan()
            .ok_or_else(|| statement.error().cloned().unwrap_or(SqlError::unsupported(sql)))?;
        let snapshot = self.run_once(|cx| {
            let snapshot = cx.engine.take_snapshot(&mut cx.session.txn);
            cx.progress.snapshot.get_or_insert(snapshot);
            Ok(Effect::Snapshot(if latest {
                Snapshot { commits: cx.engine.commit_count, ..snapshot }
            } else {
                snapshot
            }))
        })?;
        if self.progress.depth == MAX_CASCADE_DEPTH {
            unsupported!("a cascade through more than {MAX_CASCADE_DEPTH} rows in a chain");
        }
        self.progress.depth += 1;
        let outcome = self.run(plan, params, snapshot.into_snapshot());
        self.progress.depth -= 1;
        outcome
    }
}
