//! The operations that publish records.

use std::panic::Location;

use crashpoint_core::Name;
use serde::Serialize;

use super::client::Producer;
use super::delivery::{BufferedRecord, DeliveryGuard};
use crate::api::{Task, encode};
use crate::error::Result;

impl Producer {
    /// Appends a record and waits for the acknowledgment. The [`Partitioner`](crate::Partitioner)
    /// chooses its partition from its key, which may be `None`. After an error, the
    /// record may have been written. Dropping the future does not stop its retries.
    #[track_caller]
    pub fn publish<K: Serialize, V: Serialize + ?Sized>(
        &self,
        topic: &str,
        key: K,
        value: &V,
    ) -> impl Future<Output = Result> + Send + use<K, V> {
        let (producer, topic, source) = (self.clone(), Name::new(topic), Location::caller());
        let (key, value) = (encode(&key), encode(value));
        async move {
            let (cx, is_single_call) = (
                producer.get_connection().cx,
                producer.transaction.is_none() && producer.settings.retry_for.is_zero(),
            );
            let delivery = BufferedRecord::new(producer, topic, key?, value?, source).deliver();
            if is_single_call {
                delivery.await
            } else {
                DeliveryGuard(cx, Some(Box::pin(delivery))).finish().await
            }
        }
    }

    /// Adds a record to the buffer, which is lost if the process crashes, and returns immediately.
    /// Await the task for the acknowledgment.
    #[track_caller]
    pub fn send(
        &self,
        topic: &str,
        key: impl Serialize,
        value: &(impl Serialize + ?Sized),
    ) -> Task<Result> {
        let (cx, source, linger) =
            (self.get_connection().cx, Location::caller(), self.settings.linger);
        let record = encode(&key).and_then(|key| {
            Ok(BufferedRecord::new(self.clone(), Name::new(topic), key, encode(value)?, source))
        });
        cx.spawn(async move {
            cx.sleep(linger).await;
            record?.deliver().await
        })
    }

    /// Waits until every record in the buffer is acknowledged or has failed. It reports no failure.
    pub async fn flush(&self) {
        self.wait_until(|buffer| buffer.is_empty()).await;
    }
}
