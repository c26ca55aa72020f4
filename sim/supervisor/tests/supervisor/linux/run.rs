//! Runs commands under a supervisor, for the tests.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use crashpoint_supervisor::{Error, Host, HostSpec, Sandbox, Supervisor, TreeId};

use super::get_test_directory;

pub const MAX_CPU_TIME: Duration = Duration::from_secs(20);

#[derive(PartialEq, Eq, Debug)]
pub struct RunResult {
    pub status: ExitStatus,
    pub output: String,
    pub time: Duration,
    pub trace_hash: u64,
}

pub fn make_program(name: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["program", name]).current_dir(get_test_directory());
    command
}

pub fn make_script(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-ec", script]).current_dir(get_test_directory());
    command.env("PATH", std::env::var_os("PATH").unwrap());
    command
}

pub fn create_host(sandbox: &Sandbox) -> Host {
    let spec = HostSpec {
        name: "test".to_owned(),
        writable_directories: vec![get_test_directory()],
        files: vec![("/etc/hosts".into(), b"127.0.0.1 localhost test\n".to_vec())],
        volumes: Vec::new(),
    };
    Host::create(sandbox, &spec).unwrap()
}

/// The standard output and error of a command.
pub struct Output(File);

impl Output {
    pub fn capture(command: &mut Command) -> Self {
        let file = tempfile::tempfile().unwrap();
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file.try_clone().unwrap());
        Self(file)
    }

    pub fn read_text(&self) -> String {
        let mut bytes = vec![0; self.0.metadata().unwrap().len() as usize];
        self.0.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

pub fn spawn_command(
    supervisor: &mut Supervisor<'_>,
    host: &Host,
    mut command: Command,
) -> (TreeId, Output) {
    let output = Output::capture(&mut command);
    (supervisor.spawn(host, command, 1).unwrap(), output)
}

/// Runs until `tree` exits, or until nothing more happens before `end`.
pub fn run_until(
    supervisor: &mut Supervisor<'_>,
    tree: TreeId,
    end: Duration,
) -> Result<Option<ExitStatus>, Error> {
    loop {
        supervisor.run_until_blocked()?;
        let status = supervisor.get_exit_status(tree);
        match supervisor.find_next_deadline() {
            Some(deadline) if status.is_none() && deadline <= end => {
                supervisor.advance_to(deadline)
            }
            _ => return Ok(status),
        }
    }
}

pub fn run_to_exit(
    sandbox: &mut Sandbox,
    mut command: Command,
    seed: u64,
) -> Result<RunResult, Error> {
    let (host, output) = (create_host(sandbox), Output::capture(&mut command));
    let mut supervisor = Supervisor::new(sandbox, MAX_CPU_TIME)?;
    let tree = supervisor.spawn(&host, command, seed)?;
    let status = run_until(&mut supervisor, tree, Duration::from_secs(30 * 86_400))?;
    let output = output.read_text();
    let status =
        status.unwrap_or_else(|| panic!("The command did not exit. Its output:\n{output}"));
    Ok(RunResult {
        status,
        output,
        time: supervisor.get_time(),
        trace_hash: supervisor.get_trace_hash(),
    })
}
