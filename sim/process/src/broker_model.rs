//! What the driver needs of a model behind a wire protocol.

use std::time::Duration;

use crashpoint_core::model::{Model, Step};
use crashpoint_core::state::{StateView, UnknownService};
use crashpoint_core::{Name, Time};
use crashpoint_engine::ListedTimer;
use smol_str::SmolStr;

/// Clients time out a request after 30 s or more. So a long poll is a session that ends this long after
/// its own deadline.
const MAX_POLL_DELAY: Duration = Duration::from_secs(27);

/// It has no deadline for the engine. The driver lists its timers beside those of the processes, so that
/// one rule decides which timers a jump may pass.
pub trait BrokerModel: Model {
    /// Fires a timer that is due, or else responds to one request that need not wait any longer. Returns
    /// whether it did either. The engine classifies all responses of a step alike, so each has its own.
    fn advance(&mut self, step: &mut Step) -> bool;

    fn list_timers(&self, timers: &mut Vec<ListedTimer>);
}

/// One of the append-only lists of a queue's messages.
#[derive(Clone, Copy)]
pub enum History {
    Sent,
    Acknowledged,
    /// Those that a crash of the broker has lost.
    Lost,
}

/// Given a broker and one of its queues, returns the bodies in a list. A queue that does not exist has none.
pub type ListBodies =
    for<'a> fn(&'a dyn StateView, Name, Name, History) -> Result<&'a [SmolStr], UnknownService>;

/// Returns a timeout of `duration` that nothing renews. Any jump may pass one of zero.
pub fn make_timer(deadline: Time, duration: Duration) -> ListedTimer {
    ListedTimer { deadline, duration, is_session: false }
}

pub fn make_session(deadline: Time) -> ListedTimer {
    ListedTimer { deadline, duration: Duration::ZERO, is_session: true }
}

/// Returns the timers of a long poll that ends at `deadline`.
pub fn make_poll_timers(deadline: Time) -> [ListedTimer; 2] {
    [make_timer(deadline, Duration::ZERO), make_session(deadline + MAX_POLL_DELAY)]
}
