//! Executes schema statements, and updates the stored rows to match.

use std::sync::Arc;

use crashpoint_core::fail;
use crashpoint_core::value::error::SqlError;
use crashpoint_core::value::{Row, Value};

use super::context::Context;
use super::outcome::ExecResult;
use crate::catalog::TriggerAction;
use crate::engine::{Block, TriggerEvent, UndoRecord};
use crate::parse::Definition;
use crate::plan::TABLE_ROW_SLOT;
use crate::schema;
use crate::schema::DataChange;
use crate::statement::Schema;

impl Context<'_> {
    /// Never waits, because no other transaction is open.
    pub(super) fn execute_definition(&mut self, definition: &Definition) -> ExecResult {
        match definition {
            Definition::Nothing => return Ok(()),
            Definition::Analyze(names) => return self.analyze_tables(names),
            _ => {}
        }
        if definition.is_concurrent() && self.session.block == Block::Open {
            fail!("25001", "CREATE INDEX CONCURRENTLY cannot run inside a transaction block");
        }
        if self.session.txn.read_only {
            fail!("25006", "cannot change the schema in a read-only transaction");
        }
        let (catalog, data_changes) =
            schema::apply_definition(self.catalog, definition, self.session.settings.search_path)?;
        let engine = &mut *self.engine;
        self.session.txn.log.push(UndoRecord::Defined(Box::new((
            Arc::clone(&engine.schema),
            engine.store.clone(),
        ))));
        engine.store.tables.resize_with(catalog.tables.len(), Default::default);
        engine.sequences.resize_with(catalog.sequences.len(), Default::default);
        engine.schema_count += 1;
        engine.schema_writer = Some(self.session.txn.id);
        let schema = Arc::new(Schema::new(catalog, engine.schema_count));
        engine.schema = Arc::clone(&schema);
        let mut cx = Context {
            engine,
            session: self.session,
            step: self.step,
            progress: self.progress,
            catalog: &schema.catalog,
        };
        data_changes.into_iter().try_for_each(|change| cx.apply_data_change(change))
    }

    fn apply_data_change(&mut self, change: DataChange) -> ExecResult {
        let snapshot = self.engine.take_snapshot(&mut self.session.txn);
        let versions = |cx: &Self, table: usize| -> Vec<_> {
            cx.engine.store.tables[table]
                .versions
                .iter()
                .map(|(id, v)| (*id, v.row.clone(), v.deleted.is_none()))
                .collect()
        };
        match change {
            DataChange::Restart { sequence, at } => {
                self.session
                    .txn
                    .log
                    .push(UndoRecord::Restarted(sequence, self.engine.sequences[sequence]));
                let declared = self.catalog.sequences[sequence].as_ref();
                declared
                    .map(|declared| self.engine.sequences[sequence].set(declared, at, false))
                    .transpose()?;
            }
            DataChange::DropStorage(table) => self.engine.store.tables[table] = Default::default(),
            DataChange::Truncate(table) => {
                for (id, ..) in versions(self, table).into_iter().filter(|version| version.2) {
                    self.engine.store.get_mut(table, id).deleted = Some(snapshot.stamp());
                    let position = self.engine.stream.next_position();
                    self.session.txn.log.push(UndoRecord::Wrote {
                        table,
                        old: Some(id),
                        new: None,
                        position,
                    });
                }
            }
            DataChange::Fill { table, column, value } => {
                for (id, row, is_live) in versions(self, table) {
                    let mut values = row.to_vec();
                    values.resize(self.catalog.table(table).columns.len(), Value::Null);
                    let mut exec = self.create_executor(None, &[], snapshot);
                    exec.set_row(TABLE_ROW_SLOT, Row::from(&values[..]));
                    values[column] = if is_live {
                        exec.eval(value.as_ref().map_err(SqlError::clone)?)?
                    } else {
                        Value::Null
                    };
                    drop(exec);
                    self.engine.store.get_mut(table, id).row = values.into();
                }
            }
            DataChange::Reindex(table) => {
                self.engine.store.tables[table].entries.clear();
                for (id, row, is_live) in versions(self, table) {
                    self.engine.store.get_mut(table, id).keys.clear();
                    if is_live {
                        self.create_executor(None, &[], snapshot)
                            .insert_index_entries(table, id, &row)?;
                    }
                }
            }
            DataChange::Verify { table, check, violation } => {
                for (_, row, _) in versions(self, table).into_iter().filter(|version| version.2) {
                    let mut exec = self.create_executor(None, &[], snapshot);
                    exec.set_row(TABLE_ROW_SLOT, row);
                    if exec.eval(&check)?.as_bool() == Some(false) {
                        return Err(violation.into());
                    }
                }
            }
            DataChange::VerifyParents { table, columns } => {
                let triggers = self.catalog.table(table).triggers.iter().enumerate();
                for (trigger, _) in triggers.filter(|(_, trigger)| {
                    trigger.columns == columns
                        && matches!(trigger.action, TriggerAction::RequireParent { .. })
                }) {
                    versions(self, table).into_iter().try_for_each(|(id, ..)| {
                        self.fire_trigger(TriggerEvent { table, trigger, old: None, new: Some(id) })
                    })?;
                }
            }
        }
        Ok(())
    }
}
