//! Repeats runs of real programs on every core, and compares their fingerprints. `REPEAT_COUNT` sets the
//! number of repeats.

mod examples;
mod kafka;
mod queues;
mod repeat;

use std::process::ExitCode;

use crashpoint_process::{WORKER_ARGUMENT, run_worker};
use libtest_mimic::Arguments;

fn main() -> ExitCode {
    if std::env::args().nth(1).is_some_and(|argument| argument == WORKER_ARGUMENT) {
        return run_worker();
    }
    let trials = examples::list_trials().chain(kafka::list_trials()).chain(queues::list_trials());
    libtest_mimic::run(
        &Arguments { test_threads: Some(1), ..Arguments::from_args() },
        trials.collect(),
    )
    .exit_code()
}
