//! The kinds of fault, and sets of them.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::str::FromStr;

use crate::mistake::Mistake;

/// The kinds of fault. All are enabled unless a scenario's assumptions exclude them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// A node or service crashes, and keeps only its durable state.
    Crash,
    /// A call has no effect, and the caller gets an error.
    LoseRequest,
    /// A call takes effect, and the caller gets the same error.
    LoseResponse,
    /// One call is delayed. It still takes effect if the caller has timed out.
    Delay,
    /// A whole node is suspended, including its heartbeats, and then resumes.
    Pause,
    /// A delivery, or a request between nodes, arrives twice.
    Duplicate,
    /// A service or node is temporarily unreachable.
    Outage,
    /// One link is temporarily down, in one direction or both.
    Partition,
    /// A consumer group rebalances while a member is processing records.
    Rebalance,
    /// The caller of a server disconnects, and its handler is dropped at an await.
    Disconnect,
    /// One database connection is closed by the network, even an idle one.
    Reset,
    /// An HTTP callee responds with 429, 500, 502, 503 or 504, before or after the effect.
    HttpError,
    /// A node receives a termination signal, as in a deployment. Its cleanup code runs.
    Terminate,
    /// A node's clock is ahead or behind.
    Skew,
    /// A refund or a payout that a provider has reported done fails later.
    Reverse,
}

impl FaultKind {
    /// Every kind, in the order in which a search tries them.
    pub const ALL: &[Self] = &[
        Self::Crash,
        Self::LoseRequest,
        Self::LoseResponse,
        Self::Delay,
        Self::Pause,
        Self::Duplicate,
        Self::Outage,
        Self::Partition,
        Self::Rebalance,
        Self::Disconnect,
        Self::Reset,
        Self::HttpError,
        Self::Terminate,
        Self::Skew,
        Self::Reverse,
    ];
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Crash => "crash",
            Self::LoseRequest => "lose-request",
            Self::LoseResponse => "lose-response",
            Self::Delay => "delay",
            Self::Pause => "pause",
            Self::Duplicate => "duplicate",
            Self::Outage => "outage",
            Self::Partition => "partition",
            Self::Rebalance => "rebalance",
            Self::Disconnect => "disconnect",
            Self::Reset => "reset",
            Self::HttpError => "http-error",
            Self::Terminate => "terminate",
            Self::Skew => "skew",
            Self::Reverse => "reverse",
        })
    }
}

impl FromStr for FaultKind {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let text = text.trim();
        let found =
            Self::ALL.iter().copied().find(|kind| kind.to_string().eq_ignore_ascii_case(text));
        // `lose-reply` is the heading of this kind's column in the matrix.
        let found = found.or(text.eq_ignore_ascii_case("lose-reply").then_some(Self::LoseResponse));
        found.ok_or_else(|| Mistake::unknown("kind of fault", text, Self::ALL))
    }
}

/// A set of [`FaultKind`]s, stored as a bit mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FaultKindSet(u16);

impl FaultKindSet {
    /// The set of all kinds.
    pub const ALL: Self = Self((1 << FaultKind::ALL.len()) - 1);

    /// Returns whether `kind` is in the set.
    pub fn contains(self, kind: FaultKind) -> bool {
        self.0 & 1 << kind as u16 != 0
    }

    /// Iterates over the kinds in the order of [`FaultKind::ALL`].
    pub fn iter(self) -> impl Iterator<Item = FaultKind> {
        FaultKind::ALL.iter().copied().filter(move |kind| self.contains(*kind))
    }
}

impl FromIterator<FaultKind> for FaultKindSet {
    fn from_iter<I: IntoIterator<Item = FaultKind>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |bits, kind| bits | 1 << kind as u16))
    }
}
