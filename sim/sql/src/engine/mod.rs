//! The storage engine: row versions, locks, transactions, sessions and the change stream.

mod locks;
mod resources;
mod sequences;
mod serializable;
mod session;
mod state;
mod store;
mod stream;
mod transaction;

pub(crate) use locks::{AdvisoryKey, WaitTarget};
pub(crate) use resources::{get_activity_mask, get_table_mask};
pub(crate) use session::{Block, Session, Settings, TriggerEvent, UndoRecord};
pub(crate) use state::Engine;
pub(crate) use store::{Change, Key, Snapshot, TxnId, VersionId, VersionStamp};
pub use stream::{CommittedTransaction, DecodedChange};
