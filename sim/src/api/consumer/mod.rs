//! Consuming from a broker.

mod auto_commit;
mod client;
mod offsets;
mod rebalance;
mod record;
mod settings;
mod state;

pub use client::Consumer;
pub use offsets::Offsets;
pub use rebalance::Rebalance;
pub use record::Record;
pub use settings::{AutoCommit, ConsumerSettings};
