//! A program reaches nothing outside its host. Each target here is a file or a socket that the test made.

use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};
use std::{env, fs};

use crashpoint_supervisor::{Destination, Sandbox, Supervisor};

use super::run::*;
use super::{Tests, get_test_directory, name_functions};

pub const TESTS: Tests = name_functions![
    writes_are_private_and_discarded,
    sockets_outside_the_host_are_unreachable,
    environment_and_descriptors_are_not_inherited,
    signals_do_not_cross_trees,
    nothing_outlives_a_killed_worker,
];

fn writes_are_private_and_discarded() {
    fs::create_dir_all("a, b: c/nested").unwrap();
    fs::write("old", "original\n").unwrap();
    let mut sandbox = Sandbox::enter(0).unwrap();
    let script =
        "cat old; ls; echo changed >>old; echo new >new; rm -r a*; mkdir 'a, b: c'; ls a*; cat old";
    for _ in 0..2 {
        let result = run_to_exit(&mut sandbox, make_script(script), 1).unwrap();
        assert_eq!(result.output, "original\na, b: c\nold\noriginal\nchanged\n");
    }
    assert_eq!(fs::read_to_string("old").unwrap(), "original\n");
    assert!(fs::exists("a, b: c/nested").unwrap() && !fs::exists("new").unwrap());
}

fn sockets_outside_the_host_are_unreachable() {
    let path = get_test_directory().join("socket");
    let (unix, tcp) =
        (UnixListener::bind(&path).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = tcp.local_addr().unwrap();
    let make_client = || {
        let mut command = make_program("connect_to_targets");
        command.env("TCP_ADDRESS", address.to_string()).env("UNIX_PATH", &path);
        command
    };
    assert_eq!(make_client().output().unwrap().stdout, b"Ok(())\nOk(())\n");
    drop((unix.accept().unwrap(), tcp.accept().unwrap()));

    let mut sandbox = Sandbox::enter(0).unwrap();
    let host = create_host(&sandbox);
    let mut supervisor = Supervisor::new(&mut sandbox, MAX_CPU_TIME).unwrap();
    let (tree, output) = spawn_command(&mut supervisor, &host, make_client());
    supervisor.run_until_blocked().unwrap();
    assert_eq!(output.read_text(), "Err(ConnectionRefused)\nErr(ConnectionRefused)\n");
    let destinations: Vec<_> = supervisor.list_destinations(tree).cloned().collect();
    assert_eq!(destinations, [Destination::Network(address), Destination::Unix(path)]);
    unix.set_nonblocking(true).and(tcp.set_nonblocking(true)).unwrap();
    assert_eq!(unix.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

fn environment_and_descriptors_are_not_inherited() {
    let _inheritable_pipe = nix::unistd::pipe().unwrap();
    let mut sandbox = Sandbox::enter(0).unwrap();
    let mut command = Command::new("/usr/bin/env");
    command.env("DECLARED", "1");
    assert_eq!(run_to_exit(&mut sandbox, command, 1).unwrap().output, "DECLARED=1\n");
    let script = make_script("ls /proc/$$/fd; uname -n; cat /etc/hosts; nproc");
    assert_eq!(
        run_to_exit(&mut sandbox, script, 1).unwrap().output,
        "0\n1\n2\ntest\n127.0.0.1 localhost test\n1\n"
    );
}

fn signals_do_not_cross_trees() {
    let mut sandbox = Sandbox::enter(0).unwrap();
    let host = create_host(&sandbox);
    let mut supervisor = Supervisor::new(&mut sandbox, MAX_CPU_TIME).unwrap();
    let (target, output) = spawn_command(&mut supervisor, &host, make_script("printf $$; sleep 1"));
    supervisor.run_until_blocked().unwrap();
    let script = make_script(&format!("kill -KILL {}", output.read_text()));
    let (_, output) = spawn_command(&mut supervisor, &host, script);
    supervisor.run_until_blocked().unwrap();
    assert!(output.read_text().contains("No such process"), "{}", output.read_text());
    assert_eq!(supervisor.get_exit_status(target), None);
}

fn nothing_outlives_a_killed_worker() {
    if env::var_os("IS_VICTIM").is_some() {
        let mut sandbox = Sandbox::enter(0).unwrap();
        let host = create_host(&sandbox);
        let mut supervisor = Supervisor::new(&mut sandbox, MAX_CPU_TIME).unwrap();
        supervisor.spawn(&host, make_script("setsid sleep 1 & echo started; wait"), 1).unwrap();
        supervisor.run_until_blocked().unwrap();
        loop {
            std::thread::park();
        }
    }
    let mut command = Command::new(env::current_exe().unwrap());
    let mut victim = command
        .args(env::args().skip(1))
        .env("IS_VICTIM", "1")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut output, mut text) = (BufReader::new(victim.stdout.take().unwrap()), String::new());
    output.read_line(&mut text).unwrap();
    victim.kill().unwrap();
    victim.wait().unwrap();
    // Every process in the sandbox holds the pipe open, so it ends only when all are gone.
    output.read_to_string(&mut text).unwrap();
    assert_eq!(text, "started\n");
}
