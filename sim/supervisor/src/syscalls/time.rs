//! Reads of the clock, and sleeps.

use std::time::Duration;

use super::call::{Action, Call, Outcome};
use crate::clock::START_UPTIME;
use crate::clock::TimeFormat::{Timespec, Timeval};
use crate::memory;
use crate::state::{State, Wait, WaitKind};
use crate::syscall::TimeCall;

pub fn handle_call(state: &mut State, syscall: TimeCall, call: Call) -> Outcome {
    let Call { tid, arguments, .. } = call;
    let read_clock = |clock| state.get_clock_origin(tid, clock).map(|origin| origin + state.now);
    let result = match syscall {
        TimeCall::ClockGettime => {
            memory::write(tid, arguments[1], Timespec.encode(read_clock(arguments[0] as i32)?))?;
            0
        }
        TimeCall::Gettimeofday => {
            let time = Timeval.encode(read_clock(libc::CLOCK_REALTIME)?);
            memory::write_optional(tid, arguments[0], time)?;
            memory::write_optional(tid, arguments[1], [0i32; 2])?;
            0
        }
        TimeCall::Time => {
            let seconds = read_clock(libc::CLOCK_REALTIME)?.as_secs() as i64;
            memory::write_optional(tid, arguments[0], seconds)?;
            seconds
        }
        TimeCall::Times => {
            let count_ticks = |time: Duration| time.as_millis() as i64 / 10;
            memory::write_optional(tid, arguments[0], [count_ticks(state.now), 0, 0, 0])?;
            count_ticks(START_UPTIME + state.now)
        }
        TimeCall::Nanosleep => {
            return sleep(state, call, libc::CLOCK_MONOTONIC, false, [arguments[0], arguments[1]]);
        }
        TimeCall::ClockNanosleep => {
            let is_absolute = arguments[1] as i32 & libc::TIMER_ABSTIME != 0;
            return sleep(
                state,
                call,
                arguments[0] as i32,
                is_absolute,
                [arguments[2], arguments[3]],
            );
        }
    };
    Ok(Action::Return(result))
}

fn sleep(
    state: &State,
    call: Call,
    clock: libc::clockid_t,
    is_absolute: bool,
    [time_address, remaining_address]: [u64; 2],
) -> Outcome {
    let deadline = match call.restart.and_then(|restart| restart.deadline) {
        Some(deadline) => deadline,
        None => state.make_deadline(
            call.tid,
            clock,
            Timespec.read(call.tid, time_address)?,
            is_absolute,
        )?,
    };
    if deadline <= state.now {
        return Ok(Action::Yield);
    }
    let kind = WaitKind::Sleep(if is_absolute { 0 } else { remaining_address });
    Ok(Action::Block(Wait { kind, deadline: Some(deadline) }))
}
