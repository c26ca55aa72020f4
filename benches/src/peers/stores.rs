//! Two databases and a broker, as plain maps, and the invariants over them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::workload::Payment;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Table {
    Payments,
    Outbox,
    Inbox,
    Revenue,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Request {
    Pay(Payment),
    Begin,
    Insert(usize, Table, Payment),
    Commit(usize),
    Unsent,
    MarkSent(usize),
    Publish(Payment),
    /// Polls from this offset, or from the committed offset if `None`.
    Poll(Option<usize>),
    CommitOffset(usize),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Begun(usize),
    Conflict,
    Rows(Vec<(usize, Payment)>),
}

#[derive(Default)]
pub struct Stores {
    transactions: Vec<Vec<(Table, Payment)>>,
    payments: BTreeMap<i64, i64>,
    unsent: BTreeMap<usize, Payment>,
    log: Vec<Payment>,
    offset: usize,
    inbox: BTreeMap<i64, i64>,
    revenue: Vec<(i64, i64)>,
}

impl Stores {
    pub fn apply(&mut self, request: Request) -> Reply {
        match request {
            Request::Pay(_) => unreachable!("it is for the API"),
            Request::Begin => {
                self.transactions.push(Vec::new());
                return Reply::Begun(self.transactions.len() - 1);
            }
            Request::Insert(_, table, row) if self.conflicts(table, row) => return Reply::Conflict,
            Request::Insert(tx, table, row) => self.transactions[tx].push((table, row)),
            Request::Commit(tx) => return self.commit(tx),
            Request::Unsent => return Reply::Rows(self.unsent.clone().into_iter().collect()),
            Request::MarkSent(row) => _ = self.unsent.remove(&row),
            Request::Publish(payment) => self.log.push(payment),
            Request::Poll(from) => {
                let records = self.log.iter().copied().enumerate();
                return Reply::Rows(records.skip(from.unwrap_or(self.offset)).take(1).collect());
            }
            Request::CommitOffset(offset) => self.offset = offset,
        }
        Reply::Done
    }

    fn conflicts(&self, table: Table, row: Payment) -> bool {
        table == Table::Payments && self.payments.contains_key(&row.id)
            || table == Table::Inbox && self.inbox.contains_key(&row.id)
    }

    fn commit(&mut self, tx: usize) -> Reply {
        let writes = std::mem::take(&mut self.transactions[tx]);
        if writes.iter().any(|(table, row)| self.conflicts(*table, *row)) {
            return Reply::Conflict;
        }
        for (table, row) in writes {
            match table {
                Table::Payments => _ = self.payments.insert(row.id, row.amount),
                Table::Outbox => _ = self.unsent.insert(tx, row),
                Table::Inbox => _ = self.inbox.insert(row.id, row.amount),
                Table::Revenue => self.revenue.push((row.id, row.amount)),
            }
        }
        Reply::Done
    }

    /// Returns whether `request` is a poll with an empty result.
    pub fn is_idle(&self, request: Request) -> bool {
        match request {
            Request::Unsent => self.unsent.is_empty(),
            Request::Poll(from) => from.unwrap_or(self.offset) >= self.log.len(),
            _ => false,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.is_idle(Request::Unsent) && self.is_idle(Request::Poll(None))
    }

    /// Returns whether each payment is in the revenue exactly once, with no other rows.
    pub fn is_consistent(&self) -> bool {
        let mut revenue = self.revenue.clone();
        revenue.sort_unstable();
        revenue.into_iter().eq(self.payments.clone())
    }
}
