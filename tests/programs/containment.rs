//! A program reaches only the declared hosts. The targets are listeners and files that each test makes.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::time::Duration;
use std::{fs, thread};

use crate::project::{MAIL, Project, list_output, run_command, transfer_ownership};

fn make_program(script: &str) -> String {
    format!(
        "[programs.probe]\nrun = '''{script}; curl -so /dev/null mail/receipts -d 1; exec sleep inf'''\n"
    )
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn undeclared_addresses_fail_and_are_named() {
    let project = Project::new(&[]);
    let socket_path = project.get_path("test.sock");
    let (tcp, unix) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(&socket_path).unwrap());
    transfer_ownership(&socket_path);
    let (address, socket_path) = (tcp.local_addr().unwrap(), socket_path.display());
    let script = format!(
        "curl -s {address}; echo $?; curl -s --unix-socket {socket_path} localhost; echo $?; curl -s undeclared.test; echo $?"
    );
    project.write_file("crashpoint.toml", &[MAIL, &make_program(&script)].concat());
    // The codes are curl's for a refused connection and for an unknown name.
    assert_eq!(list_output(&project.expect_json("run", 0)), ["7", "7", "6"]);
    let names = [address.to_string(), socket_path.to_string(), "undeclared.test".to_owned()];
    let notes =
        names.map(|name| format!("probe could not reach {name}, which is not a declared host"));
    project.expect("check --faults 0 --seeds 0", 0, &notes.each_ref().map(String::as_str));
    tcp.set_nonblocking(true).and(unix.set_nonblocking(true)).unwrap();
    assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_eq!(unix.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn file_writes_last_for_one_run_only() {
    let project = Project::new(&[
        MAIL,
        &make_program("cat kept; echo changed >kept; echo new >~/created; rm -f removed"),
    ]);
    ["kept", "removed"].into_iter().for_each(|name| project.write_file(name, "original\n"));
    let run = project.expect_json("run --fault 'crash probe before mail.post'", 0);
    assert_eq!(list_output(&run), ["original", "changed"]);
    for name in ["kept", "removed"] {
        assert_eq!(fs::read_to_string(project.get_path(name)).unwrap(), "original\n");
    }
    assert!(!project.get_path("created").exists());
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn program_sees_only_the_declared_variables() {
    let program =
        make_program(r"tr '\0' '\n' </proc/$$/environ | cut -d= -f1 | sort | xargs; echo $A $B $C");
    let project =
        Project::new(&["[env]\nA = 1\nB = 1\nC = 1\n", MAIL, &program, "env = { C = 3 }"]);
    let mut command = project.build_command("run --output --env B=2");
    let output = run_command(command.env("SECRET", "1").env("LANG", "C"));
    output.expect(0, &["probe A B C HOME LANG PATH 0.0", "probe 1 2 3"]);
}

fn count_processes(marker: &str) -> usize {
    let command_lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    command_lines.filter(|line| String::from_utf8_lossy(line).contains(marker)).count()
}

fn wait_until(is_done: impl Fn() -> bool) {
    let has_succeeded = (0..6_000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        is_done()
    });
    assert!(has_succeeded);
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn nothing_outlives_sigkill() {
    let project = Project::new(&[]);
    let marker = format!("marker-{}", std::process::id());
    let script = format!("setsid sh -c 'sleep inf; : {marker}' & while :; do :; done");
    project.write_file("crashpoint.toml", &[MAIL, &make_program(&script)].concat());
    let mut command = project.build_command("check");
    let (mut process, binary) = (command.spawn().unwrap(), command.get_program().to_str().unwrap());
    wait_until(|| count_processes(&marker) >= 2 && count_processes(binary) >= 3);
    process.kill().unwrap();
    process.wait().unwrap();
    wait_until(|| count_processes(&marker) + count_processes(binary) == 0);
    assert_eq!(fs::read_dir(&project.directory).unwrap().count(), 3);
}
