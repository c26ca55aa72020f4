//! The input and the output of one step of a service model.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;
use smol_str::SmolStr;

use super::message::Message;
use super::resources::ResourceMask;
use crate::digest::Digest;
use crate::ids::{CallId, ConnectionId};
use crate::time::Time;

/// One step of a model. The engine sets the first three fields, and the model sets the others.
#[derive(Default)]
pub struct Step {
    /// The simulated time.
    pub now: Time,
    /// Varies whatever the real system leaves unspecified. `None` in the base schedule.
    pub jitter_seed: Option<u64>,
    /// Whether `notes` and `row_edits` are recorded.
    pub trace_enabled: bool,
    /// The first is the response to the call that made the durable change, if there was one.
    pub responses: Vec<Response>,
    /// The step was more than a read.
    pub has_effect: bool,
    /// Durable state changed.
    pub has_durable_change: bool,
    /// The resources for which a repeated read could now get a different response.
    pub invalidated: ResourceMask,
    /// Notes for the trace.
    pub notes: Vec<String>,
    /// The changes to the rows that a report shows.
    pub row_edits: Vec<RowEdit>,
    /// Events for the service's webhooks, as JSON.
    pub webhook_events: Vec<SmolStr>,
    /// The connections that the service closed.
    pub closed_connections: Vec<ConnectionId>,
    /// A call that the model does not support, and the reason. It makes the check inconclusive.
    pub unsupported: Option<(CallId, String)>,
}

impl Step {
    /// Calls [`apply_jitter`] with this step's seed.
    #[inline]
    pub fn apply_jitter(&self, base: Duration, max_factor: u64, salt: u64) -> Duration {
        apply_jitter(self.jitter_seed, base, max_factor, salt)
    }

    /// Records a change to `store`. `make_rows` returns the old row and the new row. If both are
    /// `None`, the edit only declares the store.
    pub fn record_edit(
        &mut self,
        store: impl Display,
        columns: &[&str],
        make_rows: impl FnOnce() -> [Option<Vec<String>>; 2],
    ) {
        if self.trace_enabled {
            let [old, new] = make_rows();
            let columns = columns.iter().map(|name| name.to_string()).collect();
            self.row_edits.push(RowEdit {
                store: store.to_string(),
                columns,
                old,
                new,
                expires_at: None,
            });
        }
    }

    /// Declares that the row which the last [`record_edit`](Self::record_edit) wrote is dropped at
    /// `time`, unless it is edited first. It is for a model that has no timer for that.
    pub fn record_expiry(&mut self, time: Option<Time>) {
        self.row_edits.last_mut().into_iter().for_each(|edit| edit.expires_at = time);
    }

    /// Sends `event` to the service's webhooks.
    pub fn emit_webhook(&mut self, event: &impl Serialize) {
        let json = serde_json::to_string(event).expect("webhook events are plain data");
        self.webhook_events.push(json.into());
    }

    /// Adds a note to the trace. `make_text` is called only if there is one.
    pub fn record_note(&mut self, make_text: impl FnOnce() -> String) {
        if self.trace_enabled {
            self.notes.push(make_text());
        }
    }
}

/// Returns `base` without a `seed`, and otherwise a duration from `base / 5` to `base * max_factor`,
/// biased towards short ones. It depends only on `seed` and `salt`, so no other choice affects it.
#[inline]
pub fn apply_jitter(seed: Option<u64>, base: Duration, max_factor: u64, salt: u64) -> Duration {
    let Some(seed) = seed else { return base };
    let random = Digest::new().mix(seed).mix(salt).value();
    let base = base.as_micros();
    let range = base * if random >> 62 == 0 { max_factor.into() } else { 2 } - base / 5;
    Duration::from_micros((base / 5 + ((u128::from(random as u32) * range) >> 32)) as u64)
}

/// An insertion, update or deletion of a row that a report shows.
pub struct RowEdit {
    /// The name of the table, topic or ledger.
    pub store: String,
    /// The names of its columns.
    pub columns: Vec<String>,
    /// The row before the edit.
    pub old: Option<Vec<String>>,
    /// The row after the edit.
    pub new: Option<Vec<String>>,
    /// When retention drops `new`.
    pub expires_at: Option<Time>,
}

/// Formats values as one row of a [`RowEdit`](crate::model::RowEdit).
#[macro_export]
macro_rules! cells {
    ($($cell:expr),+) => { Some(vec![$($cell.to_string()),+]) };
}

/// A service's response to a call.
pub struct Response {
    /// The call.
    pub call: CallId,
    /// The content.
    pub message: Box<dyn Message>,
    /// An equal request gets an equal response until one of these resources is invalidated.
    pub read_set: ResourceMask,
    /// The content also depends on the time.
    pub reads_clock: bool,
    /// It delivers a message, which a report shows as coming from the service.
    pub is_delivery: bool,
    /// A fault can repeat that delivery.
    pub can_duplicate: bool,
    /// It reports an action that a fault can make fail later.
    pub can_reverse: bool,
    /// It is sent before its effect is durable, so a crash directly after the call does not stop it.
    pub survives_crash: bool,
    /// The call was the first with its idempotency key, which stays in use until the response is sent.
    pub holds_idempotency_key: bool,
}

impl Response {
    /// Returns a response that may depend on any resource.
    pub fn new(call: CallId, message: impl Message) -> Self {
        Self {
            call,
            message: Box::new(message),
            read_set: ResourceMask::ALL,
            reads_clock: false,
            is_delivery: false,
            can_duplicate: false,
            can_reverse: false,
            survives_crash: false,
            holds_idempotency_key: false,
        }
    }
}
