//! The command of a Redis server, and the data directory from which every run starts.

use std::process::Command;
use std::rc::Rc;

use super::error::Result;
use super::machine::Machine;
use super::network::Endpoint;
use super::server_process::{DATA_DIRECTORY, ServerProcess, run_setup_step};
use crate::config::{DatabaseConfig, REDIS_PORT};
use crate::installation::REDIS_PROGRAM;
use crate::redis::command::encode_command;
use crate::redis::observer::OBSERVER_USER;

fn has_append_only_file(database: &DatabaseConfig) -> bool {
    database.settings.get("appendonly").is_none_or(|value| value.eq_ignore_ascii_case("yes"))
}

/// Returns what a result says about a crash of `database`.
pub fn describe_persistence(database: &DatabaseConfig) -> &'static str {
    match has_append_only_file(database) {
        true => "persists every write before it replies",
        false => "keeps only its latest snapshot in a crash",
    }
}

pub fn make_server_command(database: &DatabaseConfig) -> Command {
    let mut command = Command::new(database.bin_directory.join(REDIS_PROGRAM));
    command.current_dir("/");
    if has_append_only_file(database) {
        // A crash kills the process and not the kernel, so a write is durable without a sync.
        command.args(["--appendonly", "yes", "--appendfsync", "no", "--save", ""]);
    }
    for (name, value) in &database.settings {
        command.arg(format!("--{name}")).args(value.split(' '));
    }
    command.args([
        "--bind",
        "127.0.0.1",
        "--port",
        &REDIS_PORT.to_string(),
        "--dir",
        DATA_DIRECTORY,
        "--daemonize",
        "no",
    ]);
    command.args([
        "--user",
        OBSERVER_USER,
        "on",
        "nopass",
        "~*",
        "+@read",
        "+eval",
        "+info",
        "+select",
        "+save",
    ]);
    command
}

/// Runs `setup_command` against a server, which then takes a snapshot in case it has no other persistence.
pub fn create_data(
    machine: &mut Machine<'_>,
    database: &DatabaseConfig,
    endpoint: &Rc<Endpoint>,
    setup_command: Option<Command>,
) -> Result<()> {
    let Some(command) = setup_command else { return Ok(()) };
    let server = ServerProcess::start_for_setup(
        machine,
        database,
        Rc::clone(endpoint),
        make_server_command,
    )?;
    run_setup_step(
        machine,
        &endpoint.host,
        command,
        format!("The `setup` of `{}`", database.name),
    )?;
    if let Some(mut socket) = endpoint.connect(REDIS_PORT)? {
        socket.send(
            &[encode_command(&["AUTH", OBSERVER_USER, ""]), encode_command(&["SAVE"])].concat(),
        );
        machine.run_until_blocked()?;
    }
    server.stop(machine)
}
