//! A fault, and its text form.

use std::fmt;
use std::time::Duration;

use crashpoint_reports::text::format_duration;
use serde::{Deserialize, Serialize};

use super::kind::FaultKind;
use super::point::CallSelector;
use crate::name::Name;

/// One fault, injected at one call. It is parsed from, and prints as, one line of text.
///
/// ```
/// # use crashpoint_core::faults::{Fault, FaultKind};
/// let fault: Fault = "crash relay after kafka.publish#2".parse()?;
/// assert_eq!(fault.kind(), FaultKind::Crash);
/// assert_eq!(fault.to_string(), "crash relay after kafka.publish#2");
/// # Ok::<(), crashpoint_core::Mistake>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fault {
    #[doc(hidden)]
    pub selector: CallSelector,
    #[doc(hidden)]
    pub action: FaultAction,
}

/// The phases of a call at which a fault can be injected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CallPhase {
    /// The request is about to be sent.
    Before,
    /// The request has taken effect, and the response is about to be sent.
    After,
    /// The caller has received the response, and is now waiting for something other than a call, or
    /// has finished.
    Idle,
}

/// The effect of a fault, with its parameters. The caller and the callee are those of the fault's
/// [`CallSelector`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FaultAction {
    /// Crashes a node or a service.
    Crash {
        /// The node or service.
        target: Name,
        /// When it crashes.
        phase: CallPhase,
        /// How long it stays down, or `None` for its usual restart delay.
        downtime: Option<Duration>,
    },
    /// Drops the request.
    LoseRequest,
    /// Drops the response.
    LoseResponse,
    /// Delays one message.
    Delay {
        /// `Before` delays the request, and `After` the response.
        phase: CallPhase,
        /// The added latency.
        duration: Duration,
    },
    /// Suspends the caller's process.
    Pause {
        /// When the pause starts.
        phase: CallPhase,
        /// How long it lasts.
        duration: Duration,
    },
    /// Delivers a message twice.
    Duplicate {
        /// The delay of the second copy, if it has one.
        later: Option<Duration>,
    },
    /// Makes a node or a service unreachable.
    Outage {
        /// The node or service.
        target: Name,
        /// How long it is unreachable.
        duration: Duration,
    },
    /// Drops the traffic on one link.
    Partition {
        /// The sending host.
        from: Name,
        /// The receiving host.
        to: Name,
        /// Whether the opposite direction is dropped too.
        both_ways: bool,
        /// How long the partition lasts.
        duration: Duration,
    },
    /// Revokes the caller's partitions in a consumer group.
    Rebalance {
        /// The consumer group.
        group: Name,
    },
    /// Crashes the caller's whole host, so that its connections are not closed.
    HostLoss {
        /// When the host crashes.
        phase: CallPhase,
        /// How long databases take to detect it.
        duration: Duration,
    },
    /// Disconnects a server's client, which cancels the request handler.
    Disconnect {
        /// Either the caller, which is handling a request, or the callee of this request.
        server: Name,
        /// When the client disconnects.
        phase: CallPhase,
    },
    /// Closes a database connection.
    Reset {
        /// The connection.
        connection: ConnectionName,
        /// When it is closed.
        phase: CallPhase,
    },
    /// Responds to an HTTP request with an error status.
    HttpError {
        /// Whether the error occurs before or after the request's effect.
        phase: CallPhase,
        /// One of [`HTTP_ERRORS`].
        status: u16,
        /// If set, the error is immediate, and the request still takes effect after this delay.
        landing: Option<Duration>,
    },
    /// Shuts a node down gracefully.
    Terminate {
        /// Either the caller, or the server that has just responded to it.
        node: Name,
        /// When the shutdown starts.
        phase: CallPhase,
    },
    /// Offsets the caller's clock.
    Skew {
        /// Whether the clock is ahead of the simulated time.
        is_ahead: bool,
        /// The magnitude of the skew.
        offset: Duration,
    },
    /// Makes an action fail after its provider has reported it done.
    Reverse {
        /// The time until it fails.
        delay: Duration,
    },
}

/// Selects one of the open connections from a replica to a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConnectionName {
    /// The replica that opened the connection.
    pub replica: Name,
    /// The service that it is connected to.
    pub service: Name,
    /// The position among those connections in the order of opening, from 1.
    pub nth: u32,
}

/// The statuses of [`FaultAction::HttpError`], with their reason phrases.
pub const HTTP_ERRORS: [(u16, &str); 5] = [
    (429, "too many requests"),
    (500, "internal server error"),
    (502, "bad gateway"),
    (503, "service unavailable"),
    (504, "gateway timeout"),
];

impl Fault {
    /// Returns the kind of this fault.
    pub fn kind(&self) -> FaultKind {
        match self.action {
            FaultAction::Crash { .. } | FaultAction::HostLoss { .. } => FaultKind::Crash,
            FaultAction::LoseRequest => FaultKind::LoseRequest,
            FaultAction::LoseResponse => FaultKind::LoseResponse,
            FaultAction::Delay { .. } => FaultKind::Delay,
            FaultAction::Pause { .. } => FaultKind::Pause,
            FaultAction::Duplicate { .. } => FaultKind::Duplicate,
            FaultAction::Outage { .. } => FaultKind::Outage,
            FaultAction::Partition { .. } => FaultKind::Partition,
            FaultAction::Rebalance { .. } => FaultKind::Rebalance,
            FaultAction::Disconnect { .. } => FaultKind::Disconnect,
            FaultAction::Reset { .. } => FaultKind::Reset,
            FaultAction::HttpError { .. } => FaultKind::HttpError,
            FaultAction::Terminate { .. } => FaultKind::Terminate,
            FaultAction::Skew { .. } => FaultKind::Skew,
            FaultAction::Reverse { .. } => FaultKind::Reverse,
        }
    }

