//! Entropy, and the calls that describe the machine. It has one core, and no load.

use nix::errno::Errno;

use super::call::{Action, Call, Outcome};
use crate::clock::{START_UPTIME, TimeFormat};
use crate::state::State;
use crate::syscall::SystemCall;
use crate::{lifecycle, memory};

const MEMORY_SIZE: u64 = 4 << 30;

pub fn handle_call(state: &mut State, syscall: SystemCall, call: Call) -> Outcome {
    let Call { tid, arguments, .. } = call;
    match syscall {
        SystemCall::Getrandom => {
            let size = arguments[1].min(i32::MAX as u64);
            lifecycle::write_entropy(state, tid, arguments[0], size)?;
            return Ok(Action::Return(size as i64));
        }
        SystemCall::Getcpu => {
            memory::write_optional(tid, arguments[0], 0u32)?;
            memory::write_optional(tid, arguments[1], 0u32)?;
        }
        SystemCall::Getrusage => {
            let mut usage = [0i64; size_of::<libc::rusage>() / 8];
            match arguments[0] as i32 {
                libc::RUSAGE_SELF | libc::RUSAGE_THREAD => {
                    usage[..2].copy_from_slice(&TimeFormat::Timeval.encode(state.now));
                }
                libc::RUSAGE_CHILDREN => {}
                _ => return Err(Errno::EINVAL.into()),
            }
            memory::write(tid, arguments[1], usage)?;
        }
        SystemCall::SchedGetaffinity => {
            if arguments[1] == 0 || arguments[1] % 8 != 0 {
                return Err(Errno::EINVAL.into());
            }
            memory::write(tid, arguments[2], 1u64)?;
            return Ok(Action::Return(8));
        }
        SystemCall::SchedSetaffinity => {}
        SystemCall::SchedYield => return Ok(Action::Yield),
        SystemCall::Sysinfo => {
            use std::mem::offset_of;
            let mut info = [0u64; size_of::<libc::sysinfo>() / 8];
            info[offset_of!(libc::sysinfo, uptime) / 8] = (START_UPTIME + state.now).as_secs();
            info[offset_of!(libc::sysinfo, totalram) / 8] = MEMORY_SIZE;
            info[offset_of!(libc::sysinfo, freeram) / 8] = MEMORY_SIZE / 2;
            info[offset_of!(libc::sysinfo, procs) / 8] = state.threads.len() as u64;
            info[offset_of!(libc::sysinfo, mem_unit) / 8] = 1;
            memory::write(tid, arguments[0], info)?;
        }
    }
    Ok(Action::Return(0))
}
