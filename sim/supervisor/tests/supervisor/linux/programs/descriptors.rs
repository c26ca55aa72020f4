//! The calls that block on descriptors, locks and System V objects.

use std::fs::File;
use std::io::{IoSlice, Read, Write, pipe};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::thread::{scope, sleep};
use std::time::Instant;

use libc::{EPOLL_CTL_ADD, EPOLLIN, IPC_PRIVATE, IPC_RMID, POLLIN};
use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigSet, Signal, raise};

use super::support::*;
use crate::linux::{Tests, name_functions};

pub const PROGRAMS: Tests = name_functions![
    multiplexed_waits,
    temporary_signal_masks,
    signalfd_in_epoll,
    blocking_reads,
    large_transfers,
    sockets,
    file_locks,
    spliced_transfers,
    concurrent_pipe_writes,
    system_v_objects,
];

const WAITS: [&str; 7] =
    ["poll", "ppoll", "select", "pselect", "epoll_wait", "epoll_pwait", "epoll_pwait2"];

/// Waits until `fd` is readable. Returns the result, and whether the call's output reports `fd`.
pub fn wait_for_input(
    name: &str,
    fd: i32,
    milliseconds: i64,
    mask: Option<&u64>,
) -> (Result<i64, Errno>, bool) {
    let mask = mask.map_or(0, Argument::encode);
    let (mut entry, mut set, mut event) = ([fd, POLLIN.into()], 1u64 << fd, [EPOLLIN, 0, 0]);
    let mut timespec = [milliseconds / 1_000, milliseconds % 1_000 * 1_000_000];
    let epoll = syscall!(SYS_epoll_create1, 0).unwrap();
    syscall!(SYS_epoll_ctl, epoll, EPOLL_CTL_ADD, fd, &event).unwrap();
    event = [0; 3];
    let result = match name {
        "poll" => (syscall!(SYS_poll, &mut entry, 1, milliseconds), entry[1] >> 16 != 0),
        "ppoll" => {
            (syscall!(SYS_ppoll, &mut entry, 1, &mut timespec, mask, 8), entry[1] >> 16 != 0)
        }
        "select" => {
            (syscall!(SYS_select, fd + 1, &mut set, 0, 0, &mut [0, milliseconds * 1_000]), set != 0)
        }
        "pselect" => {
            (syscall!(SYS_pselect6, fd + 1, &mut set, 0, 0, &mut timespec, &[mask, 8]), set != 0)
        }
        "epoll_wait" => {
            (syscall!(SYS_epoll_wait, epoll, &mut event, 1, milliseconds), event[0] != 0)
        }
        "epoll_pwait" => {
            (syscall!(SYS_epoll_pwait, epoll, &mut event, 1, milliseconds, mask, 8), event[0] != 0)
        }
        _ => (syscall!(SYS_epoll_pwait2, epoll, &mut event, 1, &timespec, mask, 8), event[0] != 0),
    };
    syscall!(SYS_close, epoll).unwrap();
    result
}

/// Runs `body` while another thread, after a delay, runs `action`.
fn run_with_delayed<T>(action: impl FnOnce() + Send, body: impl FnOnce() -> T) -> T {
    scope(|scope| {
        scope.spawn(|| {
            SigSet::all().thread_block().unwrap();
            sleep(SHORT);
            action();
        });
        body()
    })
}

fn multiplexed_waits() {
    for name in WAITS {
        let (reader, mut writer) = pipe().unwrap();
        let wait = |milliseconds| wait_for_input(name, reader.as_raw_fd(), milliseconds, None);
        let start = Instant::now();
        observe!(name, wait(0), wait(20), start.elapsed() >= SHORT);
        observe!(run_with_alarms(SaFlags::SA_RESTART, || wait(1_000_000)));
        observe!(run_with_delayed(|| writer.write_all(b"x").unwrap(), || wait(1_000_000)), wait(0));
    }
    let mut timeout = [0i64, 20_000];
    observe!(syscall!(SYS_select, 0, 0, 0, 0, &mut timeout), timeout);
}

