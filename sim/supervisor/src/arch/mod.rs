//! Everything that is specific to x86-64: registers, system call numbers and machine code.

mod vdso;

use std::collections::BTreeMap;

use nix::sys::ptrace;
use nix::unistd::Pid;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use crate::memory;
use crate::syscall::{
    ProcessCall, SocketCall, SpliceCall, StreamCall, Syscall, SystemCall, TimeCall, TimerCall,
    WaitCall,
};

pub use vdso::{
    CLOCK_READS_PER_STOP, find_injection_stub, has_exhausted_clock, patch_vdso, publish_time,
};

/// One more than the highest system call number that `decode_syscall` knows.
const SYSCALL_COUNT: i64 = 457;

/// The registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn read(tid: Pid) -> nix::Result<Self> {
        ptrace::getregs(tid).map(Self)
    }

    pub fn write(&self, tid: Pid) -> nix::Result<()> {
        ptrace::setregs(tid, self.0)
    }

    pub fn get_syscall_number(&self) -> i64 {
        self.0.orig_rax as i64
    }

    pub fn get_arguments(&self) -> [u64; 6] {
        let Self(registers) = self;
        [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9]
    }

    pub fn get_result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn get_stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    /// Sets the result of a call that has been executed. The kernel still applies its restart logic.
    pub fn with_result(mut self, result: i64) -> Self {
        self.0.rax = result as u64;
        self
    }

    /// Makes the kernel neither execute nor restart the call.
    pub fn without_syscall(mut self) -> Self {
        self.0.orig_rax = u64::MAX;
        self
    }

    /// Makes the thread execute its system call instruction again.
    pub fn with_repeated_call(mut self) -> Self {
        (self.0.rax, self.0.rip) = (self.0.orig_rax, self.0.rip - 2);
        self.without_syscall()
    }

    /// Makes the thread execute the call `number` in the stub at `stub_address`.
    pub fn with_injected_call(mut self, stub_address: u64, number: i64, arguments: &[u64]) -> Self {
        let Self(registers) = &mut self;
        [registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9] =
            std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        (registers.rip, registers.r12) = (stub_address, number as u64);
        self.without_syscall()
    }

    /// Returns the result of an injected call, if the thread has stopped at the end of the stub.
    pub fn get_injected_result(&self) -> Option<i64> {
        (self.get_syscall_number() == vdso::INJECTION_END_CALL).then_some(self.0.rdi as i64)
    }
}

/// Transfers a thread's floating-point and vector registers, and returns their size.
fn transfer_extended_registers(
    request: libc::c_uint,
    tid: Pid,
    buffer: &mut [u8],
) -> nix::Result<usize> {
    const NT_X86_XSTATE: usize = 0x202;
    let mut vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: `vector` describes `buffer`, which is valid for reads and writes.
    nix::errno::Errno::result(unsafe {
        libc::ptrace(request as _, tid.as_raw(), NT_X86_XSTATE, &raw mut vector)
    })?;
    Ok(vector.iov_len)
}

pub fn read_extended_registers(tid: Pid) -> nix::Result<Vec<u8>> {
    // With AMX they take 11 KiB.
    let mut buffer = vec![0; 16 << 10];
    let size = transfer_extended_registers(libc::PTRACE_GETREGSET as _, tid, &mut buffer)?;
    buffer.truncate(size);
    Ok(buffer)
}

pub fn write_extended_registers(tid: Pid, registers: &[u8]) -> nix::Result<()> {
    transfer_extended_registers(libc::PTRACE_SETREGSET as _, tid, &mut registers.to_vec()).map(drop)
}

