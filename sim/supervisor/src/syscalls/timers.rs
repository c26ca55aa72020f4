//! Interval timers, POSIX timers and timerfds. No real timer is ever armed.

use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::call::{Action, Call, Outcome};
use crate::clock::TimeFormat::{self, Timespec, Timeval};
use crate::error::{Context, Result};
use crate::procfs::{self, Fields};
use crate::state::{Notification, State, Timer, TimerKey, TreeId};
use crate::syscall::TimerCall;
use crate::{memory, sys};

/// The interval of a timer, and then its time until expiry.
type Setting = [Duration; 2];

pub fn handle_call(state: &mut State, syscall: TimerCall, call: Call) -> Outcome {
    let Call { tid, arguments, .. } = call;
    let id = arguments[0] as i32;
    let posix_key = TimerKey::Posix(state.get_thread(tid).pid, id);
    let is_absolute = arguments[1] as i32 & libc::TIMER_ABSTIME != 0;
    let mut result = 0;
    match syscall {
        TimerCall::Alarm => {
            let key = open_interval_timer(state, tid, libc::ITIMER_REAL)?;
            let [_, remaining] = get_setting(state, key)?;
            let timeout = Duration::from_secs((id as u32).into());
            set_timer(state, tid, key, [Duration::ZERO, timeout], false)?;
            let rounded = (remaining + Duration::from_millis(500)).as_secs() as i64;
            result = rounded.max((!remaining.is_zero()).into());
        }
        TimerCall::Getitimer => {
            let key = open_interval_timer(state, tid, id)?;
            write_setting(state, tid, key, Timeval, arguments[1])?;
        }
        TimerCall::Setitimer => {
            let key = open_interval_timer(state, tid, id)?;
            let setting = match arguments[1] {
                0 => Setting::default(),
                address => read_setting(tid, Timeval, address)?,
            };
            write_setting(state, tid, key, Timeval, arguments[2])?;
            set_timer(state, tid, key, setting, false)?;
        }
        TimerCall::TimerCreate => create_posix_timer(state, call)?,
        TimerCall::TimerDelete => {
            state.timers.remove(&posix_key).ok_or(Errno::EINVAL)?;
        }
        TimerCall::TimerGetoverrun => {
            result = state.timers.get(&posix_key).ok_or(Errno::EINVAL)?.overrun_count.into();
        }
        TimerCall::TimerGettime => write_setting(state, tid, posix_key, Timespec, arguments[1])?,
        TimerCall::TimerSettime => {
            let setting = read_setting(tid, Timespec, arguments[2])?;
            write_setting(state, tid, posix_key, Timespec, arguments[3])?;
            set_timer(state, tid, posix_key, setting, is_absolute)?;
        }
        TimerCall::TimerfdGettime => {
            let (_, tag) = open_timerfd(state, tid, id)?;
            write_setting(state, tid, TimerKey::Descriptor(tag), Timespec, arguments[1])?;
        }
        TimerCall::TimerfdSettime => {
            let setting = read_setting(tid, Timespec, arguments[2])?;
            let (descriptor, tag) = open_timerfd(state, tid, id)?;
            write_setting(state, tid, TimerKey::Descriptor(tag), Timespec, arguments[3])?;
            sys::tag_timerfd(descriptor.as_fd(), tag)?;
            set_timer(state, tid, TimerKey::Descriptor(tag), setting, is_absolute)?;
        }
    }
    Ok(Action::Return(result))
}

fn add_timer(state: &mut State, tid: Pid, key: TimerKey, clock: i32, notification: Notification) {
    let (tree, interval) = (state.get_thread(tid).tree, Duration::ZERO);
    let timer = Timer {
        tree,
        clock,
        deadline: None,
        set_at: state.now,
        interval,
        overrun_count: 0,
        notification,
    };
    state.timers.entry(key).or_insert(timer);
}

fn open_interval_timer(state: &mut State, tid: Pid, which: i32) -> nix::Result<TimerKey> {
    let pid = state.get_thread(tid).pid;
    let notification = match which {
        libc::ITIMER_REAL => {
            Notification::Signal { pid, tid: None, signal: libc::SIGALRM, value: 0 }
        }
        // Timers of CPU time never fire: a process uses none while it waits.
        libc::ITIMER_VIRTUAL | libc::ITIMER_PROF => Notification::None,
        _ => return Err(Errno::EINVAL),
    };
    add_timer(state, tid, TimerKey::Interval(pid, which), libc::CLOCK_MONOTONIC, notification);
    Ok(TimerKey::Interval(pid, which))
}

fn create_posix_timer(state: &mut State, call: Call) -> nix::Result<()> {
    let Call { tid, arguments: [clock, event_address, id_address, ..], .. } = call;
    let (pid, clock) = (state.get_thread(tid).pid, clock as i32);
    let is_cpu_clock = state.get_clock_origin(tid, clock)?.is_zero();
    let mut id = 0;
    while state.timers.contains_key(&TimerKey::Posix(pid, id)) {
        id += 1;
    }
    let [low, high, signal, method, target] = match event_address {
        0 => [id, 0, libc::SIGALRM, libc::SIGEV_SIGNAL, 0],
        address => memory::read(tid, address)?,
    };
    let value = bytemuck::cast([low, high]);
    let notification = match method {
        libc::SIGEV_NONE => Notification::None,
        _ if !(1..=64).contains(&signal) => return Err(Errno::EINVAL),
        _ if is_cpu_clock => Notification::None,
        libc::SIGEV_SIGNAL | libc::SIGEV_THREAD => {
            Notification::Signal { pid, tid: None, signal, value }
        }
        libc::SIGEV_THREAD_ID => {
            Notification::Signal { pid, tid: Some(Pid::from_raw(target)), signal, value }
        }
        _ => return Err(Errno::EINVAL),
    };
    memory::write(tid, id_address, id)?;
    add_timer(state, tid, TimerKey::Posix(pid, id), clock, notification);
    Ok(())
}

