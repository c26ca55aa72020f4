//! Row operations: locking, writing versions and inserting index entries.

use crashpoint_core::fail;
use crashpoint_core::value::error::{ErrorObjects, SqlError};
use crashpoint_core::value::{Row, Value};

use super::context::{Context, Executor, SlotRow};
use super::outcome::{ExecResult, Interrupt};
use super::progress::Effect;
use crate::catalog::Index;
use crate::engine::{Key, UndoRecord, VersionId, VersionStamp, WaitTarget, get_activity_mask};
use crate::parse::Isolation;
use crate::plan::{LockMode, LockWaitPolicy, RowLock, Select, Slot, TABLE_ROW_SLOT};

pub(super) fn concurrent_update_error() -> Interrupt {
    SqlError::new("40001", "could not serialize access due to concurrent update").into()
}

impl Context<'_> {
    /// Locks the row of the version `id`. Returns the version to continue with, which is newer if
    /// another transaction updated the row, or `None` to skip the row.
    pub(super) fn acquire_row_lock(
        &mut self,
        table: usize,
        mut id: VersionId,
        mode: LockMode,
        wait_policy: LockWaitPolicy,
    ) -> ExecResult<Option<VersionId>> {
        let (store, txn, visible_id) = (&self.engine.store, &self.session.txn, id);
        let root = store.get(table, id).root;
        let wait_target = |holder| WaitTarget::Row { holder, root, mode };
        loop {
            let version = store.get(table, id);
            match version.deleted {
                Some(deleted) if deleted.pending_txn() == Some(txn.id) => return Ok(None),
                Some(VersionStamp::Committed(_)) => {
                    // `FOR KEY SHARE` accepts an old version if no committed update has changed the
                    // key.
                    let mut later = std::iter::successors(Some(version), |version| {
                        Some(store.get(table, version.next?))
                    });
                    if mode == LockMode::KeyShare
                        && !later.any(|v| {
                            v.is_key_changed
                                && matches!(v.deleted, Some(VersionStamp::Committed(_)))
                        })
                    {
                        break;
                    }
                    if txn.isolation > Isolation::ReadCommitted {
                        // Wait for the holders of a key share lock on the old version before
                        // reporting the conflict.
                        let key_share_holder =
                            self.engine.locks.find_earlier_holder(root, id, txn.id);
                        return match key_share_holder.filter(|_| mode == LockMode::Update) {
                            Some(key_share_holder) => self.apply_wait_policy(
                                table,
                                wait_target(key_share_holder),
                                wait_policy,
                            ),
                            None => Err(concurrent_update_error()),
                        };
                    }
                    let Some(next) = version.next else { return Ok(None) };
                    id = next;
                }
                _ => break,
            }
        }
        let version = store.get(table, id);
        // While following the update chain, a statement waits for any writer regardless of lock
        // mode.
        let writer =
            version.deleted.and_then(VersionStamp::pending_txn).filter(|_| id != visible_id);
        if let Some(writer) = writer {
            return self.apply_wait_policy(table, wait_target(writer), wait_policy);
        }
        let locks = &self.engine.locks;
        let holder = locks.find_row_blocker(root, txn.id, mode);
        if let Some(holder) = holder.or_else(|| locks.find_queue_blocker(root, txn.id, mode)) {
            // `FOR KEY SHARE` does not conflict with an update that keeps the key. It then locks
            // the later versions, where it waits regardless of `wait_policy`.
            let follows =
                mode == LockMode::KeyShare && version.deleted.is_some() && !version.is_key_changed;
            return self.apply_wait_policy(
                table,
                wait_target(holder),
                if follows { LockWaitPolicy::Wait } else { wait_policy },
            );
        }
        let held = self.engine.locks.get_row_mode(root, txn.id);
        if held < Some(mode) {
            self.engine.assign_xid(&mut self.session.txn);
            self.engine.locks.lock_row(root, id, self.session.txn.id, mode);
            self.session.txn.log.push(UndoRecord::Locked(root, held));
        }
        Ok(Some(id))
    }

    fn apply_wait_policy(
        &mut self,
        table: usize,
        wait_target: WaitTarget,
        wait_policy: LockWaitPolicy,
    ) -> ExecResult<Option<VersionId>> {
        self.progress.read_set.add(get_activity_mask());
        match wait_policy {
            LockWaitPolicy::Wait => Err(Interrupt::Wait(wait_target)),
            LockWaitPolicy::Skip => Ok(None),
            LockWaitPolicy::Fail => fail!(
                "55P03",
                "could not obtain lock on row in relation \"{}\"",
                self.catalog.table(table).name
            ),
        }
    }

    /// Returns the live version that has `key` in a unique index. Waits for any other transaction
    /// with an uncommitted insert or delete of `key`.
    pub(super) fn find_key(
        &self,
        table: usize,
        index: usize,
        key: &Key,
    ) -> ExecResult<Option<VersionId>> {
        if self.catalog.table(table).indexes[index].nulls_distinct && key.iter().any(Value::is_null)
        {
            return Ok(None);
        }
        for (id, version) in self.engine.store.find_by_key(table, index, key) {
            let pending_writers = [Some(version.created), version.deleted]
                .into_iter()
                .filter_map(|stamp| stamp?.pending_txn());
            match { pending_writers }.find(|txn| *txn != self.session.txn.id) {
                Some(other) => return Err(Interrupt::Wait(WaitTarget::Txn(other))),
                None if version.deleted.is_none() => return Ok(Some(id)),
                None => {}
            }
        }
        Ok(None)
    }
}

