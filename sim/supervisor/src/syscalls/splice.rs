//! `sendfile`, `splice` and `tee`. They transfer nothing while a signal is pending, so `attempt_call` cannot
//! execute them. They run with their descriptors made non-blocking instead.

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::attempt::make_wait;
use super::call::{Action, Call, Outcome, encode_errno};
use crate::error::Context;
use crate::lifecycle;
use crate::state::{IoWait, Restart, State, Wait, WaitKind};
use crate::syscall::{ERESTARTSYS, SpliceCall};

pub fn handle_call(state: &mut State, syscall: SpliceCall, call: Call) -> Outcome {
    let Call { tid, arguments, .. } = call;
    let (fds, call_flags) = match syscall {
        SpliceCall::Sendfile => ([arguments[0], arguments[1]], 0),
        SpliceCall::Splice => ([arguments[0], arguments[2]], arguments[5]),
        SpliceCall::Tee => ([arguments[0], arguments[1]], arguments[3]),
    };
    let mut descriptors = Vec::new();
    for fd in fds {
        let descriptor = state.duplicate_descriptor(tid, fd as i32)?;
        let flags = OFlag::from_bits_retain(fcntl(&descriptor, FcntlArg::F_GETFL)?);
        descriptors.push((descriptor, flags));
    }
    let add_flags = |added_flags: OFlag| {
        descriptors.iter().try_for_each(|(descriptor, flags)| {
            fcntl(descriptor, FcntlArg::F_SETFL(*flags | added_flags)).map(drop)
        })
    };
    add_flags(OFlag::O_NONBLOCK)?;
    let registers = lifecycle::execute_to_completion(state, tid)?;
    add_flags(OFlag::empty())?;

    let is_nonblocking = call_flags as u32 & libc::SPLICE_F_NONBLOCK != 0
        || descriptors.iter().any(|(_, flags)| flags.contains(OFlag::O_NONBLOCK));
    if is_nonblocking || registers.get_result() != encode_errno(Errno::EAGAIN) {
        return Ok(Action::Continue);
    }
    registers.with_result(-ERESTARTSYS).write(tid).context("restart a system call")?;
    lifecycle::execute_without_blocking(state, tid)?;
    state.get_thread(tid).restart = Some(Restart::new(None));
    let wait = IoWait { retries_on_progress: true, ..make_wait(state, call) };
    Ok(Action::Block(Wait { kind: WaitKind::Io(wait), deadline: None }))
}
