//! What the termination rule reports of a run, so that a search can refine and audit it.

use std::time::Duration;

use crashpoint_core::Time;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// How many signatures of one shape a run reports. Each round of a heartbeat has other values.
const MAX_SIGNATURES_OF_SHAPE: usize = 3;

/// A jump that was directly followed by a change. The change may be late, or caused by the jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SuspectJump {
    /// When the jump started. For processes, that is the previous jump if there is one since the last change.
    pub start: Time,
    /// How long it was.
    pub duration: Duration,
    /// How many rounds of its loop it skipped.
    pub round_count: u64,
    /// When the change happened.
    pub changed_at: Time,
    /// Between it and the next jump, a new call wrote something or read something new.
    pub has_new_outcome: bool,
}

/// The first jump of a run that has expired a session. Clients then time out and rejoin their groups, and a
/// redelivery can repair a loss or repeat an effect.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Interruption {
    /// When the jump started.
    pub start: Time,
    /// The latest change since then to a broker, or to rows that an invariant reads.
    pub last_change_at: Option<Time>,
    /// Whether rows that an invariant reads have changed since then.
    pub has_visible_change: bool,
}

/// Describes the round of a loop whose later rounds were skipped. A search audits one run for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IdleSignature {
    /// The logarithm to base 4 of the number of skipped rounds.
    pub magnitude: u32,
    /// Covers the loop and the set of call sites in its round.
    pub shape: u64,
    /// Covers the requests and the replies as well.
    pub values: u64,
}

/// What the rule observed in one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IdleReport {
    /// How long loops were observed after the last change, if the run ended with any.
    pub observed_for: Option<Duration>,
    /// When the last change happened.
    pub last_change_at: Time,
    /// The time of the last change to rows that an invariant reads.
    pub last_visible_change_at: Time,
    /// When a timer last fired for the first time, as a timeout does.
    pub last_timeout_at: Time,
    /// When the first jump started.
    pub first_jump_at: Option<Time>,
    /// The start of the first postponement of a loop that [`Pacing::batch_end`](super::Pacing::batch_end) would prevent.
    pub first_batch_jump_at: Option<Time>,
    /// The jumps that a change directly followed.
    pub suspects: Vec<SuspectJump>,
    /// There were so many of those that the run was stopped.
    pub has_too_many_suspects: bool,
    /// Set if a jump has expired a session.
    pub interruption: Option<Interruption>,
    /// A loop that may read a clock skipped rounds.
    pub samples_clock: bool,
    /// The kinds of idle round after which rounds were skipped.
    pub signatures: SmallVec<[IdleSignature; 4]>,
    /// A loop caused a change after a round in which it had caused none.
    pub has_spontaneous_change: bool,
    /// A change happened inside the last of `Pacing::windows`.
    pub has_change_in_window: bool,
}

impl IdleReport {
    pub(super) fn add_signature(&mut self, signature: IdleSignature) {
        let signatures = &mut self.signatures;
        let is_full = signatures.iter().filter(|known| known.shape == signature.shape).count()
            >= MAX_SIGNATURES_OF_SHAPE;
        let same = signatures.iter_mut().rfind(|known| {
            known.values == signature.values || is_full && known.shape == signature.shape
        });
        match same {
            Some(known) if known.magnitude < signature.magnitude => *known = signature,
            Some(_) => {}
            None => signatures.push(signature),
        }
    }
}
