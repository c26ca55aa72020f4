//! Safe wrappers for the system calls that `nix` lacks, or restricts to the standard signals.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::ptr::null_mut;
use std::time::Duration;

use nix::NixPath;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::Pid;

/// Why `wait_for_any` returned for a thread.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Stop {
    Exited(ExitStatus),
    /// One of the `PTRACE_EVENT_*` constants.
    Event(i32),
    /// The signal is about to be delivered.
    Signal(i32),
}

/// Waits until any child or tracee stops or exits.
pub fn wait_for_any() -> nix::Result<(Pid, Stop)> {
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::__WALL) })?;
    let stop = match status >> 16 {
        _ if !libc::WIFSTOPPED(status) => Stop::Exited(ExitStatus::from_raw(status)),
        0 => Stop::Signal(libc::WSTOPSIG(status)),
        event => Stop::Event(event),
    };
    Ok((Pid::from_raw(pid), stop))
}

/// Continues a stopped tracee, and delivers `signal` unless it is 0.
pub fn resume(tid: Pid, signal: i32) -> nix::Result<()> {
    // SAFETY: `PTRACE_CONT` takes an integer and accesses no memory.
    Errno::result(unsafe { libc::ptrace(libc::PTRACE_CONT, tid.as_raw(), 0usize, signal as usize) })
        .map(drop)
}

fn take_descriptor(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: Both callers pass the result of a call that returns a new descriptor, which has no other owner.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub fn open_pidfd(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: The arguments are integers.
    take_descriptor(unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) })
}

/// Duplicates descriptor `fd` of another process into this one.
pub fn duplicate_descriptor(pidfd: BorrowedFd<'_>, fd: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: The arguments are integers.
    take_descriptor(unsafe { libc::syscall(libc::SYS_pidfd_getfd, pidfd.as_raw_fd(), fd, 0) })
}

/// Sends the signal of a POSIX timer to process `pid`, or to its thread `tid`.
pub fn send_timer_signal(
    pid: Pid,
    tid: Option<Pid>,
    signal: i32,
    [timer, overrun_count]: [i32; 2],
    value: u64,
) -> nix::Result<()> {
    let mut info = [0i32; 32];
    let (low, high) = (value as i32, (value >> 32) as i32);
    info[..8].copy_from_slice(&[signal, 0, libc::SI_TIMER, 0, timer, overrun_count, low, high]);
    let (pid, info) = (pid.as_raw(), info.as_ptr());
    // SAFETY: `info` points to 128 readable bytes, which is the size of `siginfo_t`.
    Errno::result(unsafe {
        match tid {
            Some(tid) => {
                libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid.as_raw(), signal, info)
            }
            None => libc::syscall(libc::SYS_rt_sigqueueinfo, pid, signal, info),
        }
    })
    .map(drop)
}

/// Disarms a timerfd, clears its expirations, and stores `tag` as its interval in seconds.
pub fn tag_timerfd(fd: BorrowedFd<'_>, tag: i64) -> nix::Result<()> {
    let setting = libc::itimerspec {
        it_interval: libc::timespec { tv_sec: tag, tv_nsec: 0 },
        it_value: libc::timespec { tv_sec: 0, tv_nsec: 0 },
    };
    // SAFETY: `setting` is valid for the read, and the old value may be null.
    Errno::result(unsafe { libc::timerfd_settime(fd.as_raw_fd(), 0, &setting, null_mut()) })
        .map(drop)
}

/// Returns the tag of a timerfd, which is 0 until it is set.
pub fn get_timerfd_tag(fd: BorrowedFd<'_>) -> nix::Result<i64> {
    let zero = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let mut setting = libc::itimerspec { it_interval: zero, it_value: zero };
    // SAFETY: `setting` is valid for the write.
    Errno::result(unsafe { libc::timerfd_gettime(fd.as_raw_fd(), &mut setting) })?;
    Ok(setting.it_interval.tv_sec)
}

/// Sets the number of unread expirations of a timerfd, which makes it readable.
pub fn set_timerfd_expirations(fd: BorrowedFd<'_>, count: u64) -> nix::Result<()> {
    const TFD_IOC_SET_TICKS: libc::Ioctl = libc::_IOW::<u64>(b'T' as u32, 0);
    // SAFETY: The request reads one `u64`.
    Errno::result(unsafe { libc::ioctl(fd.as_raw_fd(), TFD_IOC_SET_TICKS, &count) }).map(drop)
}

/// Interrupts this process's blocking calls with `EINTR` at each `period`. Zero stops that.
pub fn set_interrupt_period(period: Duration) -> nix::Result<()> {
    let period =
        libc::timeval { tv_sec: period.as_secs() as _, tv_usec: period.subsec_micros().into() };
    let setting = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: `setting` is valid for the read, and the old value may be null.
    Errno::result(unsafe { libc::setitimer(libc::ITIMER_REAL, &setting, null_mut()) }).map(drop)
}

