//! The services that are real servers: their setup, and their start in a run.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Command;
use std::rc::Rc;

use crashpoint_core::Digest;
use crashpoint_engine::operations::setup;
use crashpoint_engine::{Engine, ServiceSpec};
use crashpoint_supervisor::{Host, HostSpec, Sandbox};

use super::error::Result;
use super::machine::Machine;
use super::network::Endpoint;
use super::postgres_server::PostgresServer;
use super::redis_server::RedisServer;
use super::server_process::{ServerProcess, make_volume};
use super::service::Service;
use super::{postgres_setup, redis_setup};
use crate::config::{Config, DatabaseConfig, DatabaseKind};

/// Creates the data directory from which every run starts. `spec` is the host on which that happens.
pub fn create_data(
    sandbox: &mut Sandbox,
    database: &DatabaseConfig,
    mut spec: HostSpec,
    setup_command: Option<Command>,
) -> Result<()> {
    spec.volumes.push(make_volume(database, true));
    spec.files.extend(
        database.schema.iter().map(|schema| {
            (PathBuf::from(postgres_setup::SCHEMA_PATH), schema.clone().into_bytes())
        }),
    );
    fs::DirBuilder::new().mode(0o700).create(&spec.volumes[0].source)?;
    let endpoint = Rc::new(Endpoint::new(Host::create(sandbox, &spec)?));
    let machine = &mut Machine::new(sandbox)?;
    match database.kind {
        DatabaseKind::Postgres => {
            postgres_setup::create_data(machine, database, &endpoint, setup_command)
        }
        DatabaseKind::Redis => {
            redis_setup::create_data(machine, database, &endpoint, setup_command)
        }
    }
}

/// Starts the server of `database` on `endpoint`, and adds it to `engine`.
pub fn add_database<'a>(
    machine: &mut Machine<'_>,
    engine: &mut Engine,
    config: &Config,
    database: &'a DatabaseConfig,
    endpoint: Endpoint,
) -> Result<Box<dyn Service + 'a>> {
    let (name, endpoint) = (database.name, Rc::new(endpoint));
    let (seed, sources) = (Digest::of(&(engine.jitter_seed(), name)), config.list_sources(name));
    Ok(match database.kind {
        DatabaseKind::Postgres => {
            let process = ServerProcess::start(
                machine,
                database,
                endpoint,
                postgres_setup::make_server_command,
                seed,
            )?;
            let server = PostgresServer::start(machine, process, sources)?;
            setup::add_service(engine, ServiceSpec::new(name, server.handle.clone()));
            Box::new(server)
        }
        DatabaseKind::Redis => {
            let process = ServerProcess::start(
                machine,
                database,
                endpoint,
                redis_setup::make_server_command,
                seed,
            )?;
            let server = RedisServer::start(machine, process, sources)?;
            setup::add_service(engine, ServiceSpec::new(name, server.handle.clone()));
            Box::new(server)
        }
    })
}
