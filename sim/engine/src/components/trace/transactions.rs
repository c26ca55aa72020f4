//! Groups the statements on each connection into transactions.

use std::collections::BTreeSet;

use crashpoint_core::faults::Point;
use crashpoint_core::{ConnectionId, Name};
use crashpoint_reports::Transaction;

#[derive(Default)]
pub struct TransactionTracker {
    pub transactions: Vec<Transaction>,
    open: Vec<OpenTransaction>,
}

struct OpenTransaction {
    connection: ConnectionId,
    /// Its index in `transactions`.
    index: usize,
    is_aborted: bool,
}

impl TransactionTracker {
    /// Records that `connection` executed `point`, in the event at `event_index`. Returns the index of
    /// its transaction.
    pub fn record_statement(
        &mut self,
        connection: ConnectionId,
        point: Point,
        event_index: usize,
        is_error: bool,
    ) -> Option<usize> {
        let operation = point.operation.as_str();
        let Some(position) = self.open.iter().position(|open| open.connection == connection) else {
            if operation == "begin" {
                self.open.push(OpenTransaction {
                    connection,
                    index: self.transactions.len(),
                    is_aborted: false,
                });
                let service = point.callee.to_string();
                self.transactions.push(Transaction {
                    service,
                    first: event_index,
                    last: event_index,
                    kept: false,
                });
                return Some(self.transactions.len() - 1);
            }
            return None;
        };
        let open = &mut self.open[position];
        open.is_aborted = is_error || open.is_aborted && operation != "rollback-to";
        let (index, transaction) = (open.index, &mut self.transactions[open.index]);
        transaction.last = event_index;
        if ["commit", "prepare", "rollback"].contains(&operation) {
            transaction.kept = !open.is_aborted && operation != "rollback";
            self.open.swap_remove(position);
        }
        Some(index)
    }

    /// Removes the transactions that have no statement that ends them. Returns the new index of each.
    pub fn remove_open_transactions(&mut self) -> Vec<Option<usize>> {
        let open: BTreeSet<_> = self.open.drain(..).map(|open| open.index).collect();
        let transactions = std::mem::take(&mut self.transactions).into_iter().enumerate();
        Vec::from_iter(transactions.map(|(index, transaction)| {
            (!open.contains(&index)).then(|| {
                self.transactions.push(transaction);
                self.transactions.len() - 1
            })
        }))
    }

    /// Returns whether a transaction of `service` has no statement that ends it.
    pub fn has_open_transaction(&self, service: Name) -> bool {
        self.open.iter().any(|open| self.transactions[open.index].service == service.as_str())
    }
}

#[cfg(test)]
mod tests {
    use crashpoint_core::name;

    use super::*;

    /// Executes `operations` on one connection, of which `fail` returns an error.
    fn list_transactions(operations: &str) -> Vec<(usize, usize, bool)> {
        let mut tracker = TransactionTracker::default();
        for (index, operation) in operations.split(' ').enumerate() {
            let point =
                Point { callee: name!("db"), operation: Name::new(operation), object: None };
            tracker.record_statement(ConnectionId::default(), point, index, operation == "fail");
        }
        tracker.transactions.iter().map(|found| (found.first, found.last, found.kept)).collect()
    }

    #[test]
    fn only_commit_of_healthy_transaction_is_kept() {
        assert_eq!(
            list_transactions("select begin commit begin rollback"),
            [(1, 2, true), (3, 4, false)]
        );
        assert_eq!(list_transactions("begin fail commit"), [(0, 2, false)]);
        assert_eq!(list_transactions("begin fail rollback-to commit"), [(0, 3, true)]);
    }
}
