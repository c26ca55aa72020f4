//! The requests and replies of the database service.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crashpoint_core::model::Message;
use crashpoint_core::value::error::SqlError;
use crashpoint_core::value::{Row, Value};
use crashpoint_core::{Digest, Name, name};
use crashpoint_reports::text::format_count;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::engine::CommittedTransaction;
use super::exec::StatementResult;
use super::statement::Statement;

/// The parameter values of a statement.
pub type Params = SmallVec<[Value; 3]>;

/// A request to the database.
pub enum Request {
    /// Executes a statement.
    Execute {
        /// The prepared statement.
        statement: Arc<Statement>,
        /// The values of `$1`, `$2` and so on.
        params: Params,
        /// Whether the connection belongs to a pool.
        pooled: bool,
    },
    /// Waits for the next notification on this connection.
    Notification {
        /// The number of notifications that the caller has already received.
        seen: usize,
    },
    /// Waits for the next transaction in a replication slot.
    Changes {
        /// The name of the replication slot.
        slot: Name,
        /// The position up to which the caller has read.
        after: u64,
    },
    /// Advances the confirmed position of a replication slot.
    Confirm {
        /// The name of the replication slot.
        slot: Name,
        /// The position up to which the caller has read.
        after: u64,
        /// The position to confirm.
        position: u64,
    },
}

/// The reply to a [`Request`].
pub enum Reply {
    /// The statement succeeded with this result.
    Done(Arc<Statement>, StatementResult),
    /// The request failed with a PostgreSQL error.
    Failed(SqlError),
    /// A notification from `NOTIFY`.
    Notification {
        /// The channel name.
        channel: SmolStr,
        /// The payload, which can be empty.
        payload: SmolStr,
    },
    /// The next transaction of a replication slot.
    Changes(Arc<CommittedTransaction>),
    /// The position was confirmed.
    Confirmed,
}

fn digest_rows<'a>(rows: impl IntoIterator<Item = &'a Row>, digest: &mut Digest) {
    rows.into_iter().flat_map(|row| row.iter()).for_each(|value| value.digest(digest));
}

fn describe_row(row: &[Value]) -> String {
    format!("({})", row.iter().map(Value::literal).collect::<Vec<_>>().join(", "))
}

/// Joins the first few items of `all`, followed by the number omitted.
fn describe_truncated(all: impl ExactSizeIterator<Item = String>) -> String {
    const MAX_LISTED_ITEMS: usize = 3;
    let more = all
        .len()
        .checked_sub(MAX_LISTED_ITEMS)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    all.take(MAX_LISTED_ITEMS).chain(more).collect::<Vec<_>>().join(", ")
}

impl Message for Request {
    fn digest(&self, digest: &mut Digest) {
        match self {
            Self::Execute { statement, params, .. } => {
                digest.write_u64(statement.digest);
                params.iter().for_each(|value| value.digest(digest));
            }
            Self::Notification { seen } => seen.hash(digest),
            Self::Changes { slot, after } => (slot, after).hash(digest),
            Self::Confirm { slot, after, position } => (slot, after, position).hash(digest),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Execute { statement, params, .. } => {
                let mut fragments = statement.text.split('$');
                let start = fragments.next().unwrap_or_default().to_owned();
                fragments.fold(start, |text, fragment| {
                    let (digits, rest) = fragment.split_at(
                        fragment.find(|c: char| !c.is_ascii_digit()).unwrap_or(fragment.len()),
                    );
                    match digits
                        .parse::<usize>()
                        .ok()
                        .and_then(|position| params.get(position.wrapping_sub(1)))
                    {
                        Some(value) => text + &value.literal() + rest,
                        None => text + "$" + fragment,
                    }
                })
            }
            Self::Notification { .. } => "wait for a notification".to_owned(),
            Self::Changes { slot, .. } => format!("read changes from {slot}"),
            Self::Confirm { slot, position, .. } => {
                format!("confirm position {position} of {slot}")
            }
        }
    }
}

impl Message for Reply {
    fn is_error(&self) -> bool {
        matches!(self, Self::Failed(..))
    }

    fn digest(&self, digest: &mut Digest) {
        match self {
            Self::Done(_, StatementResult { rows, count, .. }) => {
                digest.write_u64(*count);
                digest_rows(rows, digest);
            }
            Self::Failed(error) => error.hash(digest),
            Self::Notification { channel, payload } => (channel, payload).hash(digest),
            Self::Changes(committed) => committed.digest(digest),
            Self::Confirmed => {}
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Done(_, StatementResult { is_rolled_back: true, .. }) => "rolled back".to_owned(),
            Self::Done(statement, _) if statement.plan().is_none() => "ok".to_owned(),
            Self::Done(statement, StatementResult { count: 0, .. })
                if statement.operation == name!("insert") =>
            {
                "0 rows, none new".to_owned()
            }
            Self::Done(_, StatementResult { rows, count: changed, .. }) if rows.is_empty() => {
                format_count(*changed, "row")
            }
            Self::Done(_, StatementResult { rows, .. }) => {
                describe_truncated(rows.iter().map(|row| describe_row(row)))
            }
            Self::Failed(error) => format!("error: {error}"),
            Self::Notification { channel, payload } => format!("{channel} {payload:?}"),
            Self::Changes(committed) => {
                let changes = committed.changes.iter().map(|change| {
                    let row =
                        change.new.as_ref().or(change.old.as_ref()).map(|row| describe_row(row));
                    format!(
                        "{}{} {}",
                        if change.new.is_some() { "" } else { "deleted from " },
                        change.table,
                        row.unwrap_or_default()
                    )
                });
                format!("position {}: {}", committed.position, describe_truncated(changes))
            }
            Self::Confirmed => "ok".to_owned(),
        }
    }
}
