//! The clocks that processes see, and the kernel's representations of time.

use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::memory;

/// The wall-clock time at the start of a run: 2030-01-01T00:00:00Z.
pub const START_TIME: Duration = Duration::from_secs(1_893_456_000);
/// The monotonic time at the start of a run.
pub const START_UPTIME: Duration = Duration::from_secs(1_000);

/// Returns what `clock` reads at the start of a run. `offset` is the skew of the wall clock, in nanoseconds.
pub fn get_origin(clock: libc::clockid_t, offset: i64) -> nix::Result<Duration> {
    let skew = Duration::from_nanos(offset.unsigned_abs());
    match clock {
        libc::CLOCK_REALTIME
        | libc::CLOCK_REALTIME_COARSE
        | libc::CLOCK_REALTIME_ALARM
        | libc::CLOCK_TAI => {
            Ok(if offset < 0 { START_TIME.saturating_sub(skew) } else { START_TIME + skew })
        }
        libc::CLOCK_MONOTONIC
        | libc::CLOCK_MONOTONIC_COARSE
        | libc::CLOCK_MONOTONIC_RAW
        | libc::CLOCK_BOOTTIME
        | libc::CLOCK_BOOTTIME_ALARM => Ok(START_UPTIME),
        // CPU time advances with the run, so that a loop which waits for it terminates.
        libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID | ..0 => Ok(Duration::ZERO),
        _ => Err(Errno::EINVAL),
    }
}

/// The layout of a duration in memory: seconds, and then a fraction.
#[derive(Clone, Copy)]
pub enum TimeFormat {
    Timespec,
    Timeval,
}

impl TimeFormat {
    fn get_nanoseconds_per_unit(self) -> u32 {
        match self {
            Self::Timespec => 1,
            Self::Timeval => 1_000,
        }
    }

    pub fn encode(self, duration: Duration) -> [i64; 2] {
        let fraction = duration.subsec_nanos() / self.get_nanoseconds_per_unit();
        [duration.as_secs().try_into().unwrap_or(i64::MAX), fraction.into()]
    }

    pub fn decode(self, [seconds, fraction]: [i64; 2]) -> nix::Result<Duration> {
        match fraction.saturating_mul(self.get_nanoseconds_per_unit().into()) {
            nanoseconds @ 0..1_000_000_000 if seconds >= 0 => {
                Ok(Duration::new(seconds as u64, nanoseconds as u32))
            }
            _ => Err(Errno::EINVAL),
        }
    }

    pub fn read(self, tid: Pid, address: u64) -> nix::Result<Duration> {
        self.decode(memory::read(tid, address)?)
    }

    /// Reads a timeout. A null `address` means that there is none.
    pub fn read_optional(self, tid: Pid, address: u64) -> nix::Result<Option<Duration>> {
        (address != 0).then(|| self.read(tid, address)).transpose()
    }
}
