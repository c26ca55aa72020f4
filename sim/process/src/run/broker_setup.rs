//! Runs the `setup` of a broker, as a run with that one service and one client.

use crashpoint_core::Name;
use crashpoint_engine::{Pacing, RunRequest, RunSettings, TraceLevel};
use crashpoint_supervisor::Sandbox;

use super::brokers::Template;
use super::driver::Driver;
use super::environment::Environment;
use super::error::Result;
use crate::config::{Config, ProgramConfig};

/// Adds a template to `environment` for each broker that has a `setup`.
pub fn prepare_brokers(sandbox: &mut Sandbox, environment: &mut Environment) -> Result<()> {
    let Config { directory, env, brokers, .. } = &environment.config;
    for (broker, command) in
        brokers.iter().filter_map(|broker| Some((broker, broker.setup.clone()?)))
    {
        let client = ProgramConfig {
            name: Name::new(&format!("{}-setup", broker.name)),
            is_client: true,
            command,
            port: None,
            replica_count: 1,
            env: Default::default(),
            directory: directory.clone(),
        };
        let config = Config {
            directory: directory.clone(),
            env: env.clone(),
            brokers: vec![broker.clone()],
            programs: vec![client],
            ..Config::default()
        };
        let request = RunRequest {
            settings: RunSettings::default(),
            faults: &[],
            mispredicted_calls: &[],
            sampler: None,
            jitter_seed: None,
            invariant: None,
            pacing: &Pacing::default(),
            trace_level: TraceLevel::Verdict,
        };
        let setup = Environment { config, certificates: None, templates: Vec::new() };
        let mut driver = Driver::start(sandbox, &setup, &request, None)?;
        driver.run_setup()?;
        environment.templates.extend(
            Template::capture(&driver.engine, broker.name).map(|template| (broker.name, template)),
        );
    }
    Ok(())
}
