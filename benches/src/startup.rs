//! The time of a command under the supervisor, against its native time on the same core.

use std::process::{Command, Stdio};
use std::time::Duration;

use crashpoint_supervisor::{Host, HostSpec, Sandbox, Supervisor};

use crate::measure::time_best_of_three;

fn make_command(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.current_dir(std::env::current_dir().unwrap()).stdout(Stdio::null());
    command
}

fn run_supervised(sandbox: &mut Sandbox, host: &Host, script: &str) {
    let mut supervisor = Supervisor::new(sandbox, Duration::from_secs(60)).unwrap();
    let tree = supervisor.spawn(host, make_command(script), 0).unwrap();
    supervisor.run_startup(tree, host, None).unwrap();
    loop {
        supervisor.run_until_blocked().unwrap();
        if let Some(status) = supervisor.get_exit_status(tree) {
            return assert!(status.success(), "`{script}` failed under the supervisor");
        }
        supervisor.advance_to(supervisor.find_next_deadline().expect("it waits for a timer"));
    }
}

/// `script` is a shell command that loads a program's code and exits.
pub fn compare_startup(script: &str) {
    let sandbox = std::cell::RefCell::new(Sandbox::enter(0).unwrap());
    let writable_directories = vec![std::env::current_dir().unwrap()];
    let spec = HostSpec { name: "host".to_owned(), writable_directories, ..HostSpec::default() };
    let (mut native, mut supervised) = (f64::MAX, f64::MAX);
    // The measurements alternate, so that a change in the machine's load affects both.
    for _ in 0..3 {
        let run_native = || assert!(make_command(script).status().unwrap().success());
        native = native.min(time_best_of_three(run_native).0);
        let run_on_new_host = || {
            let host = Host::create(&sandbox.borrow(), &spec).unwrap();
            run_supervised(&mut sandbox.borrow_mut(), &host, script);
        };
        supervised = supervised.min(time_best_of_three(run_on_new_host).0);
    }
    println!(
        "{native:.3} s natively, {supervised:.3} s supervised, {:.2}x  {script}",
        supervised / native
    );
}
