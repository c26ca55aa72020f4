//! One process of a snapshot: its attributes and its threads.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::{fs, io};

use libc::{SYS_prctl, SYS_rt_sigaction};
use nix::unistd::{Pid, getpgid, getsid};
use rand_xoshiro::SplitMix64;

use super::backing::Backings;
use super::descriptors::{Descriptions, DescriptorTable};
use super::injector::{Injector, SCRATCH_ADDRESS};
use super::mappings::AddressSpace;
use super::reject_if;
use crate::arch::{self, Registers};
use crate::procfs::{self, Fields};
use crate::state::{State, Thread, TreeId};
use crate::{lifecycle, memory};

const SIGNAL_COUNT: u64 = 64;
const RESOURCE_COUNT: u64 = 16;
const MEMBARRIER_CMD_GET_REGISTRATIONS: u64 = 1 << 9;
const THREAD_FLAGS: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM;
/// The fields of `/proc/PID/stat` that `prctl_mm_map` has, in its order. Zero stands for the program break.
const LAYOUT_FIELDS: [usize; 11] = [26, 27, 45, 46, 47, 0, 28, 48, 49, 50, 51];

/// Fails if the thread has state that a snapshot lacks. An injected call could consume a pending signal.
fn validate_thread(state: &State, tid: Pid) -> io::Result<()> {
    let status = Fields::read_status(tid)?;
    let has_signal =
        |key| status.get_text(key).is_none_or(|mask| !mask.trim_matches('0').is_empty());
    reject_if(has_signal("SigPnd") || has_signal("ShdPnd"), "a pending signal")?;
    let get_filter_count = |status: &Fields| status.get_number::<u32>("Seccomp_filters");
    let expected_count =
        get_filter_count(&Fields::read_status(Pid::this())?).map(|count| count + 1);
    reject_if(get_filter_count(&status) != expected_count, "a seccomp filter")?;
    let children = fs::read_to_string(format!("/proc/{tid}/task/{tid}/children"))?;
    let is_live = |child: &str| {
        child.parse().is_ok_and(|child| state.processes.contains_key(&Pid::from_raw(child)))
    };
    reject_if(!children.split_whitespace().all(is_live), "a child that has not been reaped")
}

struct ThreadImage {
    tid: Pid,
    registers: Registers,
    extended_registers: Vec<u8>,
    signal_mask: u64,
    /// A `stack_t`.
    signal_stack: [u64; 3],
    /// The address and the size of the list's head.
    robust_list: [u64; 2],
    /// The word to clear when it exits.
    tid_address: u64,
    parent_death_signal: u32,
    name: [u8; 16],
}

impl ThreadImage {
    fn capture(injector: &mut Injector<'_>, registers: Registers) -> io::Result<Self> {
        let tid = injector.tid;
        injector.call(libc::SYS_get_robust_list, &[0, SCRATCH_ADDRESS, SCRATCH_ADDRESS + 8])?;
        Ok(Self {
            robust_list: memory::read(tid, SCRATCH_ADDRESS)?,
            tid,
            registers,
            extended_registers: arch::read_extended_registers(tid)?,
            signal_mask: injector.query(libc::SYS_rt_sigprocmask, &[0, 0, SCRATCH_ADDRESS, 8])?,
            signal_stack: injector.query(libc::SYS_sigaltstack, &[0, SCRATCH_ADDRESS])?,
            tid_address: injector
                .query(SYS_prctl, &[libc::PR_GET_TID_ADDRESS as u64, SCRATCH_ADDRESS])?,
            parent_death_signal: injector
                .query(SYS_prctl, &[libc::PR_GET_PDEATHSIG as u64, SCRATCH_ADDRESS])?,
            name: injector.query(SYS_prctl, &[libc::PR_GET_NAME as u64, SCRATCH_ADDRESS])?,
        })
    }

    fn restore(&self, injector: &mut Injector<'_>) -> io::Result<()> {
        let signal_mask = injector.write_bytes(&self.signal_mask.to_ne_bytes())?;
        injector.call(libc::SYS_rt_sigprocmask, &[libc::SIG_SETMASK as u64, signal_mask, 0, 8])?;
        injector.call(
            libc::SYS_sigaltstack,
            &[injector.write_bytes(bytemuck::bytes_of(&self.signal_stack))?],
        )?;
        if self.robust_list[0] != 0 {
            injector.call(libc::SYS_set_robust_list, &self.robust_list)?;
        }
        injector.call(libc::SYS_set_tid_address, &[self.tid_address])?;
        injector
            .call(SYS_prctl, &[libc::PR_SET_PDEATHSIG as u64, self.parent_death_signal.into()])?;
        injector.call(SYS_prctl, &[libc::PR_SET_NAME as u64, injector.write_bytes(&self.name)?])?;
        Ok(arch::write_extended_registers(self.tid, &self.extended_registers)?)
    }
}

