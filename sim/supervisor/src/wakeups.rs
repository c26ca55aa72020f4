//! Ends the waits of blocked threads: on a signal, on a ready descriptor, or at a deadline.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollTimeout, poll};
use nix::unistd::Pid;

use crate::arch::Registers;
use crate::clock::TimeFormat;
use crate::error::{Context, Result};
use crate::procfs::Signals;
use crate::state::TreeId;
use crate::state::{FutexWait, Notification, Restart, State, Wait, WaitKind};
use crate::syscall::{ERESTARTNOHAND, ERESTARTNOINTR, ERESTARTSYS};
use crate::syscalls::call::encode_errno;
use crate::syscalls::transfer;
use crate::{lifecycle, memory};

/// The clock advances in whole microseconds, so a deadline that is missed by less was not skipped.
const MAX_LATENESS: Duration = Duration::from_micros(1);

/// Lets the kernel deliver pending signals to blocked threads. A thread that gets none blocks again.
///
/// This must precede `wake_ready_threads`. A signalfd is ready only for the process that has the signal,
/// so polling an epoll descriptor from the supervisor would discard the signalfd's event.
pub fn interrupt_signalled_threads(state: &mut State) -> Result<()> {
    if state.signalled.is_empty() {
        return Ok(());
    }
    let waiters = state.iter_waits().map(|(tid, _)| tid);
    let waiters: Vec<Pid> =
        waiters.filter(|tid| state.signalled.contains(&state.threads[tid].pid)).collect();
    let State { signalled, processes, trees, threads, .. } = state;
    for thread in threads.values_mut() {
        thread.may_have_signal |= signalled.contains(&thread.pid);
    }
    signalled
        .retain(|pid| processes.get(pid).is_some_and(|process| trees[process.tree.0].is_paused));
    // Like the kernel, prefer the main thread for a signal that any thread could handle.
    let mut ready_threads = std::mem::take(&mut state.run_queue);
    waiters.into_iter().try_for_each(|tid| interrupt_thread(state, tid))?;
    state.run_queue.append(&mut ready_threads);
    Ok(())
}

fn interrupt_thread(state: &mut State, tid: Pid) -> Result<()> {
    let Some(&Wait { ref kind, deadline }) = state.threads[&tid].wait.as_ref() else {
        return Ok(());
    };
    let restart_code = match *kind {
        WaitKind::Throttled | WaitKind::Startup | WaitKind::Suspended => return Ok(()),
        WaitKind::Io(_) => {
            state.wake(tid);
            return Ok(());
        }
        WaitKind::Transfer(ref transfer) => {
            let is_interrupted =
                Signals::read(tid).context("read a thread's signals")?.has_interrupt();
            return if is_interrupted {
                state.complete(tid, transfer.byte_count as i64)
            } else {
                Ok(())
            };
        }
        WaitKind::Sleep(address) => {
            let remaining = deadline.unwrap_or_default().saturating_sub(state.now);
            // An invalid address does not stop the interruption.
            let _ = memory::write_optional(tid, address, TimeFormat::Timespec.encode(remaining));
            ERESTARTNOHAND
        }
        WaitKind::Futex(FutexWait { is_lock: true, .. }) => ERESTARTNOINTR,
        WaitKind::Futex(_) if deadline.is_none() => ERESTARTSYS,
        WaitKind::Futex(_) => ERESTARTNOHAND,
    };
    // Move the thread from the call's entry to where the kernel handles signals and restarts calls.
    let registers = Registers::read(tid).context("read a thread's registers")?;
    registers.without_syscall().write(tid).context("skip a system call")?;
    lifecycle::execute_without_blocking(state, tid)?;
    registers.with_result(-restart_code).write(tid).context("restart a system call")?;
    state.get_thread(tid).restart = Some(Restart::new(deadline));
    state.wake(tid);
    Ok(())
}

