//! The client of a database's change stream.

use crashpoint_core::{Name, name};
use crashpoint_sql::{Reply, Request};

use super::waiting::ConnectionGuard;
use super::{Db, Row};
use crate::error::Result;

/// Reads a slot of the change stream: whole transactions, in commit order.
///
/// A slot has one reader at a time, and a second gets SQLSTATE 55006. After
/// [`Error::NoAnswer`](crate::Error::NoAnswer) the stream is broken, and another must be opened.
pub struct ChangeStream {
    db: Db,
    _guard: ConnectionGuard,
    slot: Name,
    after: u64,
}

/// A committed transaction.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Commit {
    /// The commit position. It increases along the stream, and is the argument of
    /// [`ChangeStream::confirm`].
    pub position: u64,
    /// Its writes to the slot's tables, in order.
    pub changes: Vec<Change>,
}

/// A write to one row. An insert has only `new`, and a delete only `old`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// The position of the write itself. It is not monotonic across transactions.
    pub position: u64,
    /// The table that was written.
    pub table: &'static str,
    /// The row's primary key before the write, with its other columns null. An update has it only
    /// if the key changed. Under `REPLICA IDENTITY FULL` it is always present, with all columns.
    pub old: Option<Row>,
    /// The row after the write.
    pub new: Option<Row>,
}

impl Db {
    /// Opens a slot that [`World::change_stream`](crate::World::change_stream) has declared. It
    /// starts after `position` or after the slot's confirmed position, whichever is later.
    pub fn changes(&self, slot: &str, position: u64) -> ChangeStream {
        let db = self.with_new_connection(false);
        ChangeStream {
            db,
            _guard: ConnectionGuard { cx: db.cx, id: db.connection },
            slot: Name::new(slot),
            after: position,
        }
    }
}

impl ChangeStream {
    /// Waits for the next transaction.
    #[track_caller]
    #[expect(clippy::should_implement_trait, reason = "it is the `next` of a stream")]
    pub fn next(&mut self) -> impl Future<Output = Result<Commit>> + Send {
        let call = self.db.send_request(
            name!("changes"),
            Request::Changes { slot: self.slot, after: self.after },
        );
        async move {
            let Reply::Changes(committed) = call.await? else {
                unreachable!("the reply variant matches the request")
            };
            self.after = committed.position;
            let changes = committed.changes.iter().map(|change| {
                let make_row = |values: &Option<_>| {
                    values.clone().map(|values| Row::new(&change.columns, values))
                };
                Change {
                    position: change.position,
                    table: change.table.as_str(),
                    old: make_row(&change.old),
                    new: make_row(&change.new),
                }
            });
            Ok(Commit { position: committed.position, changes: changes.collect() })
        }
    }

    /// Lets the slot discard every commit up to `position`. This cannot be undone, although
    /// confirmed transactions can be redelivered after a crash of the database.
    #[track_caller]
    pub fn confirm(&self, position: u64) -> impl Future<Output = Result> + Send + use<> {
        let call = self.db.send_request(
            name!("confirm"),
            Request::Confirm { slot: self.slot, after: self.after, position },
        );
        async { call.await.map(drop) }
    }
}
