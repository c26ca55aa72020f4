//! The broker interface that the service uses. In production, rdkafka implements it.

use crate::Error;

/// Publishes events to the orders topic.
pub trait Publisher {
    /// Returns once the broker has acknowledged the event.
    fn publish(&self, key: &str, payload: &str) -> impl Future<Output = Result<(), Error>>;
}

/// Consumes the orders topic as a member of a consumer group.
pub trait Subscriber {
    /// Waits for the next event's payload. Returns `None` on shutdown.
    fn next(&mut self) -> impl Future<Output = Result<Option<String>, Error>>;

    /// Commits the offset of the last event.
    fn commit(&mut self) -> impl Future<Output = Result<(), Error>>;
}
