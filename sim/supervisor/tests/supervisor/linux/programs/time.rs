//! Clocks, sleeps, timers, and the calls that describe the machine.

use std::thread::sleep;
use std::time::Instant;

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, TIMER_ABSTIME};
use nix::sys::signal::{SaFlags, SigSet, Signal};

use super::support::*;
use crate::linux::{Tests, name_functions};

pub const PROGRAMS: Tests =
    name_functions![clocks, sleeps, interval_timers, posix_timers, timerfds, system_calls];

fn read_clock(clock: i32) -> [i64; 2] {
    let mut time = [0; 2];
    syscall!(SYS_clock_gettime, clock, &mut time).unwrap();
    time
}

fn make_deadline(clock: i32) -> [i64; 2] {
    let [seconds, nanoseconds] = read_clock(clock);
    let nanoseconds = nanoseconds + SHORT_TIMESPEC[1];
    [seconds + nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000]
}

fn clocks() {
    observe!([0, 1, 2, 3, 4, 5, 6, 7, 11, 99].map(|clock| syscall!(
        SYS_clock_gettime,
        clock,
        &mut [0i64; 2]
    )));
    observe!(syscall!(SYS_clock_gettime, CLOCK_REALTIME, 8), syscall!(SYS_gettimeofday, 0, 0));
    let (before, mut time) = (read_clock(CLOCK_REALTIME), [0i64; 2]);
    syscall!(SYS_gettimeofday, &mut time).unwrap();
    observe!([before[0], before[1] / 1_000] <= time, time[1] < 1_000_000);
    let mut seconds = 0i64;
    observe!(syscall!(SYS_time, &mut seconds) == Ok(seconds), seconds >= before[0] - 1);
    let ticks = syscall!(SYS_times, &mut [0i64; 4]).unwrap();
    sleep(SHORT * 2);
    observe!(syscall!(SYS_times, 0).unwrap() > ticks);
}

fn sleeps() {
    let start = Instant::now();
    observe!(syscall!(SYS_nanosleep, &SHORT_TIMESPEC), start.elapsed() >= SHORT);
    observe!(
        syscall!(SYS_nanosleep, &[0i64, 0]),
        syscall!(SYS_nanosleep, &[-1i64, 0]),
        syscall!(SYS_nanosleep, 0)
    );
    observe!(
        syscall!(SYS_nanosleep, &[0i64, 1_000_000_000]),
        syscall!(SYS_clock_nanosleep, 99, 0, &SHORT_TIMESPEC)
    );
    for clock in [CLOCK_MONOTONIC, CLOCK_REALTIME] {
        let deadline = make_deadline(clock);
        observe!(
            syscall!(SYS_clock_nanosleep, clock, TIMER_ABSTIME, &deadline),
            read_clock(clock) >= deadline
        );
        observe!(syscall!(SYS_clock_nanosleep, clock, TIMER_ABSTIME, &[1i64, 0]));
    }
    let mut remaining = [0i64; 2];
    observe!(run_with_alarms(SaFlags::SA_RESTART, || syscall!(
        SYS_nanosleep,
        &LONG_TIMESPEC,
        &mut remaining
    )));
    observe!((900..=1_000).contains(&remaining[0]));
    // `SIGCHLD` is ignored, so it does not interrupt the sleep.
    fork_child(|| sleep(SHORT / 2));
    let start = Instant::now();
    observe!(syscall!(SYS_nanosleep, &SHORT_TIMESPEC), start.elapsed() >= SHORT);
}

fn interval_timers() {
    observe!(syscall!(SYS_alarm, 1_000), syscall!(SYS_alarm, 0).unwrap() > 900);
    observe!(syscall!(SYS_alarm, 0), syscall!(SYS_getitimer, 7, &mut [0i64; 4]));
    let mut setting = [0i64; 4];
    observe!(
        syscall!(SYS_setitimer, libc::ITIMER_REAL, &[7i64, 5, 1_000, 0], &mut setting),
        setting
    );
    observe!(
        syscall!(SYS_getitimer, libc::ITIMER_REAL, &mut setting),
        setting[..2].to_vec(),
        setting[2] > 900
    );
    observe!(syscall!(SYS_setitimer, libc::ITIMER_REAL, &[0i64, 0, 0, 1_000_000]));
    observe!(run_with_alarms(SaFlags::empty(), || [(); 3].map(|()| syscall!(SYS_pause))));
    observe!(get_handled_signal_count() >= 3);
}

