//! The limits that stop a run which would never terminate.

use std::time::Duration;

use crashpoint_core::Time;
use crashpoint_reports::text::format_count;

use crate::error::RunError;

const MAX_CALLS: u64 = 500_000;
/// A run that has already violated an invariant stops at the next multiple of this many calls.
const MAX_CALLS_AFTER_VIOLATION: u64 = 10_000;
const MAX_STEPS: u64 = 30_000_000;
/// The total size of the requests that nodes send.
const MAX_BYTES: usize = 256 << 20;
pub const MAX_TASKS: usize = 1_000_000;
pub const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_RUN_DURATION: Duration = YEAR.saturating_mul(10);

#[derive(Default)]
pub struct Limits {
    call_count: u64,
    byte_count: usize,
    step_count: u64,
}

impl Limits {
    pub fn count_call(&mut self) {
        self.call_count += 1;
    }

    /// Checks the count of calls. `is_violated` is costly, and so is called rarely.
    pub fn check_calls(&self, is_violated: impl FnOnce() -> bool) -> Result<(), RunError> {
        let count = self.call_count;
        let is_exceeded =
            count == MAX_CALLS || count.is_multiple_of(MAX_CALLS_AFTER_VIOLATION) && is_violated();
        check_limit(is_exceeded, || format_count(count, "call"))
    }

    pub fn count_bytes(&mut self, byte_count: usize) -> Result<(), RunError> {
        self.byte_count += byte_count;
        check_limit(self.byte_count > MAX_BYTES, || format!("{} MiB of messages", MAX_BYTES >> 20))
    }

    /// Counts a step of a run whose latest change was at `changed_at`.
    pub fn count_step(&mut self, changed_at: Time) -> Result<(), RunError> {
        self.step_count += 1;
        check_limit(self.step_count == MAX_STEPS, || format_count(MAX_STEPS, "step"))?;
        if changed_at > Time::default() + MAX_RUN_DURATION {
            Err(RunError::DurationExceeded)
        } else {
            Ok(())
        }
    }
}

fn check_limit(is_exceeded: bool, describe: impl FnOnce() -> String) -> Result<(), RunError> {
    if is_exceeded { Err(RunError::LimitExceeded { limit: describe() }) } else { Ok(()) }
}