/// The state of a process that only its own system calls can read.
struct Attributes {
    /// Each signal that has an action, with the kernel's `sigaction`.
    signal_actions: Vec<(u64, [u64; 4])>,
    resource_limits: Vec<[u64; 2]>,
    /// The addresses of `prctl_mm_map`.
    layout: Vec<u64>,
    auxiliary_vector: Vec<u8>,
    directory: PathBuf,
    umask: u64,
    is_subreaper: u32,
    barrier_registrations: u64,
}

impl Attributes {
    fn capture(injector: &mut Injector<'_>) -> io::Result<Self> {
        let (pid, mut signal_actions) = (injector.tid, Vec::new());
        for signal in 1..=SIGNAL_COUNT {
            let action: [u64; 4] =
                injector.query(SYS_rt_sigaction, &[signal, 0, SCRATCH_ADDRESS, 8])?;
            signal_actions.extend((action != [0; 4]).then_some((signal, action)));
        }
        let (statistics, program_break) =
            (procfs::read_statistics(pid)?, injector.call(libc::SYS_brk, &[])?);
        let get_limit =
            |resource| injector.query(libc::SYS_getrlimit, &[resource, SCRATCH_ADDRESS]);
        let status = Fields::read_status(pid)?;
        Ok(Self {
            signal_actions,
            resource_limits: (0..RESOURCE_COUNT).map(get_limit).collect::<io::Result<_>>()?,
            layout: LAYOUT_FIELDS
                .iter()
                .map(|field| if *field == 0 { program_break } else { statistics[*field] })
                .collect(),
            auxiliary_vector: fs::read(format!("/proc/{pid}/auxv"))?,
            directory: fs::read_link(format!("/proc/{pid}/cwd"))?,
            umask: u64::from_str_radix(status.get_text("Umask").unwrap_or_default(), 8)
                .map_err(io::Error::other)?,
            is_subreaper: injector
                .query(SYS_prctl, &[libc::PR_GET_CHILD_SUBREAPER as u64, SCRATCH_ADDRESS])?,
            barrier_registrations: injector
                .call(libc::SYS_membarrier, &[MEMBARRIER_CMD_GET_REGISTRATIONS])
                .unwrap_or(0),
        })
    }

    fn restore(&self, injector: &mut Injector<'_>) -> io::Result<()> {
        for (signal, action) in &self.signal_actions {
            injector.call(
                SYS_rt_sigaction,
                &[*signal, injector.write_bytes(bytemuck::bytes_of(action))?, 0, 8],
            )?;
        }
        for (resource, limit) in (0..).zip(&self.resource_limits) {
            injector.call(
                libc::SYS_setrlimit,
                &[resource, injector.write_bytes(bytemuck::bytes_of(limit))?],
            )?;
        }
        // The last two words are the address of the vector, and its size with no descriptor of a program file.
        let map_size = 8 * (self.layout.len() as u64 + 2);
        let vector =
            [SCRATCH_ADDRESS + map_size, self.auxiliary_vector.len() as u64 | u64::MAX << 32];
        let map = [
            bytemuck::cast_slice(&self.layout),
            bytemuck::bytes_of(&vector),
            &self.auxiliary_vector,
        ]
        .concat();
        injector.call(
            SYS_prctl,
            &[
                libc::PR_SET_MM as u64,
                libc::PR_SET_MM_MAP as u64,
                injector.write_bytes(&map)?,
                map_size,
            ],
        )?;
        injector.call(libc::SYS_chdir, &[injector.write_path(&self.directory)?])?;
        injector.call(libc::SYS_umask, &[self.umask])?;
        injector
            .call(SYS_prctl, &[libc::PR_SET_CHILD_SUBREAPER as u64, self.is_subreaper.into()])?;
        for command in (0..u64::BITS)
            .map(|bit| self.barrier_registrations & 1 << bit)
            .filter(|command| *command != 0)
        {
            injector.call(libc::SYS_membarrier, &[command])?;
        }
        Ok(())
    }
}

