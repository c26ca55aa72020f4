//! The state of the exchange with a back end that has timers of its own.

use crashpoint_core::Time;

#[derive(Default)]
pub struct ExternalClock {
    /// The back end may have timers, so an empty event queue does not end the run.
    pub has_timers: bool,
    /// The time that the back end has been asked to reach.
    pub target: Time,
    /// When it was asked, unless its clock jumps on the way.
    pub requested_at: Option<Time>,
    /// One of its timers has fired since it was asked.
    pub has_fired: bool,
    /// A year has passed with no pending event and no external timer.
    pub is_exhausted: bool,
}
