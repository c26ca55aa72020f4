//! Transaction control: begin, commit, rollback, savepoints and two-phase commit.

use crashpoint_core::model::{ResourceMask, Step};
use crashpoint_core::value::error::Result;
use crashpoint_core::{Time, cells, fail};

use super::resources::{get_activity_mask, get_table_mask};
use super::session::{Block, Session, Txn, UndoRecord};
use super::state::Engine;
use super::store::{Change, Snapshot, TxnId, VersionStamp};
use crate::parse::{Control, Isolation, TransactionModes};

const PREPARED_TABLE: &str = "prepared transactions";

impl Engine {
    /// Starts the implicit transaction of a statement outside of a block. `BEGIN` keeps it open.
    pub(crate) fn begin(&mut self, session: &mut Session, now: Time) {
        self.txn_count += 1;
        session.txn = Txn {
            id: TxnId(self.txn_count),
            isolation: session.settings.isolation,
            read_only: session.settings.read_only,
            started_at: Time::EPOCH + now.0 as i64,
            log: std::mem::take(&mut session.txn.log),
            ..Txn::default()
        };
    }

    /// Returns the snapshot for the next command of `txn`. Above read committed, the first snapshot
    /// is reused.
    pub(crate) fn take_snapshot(&mut self, txn: &mut Txn) -> Snapshot {
        txn.command_count += 1;
        let commits = txn.snapshot.as_ref().map_or(self.commit_count, |fixed| fixed.0);
        let snapshot = Snapshot { commits, txn: txn.id, command: txn.command_count };
        if txn.isolation > Isolation::ReadCommitted && txn.snapshot.is_none() {
            txn.snapshot = Some((commits, self.build_xid_snapshot(txn)));
            self.pin_snapshot(snapshot);
            if txn.isolation == Isolation::Serializable {
                self.ssi.begin(txn.id, txn.read_only);
            }
        }
        snapshot
    }

    pub(crate) fn commit(&mut self, session: &mut Session, step: &mut Step) -> Result<()> {
        self.ssi.prepare(session.txn.id)?;
        for record in &session.txn.log {
            if let UndoRecord::Listen { channel, on } = record {
                session
                    .channels
                    .retain(|known| channel.as_ref().is_some_and(|channel| channel != known));
                session.channels.extend(channel.clone().filter(|_| *on));
            }
        }
        self.finalize_commit(&mut session.txn, step);
        (session.block, session.settings) = (Block::Outside, session.session_settings);
        Ok(())
    }

    fn finalize_commit(&mut self, txn: &mut Txn, step: &mut Step) {
        let wrote = txn
            .log
            .iter()
            .any(|record| matches!(record, UndoRecord::Wrote { .. } | UndoRecord::Defined(_)));
        if wrote {
            self.commit_count += 1;
            if self.changes.iter().any(|change| change.old != change.new) {
                self.unobserved_changes.clear();
                self.changes.clear();
            }
            self.unobserved_changes.append(&mut self.changes);
            step.has_effect = true;
        }
        let (commit, mut notifications) = (self.commit_count, Vec::new());
        for record in txn.log.drain(..) {
            match record {
                UndoRecord::Wrote { table, old, new, position } => {
                    let versions = [old, new];
                    let old = old.and_then(|id| {
                        self.store.mark_dead(commit, table, id);
                        let version = self.store.tables[table].versions.get_mut(&id)?;
                        version.deleted = Some(VersionStamp::Committed(commit));
                        Some(version.row.clone())
                    });
                    let mut root = None;
                    let new = new
                        .and_then(|id| self.store.tables[table].versions.get_mut(&id))
                        .map(|version| {
                            version.created = VersionStamp::Committed(commit);
                            root = Some(version.root);
                            version.row.clone()
                        });
                    step.has_durable_change |= old != new;
                    step.invalidated.add(get_table_mask(table));
                    self.trace_row_change(step, table, [old.as_ref(), new.as_ref()]);
                    self.changes.push(Change { position, table, old, new, versions, root });
                }
                UndoRecord::Notify(channel, payload) => {
                    let notification = (channel, payload);
                    if !notifications.contains(&notification) {
                        notifications.push(notification);
                    }
                    step.has_effect = true;
                }
                UndoRecord::Defined(_) => {
                    (step.has_durable_change, step.invalidated) = (true, ResourceMask::ALL)
                }
                other => self.release_lock(txn.id, other, step),
            }
        }
        self.notifications.append(&mut notifications);
        if wrote {
            self.stream.publish(&self.schema.catalog, &self.changes);
        }
        self.ssi.commit(txn.id);
        self.end_transaction(txn, step);
    }

