//! Futexes. The supervisor owns the wait queues, and wakes their threads in FIFO order.

use std::time::Duration;

use libc::{FUTEX_OWNER_DIED, FUTEX_TID_MASK, FUTEX_WAITERS};
use nix::errno::Errno;
use nix::unistd::Pid;

use super::call::{Action, Call, Failure, Outcome};
use crate::clock::TimeFormat;
use crate::error::Result;
use crate::state::{FutexKey, FutexWait, State, TreeId, Wait, WaitKind};
use crate::{memory, procfs};

const ALL_BITS: u32 = u32::MAX;

pub fn handle_call(state: &mut State, call: Call) -> Outcome {
    let Call { tid, arguments: [address, flags, value, count, second_address, operand], .. } = call;
    let (flags, value, count, operand) = (flags as i32, value as u32, count as u32, operand as u32);
    let key = get_key(state, tid, address, flags)?;
    let woken_count = match flags & libc::FUTEX_CMD_MASK {
        libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAKE_BITSET if operand == 0 => {
            return Err(Errno::EINVAL.into());
        }
        libc::FUTEX_WAIT => return wait(state, call, key, ALL_BITS),
        libc::FUTEX_WAIT_BITSET => return wait(state, call, key, operand),
        // The kernel wakes one thread even if it is asked for none.
        libc::FUTEX_WAKE => wake(state, &key, ALL_BITS, value.max(1))?,
        libc::FUTEX_WAKE_BITSET => wake(state, &key, operand, value.max(1))?,
        libc::FUTEX_CMP_REQUEUE if memory::read::<u32>(tid, address)? != operand => {
            return Err(Errno::EAGAIN.into());
        }
        libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => {
            let target = get_key(state, tid, second_address, flags)?;
            wake(state, &key, ALL_BITS, value)? + requeue(state, &key, &target, count)
        }
        libc::FUTEX_WAKE_OP => {
            let second_key = get_key(state, tid, second_address, flags)?;
            let wakes_second = apply_operation(tid, second_address, operand)?;
            wake(state, &key, ALL_BITS, value.max(1))?
                + if wakes_second { wake(state, &second_key, ALL_BITS, count.max(1))? } else { 0 }
        }
        libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 | libc::FUTEX_TRYLOCK_PI => {
            return lock(state, call, key);
        }
        libc::FUTEX_UNLOCK_PI => {
            if memory::read::<u32>(tid, address)? & FUTEX_TID_MASK != tid.as_raw() as u32 {
                return Err(Errno::EPERM.into());
            }
            let owner = hand_over_lock(state, &key)?;
            memory::write(
                tid,
                address,
                owner.map_or(0, |owner| owner.as_raw() as u32 | FUTEX_WAITERS),
            )?;
            0
        }
        operation => {
            return Err(Failure::make_unsupported(
                tid,
                format!("uses futex operation {operation}"),
            ));
        }
    };
    Ok(Action::Return(woken_count as i64))
}

fn get_key(state: &State, tid: Pid, address: u64, flags: i32) -> nix::Result<FutexKey> {
    if !address.is_multiple_of(4) {
        return Err(Errno::EINVAL);
    }
    let may_be_shared = flags & libc::FUTEX_PRIVATE_FLAG == 0;
    let location = may_be_shared.then(|| procfs::find_shared_location(tid, address)).flatten();
    Ok(location.map_or(FutexKey::Private(state.threads[&tid].pid, address), FutexKey::Shared))
}

