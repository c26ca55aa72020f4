//! The state that all sessions share.

use std::sync::Arc;
use std::time::Duration;

use crashpoint_core::model::Step;
use crashpoint_core::value::{Row, Value, XidSnapshot};
use smol_str::SmolStr;

use super::locks::LockManager;
use super::sequences::SequenceState;
use super::serializable::SsiTracker;
use super::session::Txn;
use super::store::{Change, Snapshot, Store, TxnId};
use super::stream::ChangeStream;
use crate::statement::Schema;

#[derive(Clone, Default)]
pub(crate) struct Engine {
    pub schema: Arc<Schema>,
    /// The number of schema versions created so far.
    pub schema_count: u32,
    /// The transaction with an uncommitted schema change.
    pub schema_writer: Option<TxnId>,
    pub store: Store,
    pub sequences: Vec<SequenceState>,
    pub locks: LockManager,
    pub ssi: SsiTracker,
    pub stream: ChangeStream,
    /// The number of committed transactions that wrote.
    pub commit_count: u64,
    /// The changes of the last such transaction, in order.
    pub changes: Vec<Change>,
    /// The changes of the commits just before that one which replaced rows with equal rows. No invariant
    /// is evaluated after such a commit.
    pub unobserved_changes: Vec<Change>,
    /// Committed notifications that are not yet delivered, as (channel, payload).
    pub notifications: Vec<(SmolStr, SmolStr)>,
    /// Prepared transactions, each with its identifier and prepare time.
    pub prepared: Vec<(SmolStr, i64, Txn)>,
    /// The number of random values generated so far.
    pub random_count: u64,
    /// The longest time that a finished transaction held locks.
    pub max_lock_duration: Duration,
    pub(super) txn_count: u32,
    pub(super) xids: XidAllocator,
    /// The snapshots that outlive a step, whose row versions must not be pruned.
    pinned_snapshots: Vec<(TxnId, u64)>,
}

/// Allocates transaction ids, which are assigned at a transaction's first write.
#[derive(Clone)]
pub(super) struct XidAllocator {
    next: i64,
    /// One more than the highest id that has ended.
    pub(super) xmax: i64,
    /// In ascending order.
    pub(super) running: Vec<i64>,
}

impl Default for XidAllocator {
    fn default() -> Self {
        Self { next: 1_000, xmax: 1_000, running: Vec::new() }
    }
}

impl Engine {
    pub(crate) fn assign_xid(&mut self, txn: &mut Txn) -> i64 {
        *txn.xid.get_or_insert_with(|| {
            self.xids.running.push(self.xids.next);
            self.xids.next += 1;
            self.xids.next - 1
        })
    }

    /// Records the old and new values of a row in the trace.
    pub(crate) fn trace_row_change(&self, step: &mut Step, table: usize, rows: [Option<&Row>; 2]) {
        let Some(Some(table)) =
            self.schema.catalog.tables.get(table).filter(|_| step.trace_enabled)
        else {
            return;
        };
        let live_columns =
            || table.columns.iter().enumerate().filter(|(_, column)| !column.dropped);
        let cell = |value: Option<&Value>| {
            value.filter(|value| !value.is_null()).map_or("NULL".to_owned(), Value::to_string)
        };
        let cells = |row: &Row| live_columns().map(|(index, _)| cell(row.get(index))).collect();
        let columns: Vec<_> = live_columns().map(|(_, column)| column.name.as_str()).collect();
        step.record_edit(table.label, &columns, || rows.map(|row| row.map(cells)));
    }

    fn xmin(&self) -> i64 {
        self.xids.running.first().map_or(self.xids.xmax, |first| self.xids.xmax.min(*first))
    }

    /// Returns the current value of `pg_current_snapshot`.
    pub(crate) fn build_xid_snapshot(&self, txn: &Txn) -> Value {
        let xmax = self.xids.xmax;
        let running =
            self.xids.running.iter().copied().filter(|xid| *xid < xmax && Some(*xid) != txn.xid);
        Value::Snapshot(Arc::new(XidSnapshot {
            xmin: self.xmin(),
            xmax,
            running: running.collect(),
        }))
    }

    /// Retains the versions that `snapshot` sees, until `unpin_snapshot`.
    pub(crate) fn pin_snapshot(&mut self, snapshot: Snapshot) {
        if self.pinned_snapshots.iter().all(|(txn, _)| *txn != snapshot.txn) {
            self.pinned_snapshots.push((snapshot.txn, snapshot.commits));
        }
    }

    pub(crate) fn unpin_snapshot(&mut self, txn: TxnId) {
        self.pinned_snapshots.retain(|(holder, _)| *holder != txn);
        self.store.prune(
            self.pinned_snapshots
                .iter()
                .map(|(_, commits)| *commits)
                .min()
                .unwrap_or(self.commit_count),
        );
    }
}
