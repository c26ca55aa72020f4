//! A producer's shared state and its retry loop.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use crashpoint_core::{Name, Time};
use crashpoint_engine::operations::{connections, timers};
use crashpoint_models::broker::clients::{Reply, Request};
use crashpoint_models::broker::cluster::ProducerEpoch;

use super::buffer::Buffer;
use super::settings::ProducerSettings;
use crate::api::broker::{Broker, BrokerConnection};
use crate::api::lock;
use crate::api::waiting::take_response;
use crate::error::{Error, Result};
use crate::run::{Cx, Source};

const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// Publishes records. Its clones are the same producer.
#[derive(Clone)]
pub struct Producer {
    pub(super) settings: ProducerSettings,
    /// The transactional id, and its epoch, which an abort replaces.
    pub(super) transaction: Option<(Name, Arc<Mutex<ProducerEpoch>>)>,
    pub(super) buffer: Arc<Mutex<Buffer>>,
}

impl Cx {
    /// Creates a producer for `broker`, with the default [`ProducerSettings`].
    pub fn producer(self, broker: Broker) -> Producer {
        let buffer = Buffer::new(BrokerConnection::open(self, broker));
        Producer {
            settings: ProducerSettings::default(),
            transaction: None,
            buffer: Arc::new(Mutex::new(buffer)),
        }
    }
}

impl Producer {
    /// Replaces the producer's settings.
    #[must_use]
    pub fn with(self, settings: ProducerSettings) -> Self {
        let idempotent = settings.idempotent || self.transaction.is_some();
        Self { settings: ProducerSettings { idempotent, ..settings }, ..self }
    }

    /// Declares the retry timeout to the engine and reads the monotonic clock. Returns `None` if
    /// the producer does not retry.
    pub(super) fn read_retry_clock(&self) -> Option<Time> {
        let timeout = Some(self.settings.retry_for).filter(|timeout| !timeout.is_zero())?;
        let cx = self.get_connection().cx;
        cx.enter(|run| {
            timers::declare_timeout(&mut run.engine, timeout);
            timers::read_monotonic_clock(&mut run.engine)
        })
    }

    /// Sends the request that `make_request` returns, and again while it gets no response, within the
    /// limits of the settings. `start_time` is when the timeout started.
    pub(super) async fn send_with_retries(
        &self,
        source: Source,
        start_time: Option<Time>,
        make_request: impl Fn() -> Request,
    ) -> Result<Reply> {
        let (mut backoff, mut retry_count) = (INITIAL_BACKOFF, 0);
        loop {
            let (result, was_sent) = self.send_once(source, make_request()).await;
            retry_count += u64::from(was_sent);
            let is_within_timeout = || {
                let times = self.read_retry_clock().zip(start_time);
                times.is_some_and(|(now, start_time)| {
                    now + backoff - start_time <= self.settings.retry_for
                })
            };
            if result.is_ok() || retry_count > self.settings.retries.into() || !is_within_timeout()
            {
                return result;
            }
            self.get_connection().cx.sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Also returns whether the request left the client. While a client cannot connect, its records wait
    /// in the buffer and use no retry.
    async fn send_once(&self, source: Source, request: Request) -> (Result<Reply>, bool) {
        let (connection, mut was_sent) = (self.get_connection(), true);
        let (BrokerConnection { cx, broker, .. }, retries) =
            (connection, !self.settings.retry_for.is_zero());
        let call = cx.wait(|run, incarnation| {
            let was_connected =
                !retries || connections::is_link_open(&run.engine, incarnation, broker);
            let wait = connection.start_call(run, incarnation, source, request);
            // A fault at this very call can start an outage.
            was_sent = was_connected && !connections::is_down(&run.engine, broker);
            wait
        });
        let result = match call.await.map(take_response) {
            Ok(Reply::OutOfOrderSequence) => Err(Error::NoAnswer(broker.as_str())),
            Ok(reply) => Ok(reply),
            Err(error) => {
                // Later requests use a new connection, and can overtake those on the old one.
                let current = &mut lock(&self.buffer).connection;
                if current.id == connection.id {
                    *current = BrokerConnection::open(cx, Broker(broker));
                }
                Err(error)
            }
        };
        (result, was_sent)
    }

    /// Fails while a commit or an abort has had no response.
    pub(super) fn check_unresolved(&self) -> Result {
        match lock(&self.buffer).unresolved_commit {
            Some(_) => {
                Err(Error::other("the transaction may have ended: ask for that again first"))
            }
            None => Ok(()),
        }
    }

    pub(super) fn get_connection(&self) -> BrokerConnection {
        lock(&self.buffer).connection
    }

    pub(super) async fn wait_until(&self, is_ready: impl Fn(&mut Buffer) -> bool) {
        poll_fn(|context| {
            let mut buffer = lock(&self.buffer);
            if is_ready(&mut buffer) {
                return Poll::Ready(());
            }
            buffer.wakers.push(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}
