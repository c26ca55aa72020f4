//! Selects the role of this process, and lists the tests.

mod containment;
mod control;
mod programs;
mod run;
mod stacks;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crashpoint_supervisor::Sandbox;
use libtest_mimic::{Arguments, Failed, Trial};

/// Pairs each function with its name.
macro_rules! name_functions {
    ($($function:ident),* $(,)?) => { &[$((stringify!($function), $function)),*] };
}
use name_functions;

/// Tests that run in a worker process.
type Tests = &'static [(&'static str, fn())];

const UNPRIVILEGED_ID: u32 = 54_321;
const SUITES: [(&str, Tests); 3] = [
    ("needs user namespaces", control::TESTS),
    ("needs user namespaces", containment::TESTS),
    ("needs PostgreSQL, Python, Node.js and Java", stacks::TESTS),
];

pub fn dispatch_role() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["program", name] => programs::find_program(name)(),
        ["worker", name] => {
            match SUITES.iter().flat_map(|suite| suite.1).find(|test| test.0 == name) {
                Some((_, test)) => test(),
                None => compare_with_kernel(name),
            }
        }
        _ => run_tests(),
    }
}

fn run_tests() {
    // Another user may be unable to reach the build directory.
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
    let executable = directory.path().join("supervisor-tests");
    fs::copy(env::current_exe().unwrap(), &executable).unwrap();

    let comparisons = programs::iter_comparable().map(|(name, _)| ("needs user namespaces", *name));
    let tests = SUITES
        .iter()
        .flat_map(|(reason, tests)| tests.iter().map(move |(name, _)| (*reason, *name)));
    let trials = comparisons.chain(tests).map(|(reason, name)| {
        let executable = executable.clone();
        Trial::test(name, move || run_worker(&executable, name))
            .with_kind(reason)
            .with_ignored_flag(true)
    });
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials.collect());
    drop(directory);
    conclusion.exit_if_failed();
}

fn run_worker(executable: &Path, name: &str) -> Result<(), Failed> {
    let directory = tempfile::tempdir()?;
    let mut command = Command::new(executable);
    command.args(["worker", name]).current_dir(&directory);
    if nix::unistd::geteuid().is_root() {
        std::os::unix::fs::chown(&directory, Some(UNPRIVILEGED_ID), Some(UNPRIVILEGED_ID))?;
        command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID);
    }
    let output = command.output()?;
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

/// A program must observe the same under the supervisor as on the real kernel, and repeat exactly.
fn compare_with_kernel(name: &str) {
    let native = run::make_program(name).output().unwrap();
    assert!(native.status.success() && !native.stdout.is_empty(), "{native:?}");
    let mut sandbox = Sandbox::enter(0).unwrap();
    let [first, second] =
        [(); 2].map(|()| run::run_to_exit(&mut sandbox, run::make_program(name), 1).unwrap());
    assert_eq!(first.output, String::from_utf8_lossy(&native.stdout));
    assert_eq!(first.status, native.status);
    assert_eq!(first, second);
}

fn get_test_directory() -> PathBuf {
    env::current_dir().unwrap()
}
