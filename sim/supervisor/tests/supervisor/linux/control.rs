//! The simulated clock, entropy, the caller's control of trees, and errors.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use crashpoint_supervisor::{Error, Sandbox, Supervisor};

use super::run::*;
use super::{Tests, name_functions};

pub const TESTS: Tests = name_functions![
    sleep_takes_exact_simulated_time,
    timed_calls_take_exact_simulated_time,
    seed_determines_entropy_and_addresses,
    loop_that_waits_for_the_clock_terminates,
    paused_tree_handles_timers_and_signals_after_resuming,
    kill_removes_descendants_and_keeps_files,
    clock_offset_shifts_one_tree,
    caller_exchanges_data_through_sockets,
    cycle_counter_increases,
    connections_need_no_real_timer,
    missing_command_is_named,
    busy_loop_without_calls_is_an_error,
    busy_loop_with_calls_is_an_error,
    unsupported_operations_are_errors,
];

const HOUR: Duration = Duration::from_secs(3_600);

fn run_command(command: Command) -> Result<RunResult, Error> {
    run_to_exit(&mut Sandbox::enter(0).unwrap(), command, 1)
}

fn sleep_takes_exact_simulated_time() {
    let result = run_command(make_script("sleep 604800; date -u +%FT%T.%N")).unwrap();
    assert_eq!(
        (result.output.as_str(), result.time),
        ("2030-01-08T00:00:00.000000000\n", 168 * HOUR)
    );
}

fn timed_calls_take_exact_simulated_time() {
    let result = run_command(make_program("measure_timeouts")).unwrap();
    assert_eq!(result.output.lines().count(), 10, "{}", result.output);
    assert!(result.output.lines().all(|line| line.ends_with(": 3600s")), "{}", result.output);
}

fn seed_determines_entropy_and_addresses() {
    let mut sandbox = Sandbox::enter(1).unwrap();
    let [first, repeat, other] = [1, 1, 2]
        .map(|seed| run_to_exit(&mut sandbox, make_program("print_entropy"), seed).unwrap());
    assert!(first.status.success(), "{}", first.output);
    assert_eq!(first, repeat);
    for (line, other_line) in first.output.lines().zip(other.output.lines()) {
        assert_eq!(line != other_line, line.starts_with("random"), "{line}");
    }
}

fn loop_that_waits_for_the_clock_terminates() {
    let result = run_command(make_program("spin_on_clock")).unwrap();
    assert_eq!((result.status.code(), result.time), (Some(0), Duration::from_millis(20)));
}

fn paused_tree_handles_timers_and_signals_after_resuming() {
    let mut sandbox = Sandbox::enter(0).unwrap();
    let host = create_host(&sandbox);
    let mut supervisor = Supervisor::new(&mut sandbox, MAX_CPU_TIME).unwrap();
    let script = "trap 'date -u +%T; exit 3' TERM; sleep 60 & wait; echo late";
    let (tree, output) = spawn_command(&mut supervisor, &host, make_script(script));
    supervisor.run_until_blocked().unwrap();
    supervisor.set_paused(tree, true);
    supervisor.terminate(tree).unwrap();
    assert_eq!(run_until(&mut supervisor, tree, HOUR).unwrap(), None);
    assert_eq!(supervisor.find_next_deadline(), None);
    supervisor.advance_to(HOUR);
    supervisor.set_paused(tree, false);
    assert_eq!(run_until(&mut supervisor, tree, HOUR).unwrap().unwrap().code(), Some(3));
    assert_eq!(output.read_text(), "01:00:00\n");
}

fn kill_removes_descendants_and_keeps_files() {
    let mut sandbox = Sandbox::enter(0).unwrap();
    let host = create_host(&sandbox);
    let mut supervisor = Supervisor::new(&mut sandbox, MAX_CPU_TIME).unwrap();
    let script = "echo kept >file; setsid sh -c 'sleep 5; echo survived >file' & sleep 10";
    let (tree, _) = spawn_command(&mut supervisor, &host, make_script(script));
    supervisor.run_until_blocked().unwrap();
    supervisor.kill(tree).unwrap();
    assert_eq!(supervisor.get_exit_status(tree).unwrap().signal(), Some(libc::SIGKILL));
    let (tree, output) = spawn_command(&mut supervisor, &host, make_script("sleep 20; cat file"));
    run_until(&mut supervisor, tree, HOUR).unwrap();
    assert_eq!(output.read_text(), "kept\n");
}

