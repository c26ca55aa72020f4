//! An order that spans three services, each with a database of its own: create a draft, reserve
//! stock, charge the card, confirm.
//!
//! With no saga, a fault between two steps leaves the first one applied. A saga compensates it with
//! a new entry, and is visibly inconsistent until then. Two-phase commit needs no compensation, but
//! holds locks until the decision.

mod choreography;
mod orchestration;
mod orchestrator;
mod participant;
mod pivot;
mod plan;
mod setting;
mod two_phase;

use crashpoint::Scenario;
pub(crate) use plan::{STEPS, SagaPlan, UNDOS};

pub(crate) fn designs() -> Vec<Scenario> {
    [orchestration::designs(), choreography::designs(), pivot::designs(), two_phase::designs()]
        .concat()
}
