//! Tests whether this machine can run programs, and gives the remedy for what it lacks.

use crate::installation::{INSTALL_ADVICE, find_installation};
use crate::job::PROBE_ARGUMENT;
use crate::pool::make_worker_command;

pub const IS_SUPPORTED_PLATFORM: bool = cfg!(all(target_os = "linux", target_arch = "x86_64"));
pub const PLATFORM_ADVICE: &str = "Use an x86-64 Linux machine, virtual machine or CI runner; on Windows, WSL 2. \
    Rust scenarios run on any platform";

/// The features that a worker tests, in order, each with its remedy. Each needs those before it.
const FEATURES: [(&str, &str); 3] = [
    (
        "user namespaces",
        "Run `sudo sysctl user.max_user_namespaces=10000`. On Ubuntu 24.04, and so on GitHub's runners, run \
         `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. In Docker, pass `--security-opt \
         seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`",
    ),
    (
        "network namespaces and overlay mounts",
        "Use Linux 5.12 or later, and run `sudo modprobe overlay`. In Docker, pass `--security-opt \
         apparmor=unconfined`, and do not use gVisor",
    ),
    (
        "ptrace and seccomp",
        "Run `sudo sysctl kernel.yama.ptrace_scope=1`. In Docker, pass `--security-opt seccomp=unconfined`, \
         and do not emulate x86-64 on another processor",
    ),
];

/// Returns a report with a line for each requirement, and whether all are met.
pub fn diagnose_host() -> (String, bool) {
    let mut results = vec![("x86-64 Linux".to_owned(), None)];
    if IS_SUPPORTED_PLATFORM {
        // The worker prints `ok` for each feature, until it prints an error.
        let output = make_worker_command(PROBE_ARGUMENT).and_then(|mut command| command.output());
        let output = output.map_or_else(
            |error| error.to_string(),
            |output| String::from_utf8_lossy(&output.stdout).into_owned(),
        );
        let mut lines = output.lines();
        for (feature, remedy) in FEATURES {
            let line = lines.next().unwrap_or("The test was killed.");
            results.push((
                feature.to_owned(),
                (line != "ok").then(|| format!("{line}\n         {remedy}")),
            ));
            if line != "ok" {
                break;
            }
        }
    } else {
        results[0].1 = Some(PLATFORM_ADVICE.to_owned());
    }
    results.push(match find_installation() {
        Some(directory) => (format!("PostgreSQL, in {}", directory.display()), None),
        None => ("PostgreSQL".to_owned(), Some(INSTALL_ADVICE.to_owned())),
    });
    let format_result = |(name, remedy): &(String, Option<String>)| match remedy {
        None => format!("ok       {name}\n"),
        Some(remedy) => format!("missing  {name}\n         {remedy}.\n"),
    };
    (results.iter().map(format_result).collect(), results.iter().all(|result| result.1.is_none()))
}
