//! A producer's transactions.

use std::panic::Location;
use std::sync::{Arc, Mutex};

use crashpoint_core::Name;
use crashpoint_models::broker::clients::{Reply, Request};
use crashpoint_models::broker::cluster::ProducerEpoch;

use super::client::Producer;
use super::settings::ProducerSettings;
use crate::api::broker::check_reply;
use crate::api::consumer::{Offsets, Record};
use crate::api::lock;
use crate::api::waiting::take_response;
use crate::error::{Error, Result};
use crate::run::Source;

impl Producer {
    /// Acquires the transactional id `id`, which fences its previous epoch and aborts that epoch's
    /// open transaction.
    ///
    /// Every record that the producer then publishes is idempotent, and part of a transaction until
    /// [`commit`](Self::commit) or [`abort`](Self::abort). A transaction that stays open for a
    /// minute is aborted. It does not include any database.
    #[track_caller]
    pub fn transactional(self, id: &str) -> impl Future<Output = Result<Self>> + Send + use<> {
        let id = Name::new(id);
        let call =
            self.get_connection().send_request(Location::caller(), Request::InitProducerId(id));
        async move {
            let Reply::Initialized(epoch) = call.await.map(take_response)? else {
                unreachable!("the reply to `InitProducerId` is `Initialized`")
            };
            Ok(Self {
                transaction: Some((id, Arc::new(Mutex::new(epoch)))),
                settings: ProducerSettings { idempotent: true, ..self.settings },
                ..self
            })
        }
    }

    /// Adds to the transaction a commit of the offsets after `records`, which `consumer` has read. They
    /// are then committed if and only if the transaction's records are.
    ///
    /// Fails with [`Error::Rebalanced`] if the consumer's generation has ended. After any error the
    /// transaction must be aborted, and the consumer must [`seek`](Offsets::seek) back or be replaced.
    #[track_caller]
    pub fn send_offsets<'a, T: 'a>(
        &self,
        consumer: &Offsets,
        records: impl IntoIterator<Item = &'a Record<T>>,
    ) -> impl Future<Output = Result> + Send {
        let (source, commit) = (Location::caller(), consumer.make_batch_commit(records));
        commit.iter().for_each(|commit| consumer.cancel_duplicates(commit));
        async move {
            let (epoch, commit) = (*lock(&self.get_transaction()?.1), commit?);
            self.check_unresolved()?;
            let make_request = || Request::SendOffsets(epoch, commit.clone());
            let result = self
                .send_with_retries(source, self.read_retry_clock(), make_request)
                .await
                .and_then(check_reply);
            lock(&self.buffer).must_abort |= result.is_err();
            result
        }
    }

    fn get_transaction(&self) -> Result<&(Name, Arc<Mutex<ProducerEpoch>>)> {
        self.transaction.as_ref().ok_or_else(|| Error::other("the producer is not transactional"))
    }

    /// Flushes, and makes the transaction's records visible to read-committed consumers. If any of
    /// them has failed, this fails too, and the transaction must be aborted. A commit is retried
    /// like a record. After a commit that got no response, the producer can only commit again.
    #[track_caller]
    pub fn commit(&self) -> impl Future<Output = Result> + Send {
        self.end_transaction(Location::caller(), true)
    }

    /// Aborts the transaction, so that read-committed consumers skip its records.
    #[track_caller]
    pub fn abort(&self) -> impl Future<Output = Result> + Send {
        self.end_transaction(Location::caller(), false)
    }

    async fn end_transaction(&self, source: Source, commit: bool) -> Result {
        let (id, epoch) = self.get_transaction()?;
        self.flush().await;
        if commit && lock(&self.buffer).must_abort {
            return Err(Error::other("a record or an offset of the transaction has failed"));
        }
        if *lock(&self.buffer).unresolved_commit.get_or_insert(commit) != commit {
            return Err(Error::other(
                "the transaction may have ended the other way: ask for that again",
            ));
        }
        let make_request = || Request::EndTransaction { id: *id, epoch: *lock(epoch), commit };
        let reply = self.send_with_retries(source, self.read_retry_clock(), make_request).await?;
        if let Reply::Initialized(new_epoch) = reply {
            *lock(epoch) = new_epoch;
        }
        let mut buffer = lock(&self.buffer);
        (buffer.must_abort, buffer.unresolved_commit) = (false, None);
        check_reply(reply)
    }
}
