use serde::{Deserialize, Serialize};

/// An entry in the trace of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Simulated microseconds since the run began.
    pub at_us: u64,
    /// The event type.
    pub kind: EventKind,
    /// The node or service that acted or was affected.
    pub node: String,
    /// The destination, if the event is a message.
    pub to: Option<String>,
    /// The call's name in the fault language, such as `shop.commit#2`.
    pub point: Option<String>,
    /// The request, or a description of the event.
    pub text: String,
    /// The service's response.
    pub result: Option<String>,
    /// The `file:line` that made the call.
    pub source: Option<String>,
    /// Whether the event is relevant to the failure. Abridged diagrams show only these events.
    pub notable: bool,
    /// Whether a fault delayed the message or its response.
    pub late: bool,
    /// Whether the event is absent from the same run without faults.
    pub novel: bool,
}

/// The type of an [`Event`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EventKind {
    /// A service executed a call, or a node received a request.
    Call,
    /// A node responded to a request.
    Reply,
    /// A service delivered a message to a waiting node.
    Delivery,
    /// A request or a response was dropped.
    Lost,
    /// A caller received an error instead of a response.
    Error,
    /// A fault was injected.
    Fault,
    /// A node or a service restarted, or a fault ended.
    Recovery,
    /// An annotation from the protocol or from a service.
    Note,
    /// Consecutive polls that returned no new data, collapsed into one event.
    Idle,
}

/// A line that a program wrote to its standard output or standard error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputLine {
    /// Simulated microseconds since the run began.
    pub at_us: u64,
    /// The replica.
    pub node: String,
    /// The line, without its terminator.
    pub text: String,
}
