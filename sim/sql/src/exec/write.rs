//! Runs `INSERT`, `UPDATE` and `DELETE`.

use crashpoint_core::fail;
use crashpoint_core::value::Row;
use crashpoint_core::value::error::{ErrorObjects, SqlError};

use super::context::Executor;
use super::eval::Values;
use super::outcome::{ExecResult, StatementResult};
use super::progress::Effect;
use super::rows::concurrent_update_error;
use crate::catalog::{Generated, Table};
use crate::engine::{VersionId, VersionStamp, get_table_mask};
use crate::parse::Isolation;
use crate::plan::{
    Action, Assignments, Conflict, Expr, LockMode, LockWaitPolicy, RowLock, TABLE_ROW_SLOT, Write,
};

impl Executor<'_, '_> {
    pub(super) fn run_write(&mut self, write: &Write) -> ExecResult<StatementResult> {
        let mut outcome = StatementResult::default();
        let mut report = |exec: &mut Self, written: bool| -> ExecResult {
            outcome.count += u64::from(written);
            if written && !write.returning.is_empty() {
                outcome.rows.push(exec.eval_row(&write.returning)?);
            }
            Ok(())
        };
        self.run_source(&write.source, &mut |exec| {
            let joined =
                exec.save_slots(if write.slots.is_power_of_two() { 0 } else { write.slots });
            match &write.action {
                Action::Insert { rows, conflict } => {
                    rows.iter().try_for_each(|row| {
                        exec.insert_row(write, row, conflict.as_ref())
                            .and_then(|is_written| report(exec, is_written))
                    })?;
                }
                Action::Update(set) => exec
                    .update_or_delete_row(write, Some(set))
                    .and_then(|is_written| report(exec, is_written))?,
                Action::Delete => exec
                    .update_or_delete_row(write, None)
                    .and_then(|is_written| report(exec, is_written))?,
            }
            exec.restore_slots(joined);
            Ok(true)
        })?;
        Ok(outcome)
    }

    /// Computes the generated columns of a row, and checks its not-null and check constraints.
    fn complete_row(&mut self, table: &Table, mut values: Values) -> ExecResult<Row> {
        for (index, column) in
            table.live_columns().filter(|(_, column)| column.generated == Generated::Stored)
        {
            self.set_row(TABLE_ROW_SLOT, Row::from(&values[..]));
            values[index] =
                self.eval(&column.default.clone().expect("a generated column has an expression")?)?;
        }
        if let Some((_, column)) =
            table.live_columns().find(|(index, column)| column.not_null && values[*index].is_null())
        {
            let message = format!(
                "null value in column \"{}\" of relation \"{}\" violates not-null constraint",
                column.name, table.name
            );
            let objects = ErrorObjects::default().with_table(&table.name).with_column(&column.name);
            return Err(SqlError::constraint_violation("23502", message, objects).into());
        }
        let row = Row::from(&values[..]);
        for (name, check) in &table.checks {
            self.set_row(TABLE_ROW_SLOT, row.clone());
            if self.eval(check)?.as_bool() == Some(false) {
                let message = format!(
                    "new row for relation \"{}\" violates check constraint \"{name}\"",
                    table.name
                );
                let objects = ErrorObjects::default().with_constraint(name).with_table(&table.name);
                return Err(SqlError::constraint_violation("23514", message, objects).into());
            }
        }
        Ok(row)
    }

    /// Returns the row in `write.slot` with `set` applied, and the lock mode that the update
    /// requires.
    fn apply_assignments(
        &mut self,
        write: &Write,
        set: &Assignments,
    ) -> ExecResult<(Row, LockMode)> {
        let table = self.cx.catalog.table(write.table);
        let old = self.frame[write.slot].row.clone().expect("there is a row to update");
        let mut values: Values = old.iter().cloned().collect();
        for (index, expr) in set {
            values[*index] = self.eval(expr)?;
        }
        let new = self.complete_row(table, values)?;
        let changes_key =
            (0..new.len()).any(|index| old[index] != new[index] && table.is_key(index));
        Ok((new, if changes_key { LockMode::Update } else { LockMode::NoKeyUpdate }))
    }

    /// Returns the lock mode for an update whose new values are not yet known.
    fn predict_lock_mode(&self, write: &Write, set: &Assignments) -> LockMode {
        let table = self.cx.catalog.table(write.table);
        if set.iter().any(|(index, _)| table.is_key(*index)) {
            LockMode::Update
        } else {
            LockMode::NoKeyUpdate
        }
    }

