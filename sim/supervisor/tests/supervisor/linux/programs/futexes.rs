//! Each futex operation, within a process and between processes.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{scope, sleep};
use std::time::Instant;

use libc::*;
use nix::sys::signal::SaFlags;

use super::support::*;
use crate::linux::{Tests, name_functions};

pub const PROGRAMS: Tests = name_functions![futex_wait, futex_wake, futex_shared, futex_locks];

const PRIVATE: i32 = FUTEX_PRIVATE_FLAG;

fn futex_wait() {
    let word = AtomicU32::new(1);
    observe!(
        syscall!(SYS_futex, &word, FUTEX_WAIT | PRIVATE, 0),
        syscall!(SYS_futex, 8, FUTEX_WAIT | PRIVATE, 0)
    );
    observe!(
        syscall!(SYS_futex, 9, FUTEX_WAIT | PRIVATE, 0),
        syscall!(SYS_futex, &word, FUTEX_WAIT_BITSET, 1, 0, 0, 0)
    );
    let start = Instant::now();
    observe!(
        syscall!(SYS_futex, &word, FUTEX_WAIT | PRIVATE, 1, &SHORT_TIMESPEC),
        start.elapsed() >= SHORT
    );
    observe!(syscall!(
        SYS_futex,
        &word,
        FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME,
        1,
        &LONG_TIMESPEC,
        0,
        1
    ));
    observe!(run_with_alarms(SaFlags::empty(), || syscall!(SYS_futex, &word, FUTEX_WAIT, 1)));
    observe!(run_with_alarms(SaFlags::SA_RESTART, || syscall!(
        SYS_futex,
        &word,
        FUTEX_WAIT,
        1,
        &LONG_TIMESPEC
    )));
}

/// Waits until `count` threads wait on `word`. Requeueing them in place counts them.
fn wait_for_waiters(word: &AtomicU32, count: i64) {
    while syscall!(SYS_futex, word, FUTEX_REQUEUE | PRIVATE, 0, 100, word) != Ok(count) {
        sleep(SHORT / 10);
    }
}

fn futex_wake() {
    let (first, second) = (&AtomicU32::new(0), &AtomicU32::new(0));
    scope(|scope| {
        let waiters = [1, 2, 2, 1, 1, 1].map(|bitset| {
            scope.spawn(move || {
                syscall!(SYS_futex, first, FUTEX_WAIT_BITSET | PRIVATE, 0, 0, 0, bitset)
            })
        });
        wait_for_waiters(first, 6);
        observe!(syscall!(SYS_futex, first, FUTEX_WAKE_BITSET | PRIVATE, 100, 0, 0, 2));
        observe!(syscall!(SYS_futex, first, FUTEX_CMP_REQUEUE | PRIVATE, 1, 2, second, 5));
        observe!(syscall!(SYS_futex, first, FUTEX_CMP_REQUEUE | PRIVATE, 1, 2, second, 0));
        observe!(syscall!(SYS_futex, second, FUTEX_WAKE | PRIVATE, 1));
        for (operation, comparand) in [(FUTEX_OP_ADD, 1), (FUTEX_OP_XOR, 6)] {
            let encoded = operation << 28 | FUTEX_OP_CMP_EQ << 24 | 6 << 12 | comparand;
            observe!(
                syscall!(SYS_futex, first, FUTEX_WAKE_OP | PRIVATE, 1, 1, second, encoded),
                second.load(SeqCst)
            );
        }
        observe!(waiters.map(|waiter| waiter.join().unwrap()));
    });
}

fn futex_shared() {
    let file = syscall!(SYS_memfd_create, c"futex", 0).unwrap();
    syscall!(SYS_ftruncate, file, 8_192).unwrap();
    let map_file = |offset: i64| {
        syscall!(SYS_mmap, 0, 8_192 - offset, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset)
    };
    let address = map_file(0).unwrap() + 4_096;
    let child =
        fork_child(|| observe!(syscall!(SYS_futex, map_file(4_096).unwrap(), FUTEX_WAIT, 0)));
    while syscall!(SYS_futex, address, FUTEX_WAKE, 1) == Ok(0) {
        assert_eq!(syscall!(SYS_futex, address - 4_096, FUTEX_WAKE, 1), Ok(0));
        sleep(SHORT / 10);
    }
    observe!(wait_for_child(child));
}

fn futex_locks() {
    let word = &AtomicU32::new(0);
    let call = |operation: i32| syscall!(SYS_futex, word, operation | PRIVATE);
    let is_owner =
        || i64::from(word.load(SeqCst) & FUTEX_TID_MASK) == syscall!(SYS_gettid).unwrap();
    observe!(call(FUTEX_UNLOCK_PI), call(FUTEX_LOCK_PI), is_owner(), call(FUTEX_LOCK_PI));
    scope(|scope| {
        observe!(scope.spawn(|| call(FUTEX_TRYLOCK_PI)).join().unwrap());
        observe!(
            scope
                .spawn(|| syscall!(SYS_futex, word, FUTEX_LOCK_PI | PRIVATE, 0, &LONG_TIMESPEC))
                .join()
                .unwrap()
        );
        let waiter = scope.spawn(|| (call(FUTEX_LOCK_PI), is_owner(), call(FUTEX_UNLOCK_PI)));
        sleep(SHORT);
        let result = call(FUTEX_UNLOCK_PI);
        observe!(result, waiter.join().unwrap(), word.load(SeqCst));
    });
}