/// Returns the call with this number, or `None` if it is not intercepted.
pub fn decode_syscall(number: i64) -> Option<Syscall> {
    use Syscall::{Process, Socket, Splice, Stream, System, Time, Timer, Wait};
    Some(match number {
        libc::SYS_futex => Syscall::Futex,

        libc::SYS_read => Stream(StreamCall::Read),
        libc::SYS_readv => Stream(StreamCall::Readv),
        libc::SYS_recvfrom => Stream(StreamCall::Recvfrom),
        libc::SYS_recvmsg => Stream(StreamCall::Recvmsg),
        libc::SYS_recvmmsg => Stream(StreamCall::Recvmmsg),
        libc::SYS_accept | libc::SYS_accept4 => Stream(StreamCall::Accept),
        libc::SYS_write => Stream(StreamCall::Write),
        libc::SYS_writev => Stream(StreamCall::Writev),
        libc::SYS_sendto => Stream(StreamCall::Sendto),
        libc::SYS_sendmsg => Stream(StreamCall::Sendmsg),
        libc::SYS_sendmmsg => Stream(StreamCall::Sendmmsg),
        libc::SYS_poll => Wait(WaitCall::Poll),
        libc::SYS_ppoll => Wait(WaitCall::Ppoll),
        libc::SYS_select => Wait(WaitCall::Select),
        libc::SYS_pselect6 => Wait(WaitCall::Pselect),
        libc::SYS_epoll_wait => Wait(WaitCall::EpollWait),
        libc::SYS_epoll_pwait => Wait(WaitCall::EpollPwait),
        libc::SYS_epoll_pwait2 => Wait(WaitCall::EpollPwait2),
        libc::SYS_rt_sigsuspend => Wait(WaitCall::Sigsuspend),
        libc::SYS_rt_sigtimedwait => Wait(WaitCall::Sigtimedwait),
        libc::SYS_semtimedop => Wait(WaitCall::Semtimedop),
        libc::SYS_pause | libc::SYS_wait4 | libc::SYS_waitid => Wait(WaitCall::ForSignal),
        libc::SYS_fcntl
        | libc::SYS_flock
        | libc::SYS_msgrcv
        | libc::SYS_msgsnd
        | libc::SYS_semop
        => Wait(WaitCall::ForProgress),

libc::SYS_sendfile => Splice(SpliceCall::Sendfile),
libc::SYS_splice => Splice(SpliceCall::Splice),
libc::SYS_tee => Splice(SpliceCall::Tee),

        libc::SYS_exit => Process(ProcessCall::Exit),
        libc::SYS_set_tid_address => Process(ProcessCall::SetTidAddress),
        libc::SYS_kill => Process(ProcessCall::Kill),
        libc::SYS_tkill | libc::SYS_rt_sigqueueinfo => Process(ProcessCall::SignalTask),
        libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo => Process(ProcessCall::SignalThread),
        libc::SYS_pidfd_send_signal => Process(ProcessCall::PidfdSendSignal),

        libc::SYS_bind => Socket(SocketCall::Bind),
        libc::SYS_connect => Socket(SocketCall::Connect),
libc::SYS_listen => Socket(SocketCall::Listen),

        libc::SYS_getcpu => System(SystemCall::Getcpu),
        libc::SYS_getrandom => System(SystemCall::Getrandom),
        libc::SYS_getrusage => System(SystemCall::Getrusage),
        libc::SYS_sched_getaffinity => System(SystemCall::SchedGetaffinity),
        libc::SYS_sched_setaffinity => System(SystemCall::SchedSetaffinity),
        libc::SYS_sched_yield => System(SystemCall::SchedYield),
        libc::SYS_sysinfo => System(SystemCall::Sysinfo),

        libc::SYS_clock_gettime => Time(TimeCall::ClockGettime),
        libc::SYS_clock_nanosleep => Time(TimeCall::ClockNanosleep),
        libc::SYS_gettimeofday => Time(TimeCall::Gettimeofday),
        libc::SYS_nanosleep => Time(TimeCall::Nanosleep),
        libc::SYS_time => Time(TimeCall::Time),
        libc::SYS_times => Time(TimeCall::Times),

        libc::SYS_alarm => Timer(TimerCall::Alarm),
        libc::SYS_getitimer => Timer(TimerCall::Getitimer),
        libc::SYS_setitimer => Timer(TimerCall::Setitimer),
        libc::SYS_timer_create => Timer(TimerCall::TimerCreate),
        libc::SYS_timer_delete => Timer(TimerCall::TimerDelete),
        libc::SYS_timer_getoverrun => Timer(TimerCall::TimerGetoverrun),
        libc::SYS_timer_gettime => Timer(TimerCall::TimerGettime),
        libc::SYS_timer_settime => Timer(TimerCall::TimerSettime),
        libc::SYS_timerfd_gettime => Timer(TimerCall::TimerfdGettime),
        libc::SYS_timerfd_settime => Timer(TimerCall::TimerfdSettime),

        libc::SYS_adjtimex
        | libc::SYS_clock_adjtime
        | libc::SYS_futex_waitv
        | libc::SYS_io_setup
        | libc::SYS_io_uring_setup
        | libc::SYS_mq_open
        | libc::SYS_perf_event_open
        | libc::SYS_pkey_alloc
        | libc::SYS_rseq
        // futex_wake, futex_wait and futex_requeue
        | 454..=456 => Syscall::Disabled,
        _ => return None,
    })
}

/// Compiles the filter that stops a thread at each call that `decode_syscall` knows. With
/// `allows_socket_io`, `sendto` and `recvfrom` are exempt.
pub fn build_filter(allows_socket_io: bool) -> Result<BpfProgram, seccompiler::BackendError> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = (0..SYSCALL_COUNT)
        .filter(|number| decode_syscall(*number).is_some())
        .map(|number| (number, Vec::new()))
        .collect();
    if allows_socket_io {
        rules.retain(|number, _| ![libc::SYS_sendto, libc::SYS_recvfrom].contains(number));
    }
    // No other command of `fcntl` blocks.
    for command in [libc::F_SETLKW, libc::F_OFD_SETLKW] {
        let condition =
            SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, command as u64)?;
        rules.entry(libc::SYS_fcntl).or_default().push(SeccompRule::new(vec![condition])?);
    }
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Trace(0), TargetArch::x86_64)?
        .try_into()
}

/// Makes `rdtsc` and `rdtscp` raise `SIGSEGV` in this process and its descendants.
pub fn disable_cycle_counter() -> nix::Result<()> {
    // SAFETY: `PR_SET_TSC` takes an integer and accesses no memory.
    nix::errno::Errno::result(unsafe { libc::prctl(libc::PR_SET_TSC, libc::PR_TSC_SIGSEGV) })
        .map(drop)
}

/// If the thread is stopped at `rdtsc` or `rdtscp`, completes that with `cycles` and returns true.
pub fn emulate_cycle_counter(tid: Pid, cycles: u64) -> nix::Result<bool> {
    let Registers(mut registers) = Registers::read(tid)?;
    match memory::read::<[u8; 3]>(tid, registers.rip) {
        Ok([0x0f, 0x31, _]) => registers.rip += 2,
        Ok([0x0f, 0x01, 0xf9]) => (registers.rip, registers.rcx) = (registers.rip + 3, 0),
        _ => return Ok(false),
    }
    (registers.rax, registers.rdx) = (cycles & 0xffff_ffff, cycles >> 32);
    Registers(registers).write(tid).map(|()| true)
}

/// Returns whether a stopped thread executes 64-bit code, for which the filter is written.
pub fn is_native_process(tid: Pid) -> nix::Result<bool> {
    const USER_CODE_SEGMENT: u64 = 0x33;
    Ok(Registers::read(tid)?.0.cs == USER_CODE_SEGMENT)
}
