//! The configuration of a provider.

use std::time::Duration;

use super::action::Action;

/// The nanosecond distinguishes it from an hour that a scenario has set.
pub(super) const DEFAULT_LAG: Duration = Duration::new(3_600, 1);

/// The settings of a `Provider`.
#[derive(Clone, Copy, Debug)]
pub struct ProviderSettings {
    /// How long an idempotency key is retained. The default is 24 hours. With `None`, the provider
    /// does not support keys, and ignores those that it receives.
    pub keys: Option<Duration>,
    /// The maximum delay before an action is visible to look-ups. The default, just over an hour, stands for
    /// the scenario's longest stall. The base run uses the maximum.
    pub lag: Duration,
    /// Returns whether an action is declined. By default, none is. A refund that exceeds the
    /// unrefunded charges of its reference is always declined.
    pub declines: fn(&Action) -> bool,
}

impl Default for ProviderSettings {
    fn default() -> Self {
        let (keys, lag) = (Some(Duration::from_secs(24 * 3_600)), DEFAULT_LAG);
        Self { keys, lag, declines: |_| false }
    }
}