/// Installs the `SIGALRM` handler that `set_interrupt_period` needs.
pub fn install_interrupt_handler() -> nix::Result<()> {
    extern "C" fn handle_alarm(_: libc::c_int) {}
    let action =
        SigAction::new(SigHandler::Handler(handle_alarm), SaFlags::empty(), SigSet::empty());
    // SAFETY: The handler does nothing, so it is async-signal-safe.
    unsafe { sigaction(Signal::SIGALRM, &action) }.map(drop)
}

/// Restores the default action of every standard signal. Ignored signals would survive `exec`.
pub fn reset_signal_actions() {
    for signal in Signal::iterator() {
        // SAFETY: `SIG_DFL` is no function. The call fails harmlessly for `SIGKILL` and `SIGSTOP`.
        unsafe { libc::signal(signal as i32, libc::SIG_DFL) };
    }
}

/// Makes `exec` close every descriptor but the standard three.
pub fn close_descriptors_on_exec() -> nix::Result<()> {
    // SAFETY: With this flag the call closes nothing, so no `OwnedFd` becomes invalid.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC)
    })
    .map(drop)
}

/// Makes the mount at `path` read-only, and leaves its other flags as they are.
pub fn make_mount_read_only(path: &Path) -> nix::Result<()> {
    let attributes = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let (pointer, size) = (attributes.as_ptr(), size_of_val(&attributes));
    // SAFETY: `path` is a C string, and `attributes` has the layout and the size of `mount_attr`.
    let result = path.with_nix_path(|path| unsafe {
        libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path.as_ptr(), 0, pointer, size)
    })?;
    Errno::result(result).map(drop)
}

/// Returns the offset of a function in the vDSO, which is the same in every process.
pub fn find_vdso_symbol(name: &CStr) -> Option<u64> {
    // SAFETY: The names are C strings. `RTLD_NOLOAD` runs no initializer, and the handle is checked.
    unsafe {
        let vdso = libc::dlopen(c"linux-vdso.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = if vdso.is_null() { null_mut() } else { libc::dlsym(vdso, name.as_ptr()) };
        (!symbol.is_null()).then(|| symbol as u64 - libc::getauxval(libc::AT_SYSINFO_EHDR))
    }
}

/// Forks this process. Returns the child's pid in the parent, and `None` in the child. It fails with
/// `EINVAL` if the process has several threads.
pub fn fork() -> nix::Result<Option<Pid>> {
    // This has no effect on a process with one thread, and fails for any other.
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_THREAD)?;
    // SAFETY: There is no other thread that could hold a lock, so the child may run any code.
    let pid = Errno::result(unsafe { libc::fork() })?;
    Ok((pid != 0).then(|| Pid::from_raw(pid)))
}

/// Ends a forked child without running its parent's exit handlers or flushing its buffers.
pub fn exit_immediately(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Returns the bytes of a socket option.
pub fn get_socket_option(fd: BorrowedFd<'_>, level: i32, name: i32) -> nix::Result<Vec<u8>> {
    let (mut value, mut size) = ([0u8; 32], 32);
    // SAFETY: `value` is valid for a write of `size` bytes.
    Errno::result(unsafe {
        libc::getsockopt(fd.as_raw_fd(), level, name, value.as_mut_ptr().cast(), &mut size)
    })?;
    Ok(value[..size as usize].to_vec())
}

pub fn set_socket_option(
    fd: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: &[u8],
) -> nix::Result<()> {
    // SAFETY: `value` is valid for a read of its length.
    Errno::result(unsafe {
        libc::setsockopt(fd.as_raw_fd(), level, name, value.as_ptr().cast(), value.len() as u32)
    })
    .map(drop)
}

pub fn is_readable(fd: BorrowedFd<'_>) -> nix::Result<bool> {
    let mut descriptors = [PollFd::new(fd, PollFlags::POLLIN)];
    poll(&mut descriptors, PollTimeout::ZERO)?;
    Ok(descriptors[0].revents().is_some_and(|events| events.contains(PollFlags::POLLIN)))
}

/// Returns whether two descriptors refer to one open file description.
pub fn is_same_description(first: BorrowedFd<'_>, second: BorrowedFd<'_>) -> nix::Result<bool> {
    const KCMP_FILE: i32 = 0;
    let (pid, [first, second]) =
        (Pid::this().as_raw(), [first, second].map(|fd| fd.as_raw_fd() as u64));
    // SAFETY: The arguments are integers.
    Errno::result(unsafe { libc::syscall(libc::SYS_kcmp, pid, pid, KCMP_FILE, first, second) })
        .map(|order| order == 0)
}

/// Returns whether the file at `path` has the extended attribute `name`.
pub fn has_attribute(path: &Path, name: &CStr) -> bool {
    // SAFETY: Both are C strings, and with a size of zero nothing is written.
    let size = path.with_nix_path(|path| unsafe {
        libc::lgetxattr(path.as_ptr(), name.as_ptr(), null_mut(), 0)
    });
    size.is_ok_and(|size| size >= 0)
}
