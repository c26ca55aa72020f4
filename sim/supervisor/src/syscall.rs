//! The system calls that the supervisor intercepts, grouped by how it handles them.

/// An intercepted system call. `arch` maps numbers to these.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Syscall {
    Futex,
    Process(ProcessCall),
    Socket(SocketCall),
    Splice(SpliceCall),
    Stream(StreamCall),
    System(SystemCall),
    Time(TimeCall),
    Timer(TimerCall),
    Wait(WaitCall),
    /// An optional interface that would bypass the supervisor. It fails with `ENOSYS`, as on an older kernel.
    Disabled,
}

/// A call that can block on one descriptor.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum StreamCall {
    Read,
    Readv,
    Recvfrom,
    Recvmsg,
    Recvmmsg,
    Accept,
    Write,
    Writev,
    Sendto,
    Sendmsg,
    Sendmmsg,
}

/// Any other call that can block, and that the kernel executes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum WaitCall {
    Poll,
    Ppoll,
    Select,
    Pselect,
    EpollWait,
    EpollPwait,
    EpollPwait2,
    Sigsuspend,
    Sigtimedwait,
    Semtimedop,
    /// It waits for a signal, or for a child to exit.
    ForSignal,
    /// It waits for something that cannot be polled, such as a file lock.
    ForProgress,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum ProcessCall {
    Exit,
    SetTidAddress,
    /// `kill`, whose target can be a process group.
    Kill,
    /// Its arguments are a process or a thread, and a signal.
    SignalTask,
    /// Its arguments are a process, one of its threads, and a signal.
    SignalThread,
    PidfdSendSignal,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum SocketCall {
    Bind,
    Connect,
    Listen,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum SpliceCall {
    Sendfile,
    Splice,
    Tee,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum SystemCall {
    Getcpu,
    Getrandom,
    Getrusage,
    SchedGetaffinity,
    SchedSetaffinity,
    SchedYield,
    Sysinfo,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum TimeCall {
    ClockGettime,
    ClockNanosleep,
    Gettimeofday,
    Nanosleep,
    Time,
    Times,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum TimerCall {
    Alarm,
    Getitimer,
    Setitimer,
    TimerCreate,
    TimerDelete,
    TimerGetoverrun,
    TimerGettime,
    TimerSettime,
    TimerfdGettime,
    TimerfdSettime,
}

// The kernel's internal results for an interrupted call, which only a tracer sees.

/// The call is restarted unless a signal handler without `SA_RESTART` runs.
pub const ERESTARTSYS: i64 = 512;
/// The call is always restarted.
pub const ERESTARTNOINTR: i64 = 513;
/// The call is restarted unless a signal handler runs.
pub const ERESTARTNOHAND: i64 = 514;
/// The call is continued by `restart_syscall`, with a deadline in real time.
pub const ERESTART_RESTARTBLOCK: i64 = 516;