    /// Releases the lock in `record`, if any, at commit or rollback.
    fn release_lock(&mut self, txn: TxnId, record: UndoRecord, step: &mut Step) {
        match record {
            UndoRecord::Locked(root, _) => self.locks.release_row(root, txn),
            UndoRecord::Advisory { key, shared } => {
                _ = self.locks.release_advisory(key, shared, 0, Some(txn))
            }
            _ => return,
        }
        step.invalidated.add(get_activity_mask());
    }

    fn end_transaction(&mut self, txn: &mut Txn, step: &mut Step) {
        if let Some(xid) = txn.xid.take() {
            self.xids.running.retain(|running| *running != xid);
            self.xids.xmax = self.xids.xmax.max(xid + 1);
            step.invalidated.add(get_activity_mask());
        }
        if let Some(locked_at) = txn.locked_at.take() {
            self.max_lock_duration = self.max_lock_duration.max(step.now - locked_at);
        }
        self.schema_writer.take_if(|schema_writer| *schema_writer == txn.id);
        txn.savepoints.clear();
        self.locks.wake(txn.id);
        self.unpin_snapshot(txn.id);
    }

    /// Undoes the undo log records after the first `log_length`.
    fn undo(&mut self, session: &mut Session, log_length: usize, step: &mut Step) {
        let id = session.txn.id;
        for record in session.txn.log.split_off(log_length).into_iter().rev() {
            match record {
                UndoRecord::Wrote { table, old, new, .. } => {
                    new.into_iter().for_each(|new| self.store.remove(table, new));
                    if let Some(old) = old {
                        let version = self.store.get_mut(table, old);
                        (version.deleted, version.next) = (None, None);
                    }
                }
                UndoRecord::Locked(root, Some(weaker)) => {
                    self.locks.lock_row(root, root, id, weaker)
                }
                UndoRecord::Set(before) => {
                    (session.settings, session.session_settings, session.txn.read_only) = *before
                }
                UndoRecord::Restarted(sequence, before) => self.sequences[sequence] = before,
                UndoRecord::Defined(before) => (self.schema, self.store) = *before,
                other => self.release_lock(id, other, step),
            }
        }
        self.ssi.undo(id, log_length);
        self.locks.wake(id);
    }

    pub(crate) fn roll_back(&mut self, session: &mut Session, step: &mut Step) {
        self.undo(session, 0, step);
        self.ssi.abort(session.txn.id);
        self.end_transaction(&mut session.txn, step);
        session.block = Block::Outside;
    }

    /// Handles a statement error: immediately rolls back to the last savepoint, or the whole
    /// transaction.
    pub(crate) fn abort(&mut self, session: &mut Session, step: &mut Step) {
        let block = session.block;
        match session.txn.savepoints.last() {
            Some((_, log_length)) => self.undo(session, *log_length, step),
            None => self.roll_back(session, step),
        }
        session.block = if block == Block::Outside { block } else { Block::Failed };
    }

    /// Executes a control statement. The caller performs the commit that may follow.
    pub(crate) fn execute_control(
        &mut self,
        session: &mut Session,
        control: &Control,
        step: &mut Step,
    ) -> Result<()> {
        let outside = session.block == Block::Outside;
        let savepoint = |session: &Session, name| match session
            .txn
            .savepoints
            .iter()
            .rposition(|known| known.0 == name)
        {
            Some(index) => Ok(index),
            None => fail!("3B001", "savepoint \"{name}\" does not exist"),
        };
        match control {
            Control::Commit | Control::Prepare(_) if session.block == Block::Failed => {
                self.roll_back(session, step)
            }
            Control::Rollback => self.roll_back(session, step),
            Control::Commit => {}
            Control::Begin(modes) => {
                session.block = Block::Open;
                set_modes(session, *modes)?;
            }
            Control::SetTransaction(modes) => set_modes(session, *modes)?,
            Control::Savepoint(_) | Control::Release(_) | Control::RollbackTo(_) if outside => {
                fail!("25P01", "savepoints can only be used in transaction blocks")
            }
            Control::Savepoint(name) => {
                session.txn.savepoints.push((name.clone(), session.txn.log.len()))
            }
            Control::Release(name) => {
                session.txn.savepoints.truncate(savepoint(session, name.as_str())?)
            }
            Control::RollbackTo(name) => {
                let index = savepoint(session, name.as_str())?;
                session.txn.savepoints.truncate(index + 1);
                self.undo(session, session.txn.savepoints[index].1, step);
                session.block = Block::Open;
            }
            Control::Prepare(_) if outside => {}
            Control::Prepare(name) => self.prepare(session, name, step)?,
            Control::FinishPrepared { .. } if !outside => {
                fail!("25001", "a prepared transaction cannot be ended inside a transaction block")
            }
            Control::FinishPrepared { id, commit } => self.finish_prepared(id, *commit, step)?,
            Control::SetDefaults(TransactionModes { isolation, read_only }) => {
                session.require_dedicated_connection("SET SESSION CHARACTERISTICS")?;
                session.log_settings();
                for settings in [&mut session.settings, &mut session.session_settings] {
                    settings.isolation = isolation.unwrap_or(settings.isolation);
                    settings.read_only = read_only.unwrap_or(settings.read_only);
                }
            }
            Control::Set { name, value, local } => session.set(name, value.as_deref(), *local)?,
            Control::Listen { channel, on } => {
                session.require_dedicated_connection("LISTEN")?;
                session.txn.log.push(UndoRecord::Listen { channel: channel.clone(), on: *on });
            }
            Control::Notify { channel, payload } => session.txn.notify(channel, payload)?,
        }
        Ok(())
    }

