//! Runs unmodified Linux processes deterministically: one thread at a time, on a simulated clock, with
//! seeded entropy. It knows nothing of faults or protocols.
//!
//! A worker process calls [`Sandbox::enter`], creates a [`Host`] for each machine, and starts commands on
//! them with a [`Supervisor`]. A seccomp filter stops the system calls that block, read a clock or draw
//! entropy, and the supervisor handles those through ptrace. A thread runs until it blocks, and the
//! clock moves only when the caller advances it.
//!
//! These inputs are not simulated, so a caller must compare repeated runs: `rdrand`, `cpuid`, the
//! timestamps of files, and the statistics in `/proc`. A thread that executes `rdtsc` while it blocks
//! `SIGSEGV` makes the kernel remove its process's handler for that signal.
//!
//! This crate is internal and has no stable API. It is empty except on x86-64 Linux.

cfg_select! {
    all(target_os = "linux", target_arch = "x86_64") => {
        mod arch;
        mod clock;
        mod error;
        mod host;
        mod lifecycle;
        mod memory;
        mod procfs;
        mod sandbox;
        mod scheduler;
        mod snapshot;
        mod spawn;
        mod startup;
        mod state;
        mod supervisor;
        mod sys;
        mod syscall;
        mod syscalls;
        mod wakeups;
        mod watchdog;

        pub use error::Error;
        pub use host::{Host, HostSpec, Volume};
        pub use sandbox::Sandbox;
        pub use snapshot::{SnapshotCache, SnapshotKey, SnapshotUsage};
        pub use state::{Destination, TreeId};
        pub use supervisor::Supervisor;
        pub use wakeups::{Deadline, DeadlineKind};
    }
    _ => {}
}

crashpoint_reports::register_sources!();
