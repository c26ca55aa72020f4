//! The list of designs, and the settings that they share.

use std::time::Duration;

use crashpoint::Scenario;

use crate::{bets, migration, payments, saga};

/// Exceeds the call timeout and the consumer session timeout.
const LONGEST_STALL: Duration = Duration::from_secs(120);

/// Returns every design, grouped by family.
pub fn catalogue() -> Vec<Scenario> {
    let families = [
        payments::dual_write::designs(),
        payments::outbox::designs(),
        bets::designs(),
        payments::consumer::designs(),
        migration::designs(),
        payments::handoff::designs(),
        saga::designs(),
        payments::operations::designs(),
    ];
    families.into_iter().flatten().map(apply_defaults).collect()
}

pub(crate) fn apply_defaults(design: Scenario) -> Scenario {
    design.portable().longest_stall(LONGEST_STALL)
}
