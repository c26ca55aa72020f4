//! Declares webhooks. A client node sends them, so they are subject to the faults of any request.

use std::panic::Location;
use std::time::Duration;

use crashpoint_core::model::apply_jitter;
use crashpoint_core::{Digest, Name};
use crashpoint_models::jobs::Job;
use crashpoint_models::provider::Action;
use serde::Serialize;
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

use super::declaration::World;
use crate::api::{ControlPlane, Provider, Server};
use crate::run::{Cx, Handler};

/// The delay before the first attempt, in the base schedule.
const INITIAL_DELAY: Duration = Duration::from_millis(100);
/// The delay before the first retry. It doubles, so the last retry is after about three days.
const INITIAL_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRIES: u32 = 12;

/// A service that can call a [webhook](World::webhook). Do not implement it for other types.
pub trait Announces: Copy {
    /// The payload of the webhook.
    type Event: Serialize + DeserializeOwned + 'static;

    #[doc(hidden)]
    fn name(self) -> &'static str;
}

/// Sends each ledger entry, and again with [`Action::has_failed`] if it fails.
impl Announces for Provider {
    type Event = Action;

    fn name(self) -> &'static str {
        self.0.as_str()
    }
}

/// Sends a job each time that its status changes.
impl Announces for ControlPlane {
    type Event = Job;

    fn name(self) -> &'static str {
        self.0.as_str()
    }
}

impl World {
    /// Makes a provider or a control plane send its events to `server`: at least once, and in any
    /// order. A failed call is retried with exponential backoff for about three days.
    ///
    /// In faults and reports, the caller for `bank` is the node `bank-webhooks`.
    #[track_caller]
    pub fn webhook<S: Announces>(&mut self, service: S, server: Server<S::Event, ()>) {
        let source = Location::caller();
        let handler: Handler = Box::new(move |cx: Cx, event: SmolStr| {
            Box::pin(async move {
                let initial_delay = cx.enter(|run| {
                    apply_jitter(run.engine.jitter_seed(), INITIAL_DELAY, 30, Digest::of(&event))
                });
                let backoffs = (0..MAX_RETRIES).map(|retry| INITIAL_BACKOFF * (1 << retry));
                for delay in initial_delay.into_iter().chain(backoffs) {
                    cx.sleep_at(source, delay).await;
                    if cx.call_with_json(source, server, event.clone()).await.is_ok() {
                        break;
                    }
                }
                Ok(event)
            })
        });
        let webhook_source = Some(Name::new(service.name()));
        let (spec, code) =
            match self.nodes.iter_mut().find(|(spec, _)| spec.webhook_source == webhook_source) {
                Some(sender) => sender,
                None => self.add_node(&format!("{}-webhooks", service.name()), true),
            };
        spec.webhook_source = webhook_source;
        code.routes.push((server.route, handler));
    }
}
