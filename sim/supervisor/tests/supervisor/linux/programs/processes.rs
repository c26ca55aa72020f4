//! The creation, signalling and exit of processes and threads.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::{sleep, spawn};

use libc::{SIGKILL, SIGTERM, SIGUSR1};
use nix::sys::signal::{SaFlags, Signal};

use super::support::*;
use crate::linux::{Tests, name_functions};

pub const PROGRAMS: Tests = name_functions![
    child_processes,
    signals_to_children,
    signals_to_self,
    signal_from_thread_interrupts_main_thread,
    exec_from_thread,
    main_thread_exits_first,
    thread_ends_process,
    parent_death_signal,
];

fn sleep_forever() {
    loop {
        syscall!(SYS_pause).unwrap_err();
    }
}

fn child_processes() {
    observe!(
        Command::new("/bin/sh").args(["-c", "sleep 0.02; echo out; exit 3"]).output().unwrap()
    );
    observe!(Command::new("/no/such/program").status().unwrap_err().kind());
    let (child, mut info) = (fork_child(|| sleep(SHORT)), [0i32; 32]);
    observe!(
        syscall!(SYS_waitid, libc::P_PID, child, &mut info, libc::WEXITED),
        info[2],
        wait_for_child(child)
    );
}

fn signals_to_children() {
    for signal in [SIGKILL, SIGTERM] {
        let child = fork_child(sleep_forever);
        sleep(SHORT);
        observe!(
            syscall!(SYS_kill, child, 0),
            syscall!(SYS_kill, child, signal),
            wait_for_child(child)
        );
        observe!(syscall!(SYS_kill, child, signal));

        let child = fork_child(sleep_forever);
        let pidfd = syscall!(SYS_pidfd_open, child, 0).unwrap();
        observe!(syscall!(SYS_pidfd_send_signal, pidfd, signal, 0, 0), wait_for_child(child));

        let children = [(); 2].map(|()| fork_child(sleep_forever));
        children
            .iter()
            .for_each(|child| assert_eq!(syscall!(SYS_setpgid, *child, children[0]), Ok(0)));
        observe!(syscall!(SYS_kill, -children[0], signal), children.map(wait_for_child));
        observe!(wait_for_child(fork_child(|| observe!(syscall!(
            SYS_kill,
            std::process::id(),
            signal
        )))));
    }
}

fn signals_to_self() {
    install_handler(Signal::SIGUSR1, SaFlags::empty());
    let (pid, mut info) = (std::process::id(), [0i32; 32]);
    info[2] = libc::SI_QUEUE;
    observe!(syscall!(SYS_kill, pid, SIGUSR1), get_handled_signal_count());
    observe!(
        syscall!(SYS_tkill, pid, SIGUSR1),
        syscall!(SYS_tgkill, pid, pid, SIGUSR1),
        get_handled_signal_count()
    );
    observe!(
        syscall!(SYS_rt_sigqueueinfo, pid, SIGUSR1, &info),
        syscall!(SYS_rt_tgsigqueueinfo, pid, pid, SIGUSR1, &info)
    );
    observe!(get_handled_signal_count(), syscall!(SYS_kill, pid, 999));
}

fn signal_from_thread_interrupts_main_thread() {
    install_handler(Signal::SIGUSR1, SaFlags::empty());
    spawn(|| {
        loop {
            sleep(SHORT);
            syscall!(SYS_kill, std::process::id(), SIGUSR1).unwrap();
        }
    });
    observe!(syscall!(SYS_nanosleep, &LONG_TIMESPEC));
}

fn exec_from_thread() {
    spawn(sleep_forever);
    spawn(|| {
        panic!("{}", Command::new("/bin/sh").args(["-c", "sleep 0.02; echo replaced"]).exec())
    });
    sleep_forever();
}

fn main_thread_exits_first() {
    static MAIN_TID: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(1);
    syscall!(SYS_set_tid_address, &MAIN_TID).unwrap();
    spawn(|| {
        while syscall!(SYS_futex, &MAIN_TID, libc::FUTEX_WAIT, 1).is_ok() {}
        sleep(SHORT);
        observe!(MAIN_TID);
    });
    sleep(SHORT);
    syscall!(SYS_exit, 0).unwrap();
}

fn thread_ends_process() {
    for signal in [0, libc::SIGABRT] {
        observe!(
            wait_for_child(fork_child(|| {
                spawn(sleep_forever);
                spawn(move || {
                    syscall!(SYS_tkill, syscall!(SYS_gettid)?, signal)
                        .and(syscall!(SYS_exit_group, 5))
                });
                sleep_forever();
            }))
            .map(|status| status & !0x80)
        );
    }
}

fn parent_death_signal() {
    for signal in [SIGKILL, SIGTERM] {
        let start_child = move || {
            let (mut reader, writer) = std::io::pipe().unwrap();
            let child = fork_child(|| {
                syscall!(SYS_prctl, libc::PR_SET_PDEATHSIG, signal).unwrap();
                drop(writer);
                sleep_forever();
            });
            assert_eq!(reader.read(&mut [0]).unwrap(), 0);
            child
        };
        observe!(wait_for_child(spawn(start_child).join().unwrap()));
        // The pipe ends when the grandchild has died.
        let (mut reader, writer) = std::io::pipe().unwrap();
        fork_child(|| assert!(start_child() > 0));
        drop(writer);
        observe!(reader.read(&mut [0]));
    }
}
