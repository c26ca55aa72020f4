//! The main function of a worker process.

use std::io::{self, BufRead, Write};
use std::process::{Command, ExitCode};
use std::time::Duration;

use crashpoint_engine::{RunError, RunResult};
use crashpoint_supervisor::{Error, Host, HostSpec, Sandbox, Supervisor};

use crate::config::Config;
use crate::job::{Job, encode_line};
use crate::run::{Environment, Error as RunSetupError, RunExecutor, prepare_brokers};

/// Serves the process that started this one, until that closes its standard input.
pub fn run_worker() -> ExitCode {
    let index = std::env::args().nth(2).and_then(|argument| argument.parse().ok());
    let is_success = match index {
        Some(index) => serve_jobs(index).is_ok(),
        None => probe_host().inspect_err(|error| println!("{error}")).is_ok(),
    };
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn serve_jobs(index: usize) -> io::Result<()> {
    // The sandbox forks, so it must precede any buffered read.
    let sandbox = Sandbox::enter(index);
    let mut lines = io::stdin().lock().lines();
    let config: Config = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
    let prepare = |mut sandbox| {
        let mut environment = Environment::prepare(&mut sandbox, config)?;
        prepare_brokers(&mut sandbox, &mut environment)?;
        Ok(RunExecutor::new(sandbox, environment))
    };
    let mut prepared =
        sandbox.map_err(RunSetupError::from).and_then(prepare).map_err(RunError::from_backend);
    for line in lines {
        let job: Job = serde_json::from_str(&line?)?;
        let result = match &mut prepared {
            Ok(executor) => executor.execute(job),
            Err(error) => RunResult::from_error(error.clone()),
        };
        io::stdout().write_all(encode_line(&result).as_bytes())?;
    }
    Ok(())
}

/// Prints `ok` for each feature that `doctor` lists, up to the first that fails.
fn probe_host() -> Result<(), Error> {
    let mut sandbox = Sandbox::enter(0)?;
    println!("ok");
    let host =
        Host::create(&sandbox, &HostSpec { name: "doctor".to_owned(), ..HostSpec::default() })?;
    println!("ok");
    let mut supervisor = Supervisor::new(&mut sandbox, Duration::from_secs(5))?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "sleep 3600"]).env("PATH", std::env::var_os("PATH").unwrap_or_default());
    supervisor.spawn(&host, command, 0)?;
    supervisor.run_until_blocked()?;
    let is_simulated = supervisor.find_next_deadline() == Some(Duration::from_secs(3_600));
    println!(
        "{}",
        if is_simulated { "ok" } else { "`sleep 3600` did not wait for the simulated clock." }
    );
    Ok(())
}
