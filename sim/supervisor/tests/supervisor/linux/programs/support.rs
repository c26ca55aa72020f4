//! Raw system calls, and helpers for signals and child processes.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

/// A timeout that is meant to expire.
pub const SHORT: Duration = Duration::from_millis(20);
pub const SHORT_TIMESPEC: [i64; 2] = [0, 20_000_000];
/// A timeout that is not.
pub const LONG_TIMESPEC: [i64; 2] = [1_000, 0];

static HANDLED_SIGNAL_COUNT: AtomicU32 = AtomicU32::new(0);

/// An integer or a reference, as an argument of a system call.
pub trait Argument {
    fn encode(self) -> usize;
}

macro_rules! implement_argument {
    ($($type:ty),*) => { $(impl Argument for $type { fn encode(self) -> usize { self as usize } })* };
}
implement_argument!(i32, u32, i64, u64, usize);

impl<T: ?Sized> Argument for &T {
    fn encode(self) -> usize {
        std::ptr::from_ref(self).cast::<u8>().expose_provenance()
    }
}

impl<T: ?Sized> Argument for &mut T {
    fn encode(self) -> usize {
        std::ptr::from_mut(self).cast::<u8>().expose_provenance()
    }
}

pub fn invoke_syscall(number: i64, arguments: &[usize]) -> Result<i64, Errno> {
    let [a, b, c, d, e, f] =
        std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    // SAFETY: The programs pass references to plain data of the size that the call accesses, and mutable or
    // atomic ones where it writes. They fork only while no other thread holds a lock.
    Errno::result(unsafe { libc::syscall(number, a, b, c, d, e, f) })
}

macro_rules! syscall {
    ($name:ident $(, $argument:expr)*) => {
        super::support::invoke_syscall(libc::$name, &[$(super::support::Argument::encode($argument)),*])
    };
}
pub(super) use syscall;

/// Prints each expression with its value.
macro_rules! observe {
    ($($value:expr),+) => {{ $(println!("{} = {:?}", stringify!($value), $value);)+ }};
}
pub(super) use observe;

pub fn install_handler(signal: Signal, flags: SaFlags) {
    extern "C" fn count_signal(_: i32) {
        HANDLED_SIGNAL_COUNT.fetch_add(1, Ordering::SeqCst);
    }
    // SAFETY: The handler only increments an atomic.
    unsafe {
        sigaction(
            signal,
            &SigAction::new(SigHandler::Handler(count_signal), flags, SigSet::empty()),
        )
    }
    .unwrap();
}

pub fn get_handled_signal_count() -> u32 {
    HANDLED_SIGNAL_COUNT.load(Ordering::SeqCst)
}

/// Runs `body` in a child process, and returns its pid.
pub fn fork_child(body: impl FnOnce()) -> i64 {
    let pid = invoke_syscall(libc::SYS_fork, &[]).unwrap();
    if pid == 0 {
        body();
        invoke_syscall(libc::SYS_exit_group, &[0]).unwrap();
    }
    pid
}

/// Waits for a child, and returns its raw status.
pub fn wait_for_child(pid: i64) -> Result<i32, Errno> {
    let mut status = 0;
    invoke_syscall(libc::SYS_wait4, &[pid.encode(), (&mut status).encode()]).map(|_| status)
}

/// Runs `body` while `SIGALRM` arrives periodically, so that one arrives during any blocking call.
pub fn run_with_alarms<T>(flags: SaFlags, body: impl FnOnce() -> T) -> T {
    install_handler(Signal::SIGALRM, flags);
    let set_period =
        |period: i64| invoke_syscall(libc::SYS_setitimer, &[0, (&[0, period, 0, period]).encode()]);
    set_period(5_000).unwrap();
    let result = body();
    set_period(0).unwrap();
    result
}