fn temporary_signal_masks() {
    let (reader, _writer) = pipe().unwrap();
    install_handler(Signal::SIGUSR1, SaFlags::SA_RESTART);
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    for name in ["ppoll", "pselect", "epoll_pwait", "epoll_pwait2"] {
        raise(Signal::SIGUSR1).unwrap();
        let wait = |milliseconds, mask| {
            wait_for_input(name, reader.as_raw_fd(), milliseconds, Some(&mask)).0
        };
        observe!(
            name,
            wait(20, u64::MAX),
            wait(1_000_000, 0),
            wait(20, 0),
            get_handled_signal_count()
        );
        observe!(SigSet::thread_get_mask().unwrap().contains(Signal::SIGUSR1));
    }
    raise(Signal::SIGUSR1).unwrap();
    observe!(syscall!(SYS_rt_sigsuspend, &0u64, 8), get_handled_signal_count());
}

fn signalfd_in_epoll() {
    SigSet::from(Signal::SIGUSR1).thread_block().unwrap();
    let fd = syscall!(SYS_signalfd4, -1, &(1u64 << (libc::SIGUSR1 - 1)), 8, 0).unwrap();
    let parent = std::process::id();
    fork_child(|| {
        sleep(SHORT);
        syscall!(SYS_kill, parent, libc::SIGUSR1).unwrap();
        sleep(SHORT);
    });
    observe!(
        wait_for_input("epoll_wait", fd as i32, 1_000_000, None),
        syscall!(SYS_read, fd, &mut [0u8; 128], 128)
    );
}

fn blocking_reads() {
    let (reader, mut writer) = pipe().unwrap();
    let read = || syscall!(SYS_read, reader.as_raw_fd(), &mut [0u8; 8], 8);
    observe!(run_with_alarms(SaFlags::empty(), read));
    observe!(run_with_alarms(SaFlags::SA_RESTART, || run_with_delayed(
        || writer.write_all(b"abc").unwrap(),
        read
    )));
    observe!(run_with_delayed(|| drop(writer), read), syscall!(SYS_read, 999, 0, 0));
    let (event, mut count) = (syscall!(SYS_eventfd2, 0, 0).unwrap(), 0u64);
    let signal_event = || assert_eq!(syscall!(SYS_write, event, &5u64, 8), Ok(8));
    observe!(
        run_with_delayed(signal_event, || syscall!(
            SYS_readv,
            event,
            &[(&mut count).encode(), 8],
            1
        )),
        count
    );
    observe!(File::open("/dev/urandom").unwrap().read(&mut [0; 100]).unwrap());
}

fn large_transfers() {
    let data: Vec<u8> = (0..6_000_000u32).map(|index| (index % 251) as u8).collect();
    let transfer = |mut reader: Box<dyn Read + Send>, write: &dyn Fn() -> Result<i64, Errno>| {
        let mut received = vec![0; data.len()];
        let result = run_with_delayed(|| reader.read_exact(&mut received).unwrap(), write);
        (result, received == data)
    };
    let slices =
        [IoSlice::new(&data[..100_000]), IoSlice::new(&[]), IoSlice::new(&data[100_000..])];
    let (reader, writer) = pipe().unwrap();
    observe!(transfer(Box::new(reader), &|| syscall!(SYS_writev, writer.as_raw_fd(), &slices, 3)));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let writer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let header = [0, 0, (&slices).encode(), 3, 0, 0, 0];
    observe!(transfer(Box::new(listener.accept().unwrap().0), &|| syscall!(
        SYS_sendmsg,
        writer.as_raw_fd(),
        &header,
        0
    )));

    let (reader, mut writer) = UnixStream::pair().unwrap();
    let mut received = vec![0; data.len()];
    let receive = || {
        syscall!(SYS_recvfrom, reader.as_raw_fd(), &mut received[..], data.len(), libc::MSG_WAITALL)
    };
    observe!(run_with_delayed(|| writer.write_all(&data).unwrap(), receive), received == data);
    let (_reader, writer) = pipe().unwrap();
    observe!(
        run_with_alarms(SaFlags::SA_RESTART, || syscall!(
            SYS_write,
            writer.as_raw_fd(),
            &data[..],
            data.len()
        ))
        .map(|count| count < 6_000_000)
    );
}