impl Executor<'_, '_> {
    pub(super) fn get_version_id(&self, slot: Slot) -> VersionId {
        self.frame[slot].version.expect("the slot holds a table's row")
    }

    pub(super) fn load_version(&mut self, slot: Slot, table: usize, id: VersionId) {
        self.frame[slot] = SlotRow {
            row: Some(self.cx.engine.store.get(table, id).row.clone()),
            version: Some(id),
        };
    }

    /// Locks the row in `slot` and loads its newest version. Returns whether the version changed,
    /// or `None` to skip the row.
    pub(super) fn lock_slot(
        &mut self,
        RowLock { slot, table, mode, wait_policy }: RowLock,
    ) -> ExecResult<Option<bool>> {
        let visible_id = self.get_version_id(slot);
        let locked = self
            .cx
            .run_once(|cx| {
                cx.acquire_row_lock(table, visible_id, mode, wait_policy).map(Effect::Version)
            })?
            .into_version();
        locked
            .filter(|locked| *locked != visible_id)
            .into_iter()
            .for_each(|newer| self.load_version(slot, table, newer));
        Ok(locked.map(|locked| locked != visible_id))
    }

    /// A locking clause that has waited for an update also waits for the holder of the new version,
    /// even if it must then fail.
    fn lock_following_updates(&mut self, lock: RowLock) -> ExecResult<Option<bool>> {
        let (visible_id, locked) = (self.get_version_id(lock.slot), self.lock_slot(lock));
        let (root, mode) = (self.cx.engine.store.get(lock.table, visible_id).root, lock.mode);
        match locked {
            Err(Interrupt::Wait(_)) => self.cx.progress.lock_wait_row = Some(visible_id),
            Err(_) if self.cx.progress.lock_wait_row == Some(visible_id) => {
                let holder =
                    self.cx.engine.locks.find_row_blocker(root, self.cx.session.txn.id, mode);
                if let Some(holder) = holder {
                    return Err(Interrupt::Wait(WaitTarget::Row { holder, root, mode }));
                }
            }
            _ => {}
        }
        locked
    }

