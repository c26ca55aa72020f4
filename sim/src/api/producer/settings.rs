//! A producer's settings.

use std::time::Duration;

use crashpoint_models::broker::cluster::Acks;

/// How a producer chooses the partition of a record. Equal keys share a partition only among
/// producers that have the same partitioner. Seeds vary which partition that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Partitioner {
    /// librdkafka's default.
    Crc32,
    /// The default of the Java client and of kafkajs.
    Murmur2,
    /// Sarama's default.
    Fnv1a,
    /// The key is ignored.
    Random,
}

/// The settings of a [`Producer`](crate::Producer). The default hides no failure from the protocol:
/// every record is one call, with `acks=all` and no retries.
///
/// ```
/// use crashpoint::ProducerSettings;
///
/// let ordered = ProducerSettings { in_flight: 1, ..ProducerSettings::LIBRDKAFKA };
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerSettings {
    /// The durability that an acknowledgment guarantees. An idempotent producer always uses
    /// [`Acks::All`].
    pub acks: Acks,
    /// How long a record waits for an unreachable broker, or is retried. With zero it has one attempt.
    pub retry_for: Duration,
    /// The maximum number of retries of a record that was sent and got no response. An outage uses none.
    pub retries: u32,
    /// The maximum number of unacknowledged records in flight per partition. With more than one, a
    /// retry can be reordered, unless the producer is idempotent.
    pub in_flight: usize,
    /// Whether the broker keeps this producer's retries in order within a partition, and writes
    /// each record once. This does not cover another producer, another incarnation, or publishing
    /// the record again.
    pub idempotent: bool,
    /// How long [`send`](super::Producer::send) keeps a record in the buffer.
    pub linger: Duration,
    /// The hash function for keys.
    pub partitioner: Partitioner,
    /// Whether records whose key is `None` are spread over the partitions, or share one.
    pub spreads_null_keys: bool,
}

impl ProducerSettings {
    /// The defaults of Kafka's Java client, version 3.
    pub const JAVA: Self = Self {
        acks: Acks::All,
        retry_for: Duration::from_secs(120),
        retries: u32::MAX,
        in_flight: 5,
        idempotent: true,
        linger: Duration::ZERO,
        partitioner: Partitioner::Murmur2,
        spreads_null_keys: true,
    };
    /// The defaults of librdkafka, and of the clients that are built on it.
    pub const LIBRDKAFKA: Self = Self {
        acks: Acks::All,
        retry_for: Duration::from_secs(300),
        retries: u32::MAX,
        in_flight: 1_000_000,
        idempotent: false,
        linger: Duration::from_millis(5),
        partitioner: Partitioner::Crc32,
        spreads_null_keys: true,
    };

    pub(super) fn get_acks(self) -> Acks {
        if self.idempotent { Acks::All } else { self.acks }
    }
}

impl Default for ProducerSettings {
    fn default() -> Self {
        Self { retry_for: Duration::ZERO, ..Self::LIBRDKAFKA }
    }
}
