//! The records of the topic `payments`, and their producer.

use rdkafka::ClientConfig;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use serde::{Deserialize, Serialize};

use crate::error::Result;

pub const TOPIC: &str = "payments";

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Payment {
    pub id: i64,
    pub amount: i64,
}

#[derive(Clone)]
pub struct Publisher {
    producer: FutureProducer,
}

impl Publisher {
    pub fn new(bootstrap_servers: &str) -> Result<Self> {
        let producer = ClientConfig::new()
            .set("bootstrap.servers", bootstrap_servers)
            .set("enable.idempotence", "true")
            .create()?;
        Ok(Self { producer })
    }

    /// Adds `payment` to the producer's in-memory queue, which a background thread sends.
    pub fn enqueue_payment(&self, payment: Payment) -> Result<DeliveryFuture> {
        let key = payment.id.to_string();
        let value = serde_json::to_vec(&payment)?;
        let record = FutureRecord::to(TOPIC).key(&key).payload(&value);
        Ok(self.producer.send_result(record).map_err(|(error, _)| error)?)
    }

    /// Returns `Ok` once the broker has acknowledged `payment`.
    pub async fn publish_payment(&self, payment: Payment) -> Result<()> {
        self.enqueue_payment(payment)?.await?.map_err(|(error, _)| error)?;
        Ok(())
    }

    /// Fails if the producer has had a fatal error, after which it rejects every record.
    pub fn check_health(&self) -> Result<()> {
        match self.producer.client().fatal_error() {
            Some((code, reason)) => Err(format!("fatal producer error {code}: {reason}").into()),
            None => Ok(()),
        }
    }
}