    fn prepare(&mut self, session: &mut Session, name: &str, step: &mut Step) -> Result<()> {
        self.ssi.prepare(session.txn.id)?;
        if session
            .txn
            .log
            .iter()
            .any(|record| matches!(record, UndoRecord::Notify(..) | UndoRecord::Listen { .. }))
        {
            fail!(
                "0A000",
                "cannot PREPARE a transaction that has executed LISTEN, UNLISTEN, or NOTIFY"
            );
        }
        if self.prepared.iter().any(|known| known.0 == name) {
            fail!("42710", "transaction identifier \"{name}\" is already in use");
        }
        self.assign_xid(&mut session.txn);
        let mut txn = std::mem::take(&mut session.txn);
        txn.log.retain(|record| !matches!(record, UndoRecord::Set(_)));
        self.locks.detach_from_session(txn.id);
        self.unpin_snapshot(txn.id);
        step.record_edit(PREPARED_TABLE, &["gid"], || [None, cells![name]]);
        self.prepared.push((name.into(), Time::EPOCH + step.now.0 as i64, txn));
        (session.block, session.settings) = (Block::Outside, session.session_settings);
        (step.has_effect, step.has_durable_change) = (true, true);
        step.invalidated.add(get_activity_mask());
        Ok(())
    }

    fn finish_prepared(&mut self, name: &str, commit: bool, step: &mut Step) -> Result<()> {
        let Some(index) = self.prepared.iter().position(|known| known.0 == name) else {
            fail!("42704", "prepared transaction with identifier \"{name}\" does not exist");
        };
        step.record_edit(PREPARED_TABLE, &["gid"], || [cells![name], None]);
        let mut detached_session =
            Session { txn: self.prepared.remove(index).2, ..Session::default() };
        if commit {
            self.finalize_commit(&mut detached_session.txn, step)
        } else {
            self.roll_back(&mut detached_session, step)
        }
        (step.has_effect, step.has_durable_change) = (true, true);
        Ok(())
    }
}

fn set_modes(
    session: &mut Session,
    TransactionModes { isolation, read_only }: TransactionModes,
) -> Result<()> {
    let txn = &session.txn;
    let has_started = txn.command_count > 0 || !txn.savepoints.is_empty();
    if has_started
        && (isolation.is_some_and(|level| level != txn.isolation)
            || txn.read_only && read_only == Some(false))
    {
        fail!("25001", "the modes of a transaction must be set before any query");
    }
    if read_only.is_some() {
        session.log_settings();
    }
    let txn = &mut session.txn;
    (txn.isolation, txn.read_only) =
        (isolation.unwrap_or(txn.isolation), read_only.unwrap_or(txn.read_only));
    Ok(())
}

impl Txn {
    pub(crate) fn notify(&mut self, channel: &str, payload: &str) -> Result<()> {
        if !(1..64).contains(&channel.len()) || payload.len() >= 8_000 {
            fail!(
                "22023",
                "a channel's name must have 1 to 63 bytes, and a payload fewer than 8000"
            );
        }
        self.log.push(UndoRecord::Notify(channel.into(), payload.into()));
        Ok(())
    }
}
