//! Makes a stopped thread execute system calls on the supervisor's behalf.

use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytemuck::Pod;
use nix::unistd::Pid;

use crate::arch::{self, Registers};
use crate::state::State;
use crate::sys::{self, Stop};
use crate::{lifecycle, memory, procfs};

/// The memory for the arguments of calls. It is in the gap below the stack, where the kernel maps nothing.
pub const SCRATCH_ADDRESS: u64 = 0x7fff_f900_0000;
const SCRATCH_SIZE: u64 = 64 << 10;

pub struct Injector<'a> {
    pub state: &'a mut State,
    pub tid: Pid,
    stub_address: u64,
    registers: Registers,
}

impl<'a> Injector<'a> {
    /// Maps the scratch memory in the process `pid`, and returns an injector for its main thread.
    pub fn attach(state: &'a mut State, pid: Pid) -> io::Result<Self> {
        let stub_address = arch::find_injection_stub(pid, procfs::find_vdso(pid)?)?;
        let mut injector = Self { state, tid: pid, stub_address, registers: Registers::read(pid)? };
        let (protection, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED,
        );
        injector.call(
            libc::SYS_mmap,
            &[SCRATCH_ADDRESS, SCRATCH_SIZE, protection as u64, flags as u64],
        )?;
        Ok(injector)
    }

    /// Unmaps the scratch memory.
    pub fn detach(mut self) -> io::Result<()> {
        self.call(libc::SYS_munmap, &[SCRATCH_ADDRESS, SCRATCH_SIZE]).map(drop)
    }

    /// Returns an injector for `tid`, which has the same memory layout.
    pub fn select_thread(&mut self, tid: Pid) -> Injector<'_> {
        Injector { state: self.state, tid, ..*self }
    }

    /// Executes the call `number`. Missing `arguments` are zero.
    pub fn call(&mut self, number: i64, arguments: &[u64]) -> io::Result<u64> {
        self.registers.with_injected_call(self.stub_address, number, arguments).write(self.tid)?;
        self.finish_call(self.tid)
    }

    /// Resumes `tid`, which is inside the stub, until that ends or a new program starts.
    fn finish_call(&mut self, tid: Pid) -> io::Result<u64> {
        loop {
            sys::resume(tid, 0)?;
            match lifecycle::wait_for_thread(self.state, tid).map_err(io::Error::other)? {
                Stop::Event(libc::PTRACE_EVENT_EXEC) => return Ok(0),
                Stop::Event(_) => match Registers::read(tid)?.get_injected_result() {
                    Some(result @ -4095..0) => {
                        return Err(io::Error::from_raw_os_error(-result as i32));
                    }
                    Some(result) => return Ok(result as u64),
                    None => {}
                },
                stop => {
                    return Err(io::Error::other(format!("an injected call ended with {stop:?}")));
                }
            }
        }
    }

    /// Executes a call that writes a `T` to [`SCRATCH_ADDRESS`], and returns that.
    pub fn query<T: Pod>(&mut self, number: i64, arguments: &[u64]) -> io::Result<T> {
        self.call(number, arguments)?;
        Ok(memory::read(self.tid, SCRATCH_ADDRESS)?)
    }

    /// Copies `bytes` to the scratch memory, and returns their address.
    pub fn write_bytes(&self, bytes: &[u8]) -> io::Result<u64> {
        memory::write_bytes(self.tid, SCRATCH_ADDRESS, bytes)?;
        Ok(SCRATCH_ADDRESS)
    }

    pub fn write_path(&self, path: &Path) -> io::Result<u64> {
        self.write_bytes(&[path.as_os_str().as_bytes(), &[0]].concat())
    }

    pub fn open(&mut self, path: &Path, flags: i32) -> io::Result<u64> {
        self.call(libc::SYS_open, &[self.write_path(path)?, flags as u64])
    }

    /// Moves `fd` to a number of at least `minimum`, and returns that.
    pub fn move_descriptor(&mut self, fd: u64, minimum: u64) -> io::Result<u64> {
        let moved = self.call(libc::SYS_fcntl, &[fd, libc::F_DUPFD as u64, minimum])?;
        self.call(libc::SYS_close, &[fd]).map(|_| moved)
    }

    /// Duplicates the thread's descriptor `fd` into the supervisor.
    pub fn duplicate_descriptor(&self, fd: u64) -> io::Result<File> {
        Ok(self.state.duplicate_descriptor(self.tid, fd as RawFd)?.into())
    }

    /// Creates the thread or the process `tid` with the `flags` of `clone`, and leaves it stopped.
    pub fn clone_task(&mut self, tid: Pid, flags: i32) -> io::Result<()> {
        self.state.set_last_pid(Pid::from_raw(tid.as_raw() - 1))?;
        if self.call(libc::SYS_clone, &[flags as u64])? != tid.as_raw() as u64 {
            return Err(io::Error::other(format!("the thread id {tid} is in use")));
        }
        if !self.state.early_stops.remove(&tid) {
            lifecycle::wait_for_thread(self.state, tid).map_err(io::Error::other)?;
        }
        Ok(())
    }
}