/// Wakes the threads whose call might now succeed, and returns whether any made progress.
pub fn wake_ready_threads(state: &mut State) -> Result<bool> {
    let (mut descriptors, mut owners, mut ready_threads) = (Vec::new(), Vec::new(), Vec::new());
    for (tid, wait) in state.iter_waits() {
        match &wait.kind {
            // A descriptor can be ready while the call still blocks, so a retry needs a reason.
            WaitKind::Io(wait) if wait.retried_at != Some(state.progress) => {
                ready_threads.extend(wait.retries_on_progress.then_some(tid));
                descriptors.extend(
                    wait.descriptors.iter().map(|(fd, events)| PollFd::new(fd.as_fd(), *events)),
                );
            }
            WaitKind::Transfer(transfer) => {
                descriptors.push(PollFd::new(transfer.descriptor.as_fd(), transfer.direction));
            }
            _ => {}
        }
        owners.resize(descriptors.len(), tid);
    }
    while let Err(errno) = poll(&mut descriptors, PollTimeout::ZERO) {
        if errno != Errno::EINTR {
            return Err(errno).context("poll the descriptors of blocked threads");
        }
    }
    let polled = descriptors.iter().zip(owners);
    ready_threads.extend(polled.filter(|(fd, _)| fd.any().unwrap_or(true)).map(|(_, tid)| tid));
    for tid in &ready_threads {
        if let Some(Wait { kind: WaitKind::Transfer(transfer), .. }) =
            &mut state.get_thread(*tid).wait
        {
            if transfer::advance_transfer(*tid, transfer) {
                let byte_count = transfer.byte_count as i64;
                state.complete(*tid, byte_count)?;
            }
            state.progress += 1;
            // The caller reads a tree's sockets only after the tree has run.
            state.trees[state.threads[tid].tree.0].switch_count += 1;
        } else {
            state.wake(*tid);
        }
    }
    Ok(!ready_threads.is_empty())
}

/// Times out the waits whose deadline has passed, and returns whether there were any.
pub fn expire_waits(state: &mut State) -> Result<bool> {
    let deadlines = state.iter_waits().filter_map(|(tid, wait)| Some((wait.deadline?, tid)));
    let mut expired: Vec<_> = deadlines.filter(|(deadline, _)| *deadline <= state.now).collect();
    expired.sort_unstable();
    // After the clock has skipped deadlines, the youngest process runs first. A worker then renews its
    // heartbeat before its parent checks that.
    if expired.first().is_some_and(|(deadline, _)| state.now - *deadline > MAX_LATENESS) {
        let youngest = expired.iter().map(|(_, tid)| state.threads[tid].pid).max();
        expired.retain(|(_, tid)| Some(state.threads[tid].pid) == youngest);
    }
    for &(_, tid) in &expired {
        match state.threads[&tid].wait.as_ref().map(|wait| &wait.kind) {
            Some(WaitKind::Sleep(_)) => state.complete(tid, 0)?,
            Some(WaitKind::Futex(_)) => state.complete(tid, encode_errno(Errno::ETIMEDOUT))?,
            Some(WaitKind::Transfer(transfer)) => {
                state.complete(tid, transfer.byte_count as i64)?
            }
            Some(WaitKind::Io(wait)) => {
                for (address, size) in &wait.timeout_outputs {
                    // The kernel also ignores a read-only timeout.
                    let _ = memory::write_bytes(tid, *address, &vec![0; *size]);
                }
                state.complete(tid, wait.timeout_result)?;
            }
            _ => state.wake(tid),
        }
    }
    Ok(!expired.is_empty())
}

/// A time at which a tree runs again.
#[derive(Clone, Copy, Debug)]
pub struct Deadline {
    /// The tree.
    pub tree: TreeId,
    /// The time since the start of the run.
    pub time: Duration,
    /// What the tree waits for.
    pub kind: DeadlineKind,
}

/// Why a tree has a [`Deadline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadlineKind {
    /// A timeout or a timer that was set for this duration.
    Timer(Duration),
    /// A thread has used its slice, and has more work to do.
    Throttled,
}

pub fn list_deadlines(state: &State) -> impl Iterator<Item = Deadline> {
    let timers = state.timers.values().filter(|timer| {
        !state.is_paused(timer.tree) && !matches!(timer.notification, Notification::None)
    });
    let timers = timers.filter_map(|timer| {
        let time = timer.deadline?;
        let duration = if timer.interval.is_zero() {
            time.saturating_sub(timer.set_at)
        } else {
            timer.interval
        };
        Some(Deadline { tree: timer.tree, time, kind: DeadlineKind::Timer(duration) })
    });
    let waits = state.iter_waits().filter_map(|(tid, wait)| {
        let (time, thread) = (wait.deadline?, &state.threads[&tid]);
        let kind = match wait.kind {
            WaitKind::Throttled => DeadlineKind::Throttled,
            _ => DeadlineKind::Timer(time.saturating_sub(thread.called_at)),
        };
        Some(Deadline { tree: thread.tree, time, kind })
    });
    waits.chain(timers)
}
