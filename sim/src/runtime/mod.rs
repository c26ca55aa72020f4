//! Polls futures. This is the only module that uses madsim or a tokio runtime.
//!
//! The engine orders every wake-up, so the same executor serves both builds. A [`Host`] surrounds it:
//! nothing for a portable scenario, and a madsim runtime on a new thread for any other.

pub(crate) mod executor;
mod host;
#[cfg_attr(not(all(madsim, tokio_unstable)), path = "unavailable.rs")]
mod isolated;

pub(crate) use host::{BareHost, Host, NodeControl};
pub(crate) use isolated::{CAN_ISOLATE, interrupt_advance, run_isolated};
