//! The namespaces in which a worker and everything that it starts live.

use std::fs;
use std::io::pipe;
use std::marker::PhantomData;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::{CloneFlags, CpuSet, sched_getaffinity, sched_setaffinity, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getegid, geteuid};

use crate::error::{Context, Error, Result};
use crate::sys::{self, Stop};

/// The user and the group inside the sandbox: `nobody`, because servers such as PostgreSQL refuse root.
const SANDBOX_ID: u32 = 65_534;

/// Proof that this process is pid 1 of a pid namespace that it made, so that it can signal no other process.
pub struct Sandbox {
    /// The process must keep to one thread.
    _not_send: PhantomData<*const ()>,
}

impl Sandbox {
    /// An empty directory of 2 GiB in memory, which disappears with the sandbox. Hosts do not see it.
    pub const SCRATCH_DIRECTORY: &str = "/dev/shm";

    /// Continues in a child process that has its own user, pid, mount, network, IPC and UTS namespaces. The
    /// calling process waits, and then exits with the child's status.
    ///
    /// The process must have one thread, and start no other. It is killed, with everything in the sandbox,
    /// when the thread that started it exits. It is pinned to one of the allowed cores, chosen by
    /// `worker_index`.
    pub fn enter(worker_index: usize) -> Result<Self> {
        let (user, group) = (geteuid(), getegid());
        pin_to_core(worker_index).context("pin the worker to a core")?;
        unshare(
            CloneFlags::CLONE_NEWUSER
                | CloneFlags::CLONE_NEWPID
                | CloneFlags::CLONE_NEWNS
                | CloneFlags::CLONE_NEWNET
                | CloneFlags::CLONE_NEWIPC
                | CloneFlags::CLONE_NEWUTS,
        )
        .map_err(std::io::Error::from)
        .and_then(|()| fs::write("/proc/self/setgroups", "deny"))
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{SANDBOX_ID} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{SANDBOX_ID} {group} 1")))
        .map_err(Error::NoNamespaces)?;
        become_init().context("start the sandbox's first process")?;

        let none = None::<&str>;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)
            .context("make the mounts private")?;
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("proc"), "/proc", Some("proc"), flags, none).context("mount /proc")?;
        mount(
            Some("tmpfs"),
            Self::SCRATCH_DIRECTORY,
            Some("tmpfs"),
            MsFlags::empty(),
            Some("size=2g"),
        )
        .context("mount the scratch directory")?;
        // The supervisor duplicates the descriptors that blocked threads wait for.
        getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, limit)| setrlimit(Resource::RLIMIT_NOFILE, limit, limit))
            .context("raise the limit on descriptors")?;
        sys::install_interrupt_handler().context("install the watchdog")?;
        Ok(Self { _not_send: PhantomData })
    }
}

fn pin_to_core(worker_index: usize) -> nix::Result<()> {
    let this_process = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_process)?;
    let cores: Vec<usize> =
        (0..CpuSet::count()).filter(|core| allowed.is_set(*core) == Ok(true)).collect();
    let mut chosen = CpuSet::new();
    chosen.set(cores[worker_index % cores.len()])?;
    sched_setaffinity(this_process, &chosen)
}

/// Forks, and returns only in the child, which dies with its parent.
fn become_init() -> std::io::Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    let (reader, writer) = pipe()?;
    if let Some(child) = sys::fork()? {
        loop {
            match sys::wait_for_any() {
                Ok((pid, Stop::Exited(status))) if pid == child => {
                    sys::exit_immediately(status.code().unwrap_or(128))
                }
                Ok(_) | Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }
    drop(writer);
    set_pdeathsig(Signal::SIGKILL)?;
    // The pipe is closed if the parent died before the previous call.
    if poll(&mut [PollFd::new(reader.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)? != 0 {
        sys::exit_immediately(128);
    }
    Ok(())
}
