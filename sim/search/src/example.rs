//! Chooses the run that represents a search in which no invariant was violated.

use crashpoint_core::Quantity;
use crashpoint_core::checker::LOSS_ALLOWED;
use crashpoint_engine::RunResult;

use crate::plan::Plan;

/// The fields are in the order of their priority.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_fault: bool,
    has_allowed_loss: bool,
    mixes_kinds: bool,
    has_base_schedule: bool,
}

/// The first run of the highest rank.
#[derive(Default)]
pub(crate) struct Example(Option<(Rank, Plan)>);

impl Example {
    pub fn offer(&mut self, plan: &Plan, result: &RunResult) {
        let is_loss = |(name, quantity): &(&str, Quantity)| {
            *name == LOSS_ALLOWED && matches!(quantity, Quantity::Count(1..))
        };
        let rank = Rank {
            has_fault: !result.fired.is_empty(),
            has_allowed_loss: result.measures.0.iter().any(is_loss),
            mixes_kinds: result.fired.windows(2).any(|pair| pair[0].kind() != pair[1].kind()),
            has_base_schedule: plan.jitter_seed.is_none(),
        };
        if self.is_exceeded_by(rank) {
            self.0 = Some((rank, plan.with_faults(&result.fired)));
        }
    }

    /// Considers the example of the runs that follow these.
    pub fn merge(&mut self, later: Self) {
        if later.0.as_ref().is_some_and(|(rank, _)| self.is_exceeded_by(*rank)) {
            *self = later;
        }
    }

    pub fn get_plan(&self) -> Option<&Plan> {
        self.0.as_ref().map(|(_, plan)| plan)
    }

    fn is_exceeded_by(&self, rank: Rank) -> bool {
        self.0.as_ref().is_none_or(|(best, _)| rank > *best)
    }
}
