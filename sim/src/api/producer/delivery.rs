//! The delivery of one record, from buffering to acknowledgment or failure.

use std::pin::Pin;

use crashpoint_core::{Name, Time};
use crashpoint_models::broker::clients::Request;
use crashpoint_models::broker::cluster::Acks;
use smol_str::SmolStr;

use super::buffer::PartitionQueue;
use super::client::Producer;
use super::partitioner::hash_record;
use crate::api::broker::check_reply;
use crate::api::lock;
use crate::error::Result;
use crate::run::{Cx, Source};

/// A record in the buffer.
pub(super) struct BufferedRecord {
    producer: Producer,
    queue_index: usize,
    number: u64,
    /// The time when the record was buffered, if the producer retries.
    start_time: Option<Time>,
    key: SmolStr,
    value: SmolStr,
    source: Source,
}

impl BufferedRecord {
    pub fn new(
        producer: Producer,
        topic: Name,
        key: SmolStr,
        value: SmolStr,
        source: Source,
    ) -> Self {
        let start_time = producer.read_retry_clock();
        let mut buffer = lock(&producer.buffer);
        let (connection, record_index) =
            (buffer.connection, buffer.queues.iter().map(|queue| queue.record_count).sum());
        let jitter_seed = connection.cx.enter(|run| run.engine.jitter_seed()).flatten();
        let hash = hash_record(producer.settings, (&key, &value), record_index, jitter_seed);
        let partition = hash % connection.count_partitions(topic).max(1) as u64;
        let (queue_index, number) = buffer.add_record(topic, partition as usize);
        drop(buffer);
        Self { producer, queue_index, number, start_time, key, value, source }
    }

    pub async fn deliver(self) -> Result {
        let Self { producer, queue_index, number, start_time, .. } = &self;
        producer.check_unresolved()?;
        producer
            .wait_until(|buffer| {
                buffer.try_dispatch(*queue_index, *number, producer.settings.in_flight)
            })
            .await;
        if producer.settings.get_acks() == Acks::None {
            producer.get_connection().send_one_way(self.source, self.make_request());
            return Ok(());
        }
        let result = producer
            .send_with_retries(self.source, *start_time, || self.make_request())
            .await
            .and_then(check_reply);
        lock(&producer.buffer).must_abort |= result.is_err();
        result
    }

    fn make_request(&self) -> Request {
        let Producer { settings, transaction, buffer } = &self.producer;
        let mut buffer = lock(buffer);
        let PartitionQueue { topic, partition, .. } = buffer.queues[self.queue_index];
        Request::Publish {
            topic,
            partition,
            key: self.key.clone(),
            value: self.value.clone(),
            acks: settings.get_acks(),
            sequence: settings
                .idempotent
                .then(|| buffer.make_sequence(self.queue_index, self.number)),
            epoch: transaction.as_ref().map(|(_, epoch)| *lock(epoch)),
        }
    }
}

impl Drop for BufferedRecord {
    fn drop(&mut self) {
        lock(&self.producer.buffer).remove_record(self.queue_index, self.number);
    }
}

/// A record's delivery, which continues in a new task if the guard is dropped before it completes.
pub(super) struct DeliveryGuard(pub Cx, pub Option<Pin<Box<dyn Future<Output = Result> + Send>>>);

impl DeliveryGuard {
    pub async fn finish(mut self) -> Result {
        let result = self.1.as_mut().expect("the future is present until it completes").await;
        self.1 = None;
        result
    }
}

impl Drop for DeliveryGuard {
    fn drop(&mut self) {
        drop(self.1.take().map(|future| self.0.spawn(future)));
    }
}
