//! Programs whose output is meaningful only under the supervisor.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write, pipe};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant, SystemTime};

use super::descriptors::wait_for_input;
use super::support::*;
use crate::linux::{Tests, name_functions};

pub const PROGRAMS: Tests = name_functions![
    connect_to_targets,
    overflow_backlog,
    read_cycle_counter,
    measure_timeouts,
    print_entropy,
    send_small_writes,
    spin_on_clock
];

fn connect_to_targets() {
    let get_variable = |name| std::env::var(name).unwrap();
    println!(
        "{:?}",
        TcpStream::connect(get_variable("TCP_ADDRESS")).map(drop).map_err(|error| error.kind())
    );
    println!(
        "{:?}",
        UnixStream::connect(get_variable("UNIX_PATH")).map(drop).map_err(|error| error.kind())
    );
}

/// Each wait is for an hour. A child exits in the middle of it, which makes the supervisor restart the call.
fn measure_timeouts() {
    let hour = Duration::from_secs(3_600);
    let measure = |name: &str, wait: &dyn Fn()| {
        fork_child(|| std::thread::sleep(hour / 2));
        let start = Instant::now();
        wait();
        println!("{name}: {:?}", start.elapsed());
    };
    let (reader, _writer) = pipe().unwrap();
    for name in ["poll", "ppoll", "select", "pselect", "epoll_wait", "epoll_pwait", "epoll_pwait2"]
    {
        measure(name, &|| {
            assert_eq!(wait_for_input(name, reader.as_raw_fd(), 3_600_000, None), (Ok(0), false))
        });
    }
    measure("nanosleep", &|| assert_eq!(syscall!(SYS_nanosleep, &[3_600i64, 0]), Ok(0)));
    measure("futex", &|| {
        assert!(syscall!(SYS_futex, &0u32, libc::FUTEX_WAIT, 0, &[3_600i64, 0]).is_err())
    });
    let (socket, _peer) = UnixStream::pair().unwrap();
    socket.set_read_timeout(Some(hour)).unwrap();
    measure("SO_RCVTIMEO", &|| assert!((&socket).read(&mut [0]).is_err()));
}

fn print_entropy() {
    println!("random hash: {}", RandomState::new().hash_one(0));
    for device in ["/dev/random", "/dev/urandom"] {
        let mut bytes = [0; 16];
        File::open(device).unwrap().read_exact(&mut bytes).unwrap();
        println!("random {device}: {bytes:?}");
    }
    // SAFETY: `AT_RANDOM` is the address of 16 bytes, and `rdtsc` has no preconditions.
    let (bytes, cycles) = unsafe {
        (*(libc::getauxval(libc::AT_RANDOM) as *const [u8; 16]), std::arch::x86_64::_rdtsc())
    };
    println!("random AT_RANDOM: {bytes:?}");
    println!(
        "{cycles} {:p} {:p} {} {:?}",
        &bytes,
        Box::new(0),
        std::process::id(),
        SystemTime::now()
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    println!("{:?}", TcpStream::connect(listener.local_addr().unwrap()).unwrap());
}

fn overflow_backlog() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    syscall!(SYS_listen, listener.as_raw_fd(), 1).unwrap();
    let _clients = [(); 20].map(|()| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    assert!(TcpListener::bind("[::1]:0").is_err());
}

fn read_cycle_counter() {
    // SAFETY: `rdtsc` has no preconditions.
    let read = || unsafe { std::arch::x86_64::_rdtsc() };
    let mut readings = [(); 300].map(|()| read()).to_vec();
    std::thread::sleep(SHORT);
    readings.extend([read(), std::thread::spawn(read).join().unwrap(), read()]);
    assert!(readings.is_sorted_by(|earlier, later| earlier < later), "{readings:?}");
}

fn send_small_writes() {
    let mut stream = TcpStream::connect("127.0.0.2:80").unwrap();
    for _ in 0..50 {
        (0..15).for_each(|_| stream.write_all(b"x").unwrap());
        stream.read_exact(&mut [0]).unwrap();
    }
}

fn spin_on_clock() {
    let start = Instant::now();
    while start.elapsed() < SHORT {}
}