fn posix_timers() {
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    let mask = 1u64 << (libc::SIGUSR1 - 1);
    for method in [libc::SIGEV_SIGNAL, libc::SIGEV_THREAD_ID] {
        let (mut event, mut timer, mut info) = ([0i32; 16], 0i32, [0i32; 32]);
        event[..5].copy_from_slice(&[42, 43, libc::SIGUSR1, method, std::process::id() as i32]);
        observe!(syscall!(SYS_timer_create, CLOCK_REALTIME, &event, &mut timer));
        let deadline = make_deadline(CLOCK_REALTIME);
        observe!(syscall!(SYS_timer_settime, timer, TIMER_ABSTIME, &[LONG_TIMESPEC, deadline]));
        observe!(
            syscall!(SYS_rt_sigtimedwait, &mask, &mut info, 0, 8),
            info[2],
            info[6..8].to_vec()
        );
        observe!(
            info[4] == timer,
            read_clock(CLOCK_REALTIME) >= deadline,
            syscall!(SYS_timer_getoverrun, timer)
        );
        let mut setting = [0i64; 4];
        observe!(syscall!(SYS_timer_gettime, timer, &mut setting), setting[0], setting[2] > 900);
        observe!(syscall!(SYS_timer_delete, timer), syscall!(SYS_timer_delete, timer));
    }
    observe!(syscall!(SYS_rt_sigtimedwait, &mask, 0, &SHORT_TIMESPEC, 8));
}

fn timerfds() {
    let (mut count, mut setting) = (0u64, [0i64; 4]);
    let original = syscall!(SYS_timerfd_create, CLOCK_MONOTONIC, 0).unwrap();
    observe!(syscall!(SYS_timerfd_gettime, original, &mut setting), setting);
    observe!(syscall!(SYS_timerfd_settime, original, 0, &[SHORT_TIMESPEC, SHORT_TIMESPEC]));
    let timer = syscall!(SYS_dup, original).unwrap();
    syscall!(SYS_close, original).unwrap();
    sleep(SHORT * 3 + SHORT / 2);
    observe!(
        syscall!(SYS_read, timer, &mut count, 8),
        count >= 3,
        syscall!(SYS_read, timer, &mut count, 8)
    );
    sleep(SHORT * 2);
    // Setting a timer discards its expirations.
    observe!(
        syscall!(SYS_timerfd_settime, timer, 0, &[[0; 2], LONG_TIMESPEC], &mut setting),
        setting[1]
    );
    observe!(syscall!(SYS_poll, &mut [timer as i32, libc::POLLIN.into()], 1, 20));
    observe!(syscall!(SYS_timerfd_settime, timer, TIMER_ABSTIME, &[0i64, 0, 1, 0]));
    observe!(
        syscall!(SYS_read, timer, &mut count, 8),
        count,
        syscall!(SYS_timerfd_gettime, 1, &mut setting)
    );
}

fn system_calls() {
    let mut bytes = vec![0u8; 10_000];
    observe!(
        syscall!(SYS_getrandom, &mut bytes[..], 10_000, 0),
        bytes[9_900..].iter().any(|byte| *byte != 0)
    );
    observe!(
        syscall!(SYS_getrandom, 8, 8, 0),
        syscall!(SYS_sched_yield),
        syscall!(SYS_getcpu, &mut 0u32, 0)
    );
    observe!(
        syscall!(SYS_getrusage, 0, &mut [0i64; 18]),
        syscall!(SYS_getrusage, 9, &mut [0i64; 18])
    );
    let (mut mask, mut info) = ([0u64; 128], [0u64; 14]);
    observe!(syscall!(SYS_sched_getaffinity, 0, 1_024, &mut mask).is_ok(), mask != [0; 128]);
    observe!(
        syscall!(SYS_sched_setaffinity, 0, 1_024, &mask),
        syscall!(SYS_sched_getaffinity, 0, 3, &mut mask)
    );
    observe!(syscall!(SYS_sysinfo, &mut info), info[0] > 0, info[4] >= info[5], info[13]);
}
