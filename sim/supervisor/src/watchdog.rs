//! Detects a thread that spins, blocks in a call that is not intercepted, or uses too much memory.

use std::time::Duration;

use nix::unistd::Pid;

use crate::error::{Context, Error, Result};
use crate::{procfs, sys};

const PERIOD: Duration = Duration::from_millis(250);
/// For how many consecutive periods a thread may sleep in the kernel. Disk I/O is not such a sleep.
const MAX_SLEEPING_PERIODS: u32 = 8;

/// The limit on the private resident memory of one process.
const MAX_MEMORY_GIB: u64 = 2;

/// Makes `waitpid` fail with `EINTR` periodically, for as long as it exists.
pub struct Ticker(());

impl Ticker {
    pub fn start() -> Result<Self> {
        sys::set_interrupt_period(PERIOD).context("start the watchdog").map(Self)
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // It cannot fail with this argument.
        let _ = sys::set_interrupt_period(Duration::ZERO);
    }
}

/// Watches one thread between two of its stops. It measures CPU time, so load causes no false alarm.
#[derive(Default)]
pub struct Watchdog {
    initial_cpu_time: Option<Duration>,
    sleeping_period_count: u32,
}

impl Watchdog {
    /// Examines the thread after a tick.
    pub fn check(&mut self, tid: Pid, max_cpu_time: Duration) -> Result<()> {
        if procfs::read_private_memory(tid).is_some_and(|size| size > MAX_MEMORY_GIB << 30) {
            let excess = format!("uses more than {MAX_MEMORY_GIB} GiB of memory");
            return Err(Error::LimitExceeded { command: procfs::describe_process(tid), excess });
        }
        let Some((cpu_time, is_sleeping)) = procfs::read_activity(tid) else { return Ok(()) };
        if cpu_time.saturating_sub(*self.initial_cpu_time.get_or_insert(cpu_time)) > max_cpu_time {
            return Err(Error::Spinning { command: procfs::describe_process(tid) });
        }
        self.sleeping_period_count = if is_sleeping { self.sleeping_period_count + 1 } else { 0 };
        match procfs::read_syscall_number(tid) {
            Some(number) if self.sleeping_period_count > MAX_SLEEPING_PERIODS => {
                Err(Error::Unsupported {
                    command: procfs::describe_process(tid),
                    operation: format!("blocks in system call {number}"),
                })
            }
            _ => Ok(()),
        }
    }
}
