//! The crashpoint command line. [`main`] runs it on your own scenarios. Depend on this crate with
//! `default-features = false`, which excludes the catalogue, `new` and `learn`.
//!
//! ```no_run
//! # fn scenarios() -> Vec<crashpoint::Scenario> { Vec::new() }
//! fn main() -> std::process::ExitCode {
//!     crashpoint_cli::main(&scenarios())
//! }
//! ```

mod arguments;
mod commands;
mod error;
mod files;
mod format;
mod lab;
#[cfg(feature = "catalogue")]
mod learn;
mod output;
#[cfg(feature = "programs")]
mod programs;
mod progress;
mod registry;
mod selection;
#[cfg(feature = "catalogue")]
mod starter;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;
use crashpoint::{Scenario, Verdict};
use tracing_subscriber::EnvFilter;

use crate::error::{CliError, print_error};
use crate::registry::ScenarioRegistry;

/// Parses the process's arguments, and executes the command on `scenarios`.
///
/// The exit code is 0 for holds, 1 for violated, 2 for bad usage or input, and 3 for inconclusive.
pub fn main(scenarios: &[Scenario]) -> ExitCode {
    #[cfg(feature = "programs")]
    if std::env::args_os()
        .nth(1)
        .is_some_and(|argument| argument == crashpoint_process::WORKER_ARGUMENT)
    {
        return crashpoint_process::run_worker();
    }
    let arguments = arguments::Arguments::parse();
    if let Ok(filter) = EnvFilter::try_from_default_env() {
        // Log events include the simulated time, so wall-clock timestamps are omitted.
        let logger = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .without_time()
            .with_writer(io::stderr);
        let _ = logger.with_ansi(io::stderr().is_terminal()).try_init();
    }
    let result = commands::execute_command(arguments, ScenarioRegistry(scenarios)).and_then(
        |(output, verdict)| {
            match io::stdout().write_all(output.as_bytes()) {
                // A reader that closes the pipe early, such as `head`, does not change the exit
                // code.
                Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                    Err(CliError::WriteStdout(error))
                }
                _ => Ok(verdict),
            }
        },
    );
    ExitCode::from(match result {
        Ok(Verdict::Holds) => 0,
        Ok(Verdict::Violated) => 1,
        Ok(Verdict::Inconclusive) => 3,
        Err(error) => {
            print_error(&error);
            2
        }
    })
}

/// Runs the Rust examples in the documentation as doctests.
#[cfg(doctest)]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/scenarios.md"), include_str!("../docs/services.md"))]
struct DocExamples;

crashpoint_reports::register_sources!();
