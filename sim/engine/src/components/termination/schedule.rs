//! How the engine describes its pending events to the termination rule.

use std::time::Duration;

use crashpoint_core::Time;

/// Identifies the timer of one loop across its rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TimerKey {
    /// A digest of the source location. Replicas have the same.
    pub site: u32,
    /// A digest of the replica and the task.
    pub instance: u32,
}

/// What an event means to the termination rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// It is not a repeat: a leg of a new call, or the end of a fault.
    OneOff,
    /// A leg of a repeated call, with the timer that started the caller's round.
    Leg(Option<TimerKey>),
    Timer {
        key: TimerKey,
        duration: Duration,
        kind: TimerKind,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerKind {
    /// A sleep, a timeout or a restart.
    Plain,
    /// The next round of an `every` loop whose inputs have not changed, or of a loop with no sleep.
    Unchanged,
    /// The earliest deadline of a service, behind which there may be others.
    Service,
}

/// The schedule of a pending event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub at: Time,
    /// Earlier than `at` if the event has been postponed.
    pub due_at: Time,
    pub trigger: Trigger,
}

impl Schedule {
    pub fn new(at: Time, trigger: Trigger) -> Self {
        Self { at, due_at: at, trigger }
    }
}
