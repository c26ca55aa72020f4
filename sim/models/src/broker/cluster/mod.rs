//! A Kafka cluster at the level of its protocol: logs, producers, transactions, groups and offsets.
//!
//! No method blocks. A front end keeps each request that must wait, and repeats its query after each
//! change.

mod batch;
mod error;
mod membership;
mod offsets;
mod partition;
mod state;
mod topic;
mod transactions;

pub use batch::{Acks, Batch, BatchProducer, BatchStatus, ProducerEpoch, Record, StoredBatch};
pub use error::{ErrorCode, Result};
pub use membership::{Generation, JoinRequest, MemberId, MemberKey, Membership, Payload};
pub use offsets::CommittedOffset;
pub use partition::Appended;
pub use state::{Cluster, Deadline, Group};
pub use topic::{PartitionId, Topic};
