//! Lets the kernel execute a call that might block, and turns blocking into a wait.

use std::time::Duration;

use nix::errno::Errno;

use super::call::{Call, encode_errno};
use crate::error::{Context, Result};
use crate::lifecycle;
use crate::state::{IoWait, Restart, State};
use crate::syscall::{ERESTART_RESTARTBLOCK, ERESTARTNOHAND, ERESTARTNOINTR, ERESTARTSYS};

/// Returns the time at which a call times out. A restart keeps the deadline of the first attempt.
pub fn get_deadline(state: &State, call: Call, timeout: Option<Duration>) -> Option<Duration> {
    let deadline = timeout.map(|timeout| state.now.saturating_add(timeout));
    call.restart.map_or(deadline, |restart| restart.deadline)
}

/// Returns the call's result, or `None` if it would block. In that case the kernel restarts it when the
/// thread is resumed, unless a signal handler interrupts it.
pub fn attempt_call(
    state: &mut State,
    call: Call,
    deadline: Option<Duration>,
) -> Result<Option<i64>> {
    let registers = lifecycle::execute_without_blocking(state, call.tid)?;
    match registers.get_result().wrapping_neg() {
        ERESTARTSYS | ERESTARTNOINTR | ERESTARTNOHAND => {}
        code if code == ERESTART_RESTARTBLOCK || code == Errno::EINTR as i64 => {
            registers
                .with_result(-ERESTARTNOHAND)
                .write(call.tid)
                .context("restart a system call")?;
        }
        _ => return Ok(Some(registers.get_result())),
    }
    state.get_thread(call.tid).restart = Some(Restart::new(deadline));
    Ok(None)
}

/// Returns a wait that only a signal or a timeout ends, for the caller to extend.
pub fn make_wait(state: &State, call: Call) -> IoWait {
    IoWait {
        descriptors: Vec::new(),
        retries_on_progress: false,
        retried_at: call.restart.map(|_| state.progress),
        timeout_result: encode_errno(Errno::EAGAIN),
        timeout_outputs: Vec::new(),
    }
}
