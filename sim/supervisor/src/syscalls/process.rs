//! The exit of a thread, and signals between processes.

use nix::errno::Errno;
use nix::unistd::{Pid, getpgid};

use super::call::{Action, Call, Failure, Outcome};
use super::futex;
use crate::procfs::Fields;
use crate::state::{State, Thread, Wait, WaitKind};
use crate::syscall::ProcessCall;
use crate::{lifecycle, memory};

pub fn handle_call(state: &mut State, syscall: ProcessCall, call: Call) -> Outcome {
    let Call { tid, arguments, .. } = call;
    let [target, second, third] = [0, 1, 2].map(|index| arguments[index] as i32);
    match syscall {
        ProcessCall::Exit => exit_thread(state, tid),
        ProcessCall::SetTidAddress => {
            if state.get_thread(tid).pid == tid {
                state.get_process(tid).tid_address = arguments[0];
            }
            Ok(Action::Continue)
        }
        ProcessCall::Kill if target == -1 => {
            Err(Failure::make_unsupported(tid, "signals every process".to_owned()))
        }
        ProcessCall::Kill if target <= 0 => {
            let group = if target == 0 {
                getpgid(Some(tid))?
            } else {
                Pid::from_raw(target.wrapping_neg())
            };
            let members = state.processes.keys().filter(|pid| getpgid(Some(**pid)) == Ok(group));
            send_signal(state, tid, members.copied().collect(), second)
        }
        ProcessCall::Kill | ProcessCall::SignalTask => signal_task(state, tid, target, second),
        ProcessCall::SignalThread => signal_task(state, tid, second, third),
        ProcessCall::PidfdSendSignal => {
            let info = Fields::read_descriptor_info(tid, target).map_err(|_| Errno::EBADF)?;
            signal_task(state, tid, info.get_number("Pid").ok_or(Errno::EBADF)?, second)
        }
    }
}

/// The kernel does not report a main thread's exit while its process has other threads, and the process's
/// descriptors can then no longer be duplicated. So such a thread stays suspended until it is the last.
fn exit_thread(state: &mut State, tid: Pid) -> Outcome {
    let Thread { pid, tree, .. } = *state.get_thread(tid);
    state.get_thread(tid).is_exiting = true;
    if tid != pid || !state.threads.iter().any(|(other, thread)| thread.pid == pid && *other != tid)
    {
        return Ok(Action::Continue);
    }
    // The kernel also ignores an invalid address.
    let _ = memory::write_optional(tid, state.get_process(tid).tid_address, 0u32);
    futex::wake_after_exit(state, tree)?;
    Ok(Action::Block(Wait { kind: WaitKind::Suspended, deadline: None }))
}

fn signal_task(state: &mut State, sender: Pid, target: i32, signal: i32) -> Outcome {
    let process = state.threads.get(&Pid::from_raw(target)).map(|thread| thread.pid);
    send_signal(state, sender, process.into_iter().collect(), signal)
}

/// `targets` is empty if the target is a zombie or does not exist, which the kernel then decides.
fn send_signal(state: &mut State, sender: Pid, mut targets: Vec<Pid>, signal: i32) -> Outcome {
    let Thread { pid, tree, .. } = *state.get_thread(sender);
    // Another tree is on another host.
    if targets.iter().any(|target| state.processes[target].tree != tree) {
        return Err(Errno::ESRCH.into());
    }
    if signal == libc::SIGKILL && !targets.is_empty() {
        targets.sort_by_key(|target| *target == pid);
        lifecycle::kill_processes(state, targets)?;
        futex::wake_after_exit(state, tree)?;
        return Ok(if state.threads.contains_key(&sender) {
            Action::Return(0)
        } else {
            Action::Exited
        });
    }
    if signal == 0 {
        return Ok(Action::Continue);
    }
    lifecycle::execute_without_blocking(state, sender)?;
    state.signalled.extend(&targets);
    // The sender would take a signal that the kernel gives to the main thread, and Python depends on that.
    Ok(if sender != pid && targets.contains(&pid) { Action::Reschedule } else { Action::Continue })
}
