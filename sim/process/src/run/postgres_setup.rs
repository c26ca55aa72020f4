//! The command of a PostgreSQL server, and the data directory from which every run starts.

use std::process::Command;
use std::rc::Rc;

use super::error::Result;
use super::machine::Machine;
use super::network::Endpoint;
use super::server_process::{DATA_DIRECTORY, ServerProcess, run_setup_step};
use crate::config::{DatabaseConfig, POSTGRES_PORT};

pub const SCHEMA_PATH: &str = "/.crashpoint/schema.sql";

/// A service's `config` overrides these.
const DEFAULT_SETTINGS: [(&str, &str); 18] = [
    // A crash kills the processes and not the kernel, so a write is durable without it.
    ("fsync", "off"),
    ("wal_level", "logical"),
    ("max_prepared_transactions", "16"),
    ("timezone", "UTC"),
    // These shorten the start of the server.
    ("shared_buffers", "8MB"),
    ("wal_init_zero", "off"),
    ("max_files_per_process", "128"),
    ("jit", "off"),
    ("huge_pages", "off"),
    // These remove periodic work, and timeouts that a jump of the clock would trip.
    ("autovacuum", "off"),
    ("track_counts", "off"),
    ("bgwriter_delay", "10s"),
    ("bgwriter_lru_maxpages", "0"),
    ("checkpoint_timeout", "1d"),
    ("max_logical_replication_workers", "0"),
    ("wal_sender_timeout", "0"),
    ("log_checkpoints", "off"),
    ("unix_socket_directories", ""),
];

fn make_command(database: &DatabaseConfig, program: &str) -> Command {
    let mut command = Command::new(database.bin_directory.join(program));
    command.current_dir("/");
    command
}

pub fn make_server_command(database: &DatabaseConfig) -> Command {
    let mut command = make_command(database, "postgres");
    command.args(["-D", DATA_DIRECTORY]);
    let settings = database.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    for (name, value) in DEFAULT_SETTINGS.into_iter().chain(settings) {
        command.args(["-c", &format!("{name}={value}")]);
    }
    command.args(["-h", "127.0.0.1", "-p", &POSTGRES_PORT.to_string()]);
    command
}

/// Runs `initdb`, and then the service's `schema` and `setup_command` against a server.
pub fn create_data(
    machine: &mut Machine<'_>,
    database: &DatabaseConfig,
    endpoint: &Rc<Endpoint>,
    setup_command: Option<Command>,
) -> Result<()> {
    let (name, host) = (database.name, &endpoint.host);
    let make_psql = |database_name: &str, arguments: [&str; 2]| {
        let mut command = make_command(database, "psql");
        command
            .args([
                "-Xq",
                "-vON_ERROR_STOP=1",
                "-h127.0.0.1",
                "-Upostgres",
                "-o/dev/null",
                "-d",
                database_name,
            ])
            .args(arguments);
        command
    };

    let mut initdb = make_command(database, "initdb");
    initdb.args([
        "-D",
        DATA_DIRECTORY,
        "-Upostgres",
        "-Atrust",
        "-EUTF8",
        "--no-locale",
        "--no-sync",
        "--wal-segsize=1",
    ]);
    // It otherwise compares the system's time zone with every zone that it knows.
    initdb.env("TZ", "UTC");
    run_setup_step(machine, host, initdb, format!("`initdb` for `{name}`"))?;
    let server = ServerProcess::start_for_setup(
        machine,
        database,
        Rc::clone(endpoint),
        make_server_command,
    )?;
    if name.as_str() != "postgres" {
        let create = make_psql("postgres", ["-c", &format!("CREATE DATABASE \"{name}\"")]);
        run_setup_step(machine, host, create, format!("The creation of the database `{name}`"))?;
    }
    if database.schema.is_some() {
        run_setup_step(
            machine,
            host,
            make_psql(name.as_str(), ["-f", SCHEMA_PATH]),
            format!("The `schema` of `{name}`"),
        )?;
    }
    if let Some(command) = setup_command {
        run_setup_step(machine, host, command, format!("The `setup` of `{name}`"))?;
    }
    server.stop(machine)
}
