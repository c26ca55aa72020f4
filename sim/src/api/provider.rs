//! The client of an external provider.

use std::fmt::Display;
use std::panic::Location;

use crashpoint_core::{Name, name};
use crashpoint_models::provider::{self, Action, Decision, Effect, Reply, Request};

use crate::error::{Error, Result};
use crate::run::{Cx, Source};

/// A declared provider. A node calls it through [`Cx::provider`].
#[derive(Clone, Copy, Debug)]
pub struct Provider(pub(crate) Name);

/// Requests external effects, which cannot be rolled back.
///
/// After [`Error::NoAnswer`], or [`Error::Status`] with 500, 502, 503 or 504, the outcome is
/// unknown. After 429 the action has not been performed.
#[derive(Clone, Copy, Debug)]
pub struct ProviderClient {
    pub(super) cx: Cx,
    provider: Name,
    /// Whether the calls come from an `HttpClient`, which has no timeout.
    pub(super) is_http: bool,
}

impl Cx {
    /// Returns a client of `provider`.
    pub fn provider(self, provider: Provider) -> ProviderClient {
        ProviderClient { cx: self, provider: provider.0, is_http: false }
    }
}

impl ProviderClient {
    /// Performs `action`. Each call performs it again.
    #[track_caller]
    pub fn perform(self, action: Action) -> impl Future<Output = Result<Decision>> + Send {
        self.perform_at(Location::caller(), action, None, 0)
    }

    /// Performs `action` under the idempotency key `key`.
    ///
    /// While the provider retains `key`, a retry gets the first call's response, even a 500. A call
    /// that is concurrent with the first gets 409, and one with a different action gets 400.
    #[track_caller]
    pub fn perform_keyed<K: Display>(
        self,
        key: K,
        action: Action,
    ) -> impl Future<Output = Result<Decision>> + Send + use<K> {
        self.perform_at(Location::caller(), action, Some(key.to_string()), 0)
    }

    /// Returns the ledger entries with `effect` and `reference`. The latest may not be visible yet.
    /// An e-mail effect with an empty subject matches any subject.
    #[track_caller]
    pub fn look_up<R: Display>(
        self,
        effect: Effect,
        reference: R,
    ) -> impl Future<Output = Result<Vec<Action>>> + Send + use<R> {
        self.look_up_at(Location::caller(), effect, reference.to_string())
    }

    pub(super) async fn look_up_at(
        self,
        source: Source,
        effect: Effect,
        reference: String,
    ) -> Result<Vec<Action>> {
        match self
            .send_request(source, name!("look-up"), Request::LookUp(effect, reference))
            .await?
        {
            Reply::Found(entries) => Ok(entries),
            _ => unreachable!("the reply variant matches the request"),
        }
    }

    pub(super) async fn perform_at(
        self,
        source: Source,
        action: Action,
        key: Option<String>,
        body_digest: u64,
    ) -> Result<Decision> {
        let operation = provider::get_operation_name(&action.effect);
        match self
            .send_request(source, operation, Request::Perform(action, key, body_digest))
            .await?
        {
            Reply::Decided(decision) => Ok(decision),
            _ => unreachable!("the reply to `Perform` is `Decided` or `Failed`"),
        }
    }

    async fn send_request(
        self,
        source: Source,
        operation: Name,
        request: Request,
    ) -> Result<Reply> {
        let call = self.cx.call_service::<provider::Provider, _>(
            self.provider,
            operation,
            source,
            self.is_http,
            request,
        );
        match call.await? {
            Reply::Failed(code, reason) => Err(Error::Status { code, reason }),
            reply => Ok(reply),
        }
    }
}
