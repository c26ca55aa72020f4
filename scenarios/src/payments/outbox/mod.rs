//! The transactional outbox: the payment and the intent to publish it are one commit, and a relay
//! does the publishing.

mod cdc;
mod cleanup;
mod cursor;
mod ordering;
mod polling;
mod staged_jobs;

use crashpoint::Scenario;

pub(crate) fn designs() -> Vec<Scenario> {
    let groups = [
        polling::designs(),
        cdc::designs(),
        cleanup::designs(),
        cursor::designs(),
        ordering::designs(),
        vec![staged_jobs::design()],
    ];
    groups.into_iter().flatten().collect()
}
