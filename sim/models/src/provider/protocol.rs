//! The requests and responses of a provider.

use std::hash::Hash;

use crashpoint_core::Digest;
use crashpoint_core::model::Message;
use crashpoint_reports::text::format_count;

use super::action::{Action, Decision, Effect};

/// A request to a provider.
#[derive(Hash)]
pub enum Request {
    /// Executes an action. The other fields are its idempotency key and a hash of any extra
    /// parameters, which a retry with that key must match.
    Perform(Action, Option<String>, u64),
    /// Lists the visible ledger entries with this effect and reference.
    LookUp(Effect, String),
}

/// A response from a provider.
#[derive(Clone, Hash)]
pub enum Reply {
    /// The outcome of an action.
    Decided(Decision),
    /// The result of a look-up.
    Found(Vec<Action>),
    /// An HTTP error status, and its reason.
    Failed(u16, &'static str),
}

/// The HTTP status and the reason for a request that a crash of the provider interrupted.
pub const CRASH_STATUS: (u16, &str) = (500, "the outcome is unknown");

impl Message for Request {
    fn digest(&self, digest: &mut Digest) {
        self.hash(digest);
    }

    fn describe(&self) -> String {
        match self {
            Self::LookUp(effect, reference) => format!("look up {effect} for {reference}"),
            Self::Perform(Action { effect, reference, amount, to, .. }, key, _) => {
                let amount = if *amount == 0 { String::new() } else { format!(" of {amount}") };
                let to = if to.is_empty() { String::new() } else { format!(" ({to})") };
                let key = key.as_ref().map(|key| format!(", key {key}")).unwrap_or_default();
                format!("{effect}{amount} for {reference}{to}{key}")
            }
        }
    }
}

impl Message for Reply {
    fn is_error(&self) -> bool {
        matches!(self, Self::Failed(..))
    }

    fn digest(&self, digest: &mut Digest) {
        self.hash(digest);
    }

    fn describe(&self) -> String {
        match self {
            Self::Decided(Decision::Done) => "done".to_owned(),
            Self::Decided(Decision::Declined) => "declined".to_owned(),
            Self::Found(entries) => format_count(entries.len() as u64, "line"),
            Self::Failed(status, reason) => format!("error: {status}, {reason}"),
        }
    }
}
