//! The commands' interface to the process back end: it opens a `crashpoint.toml`, and writes a new one.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use crashpoint::{Scenario, Verdict};
use crashpoint_process::{FILE_NAME, FILE_TEMPLATE, Project, Variables};

use crate::error::CliError;
use crate::files::read_text;
use crate::output::{Output, get_program_name};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Returns the scenario at `path`, unless that is neither a directory nor a file.
pub(crate) fn open_project(
    path: &Path,
    overrides: &Variables,
) -> Result<Option<Scenario>, CliError> {
    let Some(project) = Project::locate(path) else { return Ok(None) };
    if !project.file.exists() {
        return Err(CliError::MissingProject { path: project.file });
    }
    let target = project.load_target(&read_text(&project.file, MAX_FILE_BYTES)?, overrides)?;
    Ok(Some(Scenario::from_target(target)))
}

pub(crate) fn create_project_file(directory: Option<PathBuf>) -> Result<Output, CliError> {
    let path = directory.clone().unwrap_or_default().join(FILE_NAME);
    let result =
        File::create_new(&path).and_then(|mut file| file.write_all(FILE_TEMPLATE.as_bytes()));
    result.map_err(|source| match source.kind() {
        ErrorKind::AlreadyExists => CliError::ProjectExists { path: path.clone() },
        _ => CliError::WriteFile { path: path.clone(), source },
    })?;
    let argument =
        directory.map(|directory| format!(" {}", directory.display())).unwrap_or_default();
    let text = format!(
        "Wrote {}. Describe your services in it, and then run:\n  {} check{argument}\n",
        path.display(),
        get_program_name()
    );
    Ok((text, Verdict::Holds))
}

pub(crate) fn diagnose_host() -> Output {
    let (report, is_ready) = crashpoint_process::diagnose_host();
    (report, if is_ready { Verdict::Holds } else { Verdict::Inconclusive })
}
