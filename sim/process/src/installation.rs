//! Finds the user's installations of PostgreSQL and Redis.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Debian keeps each version's programs here, and off `PATH`.
const DEBIAN_DIRECTORY: &str = "/usr/lib/postgresql";
const REQUIRED_PROGRAMS: [&str; 3] = ["postgres", "initdb", "psql"];

pub const INSTALL_ADVICE: &str = "Install the server (`apt-get install postgresql` on Debian and Ubuntu, \
    `dnf install postgresql-server` on Fedora), or set the service's `bin` to the directory of `postgres`, \
    `initdb` and `psql`";

pub const REDIS_PROGRAM: &str = "redis-server";
pub const REDIS_ADVICE: &str = "Install version 6 or later (`apt-get install redis-server` on Debian and Ubuntu), \
    or set the service's `bin` to the directory of `redis-server`";

/// Returns the directory of the Redis server: `configured` if it has one, or else by `PATH`.
pub fn find_redis(configured: Option<PathBuf>) -> Option<PathBuf> {
    let directory =
        configured.or_else(|| Some(which::which(REDIS_PROGRAM).ok()?.parent()?.to_owned()));
    directory.filter(|directory| directory.join(REDIS_PROGRAM).is_file())
}

pub fn is_installation(directory: &Path) -> bool {
    REQUIRED_PROGRAMS.iter().all(|name| directory.join(name).is_file())
}

/// Returns the directory of the server's programs: by `pg_config`, by `PATH`, or Debian's newest.
pub fn find_installation() -> Option<PathBuf> {
    let from_pg_config = || {
        let output = Command::new("pg_config").arg("--bindir").output().ok()?;
        Some(PathBuf::from(String::from_utf8(output.stdout).ok()?.trim_end()))
    };
    let from_path =
        || Some(which::which("postgres").ok()?.canonicalize().ok()?.parent()?.to_owned());
    let from_debian = || {
        let entries = std::fs::read_dir(DEBIAN_DIRECTORY).ok()?.flatten();
        let versions = entries.filter_map(|entry| {
            Some((entry.file_name().to_str()?.parse::<u32>().ok()?, entry.path().join("bin")))
        });
        Some(versions.filter(|(_, directory)| is_installation(directory)).max()?.1)
    };
    let finders: [&dyn Fn() -> Option<PathBuf>; 3] = [&from_pg_config, &from_path, &from_debian];
    finders.iter().find_map(|find| {
        find().filter(|directory| directory.is_absolute() && is_installation(directory))
    })
}
