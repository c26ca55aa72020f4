//! An external API whose effects cannot be rolled back. Its idempotency keys behave like those of
//! Stripe's API v1.

mod action;
mod model;
mod protocol;
mod settings;

pub use action::{Action, Decision, Effect, get_operation_name};
pub use model::Provider;
pub use protocol::{CRASH_STATUS, Reply, Request};
pub use settings::ProviderSettings;
