//! Serializable snapshot isolation (SSI).
//!
//! A transaction that reads a table which a concurrent transaction writes must precede the writer
//! in any serial order: an rw-conflict. Every anomaly contains a dangerous structure of two
//! consecutive rw-conflicts whose last transaction commits first, so one transaction of each such
//! structure is aborted.
//!
//! A read covers its whole table, as it does in PostgreSQL under a sequential scan. PostgreSQL can
//! always choose that plan, so a protocol must tolerate the resulting serialization failures.

use crashpoint_core::value::error::{Result, SqlError};

use super::store::TxnId;

#[derive(Clone, Default)]
pub(crate) struct SsiTracker {
    /// Running transactions, and committed ones that overlap with any.
    transactions: Vec<SsiTransaction>,
    /// The rw-conflicts, as (reader, writer).
    edges: Vec<(TxnId, TxnId)>,
    clock: u64,
}

#[derive(Clone)]
struct SsiTransaction {
    id: TxnId,
    read_only: bool,
    /// It will fail at its next read, write or commit.
    doomed: bool,
    began: u64,
    /// The logical times of its pre-commit check and of its commit.
    prepared: Option<u64>,
    committed: Option<u64>,
    /// The earliest prepare time of a transaction that it has an rw-conflict to and that committed
    /// before it.
    out_conflict_prepared_at: Option<u64>,
    reads: Vec<usize>,
    /// Each written table, with the length of the undo log at the first write.
    writes: Vec<(usize, usize)>,
}

fn serialization_failure() -> SqlError {
    SqlError::new(
        "40001",
        "could not serialize access due to read/write dependencies among transactions",
    )
}

impl SsiTransaction {
    fn overlaps(&self, running: &Self) -> bool {
        self.id != running.id && !self.doomed && self.committed.is_none_or(|at| at > running.began)
    }
}

impl SsiTracker {
    fn get(&self, id: TxnId) -> Option<&SsiTransaction> {
        self.transactions.iter().find(|transaction| transaction.id == id)
    }

    fn get_mut(&mut self, id: TxnId) -> Option<&mut SsiTransaction> {
        self.transactions.iter_mut().find(|transaction| transaction.id == id)
    }

    fn list_readers(&self, writer: TxnId) -> impl Iterator<Item = &SsiTransaction> {
        self.edges.iter().filter(move |edge| edge.1 == writer).filter_map(|edge| self.get(edge.0))
    }

    fn list_writers(&self, reader: TxnId) -> impl Iterator<Item = &SsiTransaction> {
        self.edges.iter().filter(move |edge| edge.0 == reader).filter_map(|edge| self.get(edge.1))
    }

    pub(crate) fn begin(&mut self, id: TxnId, read_only: bool) {
        let (began, reads, writes) = (self.clock, Vec::new(), Vec::new());
        self.transactions.push(SsiTransaction {
            id,
            read_only,
            doomed: false,
            began,
            prepared: None,
            committed: None,
            out_conflict_prepared_at: None,
            reads,
            writes,
        });
    }

    /// A scan detects conflicts in the rows that it visits, so an `empty` table has none. A foreign
    /// key check that sees the `latest` commits has no conflict with committed writers.
    pub(crate) fn record_read(
        &mut self,
        id: TxnId,
        table: usize,
        empty: bool,
        latest: bool,
    ) -> Result<()> {
        let Some(current) = self.get_mut(id) else { return Ok(()) };
        if !current.reads.contains(&table) {
            current.reads.push(table);
        }
        let current = current.clone();
        if current.doomed && !empty {
            return Err(serialization_failure());
        }
        // A read-only transaction can be ordered before a committed writer, unless the writer's
        // outgoing conflict was prepared before the reader began.
        let is_safe = |writer: &SsiTransaction| {
            writer.committed.is_some()
                && (latest
                    || current.read_only
                        && writer.out_conflict_prepared_at.is_none_or(|at| current.began < at))
        };
        let wrote = |writer: &&SsiTransaction| {
            writer.overlaps(&current)
                && writer.writes.iter().any(|write| write.0 == table)
                && !is_safe(writer)
        };
        let writers: Vec<_> =
            self.transactions.iter().filter(wrote).map(|writer| writer.id).collect();
        writers.into_iter().try_for_each(|writer| self.add_edge(id, writer, id))
    }

    pub(crate) fn record_write(
        &mut self,
        id: TxnId,
        table: usize,
        log_length: usize,
    ) -> Result<()> {
        let Some(current) = self.get_mut(id) else { return Ok(()) };
        if current.writes.iter().all(|write| write.0 != table) {
            current.writes.push((table, log_length));
        }
        let current = current.clone();
        self.check_not_doomed(id)?;
        let read =
            |reader: &&SsiTransaction| reader.overlaps(&current) && reader.reads.contains(&table);
        let readers: Vec<_> =
            self.transactions.iter().filter(read).map(|reader| reader.id).collect();
        readers.into_iter().try_for_each(|reader| self.add_edge(reader, id, id))
    }

