//! Row versions, and the indexes over them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crashpoint_core::value::{Row, Value};
use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct TxnId(pub u32);

/// Versions are numbered in write order, which models their physical order in a heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct VersionId(pub u32);

pub(crate) type Key = SmallVec<[Value; 1]>;

#[derive(Clone, Default)]
pub(crate) struct Store {
    pub tables: Vec<Heap>,
    versions: u32,
    /// An estimate of the total bytes ever written.
    pub written_bytes: usize,
    /// Dead versions, in the order of the commits that deleted them.
    dead_versions: VecDeque<(u64, usize, VersionId)>,
}

#[derive(Clone, Default)]
pub(crate) struct Heap {
    pub versions: BTreeMap<VersionId, Version>,
    /// The entries of all of the table's indexes, as (index, key, version).
    pub entries: BTreeSet<(usize, Key, VersionId)>,
    /// The number of rows that the last `ANALYZE` or `VACUUM` counted.
    pub analyzed_row_count: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct Version {
    pub row: Row,
    /// The row's first version. Locks are taken on it.
    pub root: VersionId,
    pub created: VersionStamp,
    pub deleted: Option<VersionStamp>,
    /// The version that replaced it, if it was updated.
    pub next: Option<VersionId>,
    /// Whether it was deleted under the strongest lock mode: by a `DELETE`, or by an update that
    /// may change its key.
    pub is_key_changed: bool,
    /// Its index entries, as (index, key).
    pub keys: SmallVec<[(usize, Key); 1]>,
}

/// The transaction that created or deleted a version. A rollback removes its stamps, so there is no
/// aborted state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum VersionStamp {
    Pending { txn: TxnId, command: u32 },
    Committed(u64),
}

/// An MVCC snapshot: sees the first `commits` commits, and the commands of `txn` before `command`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Snapshot {
    pub commits: u64,
    pub txn: TxnId,
    pub command: u32,
}

impl VersionStamp {
    /// Returns the transaction if it has not committed.
    pub(crate) fn pending_txn(self) -> Option<TxnId> {
        if let Self::Pending { txn, .. } = self { Some(txn) } else { None }
    }
}

impl Snapshot {
    pub(crate) fn includes(&self, stamp: VersionStamp) -> bool {
        match stamp {
            VersionStamp::Committed(commit) => commit <= self.commits,
            VersionStamp::Pending { txn, command } => txn == self.txn && command < self.command,
        }
    }

    pub(crate) fn is_visible(&self, version: &Version) -> bool {
        self.includes(version.created)
            && !version.deleted.is_some_and(|deleted| self.includes(deleted))
    }

    pub(crate) fn stamp(&self) -> VersionStamp {
        VersionStamp::Pending { txn: self.txn, command: self.command }
    }
}

impl Store {
    pub(crate) fn get(&self, table: usize, id: VersionId) -> &Version {
        &self.tables[table].versions[&id]
    }

    pub(crate) fn get_mut(&mut self, table: usize, id: VersionId) -> &mut Version {
        self.tables[table].versions.get_mut(&id).expect("a referenced version is not pruned")
    }

    /// Adds a version without index entries. It belongs to the row `root`, or to a new row if that
    /// is `None`.
    pub(crate) fn add(
        &mut self,
        table: usize,
        row: Row,
        created: VersionStamp,
        root: Option<VersionId>,
    ) -> VersionId {
        self.versions += 1;
        let id = VersionId(self.versions);
        let version = Version {
            row,
            root: root.unwrap_or(id),
            created,
            deleted: None,
            next: None,
            is_key_changed: false,
            keys: SmallVec::new(),
        };
        self.tables[table].versions.insert(id, version);
        id
    }

    pub(crate) fn add_index_entry(&mut self, table: usize, id: VersionId, index: usize, key: Key) {
        self.tables[table].entries.insert((index, key.clone(), id));
        self.get_mut(table, id).keys.push((index, key));
    }

    /// Returns the versions, including dead ones, that have `key` in `index`.
    pub(crate) fn find_by_key(
        &self,
        table: usize,
        index: usize,
        key: &Key,
    ) -> impl Iterator<Item = (VersionId, &Version)> {
        let heap = &self.tables[table];
        let entries = heap.entries.range((index, key.clone(), VersionId(0))..);
        entries
            .take_while(move |entry| entry.0 == index && entry.1 == *key)
            .map(|entry| (entry.2, &heap.versions[&entry.2]))
    }

    pub(crate) fn remove(&mut self, table: usize, id: VersionId) {
        let heap = &mut self.tables[table];
        for (index, key) in heap.versions.remove(&id).into_iter().flat_map(|version| version.keys) {
            heap.entries.remove(&(index, key, id));
        }
    }

    pub(crate) fn mark_dead(&mut self, commit: u64, table: usize, id: VersionId) {
        self.dead_versions.push_back((commit, table, id));
    }

    /// Removes the versions that were deleted by the first `commits` commits.
    pub(crate) fn prune(&mut self, commits: u64) {
        while let Some((_, table, id)) =
            self.dead_versions.pop_front_if(|(deleted, ..)| *deleted <= commits)
        {
            self.remove(table, id);
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Change {
    /// The change stream position, assigned at the write and not at the commit.
    pub position: u64,
    pub table: usize,
    pub old: Option<Row>,
    pub new: Option<Row>,
    /// The versions of `old` and `new`.
    pub versions: [Option<VersionId>; 2],
    /// The first version of the row, unless it was deleted.
    pub root: Option<VersionId>,
}