    /// Updates the row in `write.slot`, or deletes it if `set` is `None`. Returns whether a row was
    /// written.
    fn update_or_delete_row(
        &mut self,
        write: &Write,
        set: Option<&Assignments>,
    ) -> ExecResult<bool> {
        let lock = |mode| RowLock {
            slot: write.slot,
            table: write.table,
            mode,
            wait_policy: LockWaitPolicy::Wait,
        };
        loop {
            let new = set.map(|set| self.apply_assignments(write, set)).transpose()?;
            self.cx.engine.assign_xid(&mut self.cx.session.txn);
            let Some(has_new_version) =
                self.lock_slot(lock(new.as_ref().map_or(LockMode::Update, |new| new.1)))?
            else {
                return Ok(false);
            };
            if !has_new_version {
                self.check_row_in_snapshot(write)?;
                self.write_version(
                    write.table,
                    Some(self.get_version_id(write.slot)),
                    new.as_ref().map(|new| &new.0),
                )?;
                new.into_iter().for_each(|(row, _)| self.set_row(write.slot, row));
                return Ok(true);
            }
            if !self.recheck(&write.source, write.slots)? {
                return Ok(false);
            }
        }
    }

    /// A referential action sees rows outside of its transaction's snapshot, but must not change
    /// them.
    fn check_row_in_snapshot(&self, write: &Write) -> ExecResult {
        match (
            &self.cx.session.txn.snapshot,
            self.cx.engine.store.get(write.table, self.get_version_id(write.slot)).created,
        ) {
            (Some((seen, _)), VersionStamp::Committed(created)) if created > *seen => {
                Err(concurrent_update_error())
            }
            _ => Ok(()),
        }
    }

    fn insert_row(
        &mut self,
        write: &Write,
        exprs: &[Expr],
        conflict: Option<&Conflict>,
    ) -> ExecResult<bool> {
        let row = self
            .eval_all(exprs)
            .and_then(|values| self.complete_row(self.cx.catalog.table(write.table), values))?;
        let existing = match conflict {
            None => None,
            Some(conflict) => match self.cx.replay_effect() {
                Some(effect) => effect.into_version(),
                None => self
                    .find_conflicting_row(write, conflict, &row)
                    .map(|found| self.cx.record_effect(Effect::Version(found)))?
                    .into_version(),
            },
        };
        let Some(existing) = existing else {
            self.write_version(write.table, None, Some(&row))?;
            self.set_row(write.slot, row);
            return Ok(true);
        };
        let Some(upsert) = conflict.and_then(|conflict| conflict.update.as_ref()) else {
            return Ok(false);
        };
        self.load_version(write.slot, write.table, existing);
        self.set_row(upsert.excluded, row);
        Ok(self.are_all_true(&upsert.condition)?
            && self.update_or_delete_row(write, Some(&upsert.set))?)
    }

    /// Returns the row that conflicts with `row` on an arbiter index, and locks it for `DO UPDATE`.
    fn find_conflicting_row(
        &mut self,
        write: &Write,
        conflict: &Conflict,
        row: &Row,
    ) -> ExecResult<Option<VersionId>> {
        self.cx.progress.read_set.add(get_table_mask(write.table));
        // Above read committed, a row that was waited for is not looked up again, even if it was
        // deleted.
        let has_fixed_snapshot = self.cx.session.txn.isolation > Isolation::ReadCommitted;
        let mut found = self.cx.progress.upsert_wait_row.take().filter(|_| has_fixed_snapshot);
        for arbiter in &conflict.arbiters {
            if found.is_none()
                && let Some(key) = self
                    .build_index_key(&self.cx.catalog.table(write.table).indexes[*arbiter], row)?
            {
                found = self.cx.find_key(write.table, *arbiter, &key)?;
            }
        }
        let Some(id) = found else { return Ok(None) };
        let created = self.cx.engine.store.get(write.table, id).created;
        if let Some(upsert) = &conflict.update {
            if created == self.snapshot.stamp() {
                fail!("21000", "ON CONFLICT DO UPDATE command cannot affect row a second time");
            }
            let mode = self.predict_lock_mode(write, &upsert.set);
            self.cx.progress.upsert_wait_row = found;
            self.cx.acquire_row_lock(write.table, id, mode, LockWaitPolicy::Wait)?;
            self.cx.progress.upsert_wait_row = None;
        }
        if has_fixed_snapshot && created.pending_txn().is_none() && !self.snapshot.includes(created)
        {
            return Err(concurrent_update_error());
        }
        Ok(found)
    }
}
