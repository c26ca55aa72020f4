//! The result so far of an invariant on the order of rows.

use crashpoint_core::checker::{InvariantResult, Violation};

use crate::error::InvariantError;

pub(crate) enum OrderStatus {
    /// No two rows have been compared yet.
    Unchecked,
    Held,
    /// The first violation.
    Violated(Violation),
}

impl OrderStatus {
    pub fn is_violated(&self) -> bool {
        matches!(self, Self::Violated(_))
    }

    /// Returns the invariant's result. `ambiguity` is the reason why an order could not be
    /// determined. A violation takes precedence over it.
    pub fn to_result(
        &self,
        ambiguity: Option<InvariantError>,
    ) -> Result<InvariantResult, InvariantError> {
        match (self, ambiguity) {
            (Self::Violated(violation), _) => {
                Ok(InvariantResult::Violated(Box::new(violation.clone())))
            }
            (_, Some(error)) => Err(error),
            (Self::Held, None) => Ok(InvariantResult::Held),
            (Self::Unchecked, None) => Ok(InvariantResult::Vacuous),
        }
    }
}