fn read_deadline(state: &State, call: Call) -> nix::Result<Option<Duration>> {
    if let Some(restart) = call.restart {
        return Ok(restart.deadline);
    }
    let flags = call.arguments[1] as i32;
    let operation = flags & libc::FUTEX_CMD_MASK;
    let is_realtime = flags & libc::FUTEX_CLOCK_REALTIME != 0 || operation == libc::FUTEX_LOCK_PI;
    let clock = if is_realtime { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
    let time = TimeFormat::Timespec.read_optional(call.tid, call.arguments[3])?;
    time.map(|time| state.make_deadline(call.tid, clock, time, operation != libc::FUTEX_WAIT))
        .transpose()
}

fn block(state: &State, call: Call, wait: FutexWait) -> Outcome {
    match read_deadline(state, call)? {
        Some(deadline) if deadline <= state.now => Err(Errno::ETIMEDOUT.into()),
        deadline => Ok(Action::Block(Wait { kind: WaitKind::Futex(wait), deadline })),
    }
}

fn take_sequence(state: &mut State) -> u64 {
    state.futex_wait_count += 1;
    state.futex_wait_count
}

fn wait(state: &mut State, call: Call, key: FutexKey, bitset: u32) -> Outcome {
    let (address, value) = (call.arguments[0], call.arguments[2] as u32);
    if memory::read::<u32>(call.tid, address)? != value {
        return Err(Errno::EAGAIN.into());
    }
    let sequence = take_sequence(state);
    block(state, call, FutexWait { key, address, value, bitset, sequence, is_lock: false })
}

fn lock(state: &mut State, call: Call, key: FutexKey) -> Outcome {
    let Call { tid, arguments: [address, flags, ..], .. } = call;
    let word = memory::read::<u32>(tid, address)?;
    match Pid::from_raw((word & FUTEX_TID_MASK) as i32) {
        owner if owner == tid => Err(Errno::EDEADLK.into()),
        owner if owner.as_raw() == 0 => {
            memory::write(tid, address, word | tid.as_raw() as u32)?;
            Ok(Action::Return(0))
        }
        owner if !state.threads.contains_key(&owner) => Err(Errno::ESRCH.into()),
        _ if flags as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_TRYLOCK_PI => {
            Err(Errno::EAGAIN.into())
        }
        _ => {
            let (value, sequence) = (word | FUTEX_WAITERS, take_sequence(state));
            memory::write(tid, address, value)?;
            block(
                state,
                call,
                FutexWait { key, address, value, bitset: ALL_BITS, sequence, is_lock: true },
            )
        }
    }
}

/// Wakes the first waiter of a priority-inheritance lock, and returns it.
fn hand_over_lock(state: &mut State, key: &FutexKey) -> Result<Option<Pid>> {
    let owner = list_waiters(state, |wait| wait.key == *key).first().copied();
    owner.map(|owner| state.complete(owner, 0).map(|()| owner)).transpose()
}

fn get_wait(state: &State, tid: Pid) -> Option<&FutexWait> {
    match &state.threads.get(&tid)?.wait.as_ref()?.kind {
        WaitKind::Futex(wait) => Some(wait),
        _ => None,
    }
}

/// Returns the matching waiters, in FIFO order.
fn list_waiters(state: &State, filter: impl Fn(&FutexWait) -> bool) -> Vec<Pid> {
    let mut waiters: Vec<(u64, Pid)> = (state.threads.iter())
        .filter_map(|(tid, thread)| match &thread.wait.as_ref()?.kind {
            WaitKind::Futex(wait) if filter(wait) => Some((wait.sequence, *tid)),
            _ => None,
        })
        .collect();
    waiters.sort_unstable();
    waiters.into_iter().map(|(_, tid)| tid).collect()
}

fn wake(state: &mut State, key: &FutexKey, bitset: u32, max_count: u32) -> Result<usize> {
    let mut waiters = list_waiters(state, |wait| wait.key == *key && wait.bitset & bitset != 0);
    waiters.truncate(max_count as usize);
    waiters.iter().try_for_each(|tid| state.complete(*tid, 0))?;
    Ok(waiters.len())
}

fn requeue(state: &mut State, source: &FutexKey, target: &FutexKey, max_count: u32) -> usize {
    let mut waiters = list_waiters(state, |wait| wait.key == *source);
    waiters.truncate(max_count as usize);
    for tid in &waiters {
        let sequence = take_sequence(state);
        if let Some(Wait { kind: WaitKind::Futex(wait), .. }) = &mut state.get_thread(*tid).wait {
            (wait.key, wait.sequence) = (target.clone(), sequence);
        }
    }
    waiters.len()
}

/// Applies the operation that `FUTEX_WAKE_OP` encodes, and returns the result of its comparison.
fn apply_operation(tid: Pid, address: u64, encoded: u32) -> nix::Result<bool> {
    let encoded = encoded as i32;
    let (mut operand, comparand) = (encoded << 8 >> 20, encoded << 20 >> 20);
    if encoded >> 28 & libc::FUTEX_OP_OPARG_SHIFT != 0 {
        operand = 1 << (operand & 31);
    }
    let old = memory::read::<i32>(tid, address)?;
    let new = match encoded >> 28 & 7 {
        libc::FUTEX_OP_SET => operand,
        libc::FUTEX_OP_ADD => old.wrapping_add(operand),
        libc::FUTEX_OP_OR => old | operand,
        libc::FUTEX_OP_ANDN => old & !operand,
        libc::FUTEX_OP_XOR => old ^ operand,
        _ => return Err(Errno::ENOSYS),
    };
    memory::write(tid, address, new)?;
    match encoded >> 24 & 15 {
        libc::FUTEX_OP_CMP_EQ => Ok(old == comparand),
        libc::FUTEX_OP_CMP_NE => Ok(old != comparand),
        libc::FUTEX_OP_CMP_LT => Ok(old < comparand),
        libc::FUTEX_OP_CMP_LE => Ok(old <= comparand),
        libc::FUTEX_OP_CMP_GT => Ok(old > comparand),
        libc::FUTEX_OP_CMP_GE => Ok(old >= comparand),
        _ => Err(Errno::ENOSYS),
    }
}

/// Wakes the waiters that the kernel would have woken when a thread of `tree` exited: a thread that joins
/// it, and the waiters of its robust mutexes. The kernel has changed their futex words.
pub fn wake_after_exit(state: &mut State, tree: TreeId) -> Result<()> {
    for tid in list_waiters(state, |_| true) {
        let Some(wait) = get_wait(state, tid).filter(|_| state.threads[&tid].tree == tree) else {
            continue;
        };
        let Ok(word) = memory::read::<u32>(tid, wait.address) else { continue };
        let is_released = word != wait.value && word & FUTEX_TID_MASK == 0;
        let is_lock_taken = || {
            let owner = tid.as_raw() as u32 | FUTEX_WAITERS | word & FUTEX_OWNER_DIED;
            memory::write(tid, wait.address, owner).is_ok()
        };
        if is_released && (!wait.is_lock || is_lock_taken()) {
            state.complete(tid, 0)?;
        }
    }
    Ok(())
}
