//! The change stream: committed transactions in commit order, read through named replication slots.

use std::hash::Hash;
use std::sync::Arc;

use crashpoint_core::value::error::{Result, SqlError};
use crashpoint_core::value::{Row, Value};
use crashpoint_core::{CallId, ConnectionId, Digest, Name, fail};
use smol_str::SmolStr;

use super::store::Change;
use crate::catalog::{Catalog, Table};

#[derive(Clone, Default)]
pub(crate) struct ChangeStream {
    slots: Vec<ReplicationSlot>,
    /// The last position assigned to a write or a commit.
    position: u64,
}

#[derive(Clone)]
struct ReplicationSlot {
    name: Name,
    tables: Vec<usize>,
    log: Vec<Arc<CommittedTransaction>>,
    confirmed: u64,
    /// The active reader, and the position after which it reads next.
    reader: Option<(ConnectionId, u64)>,
    waiting: Option<CallId>,
}

/// A committed transaction, as a replication slot delivers it.
#[derive(Debug)]
pub struct CommittedTransaction {
    /// The position in the change stream.
    pub position: u64,
    /// The changes to the slot's tables, in write order.
    pub changes: Vec<DecodedChange>,
}

/// One inserted, updated or deleted row.
#[derive(Debug)]
pub struct DecodedChange {
    /// The position in the change stream.
    pub position: u64,
    /// The table name.
    pub table: Name,
    /// The column names.
    pub columns: Arc<[SmolStr]>,
    /// The replica identity of the old row, if it is needed to identify the row.
    pub old: Option<Row>,
    /// The new row, or `None` for a delete.
    pub new: Option<Row>,
}

impl CommittedTransaction {
    pub(crate) fn digest(&self, digest: &mut Digest) {
        self.position.hash(digest);
        for DecodedChange { position, table, columns: _, old, new } in &self.changes {
            (position, table, old.is_some(), new.is_some()).hash(digest);
            old.iter().chain(new).flat_map(|row| row.iter()).for_each(|value| value.digest(digest));
        }
    }
}

fn decode(table: &Table, change: &Change) -> DecodedChange {
    let primary = table
        .indexes
        .iter()
        .find(|index| index.primary)
        .and_then(|index| index.get_unique_columns());
    let key: Vec<usize> = primary.into_iter().flatten().collect();
    let project_row = |row: &Row, is_full: bool| -> Row {
        let value =
            |(index, _)| row.get(index).filter(|_| is_full || key.contains(&index)).cloned();
        table.live_columns().map(value).map(Value::from).collect()
    };
    // The old row serves as the replica identity, so it is included only if the new row does not
    // provide that.
    let needs_old_row = |old: &&Row| {
        table.full_identity
            || change.new.as_ref().is_none_or(|new| key.iter().any(|i| old[*i] != new[*i]))
    };
    DecodedChange {
        position: change.position,
        table: table.label,
        columns: table.live_columns().map(|(_, column)| column.name.clone()).collect(),
        old: change
            .old
            .as_ref()
            .filter(needs_old_row)
            .map(|old| project_row(old, table.full_identity)),
        new: change.new.as_ref().map(|new| project_row(new, true)),
    }
}

impl ChangeStream {
    pub(crate) fn add_slot(&mut self, name: Name, tables: Vec<usize>) {
        self.slots.push(ReplicationSlot {
            name,
            tables,
            log: Vec::new(),
            confirmed: 0,
            reader: None,
            waiting: None,
        });
    }

    pub(crate) fn publishes(&self, table: usize) -> bool {
        self.slots.iter().any(|slot| slot.tables.contains(&table))
    }

    pub(crate) fn next_position(&mut self) -> u64 {
        self.position += 1;
        self.position
    }

    pub(crate) fn publish(&mut self, catalog: &Catalog, changes: &[Change]) {
        let position = self.next_position();
        for slot in &mut self.slots {
            let published = changes.iter().filter(|change| slot.tables.contains(&change.table));
            let changes: Vec<_> = published
                .filter_map(|change| Some(decode(catalog.tables[change.table].as_ref()?, change)))
                .collect();
            if !changes.is_empty() {
                slot.log.push(Arc::new(CommittedTransaction { position, changes }));
            }
        }
    }

    /// Attaches `connection` to the slot `name`. A new reader starts at the later of `from` and the
    /// confirmed position.
    fn attach(
        &mut self,
        name: Name,
        connection: ConnectionId,
        from: u64,
    ) -> Result<&mut ReplicationSlot> {
        let slot = self.slots.iter_mut().find(|slot| slot.name == name);
        let slot = slot.ok_or_else(|| {
            SqlError::unsupported_with_message(format!("no change stream `{name}` was declared"))
        })?;
        if slot.reader.get_or_insert((connection, from.max(slot.confirmed))).0 != connection {
            fail!("55006", "replication slot \"{name}\" is active for another process");
        }
        Ok(slot)
    }

    pub(crate) fn read(
        &mut self,
        name: Name,
        connection: ConnectionId,
        from: u64,
        call: CallId,
    ) -> Result<()> {
        self.attach(name, connection, from).map(|slot| slot.waiting = Some(call))
    }

    /// Returns whether the confirmed position advanced. It never decreases.
    pub(crate) fn confirm(
        &mut self,
        name: Name,
        connection: ConnectionId,
        from: u64,
        position: u64,
    ) -> Result<bool> {
        let slot = self.attach(name, connection, from)?;
        let before = slot.confirmed;
        slot.confirmed = before.max(position);
        Ok(position > before)
    }

    /// Records that `connection` has consumed the stream up to `position`.
    pub(crate) fn advance(&mut self, connection: ConnectionId, position: u64) {
        let readers = self.slots.iter_mut().filter_map(|slot| slot.reader.as_mut());
        readers
            .filter(|reader| reader.0 == connection)
            .for_each(|reader| reader.1 = reader.1.max(position));
    }

    /// Returns the next transaction for each waiting reader that has one.
    pub(crate) fn take_deliveries(
        &mut self,
    ) -> impl Iterator<Item = (CallId, Arc<CommittedTransaction>)> {
        self.slots.iter_mut().filter_map(|slot| {
            let (_, after) = slot.reader?;
            let next =
                slot.log.get(slot.log.partition_point(|committed| committed.position <= after))?;
            Some((slot.waiting.take()?, Arc::clone(next)))
        })
    }

    pub(crate) fn cancel_read(&mut self, call: CallId) -> bool {
        self.slots.iter_mut().any(|slot| slot.waiting.take_if(|waiting| *waiting == call).is_some())
    }

    pub(crate) fn detach(&mut self, connection: ConnectionId) {
        for slot in self
            .slots
            .iter_mut()
            .filter(|slot| slot.reader.is_some_and(|reader| reader.0 == connection))
        {
            (slot.reader, slot.waiting) = (None, None);
        }
    }

    /// The confirmed position is persisted only at checkpoints. Without `jitter_seed`, no
    /// checkpoint has occurred.
    pub(crate) fn crash(&mut self, jitter_seed: Option<u64>) {
        for slot in &mut self.slots {
            let saved = jitter_seed.map_or(0, |jitter_seed| {
                Digest::of(&(jitter_seed, slot.confirmed)) % (slot.confirmed + 1)
            });
            (slot.confirmed, slot.reader, slot.waiting) = (saved, None, None);
        }
    }
}
