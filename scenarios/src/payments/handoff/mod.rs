//! Work that is handed off to an asynchronous system, or that cannot be undone.

mod ack_gap;
mod leases;
mod payout;

use crashpoint::Scenario;

pub(crate) fn designs() -> Vec<Scenario> {
    [ack_gap::designs(), leases::designs(), payout::designs()].concat()
}