fn sockets() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut client = None;
    let (mut server, peer) =
        run_with_delayed(|| client = TcpStream::connect(address).ok(), || listener.accept())
            .unwrap();
    observe!(address.port() > 1_024, peer == client.as_ref().unwrap().local_addr().unwrap());
    server.set_read_timeout(Some(SHORT)).unwrap();
    let start = Instant::now();
    observe!(server.read(&mut [0]), start.elapsed() >= SHORT);
    drop(client);
    server.set_read_timeout(None).unwrap();
    observe!(server.read(&mut [0]));
    let [sender, receiver] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    sender.connect(receiver.local_addr().unwrap()).unwrap();
    let mut buffer = [0u8; 8];
    let slice = [(&mut buffer).encode(), 8];
    let mut header = [0, 0, (&slice).encode(), 1, 0, 0, 0, 0];
    let mut outgoing = header;
    let send =
        || assert_eq!(syscall!(SYS_sendmmsg, sender.as_raw_fd(), &mut outgoing, 1, 0), Ok(1));
    observe!(run_with_delayed(send, || syscall!(
        SYS_recvmmsg,
        receiver.as_raw_fd(),
        &mut header,
        1,
        0,
        0
    )));
    observe!(syscall!(SYS_recvmsg, receiver.as_raw_fd(), &mut header, libc::MSG_DONTWAIT));
    observe!(run_with_delayed(
        || assert_eq!(sender.send(b"ab").unwrap(), 2),
        || syscall!(SYS_recvmsg, receiver.as_raw_fd(), &mut header, 0)
    ));
}

fn file_locks() {
    let [first, second] = [(); 2].map(|()| File::create("lock").unwrap());
    first.lock().unwrap();
    observe!(
        second.try_lock().is_err(),
        run_with_delayed(|| first.unlock().unwrap(), || second.lock())
    );
    let lock = |file: &File, kind: i32| {
        syscall!(SYS_fcntl, file.as_raw_fd(), libc::F_OFD_SETLKW, &[i64::from(kind), 0, 0, 0])
    };
    observe!(lock(&first, libc::F_WRLCK));
    observe!(run_with_delayed(|| drop(first), || lock(&second, libc::F_WRLCK)));
}

fn spliced_transfers() {
    let ((source, mut input), (_output, target)) = (pipe().unwrap(), pipe().unwrap());
    let (source_fd, target_fd) = (source.as_raw_fd(), target.as_raw_fd());
    observe!(run_with_delayed(
        || input.write_all(b"ab").unwrap(),
        || syscall!(SYS_tee, source_fd, target_fd, 8, 0)
    ));
    let (socket, mut peer) = UnixStream::pair().unwrap();
    let splice = |flags: u32| syscall!(SYS_splice, source_fd, 0, socket.as_raw_fd(), 0, 8, flags);
    observe!(
        splice(0),
        splice(libc::SPLICE_F_NONBLOCK),
        run_with_alarms(SaFlags::empty(), || splice(0))
    );
    std::fs::write("data", "cde").unwrap();
    let (file, mut received) = (File::open("data").unwrap(), [0; 5]);
    observe!(
        syscall!(SYS_sendfile, socket.as_raw_fd(), file.as_raw_fd(), 0, 8),
        peer.read_exact(&mut received),
        received
    );
    observe!(syscall!(SYS_fcntl, source_fd, libc::F_GETFL));
    observe!(syscall!(SYS_sendfile, target_fd, File::open("/dev/zero").unwrap().as_raw_fd(), 0, 8));
}

fn concurrent_pipe_writes() {
    let (mut reader, writer) = pipe().unwrap();
    scope(|scope| {
        let writers = [(); 2].map(|()| scope.spawn(|| (&writer).write(&[0; 100_000]).unwrap()));
        for _ in 0..20 {
            sleep(SHORT / 20);
            reader.read_exact(&mut [0; 10_000]).unwrap();
        }
        observe!(writers.map(|writer| writer.join().unwrap()));
    });
}

fn system_v_objects() {
    let semaphore = syscall!(SYS_semget, IPC_PRIVATE, 1, 0o600).unwrap();
    observe!(syscall!(SYS_semtimedop, semaphore, &[0i16, -1, 0], 1, &SHORT_TIMESPEC));
    let post = || assert_eq!(syscall!(SYS_semop, semaphore, &[0i16, 1, 0], 1), Ok(0));
    observe!(run_with_delayed(post, || syscall!(SYS_semop, semaphore, &[0i16, -1, 0], 1)));
    syscall!(SYS_semctl, semaphore, 0, IPC_RMID).unwrap();
    let (queue, mut message) = (syscall!(SYS_msgget, IPC_PRIVATE, 0o600).unwrap(), [0i64; 2]);
    let send = || assert_eq!(syscall!(SYS_msgsnd, queue, &[1i64, 7], 8, 0), Ok(0));
    observe!(
        run_with_delayed(send, || syscall!(SYS_msgrcv, queue, &mut message, 8, 0, 0)),
        message
    );
    syscall!(SYS_msgctl, queue, IPC_RMID).unwrap();
}