    /// Returns the nodes and services that the fault names.
    #[doc(hidden)]
    pub fn list_hosts(&self) -> Vec<Name> {
        let mut hosts = match self.action {
            FaultAction::Crash { target: name, .. }
            | FaultAction::Outage { target: name, .. }
            | FaultAction::Terminate { node: name, .. }
            | FaultAction::Disconnect { server: name, .. } => vec![name],
            FaultAction::Reset { connection, .. } => vec![connection.replica, connection.service],
            FaultAction::Partition { from, to, .. } => vec![from, to],
            _ => Vec::new(),
        };
        hosts.push(self.selector.node);
        hosts
    }

    /// Iterates mutably over every name in the fault.
    #[doc(hidden)]
    pub fn names_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        let CallSelector { node, point, .. } = &mut self.selector;
        let action_names = match &mut self.action {
            FaultAction::Crash { target: name, .. }
            | FaultAction::Outage { target: name, .. }
            | FaultAction::Terminate { node: name, .. }
            | FaultAction::Disconnect { server: name, .. }
            | FaultAction::Rebalance { group: name } => vec![name],
            FaultAction::Reset { connection, .. } => {
                vec![&mut connection.replica, &mut connection.service]
            }
            FaultAction::Partition { from, to, .. } => vec![from, to],
            _ => Vec::new(),
        };
        [node, &mut point.callee, &mut point.operation]
            .into_iter()
            .chain(&mut point.object)
            .chain(action_names)
    }

    /// Returns the fault's duration, if it has one, so that the shrinker can reduce it.
    #[doc(hidden)]
    pub fn duration_mut(&mut self) -> Option<&mut Duration> {
        match &mut self.action {
            FaultAction::Crash { downtime: duration, .. }
            | FaultAction::Duplicate { later: duration }
            | FaultAction::HttpError { landing: duration, .. } => duration.as_mut(),
            FaultAction::Delay { duration, .. }
            | FaultAction::Pause { duration, .. }
            | FaultAction::Outage { duration, .. }
            | FaultAction::HostLoss { duration, .. }
            | FaultAction::Skew { offset: duration, .. }
            | FaultAction::Reverse { delay: duration }
            | FaultAction::Partition { duration, .. } => Some(duration),
            FaultAction::LoseRequest
            | FaultAction::LoseResponse
            | FaultAction::Rebalance { .. }
            | FaultAction::Disconnect { .. }
            | FaultAction::Reset { .. }
            | FaultAction::Terminate { .. } => None,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, call) = (self.selector.node, self.selector.format_call());
        let format_trigger = |phase| match phase {
            CallPhase::Before => format!("when {node} calls {call}"),
            CallPhase::After => format!("after {node} calls {call}"),
            CallPhase::Idle => format!("while {node} waits after {call}"),
        };
        let format_subject = |subject: Name, phase| match phase {
            CallPhase::Before if subject == node => format!("{node} before {call}"),
            CallPhase::After if subject == node => format!("{node} after {call}"),
            _ => format!("{subject} {}", format_trigger(phase)),
        };
        let text = match self.action {
            FaultAction::Crash { target: subject, phase, .. }
            | FaultAction::Terminate { node: subject, phase }
            | FaultAction::Disconnect { server: subject, phase } => format_subject(subject, phase),
            FaultAction::HostLoss { phase, .. } => format_subject(node, phase) + " unnoticed",
            FaultAction::Outage { target: subject, .. }
            | FaultAction::Rebalance { group: subject } => {
                format!("{subject} {}", format_trigger(CallPhase::Before))
            }
            FaultAction::Partition { from, to, both_ways, .. } => {
                let direction = if both_ways { "and" } else { "to" };
                format!("{from} {direction} {to} {}", format_trigger(CallPhase::Before))
            }
            FaultAction::Reset { connection: ConnectionName { replica, service, nth }, phase } => {
                let index = if nth == 1 { String::new() } else { format!("#{nth}") };
                format!("{replica} to {service}{index} {}", format_trigger(phase))
            }
            FaultAction::HttpError { phase: CallPhase::Before, status, .. } => {
                format!("{node} {call} with {status}")
            }
            FaultAction::HttpError { phase, status, .. } => {
                format!("{} with {status}", format_subject(node, phase))
            }
            FaultAction::Skew { is_ahead, .. } => {
                format!("{node} {}", if is_ahead { "ahead" } else { "behind" })
            }
            FaultAction::Pause { phase, .. }
            | FaultAction::Delay { phase: phase @ CallPhase::After, .. } => {
                format_subject(node, phase)
            }
            FaultAction::LoseRequest
            | FaultAction::LoseResponse
            | FaultAction::Delay { .. }
            | FaultAction::Reverse { .. }
            | FaultAction::Duplicate { .. } => format!("{node} {call}"),
        };
        write!(f, "{} {text}", self.kind())?;
        match ({ *self }.duration_mut().map(|duration| format_duration(*duration)), self.kind()) {
            (None, _) => Ok(()),
            (Some(duration), FaultKind::Duplicate | FaultKind::Reverse) => {
                write!(f, " {duration} later")
            }
            (Some(duration), FaultKind::HttpError) => write!(f, " landing {duration} later"),
            (Some(duration), FaultKind::Skew) => write!(f, " by {duration}"),
            (Some(duration), _) => write!(f, " for {duration}"),
        }
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{self}\"")
    }
}