    /// Fails if another transaction has marked `id` for abort.
    pub(crate) fn check_not_doomed(&self, id: TxnId) -> Result<()> {
        if self.get(id).is_some_and(|current| current.doomed) {
            Err(serialization_failure())
        } else {
            Ok(())
        }
    }

    fn add_edge(&mut self, reader_id: TxnId, writer_id: TxnId, current: TxnId) -> Result<()> {
        let (Some(reader), Some(writer)) = (self.get(reader_id), self.get(writer_id)) else {
            return Ok(());
        };
        if self.edges.contains(&(reader_id, writer_id)) {
            return Ok(());
        }
        // Whether the last transaction of the structure, prepared at `at`, commits before
        // `transaction`.
        let first_to_commit = |at: u64, transaction: &SsiTransaction| {
            transaction.committed.is_none_or(|committed| at <= committed)
        };
        let sees = |at: u64, transaction: &SsiTransaction| {
            !transaction.read_only || at <= transaction.began
        };
        let writer_is_pivot = writer.out_conflict_prepared_at.is_some()
            || self.list_writers(writer_id).filter_map(|last| last.prepared).any(|at| {
                first_to_commit(at, reader) && first_to_commit(at, writer) && sees(at, reader)
            });
        let reader_is_pivot = writer.prepared.is_some_and(|at| {
            !reader.read_only
                && self
                    .list_readers(reader_id)
                    .any(|first| !first.doomed && first_to_commit(at, first) && sees(at, first))
        });
        if writer_is_pivot || reader_is_pivot {
            if writer_id == current || writer.prepared.is_some() {
                return Err(serialization_failure());
            }
            self.doom(writer_id);
        }
        self.edges.push((reader_id, writer_id));
        Ok(())
    }

    fn doom(&mut self, id: TxnId) {
        self.get_mut(id).into_iter().for_each(|transaction| transaction.doomed = true);
    }

    /// The pre-commit check. Committing first can complete a dangerous structure, whose pivot is
    /// then aborted.
    pub(crate) fn prepare(&mut self, id: TxnId) -> Result<()> {
        if self.get(id).is_none() {
            return Ok(());
        }
        self.check_not_doomed(id)?;
        let live =
            |transaction: &SsiTransaction| transaction.committed.is_none() && !transaction.doomed;
        for pivot in self
            .list_readers(id)
            .filter(|pivot| live(pivot))
            .map(|pivot| pivot.id)
            .collect::<Vec<_>>()
        {
            if self
                .list_readers(pivot)
                .any(|first| first.id == id || live(first) && !first.read_only)
            {
                if self.get(pivot).is_some_and(|pivot| pivot.prepared.is_some()) {
                    return Err(serialization_failure());
                }
                self.doom(pivot);
            }
        }
        self.clock += 1;
        let now = self.clock;
        self.get_mut(id).into_iter().for_each(|current| current.prepared = Some(now));
        Ok(())
    }

    pub(crate) fn commit(&mut self, id: TxnId) {
        let out_conflict_prepared_at = self
            .list_writers(id)
            .filter(|writer| writer.committed.is_some())
            .filter_map(|writer| writer.prepared)
            .min();
        let now = self.clock + 1;
        let Some(current) = self.get_mut(id) else { return };
        current.read_only |= current.writes.is_empty();
        (current.committed, current.out_conflict_prepared_at) =
            (Some(now), out_conflict_prepared_at.filter(|_| !current.read_only));
        self.clock = now;
        self.prune_committed();
    }

    pub(crate) fn abort(&mut self, id: TxnId) {
        self.transactions.retain(|transaction| transaction.id != id);
        self.prune_committed();
    }

    /// A rolled-back write conflicts with no later read, but the transaction still counts as
    /// read-write.
    pub(crate) fn undo(&mut self, id: TxnId, log_length: usize) {
        let writes = self.get_mut(id).into_iter().flat_map(|current| &mut current.writes);
        writes.filter(|write| write.1 >= log_length).for_each(|write| write.0 = usize::MAX);
    }

    fn prune_committed(&mut self) {
        let oldest = self
            .transactions
            .iter()
            .filter(|transaction| transaction.committed.is_none())
            .map(|transaction| transaction.began)
            .min();
        self.transactions.retain(|transaction| {
            transaction.committed.is_none_or(|at| oldest.is_some_and(|began| at > began))
        });
        let transactions = &self.transactions;
        self.edges.retain(|edge| {
            [edge.0, edge.1]
                .iter()
                .all(|id| transactions.iter().any(|transaction| transaction.id == *id))
        });
    }
}
