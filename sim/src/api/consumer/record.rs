//! A consumed record.

use crashpoint_models::broker::clients::TopicPartition;
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

use crate::error::Result;

/// A record that a [`Consumer`](crate::Consumer) has read.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record<T> {
    /// The published value.
    pub value: T,
    /// The topic that the record was published to.
    pub topic: &'static str,
    /// The partition that the record was assigned to.
    pub partition: usize,
    /// The record's offset in that partition.
    pub offset: u64,
    pub(super) key: SmolStr,
}

impl<T> Record<T> {
    /// Returns the record's topic and partition.
    pub fn topic_partition(&self) -> TopicPartition {
        TopicPartition { topic: self.topic, partition: self.partition }
    }

    /// Returns the record's key. Fails if the key cannot be deserialized as a `K`.
    pub fn key<K: DeserializeOwned>(&self) -> Result<K> {
        Ok(serde_json::from_str(&self.key)?)
    }
}
