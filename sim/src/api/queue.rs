//! The client of a lease queue.

use std::fmt::Display;
use std::panic::Location;
use std::time::Duration;

use crashpoint_core::{Name, name};
use crashpoint_engine::operations::timers;
use crashpoint_models::queue::{NewMessage, QueueService, ReceiptHandle, Reply, Request};
use serde::Serialize;
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

use super::encode;
use crate::error::{Error, Result};
use crate::run::{Cx, Source};

const MAX_BATCH_SIZE: usize = 10;

/// A declared queue. A node calls it through [`Cx::queue`].
#[derive(Clone, Copy, Debug)]
pub struct Queue(pub(crate) Name);

/// Sends to a queue, and receives from it.
#[derive(Clone, Copy, Debug)]
pub struct QueueClient {
    cx: Cx,
    queue: Name,
}

/// One delivery of a message. The message is redelivered unless it is deleted within the visibility
/// timeout.
#[derive(Clone, Debug)]
pub struct Leased<T> {
    /// The message body.
    pub value: T,
    /// The number of deliveries of the message, including this one.
    pub deliveries: u32,
    receipt: ReceiptHandle,
}

impl Cx {
    /// Returns a client of `queue`.
    pub fn queue(self, queue: Queue) -> QueueClient {
        QueueClient { cx: self, queue: queue.0 }
    }
}

impl QueueClient {
    /// Adds a message. After an error, it may have been added.
    #[track_caller]
    pub fn send<T: Serialize + ?Sized>(
        self,
        value: &T,
    ) -> impl Future<Output = Result> + Send + use<T> {
        let source = Location::caller();
        let call = encode(value)
            .map(|value| self.send_request(source, name!("send"), Request::Send(value)));
        async { call?.await.map(drop) }
    }

    /// Adds a message to `group` of a FIFO queue. It is dropped if one with the same `deduplication_id`
    /// was added in the last five minutes.
    #[track_caller]
    pub fn send_ordered<G: Display, I: Display, T: Serialize + ?Sized>(
        self,
        group: G,
        deduplication_id: I,
        value: &T,
    ) -> impl Future<Output = Result> + Send + use<G, I, T> {
        let (source, [group, deduplication_id]) = (
            Location::caller(),
            [group.to_string(), deduplication_id.to_string()].map(|text| Some(text.into())),
        );
        let call = encode(value).map(|body| {
            let message = NewMessage { body, group, deduplication_id, ..NewMessage::default() };
            self.send_request(source, name!("send"), Request::SendOrdered(Box::new(message)))
        });
        async { call?.await.map(drop) }
    }

    /// Executes `entries`, which are sends, deletes or extensions, as one batch: in order, and whether or
    /// not an earlier one has failed. Each is a call, so a fault can fail any one of them.
    ///
    /// ```
    /// # async fn send_all(queue: crashpoint::QueueClient) {
    /// let results = queue.batch([1, 2, 3].map(|id| queue.send(&id))).await;
    /// # }
    /// ```
    pub async fn batch(
        self,
        entries: impl IntoIterator<Item: Future<Output = Result>>,
    ) -> Vec<Result> {
        let mut results = Vec::new();
        for entry in entries {
            results.push(entry.await);
        }
        results
    }

    /// Waits for a message, in unspecified order unless the queue is FIFO, and hides it for the visibility timeout.
    #[track_caller]
    pub fn receive<T: DeserializeOwned>(self) -> impl Future<Output = Result<Leased<T>>> + Send {
        let call = self.send_request(Location::caller(), name!("receive"), Request::Receive);
        async {
            let Reply::Message(receipt, value) = call.await? else {
                unreachable!("the reply variant matches the request")
            };
            decode_message((receipt, value))
        }
    }

    /// Like [`receive`](Self::receive), for all visible messages up to `max_count`, which SQS limits to 10.
    /// A batch of a FIFO queue can have several messages of one group, in order.
    #[track_caller]
    pub fn receive_batch<T: DeserializeOwned>(
        self,
        max_count: usize,
    ) -> impl Future<Output = Result<Vec<Leased<T>>>> + Send {
        let call = self.send_request(
            Location::caller(),
            name!("receive"),
            Request::ReceiveBatch(max_count.clamp(1, MAX_BATCH_SIZE)),
        );
        async {
            let Reply::Batch(messages) = call.await? else {
                unreachable!("the reply variant matches the request")
            };
            messages.into_iter().map(decode_message).collect()
        }
    }

    /// Acknowledges `message`. If it has been redelivered since, this succeeds and may delete nothing.
    /// On a FIFO queue it fails with status 400 once the visibility timeout has ended.
    #[track_caller]
    pub fn delete<T>(self, message: &Leased<T>) -> impl Future<Output = Result> + Send + use<T> {
        let call = self.send_request(
            Location::caller(),
            name!("delete"),
            Request::Delete(message.receipt),
        );
        async { call.await.map(drop) }
    }

    /// Keeps `message` hidden for `duration` from now. Zero makes it visible immediately. The call
    /// fails with status 400 once the message has become visible again, or past 12 hours from its delivery.
    #[track_caller]
    pub fn extend<T>(
        self,
        message: &Leased<T>,
        duration: Duration,
    ) -> impl Future<Output = Result> + Send + use<T> {
        let call = self.send_request(
            Location::caller(),
            name!("extend"),
            Request::ChangeVisibility(message.receipt, duration),
        );
        async { call.await.map(drop) }
    }

    async fn send_request(
        self,
        source: Source,
        operation: Name,
        request: Request,
    ) -> Result<Reply> {
        if let Request::ChangeVisibility(_, duration) = request {
            self.cx.enter(|run| timers::declare_timeout(&mut run.engine, duration));
        }
        match self
            .cx
            .call_service::<QueueService, _>(self.queue, operation, source, false, request)
            .await?
        {
            Reply::Rejected(rejection) => {
                Err(Error::Status { code: 400, reason: rejection.get_reason() })
            }
            reply => Ok(reply),
        }
    }
}

fn decode_message<T: DeserializeOwned>(
    (receipt, body): (ReceiptHandle, SmolStr),
) -> Result<Leased<T>> {
    Ok(Leased { value: serde_json::from_str(&body)?, deliveries: receipt.receive_count, receipt })
}
