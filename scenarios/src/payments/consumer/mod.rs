//! Consumer designs behind a correct producer, so that every violation is caused by the consumer.

mod batch;
mod inbox;
mod offsets;
mod parallel;
mod poison;
mod transform;

use crashpoint::Scenario;

pub(crate) fn designs() -> Vec<Scenario> {
    let groups = [
        offsets::designs(),
        parallel::designs(),
        inbox::designs(),
        poison::designs(),
        batch::designs(),
        transform::designs(),
    ];
    groups.into_iter().flatten().collect()
}
