//! Starts a command under the supervisor.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Write, pipe};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::personality::{self, Persona};
use nix::sys::ptrace::{self, Options};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, setsid};

use crate::error::{Context, Error, Result};
use crate::host::Host;
use crate::state::State;
use crate::sys::{self, Stop};
use crate::{arch, lifecycle};

/// Starts `command` on `host`, and returns its process, stopped just after `exec`.
pub fn start_process(
    state: &mut State,
    host: &Host,
    mut command: Command,
    is_server: bool,
) -> Result<Pid> {
    let (start_reader, mut start_writer) = pipe().context("create a pipe")?;
    let (mut error_reader, mut error_writer) = pipe().context("create a pipe")?;
    let Some(pid) = sys::fork().context("fork")? else {
        let Err(error) = execute_command(host, &mut command, start_reader, is_server);
        // The parent reports the exit even without its reason.
        let _ = write!(error_writer, "{error}");
        sys::exit_immediately(127)
    };
    drop(error_writer);
    let options = Options::PTRACE_O_TRACESECCOMP
        | Options::PTRACE_O_TRACECLONE
        | Options::PTRACE_O_TRACEFORK
        | Options::PTRACE_O_TRACEVFORK
        | Options::PTRACE_O_TRACEEXEC
        | Options::PTRACE_O_EXITKILL;
    ptrace::seize(pid, options).context("trace a process")?;
    start_writer.write_all(&[0]).context("start a process")?;
    loop {
        match lifecycle::wait_for_thread(state, pid)? {
            Stop::Event(libc::PTRACE_EVENT_EXEC) => return Ok(pid),
            Stop::Event(_) => sys::resume(pid, 0).context("resume a process")?,
            // The allocator can read the clock, and so the cycle counter, after the child has disabled that.
            Stop::Signal(libc::SIGSEGV) if arch::emulate_cycle_counter(pid, 0) == Ok(true) => {
                sys::resume(pid, 0).context("resume a process")?
            }
            Stop::Signal(signal) => sys::resume(pid, signal).context("resume a process")?,
            Stop::Exited(_) => break,
        }
    }
    let mut cause = String::new();
    error_reader.read_to_string(&mut cause).context("read a process's error")?;
    Err(Error::CannotStart { command: command.get_program().to_string_lossy().into_owned(), cause })
}

/// Runs in the child. It resets what a process inherits, so that the caller's shell cannot affect a run.
fn execute_command(
    host: &Host,
    command: &mut Command,
    mut start: PipeReader,
    is_server: bool,
) -> io::Result<Infallible> {
    start.read_exact(&mut [0])?;
    host.join()?;
    setsid()?;
    let variables: Vec<(OsString, OsString)> =
        command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
    command.env_clear().envs(variables);
    umask(Mode::from_bits_truncate(0o022));
    for (resource, limit) in [
        (Resource::RLIMIT_CORE, 0),
        (Resource::RLIMIT_NOFILE, 16_384),
        (Resource::RLIMIT_STACK, 8 << 20),
    ] {
        let limit = getrlimit(resource)?.1.min(limit);
        setrlimit(resource, limit, limit)?;
    }
    sys::reset_signal_actions();
    SigSet::empty().thread_set_mask()?;
    sys::close_descriptors_on_exec()?;
    personality::set(Persona::ADDR_NO_RANDOMIZE)?;
    let filter = arch::build_filter(is_server).map_err(io::Error::other)?;
    seccompiler::apply_filter(&filter).map_err(io::Error::other)?;
    arch::disable_cycle_counter()?;
    Err(command.exec())
}
