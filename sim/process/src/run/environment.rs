//! What all runs of a worker share: the file, the data directories, and what a command sees.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use crashpoint_core::Name;
use crashpoint_supervisor::{HostSpec, Sandbox};

use super::brokers::Template;
use super::databases::create_data;
use super::error::{Error, Result};
use crate::config::{Config, ProgramConfig};
use crate::http::tls::Certificates;

/// The address of the first declared host. The others follow it.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 10, 1);
pub const RESOLVER_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);

pub struct Environment {
    pub config: Config,
    /// `None` unless some service has `hosts`.
    pub certificates: Option<Certificates>,
    /// Each broker that has a `setup`, with the state that it has left.
    pub templates: Vec<(Name, Template)>,
}

impl Environment {
    /// Runs the setup of each database. [`prepare_brokers`](super::prepare_brokers) must follow.
    pub fn prepare(sandbox: &mut Sandbox, config: Config) -> Result<Self> {
        let hosts: Vec<_> = config.apis.iter().flat_map(|api| api.hosts.clone()).collect();
        let certificates = (!hosts.is_empty()).then(|| Certificates::issue(hosts)).transpose();
        let environment = Self {
            certificates: certificates.map_err(Error::Certificate)?,
            config,
            templates: Vec::new(),
        };
        let directory = &environment.config.directory;
        for database in &environment.config.databases {
            let spec = environment.make_host_spec(database.name, database.name, directory);
            let setup_command =
                database.setup.as_ref().map(|script| environment.make_command(script, directory));
            create_data(sandbox, database, spec, setup_command)?;
        }
        Ok(environment)
    }

    /// Returns the address at which other hosts reach `host`.
    pub fn get_address(&self, host: Name) -> Ipv4Addr {
        let index =
            self.config.list_hosts().position(|name| name == host).expect("the host is declared");
        Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + index as u32)
    }

    /// Returns the machine of `replica`, on which the name `host` is loopback and `directory` is writable.
    pub fn make_host_spec(&self, host: Name, replica: Name, directory: &Path) -> HostSpec {
        let mut addresses = format!("127.0.0.1 localhost {host} {replica}\n");
        for name in self.config.list_hosts().filter(|name| *name != host) {
            let aliases = self
                .config
                .apis
                .iter()
                .filter(|api| api.name == name)
                .flat_map(|api| api.hosts.clone());
            addresses += &format!(
                "{} {name} {}\n",
                self.get_address(name),
                aliases.collect::<Vec<_>>().join(" ")
            );
        }
        let files = [
            ("/etc/hosts", addresses),
            ("/etc/resolv.conf", format!("nameserver {RESOLVER_ADDRESS}\n")),
            ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
        ];
        let files = files.map(|(path, text)| (PathBuf::from(path), text.into_bytes()));
        let trust_stores =
            self.certificates.iter().flat_map(|certificates| certificates.files.clone());
        let home = std::env::var_os("HOME")
            .map(PathBuf::from)
            .filter(|home| home.read_dir().is_ok() && !home.starts_with("/dev"));
        let mut writable_directories = vec![self.config.directory.clone(), directory.to_owned()];
        writable_directories.dedup();
        writable_directories.extend(home);
        HostSpec {
            name: replica.to_string(),
            writable_directories,
            files: files.into_iter().chain(trust_stores).collect(),
            volumes: Vec::new(),
        }
    }

    fn make_command(&self, script: &str, directory: &Path) -> Command {
        let is_inherited = |name: &str| {
            ["PATH", "HOME", "LANG", "LANGUAGE"].contains(&name) || name.starts_with("LC_")
        };
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", script])
            .current_dir(directory)
            .envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)))
            .envs(self.certificates.iter().flat_map(|certificates| certificates.variables.clone()))
            .envs(&self.config.env);
        command
    }

    pub fn make_program_command(&self, program: &ProgramConfig) -> Command {
        let mut command = self.make_command(&program.command, &program.directory);
        command.envs(&program.env);
        command
    }
}