    /// Applies the locking clauses of `select` to the current row. Returns whether the row still
    /// matches.
    pub(super) fn lock_rows(&mut self, select: &Select) -> ExecResult<bool> {
        let mut has_new_version = false;
        for lock in &select.locks {
            let Some(newer) = self.lock_following_updates(*lock)? else { return Ok(false) };
            has_new_version |= newer;
        }
        Ok(!has_new_version || self.recheck(&select.source, select.slots)?)
    }

    /// Returns the key of `row` in `index`, or `None` if a partial index excludes the row.
    pub(super) fn build_index_key(&mut self, index: &Index, row: &Row) -> ExecResult<Option<Key>> {
        self.set_row(TABLE_ROW_SLOT, row.clone());
        if !self.are_all_true(&index.predicate)? {
            return Ok(None);
        }
        index.keys.iter().map(|key| self.eval(key)).collect::<ExecResult<_>>().map(Some)
    }

    /// Replaces the locked version `old` with `new`. Inserts if `old` is `None`, and deletes if
    /// `new` is `None`.
    pub(super) fn write_version(
        &mut self,
        table: usize,
        old: Option<VersionId>,
        new: Option<&Row>,
    ) -> ExecResult<Option<VersionId>> {
        let (stamp, declared) = (self.snapshot.stamp(), self.cx.catalog.table(table));
        let identified =
            || declared.full_identity || declared.indexes.iter().any(|index| index.primary);
        if old.is_some() && self.cx.engine.stream.publishes(table) && !identified() {
            fail!(
                "55000",
                "cannot change table \"{}\", which is published and has no replica identity",
                declared.name
            );
        }
        let write = |cx: &mut Context<'_>| {
            new.into_iter().try_for_each(|row| cx.count_written(row))?;
            let (engine, txn) = (&mut *cx.engine, &mut cx.session.txn);
            engine.ssi.record_write(txn.id, table, txn.log.len())?;
            engine.assign_xid(txn);
            let root = old.map(|old| engine.store.get(table, old).root);
            let id = new.map(|row| engine.store.add(table, row.clone(), stamp, root));
            if let (Some(old), Some(root)) = (old, root) {
                let version = engine.store.get_mut(table, old);
                (version.deleted, version.next) = (Some(stamp), id);
                version.is_key_changed =
                    engine.locks.get_row_mode(root, txn.id) == Some(LockMode::Update);
            }
            txn.log.push(UndoRecord::Wrote {
                table,
                old,
                new: id,
                position: engine.stream.next_position(),
            });
            cx.step.has_effect = true;
            Ok(Effect::Version(id))
        };
        let id = self.cx.run_once(write)?.into_version();
        if let (Some(id), Some(row)) = (id, new) {
            self.insert_index_entries(table, id, row)?;
        }
        self.queue_triggers(table, old, id)?;
        Ok(id)
    }

    /// Inserts the version `id` into each index in order. A wait keeps the earlier entries, which
    /// can block other transactions, so a resumed call skips them.
    pub(super) fn insert_index_entries(
        &mut self,
        table: usize,
        id: VersionId,
        row: &Row,
    ) -> ExecResult {
        for (index_id, index) in self.cx.catalog.table(table).indexes.iter().enumerate() {
            if self.cx.engine.store.get(table, id).keys.iter().any(|key| key.0 == index_id) {
                continue;
            }
            let Some(key) = self.build_index_key(index, row)? else { continue };
            let is_live = self.cx.engine.store.get(table, id).deleted.is_none();
            let is_duplicate =
                index.unique && is_live && self.cx.find_key(table, index_id, &key)?.is_some();
            self.cx.engine.ssi.check_not_doomed(self.cx.session.txn.id)?;
            if is_duplicate {
                let message =
                    format!("duplicate key value violates unique constraint \"{}\"", index.name);
                let objects = ErrorObjects::default().with_constraint(&index.name);
                return Err(SqlError::constraint_violation("23505", message, objects).into());
            }
            self.cx.engine.store.add_index_entry(table, id, index_id, key);
        }
        Ok(())
    }
}