pub struct ProcessImage {
    pub pid: Pid,
    parent: Pid,
    group: Pid,
    session: Pid,
    program: PathBuf,
    address_space: AddressSpace,
    descriptors: DescriptorTable,
    attributes: Attributes,
    /// The first is the main thread.
    threads: Vec<ThreadImage>,
    rng: SplitMix64,
    tid_address: u64,
}

impl ProcessImage {
    pub fn capture(
        state: &mut State,
        pid: Pid,
        registers: &BTreeMap<Pid, Registers>,
        descriptions: &mut Descriptions,
        backings: &mut Backings,
    ) -> io::Result<Self> {
        let tids: Vec<_> =
            registers.keys().copied().filter(|tid| state.threads[tid].pid == pid).collect();
        let program = fs::read_link(format!("/proc/{pid}/exe"))?;
        reject_if(
            tids[0] != pid || !program.exists(),
            "a process whose main thread or program is gone",
        )?;
        tids.iter().try_for_each(|tid| validate_thread(state, *tid))?;
        let descriptors = descriptions.capture_table(state, pid, backings)?;
        let address_space = AddressSpace::capture(pid, backings)?;
        let mut injector = Injector::attach(state, pid)?;
        let attributes = Attributes::capture(&mut injector);
        let threads = tids
            .iter()
            .map(|tid| ThreadImage::capture(&mut injector.select_thread(*tid), registers[tid]));
        let threads = threads.collect::<io::Result<_>>();
        injector.detach()?;
        Ok(Self {
            pid,
            parent: Pid::from_raw(Fields::read_status(pid)?.get_number("PPid").unwrap_or(0)),
            group: getpgid(Some(pid))?,
            session: getsid(Some(pid))?,
            program,
            address_space,
            descriptors,
            attributes: attributes?,
            threads: threads?,
            rng: state.processes[&pid].rng.clone(),
            tid_address: state.processes[&pid].tid_address,
        })
    }

    /// Fails unless forking from one of the `earlier` processes gives it its group and its session.
    pub fn validate_ancestry(&self, earlier: &[Self]) -> io::Result<()> {
        let is_inherited = |parent: &Self| {
            [self.pid, parent.group].contains(&self.group)
                && [self.pid, parent.session].contains(&self.session)
        };
        let is_valid = earlier.is_empty()
            || earlier.iter().any(|other| other.pid == self.parent && is_inherited(other));
        reject_if(!is_valid, "an orphan, or a process in another's group")
    }

    pub fn get_descriptor_limit(&self) -> u64 {
        self.descriptors.get_limit()
    }

    pub fn get_byte_count(&self) -> usize {
        self.address_space.get_byte_count()
    }

    pub fn fork_from_parent(&self, state: &mut State, tree: TreeId) -> io::Result<()> {
        let mut parent = Injector::attach(state, self.parent)?;
        parent.clone_task(self.pid, libc::SIGCHLD)?;
        lifecycle::add_process(parent.state, self.pid, tree, 0).map_err(io::Error::other)?;
        if self.session == self.pid {
            parent.select_thread(self.pid).call(libc::SYS_setsid, &[])?;
        } else if self.group == self.pid {
            parent.select_thread(self.pid).call(libc::SYS_setpgid, &[])?;
        }
        Ok(())
    }

    /// Turns the process `self.pid` into this one. `backings` and `descriptions` are among its descriptors.
    /// It adds the registers of each thread to `registers`.
    pub fn restore(
        &self,
        state: &mut State,
        backings: &[u64],
        descriptions: &[u64],
        registers: &mut BTreeMap<Pid, Registers>,
    ) -> io::Result<()> {
        let (pid, mut injector) = (self.pid, Injector::attach(state, self.pid)?);
        injector.call(libc::SYS_execve, &[injector.write_path(&self.program)?])?;
        arch::patch_vdso(pid, procfs::find_vdso(pid)?)?;
        let mut injector = Injector::attach(state, pid)?;
        self.address_space.restore(&mut injector, backings)?;
        self.descriptors.restore(&mut injector, descriptions)?;
        self.attributes.restore(&mut injector)?;
        let tree = injector.state.threads[&pid].tree;
        for thread in &self.threads {
            if thread.tid != pid {
                injector.clone_task(thread.tid, THREAD_FLAGS)?;
            }
            injector.state.threads.insert(thread.tid, Thread::new(pid, tree));
            thread.restore(&mut injector.select_thread(thread.tid))?;
            registers.insert(thread.tid, thread.registers);
        }
        injector.detach()?;
        let process = state.get_process(pid);
        (process.rng, process.tid_address) = (self.rng.clone(), self.tid_address);
        Ok(())
    }
}