fn clock_offset_shifts_one_tree() {
    let mut sandbox = Sandbox::enter(0).unwrap();
    let host = create_host(&sandbox);
    let mut supervisor = Supervisor::new(&mut sandbox, MAX_CPU_TIME).unwrap();
    let outputs = [-90, 0, 90].map(|seconds| {
        let (tree, output) = spawn_command(&mut supervisor, &host, make_script("date -u +%T"));
        supervisor.set_clock_offset(tree, seconds * 1_000_000_000);
        output
    });
    supervisor.run_until_blocked().unwrap();
    assert_eq!(
        outputs.map(|output| output.read_text()),
        ["23:58:30\n", "00:00:00\n", "00:01:30\n"]
    );
}

fn caller_exchanges_data_through_sockets() {
    let mut sandbox = Sandbox::enter(0).unwrap();
    let host = create_host(&sandbox);
    let listener = host.enter(|| TcpListener::bind("127.0.0.2:80")).unwrap().unwrap();
    listener.set_nonblocking(true).unwrap();
    let mut supervisor = Supervisor::new(&mut sandbox, MAX_CPU_TIME).unwrap();
    let (tree, output) = spawn_command(&mut supervisor, &host, make_program("send_small_writes"));
    supervisor.run_until_blocked().unwrap();
    let (mut stream, _) = listener.accept().unwrap();
    stream.set_nonblocking(true).unwrap();
    // With Nagle's algorithm and delayed acknowledgements, a second write would wait for a real timer.
    for _ in 0..50 {
        assert_eq!(stream.read(&mut [0; 100]).unwrap(), 15);
        stream.write_all(b"!").unwrap();
        supervisor.run_until_blocked().unwrap();
    }
    assert_eq!(supervisor.get_exit_status(tree).unwrap().code(), Some(0), "{}", output.read_text());
}

fn cycle_counter_increases() {
    let result = run_command(make_program("read_cycle_counter")).unwrap();
    assert!(result.status.success(), "{}", result.output);
}

fn connections_need_no_real_timer() {
    let result = run_command(make_program("overflow_backlog")).unwrap();
    assert!(result.status.success() && result.time.is_zero(), "{result:?}");
}

fn missing_command_is_named() {
    let error = run_command(Command::new("/no/such/program")).unwrap_err();
    assert_eq!(
        error.to_string(),
        "Cannot start `/no/such/program`: No such file or directory (os error 2)."
    );
}

fn busy_loop_without_calls_is_an_error() {
    let mut sandbox = Sandbox::enter(0).unwrap();
    let host = create_host(&sandbox);
    let mut supervisor = Supervisor::new(&mut sandbox, Duration::from_millis(200)).unwrap();
    spawn_command(&mut supervisor, &host, make_script("while :; do :; done"));
    let error = supervisor.run_until_blocked().unwrap_err();
    assert!(
        matches!(&error, Error::Spinning { command } if command.contains("while :")),
        "{error}"
    );
}

fn busy_loop_with_calls_is_an_error() {
    let error = run_command(make_script("exec yes >/dev/null")).unwrap_err();
    assert!(matches!(&error, Error::Spinning { command } if command == "yes"), "{error}");
}

fn unsupported_operations_are_errors() {
    let mut sandbox = Sandbox::enter(0).unwrap();
    for (script, expected) in [
        (
            "mkfifo fifo; cat fifo",
            "`cat fifo` blocks in system call 257, which cannot be simulated.",
        ),
        (
            "kill -STOP $$",
            "`/bin/sh -ec kill -STOP $$` is stopped by signal 19, which cannot be simulated.",
        ),
    ] {
        assert_eq!(
            run_to_exit(&mut sandbox, make_script(script), 1).unwrap_err().to_string(),
            expected
        );
    }
}