/// Returns a duplicate of a timerfd, and its tag. The supervisor keeps no duplicate, because that would
/// keep a closed timer in its epoll sets.
fn open_timerfd(state: &mut State, tid: Pid, fd: RawFd) -> nix::Result<(OwnedFd, i64)> {
    let descriptor = state.duplicate_descriptor(tid, fd)?;
    let mut tag = sys::get_timerfd_tag(descriptor.as_fd())?;
    if tag == 0 {
        state.timerfd_count += 1;
        tag = state.timerfd_count;
        sys::tag_timerfd(descriptor.as_fd(), tag)?;
    }
    if !state.timers.contains_key(&TimerKey::Descriptor(tag)) {
        let info = Fields::read_descriptor_info(tid, fd).ok();
        let clock = info.and_then(|info| info.get_number("clockid")).ok_or(Errno::EINVAL)?;
        let notification = Notification::Descriptor(state.get_thread(tid).pid, fd);
        add_timer(state, tid, TimerKey::Descriptor(tag), clock, notification);
    }
    Ok((descriptor, tag))
}

fn read_setting(tid: Pid, format: TimeFormat, address: u64) -> nix::Result<Setting> {
    let [interval, time] = memory::read::<[[i64; 2]; 2]>(tid, address)?;
    Ok([format.decode(interval)?, format.decode(time)?])
}

fn get_setting(state: &State, key: TimerKey) -> nix::Result<Setting> {
    let timer = state.timers.get(&key).ok_or(Errno::EINVAL)?;
    Ok([timer.interval, timer.deadline.unwrap_or_default().saturating_sub(state.now)])
}

fn write_setting(
    state: &State,
    tid: Pid,
    key: TimerKey,
    format: TimeFormat,
    address: u64,
) -> nix::Result<()> {
    memory::write_optional(tid, address, get_setting(state, key)?.map(|time| format.encode(time)))
}

fn set_timer(
    state: &mut State,
    tid: Pid,
    key: TimerKey,
    [interval, time]: Setting,
    is_absolute: bool,
) -> nix::Result<()> {
    let clock = state.timers.get(&key).ok_or(Errno::EINVAL)?.clock;
    let deadline = state.make_deadline(tid, clock, time, is_absolute)?;
    state.timers.entry(key).and_modify(|timer| {
        timer.set_at = state.now;
        (timer.deadline, timer.interval) = ((!time.is_zero()).then_some(deadline), interval);
    });
    Ok(())
}

/// Fires the timers that are due, and returns whether there were any.
pub fn fire_timers(state: &mut State) -> Result<bool> {
    let now = state.now;
    let mut expirations = Vec::new();
    for (key, timer) in &mut state.timers {
        let Some(lateness) = timer.deadline.and_then(|deadline| now.checked_sub(deadline)) else {
            continue;
        };
        if state.trees[timer.tree.0].is_paused {
            continue;
        }
        let (lateness, interval) = (lateness.as_nanos(), timer.interval.as_nanos());
        let overrun_count = lateness.checked_div(interval).unwrap_or(0);
        timer.deadline = (lateness.checked_rem(interval))
            .map(|phase| now.saturating_add(timer.interval - Duration::from_nanos_u128(phase)));
        timer.overrun_count = overrun_count.try_into().unwrap_or(i32::MAX);
        expirations.push((*key, overrun_count as u64 + 1));
    }
    for (key, count) in &expirations {
        state.progress += 1;
        notify_expiry(state, *key, *count)?;
    }
    Ok(!expirations.is_empty())
}

fn notify_expiry(state: &mut State, key: TimerKey, count: u64) -> Result<()> {
    let Timer { tree, overrun_count, notification, .. } = state.timers[&key];
    match (key, notification) {
        (
            TimerKey::Interval(_, id) | TimerKey::Posix(_, id),
            Notification::Signal { pid, tid, signal, value },
        ) => {
            state.signalled.insert(pid);
            match sys::send_timer_signal(pid, tid, signal, [id, overrun_count], value) {
                // The thread has exited, or the program does not take its queued signals.
                Err(Errno::ESRCH | Errno::EAGAIN) => Ok(()),
                result => result.context("send a timer's signal"),
            }
        }
        (TimerKey::Descriptor(tag), Notification::Descriptor(pid, fd)) => {
            let Some(descriptor) = find_timerfd(state, tree, tag, (pid, fd)) else {
                state.timers.remove(&key);
                return Ok(());
            };
            let info = Fields::read_descriptor_info(Pid::this(), descriptor.as_raw_fd());
            let unread_count = info.context("read a timerfd")?.get_number("ticks").unwrap_or(0);
            sys::set_timerfd_expirations(descriptor.as_fd(), unread_count + count)
                .context("fire a timerfd")
        }
        _ => Ok(()),
    }
}

/// Finds a timerfd at its original descriptor, or wherever it has been duplicated to.
fn find_timerfd(state: &State, tree: TreeId, tag: i64, original: (Pid, RawFd)) -> Option<OwnedFd> {
    let open = |(pid, fd): (Pid, RawFd)| {
        let descriptor =
            sys::duplicate_descriptor(state.processes.get(&pid)?.pidfd.as_fd(), fd).ok()?;
        (sys::get_timerfd_tag(descriptor.as_fd()) == Ok(tag)).then_some(descriptor)
    };
    open(original).or_else(|| {
        let list_locations =
            |pid| procfs::list_descriptors(pid).into_iter().map(move |fd| (pid, fd));
        state.list_processes(tree).into_iter().flat_map(list_locations).find_map(open)
    })
}
