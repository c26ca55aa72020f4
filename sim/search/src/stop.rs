//! Why a search stops before it has used its budget.

use crashpoint_engine::{Pacing, Precision, RunResult};

use crate::error::Inconclusive;
use crate::plan::Plan;

pub(crate) enum StopReason {
    /// This plan violated an invariant. It may have come from this seed.
    Violation(Box<Plan>, Option<u64>),
    Inconclusive(Inconclusive),
    /// An audit has shown that the search must start again at this precision.
    InsufficientPrecision(Precision),
    /// A plan's prefix has other injection points at this pacing, with which it must be extended again.
    InexactPoints(Pacing),
    /// Its time ran out, or it was interrupted.
    Cancelled,
}

impl StopReason {
    /// Returns `reason`, with the `seed` or the faults of the run that it is about.
    pub fn from_run(
        reason: impl Into<Inconclusive>,
        result: &RunResult,
        seed: Option<u64>,
    ) -> Self {
        let reason = reason.into();
        Self::Inconclusive(match seed {
            Some(seed) => Inconclusive::InSeed { reason: Box::new(reason), seed },
            None if result.fired.is_empty() => reason,
            None => Inconclusive::InPlan { reason: Box::new(reason), faults: result.fired.clone() },
        })
    }
}
