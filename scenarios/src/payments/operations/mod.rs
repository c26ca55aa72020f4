//! Bugs that need no crash and no lost message: a disconnect, a reset, a rate limit, a deploy or a
//! skewed clock is enough.

mod api;
mod cancellation;
mod escrow;
mod leader;
mod receipts;
mod shutdown;

use crashpoint::Scenario;

pub(crate) fn designs() -> Vec<Scenario> {
    let families = [
        cancellation::designs,
        leader::designs,
        receipts::designs,
        shutdown::designs,
        escrow::designs,
    ];
    families.into_iter().flat_map(|list_designs| list_designs()).collect()
}
