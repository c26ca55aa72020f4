//! Turns a `crashpoint.toml` into the target of a search.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use crashpoint_search::Target;

use crate::backend::ProcessBackend;
use crate::config::{ConfigError, parse_config};
use crate::doctor::{IS_SUPPORTED_PLATFORM, PLATFORM_ADVICE};

/// The name of the file in a project's directory.
pub const FILE_NAME: &str = "crashpoint.toml";
/// The file that `crashpoint init` writes.
pub const FILE_TEMPLATE: &str = include_str!("template.toml");

/// Environment variables, by name.
pub type Variables = BTreeMap<String, String>;

/// Why a project cannot be checked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ProjectError {
    #[error("{}:{}: {}", path.display(), error.line, error.message)]
    InvalidFile { path: PathBuf, error: ConfigError },
    #[error("cannot resolve the directory of {}: {source}", path.display())]
    InvalidPath { path: PathBuf, source: io::Error },
    #[error("programs can be checked only on x86-64 Linux. {PLATFORM_ADVICE}")]
    UnsupportedPlatform,
}

/// The location of a `crashpoint.toml`.
pub struct Project {
    /// The path of the file.
    pub file: PathBuf,
}

impl Project {
    /// Returns the project at `path`, which is a file or a directory, unless it is neither. A `.toml`
    /// file need not exist.
    pub fn locate(path: &Path) -> Option<Self> {
        let is_file =
            path.is_file() || path.extension().is_some_and(|extension| extension == "toml");
        let file =
            if path.is_dir() { path.join(FILE_NAME) } else { is_file.then(|| path.to_owned())? };
        Some(Self { file: file.components().filter(|part| *part != Component::CurDir).collect() })
    }

    /// Returns the scenario's name: the shortest path that [`locate`](Self::locate) resolves to it.
    fn get_name(&self) -> String {
        let directory = self.file.parent().filter(|directory| {
            self.file.ends_with(FILE_NAME) && !directory.as_os_str().is_empty()
        });
        directory.unwrap_or(&self.file).display().to_string()
    }

    /// Parses `text`, the contents of the file. `overrides` replace variables of its `[env]`.
    pub fn load_target(&self, text: &str, overrides: &Variables) -> Result<Target, ProjectError> {
        let path = self.file.clone();
        if !IS_SUPPORTED_PLATFORM {
            return Err(ProjectError::UnsupportedPlatform);
        }
        let directory = Path::new(".").join(&path).with_file_name("").canonicalize();
        let directory =
            directory.map_err(|source| ProjectError::InvalidPath { path: path.clone(), source })?;
        let (mut config, assumptions) = parse_config(text, &directory)
            .map_err(|error| ProjectError::InvalidFile { path, error })?;
        config.env.extend(overrides.clone());
        let mut target =
            Target::new(&self.get_name(), ProcessBackend::new(&config, overrides.clone()));
        let reason = format!("excluded by [assume] in {FILE_NAME}");
        target.excluded_kinds =
            assumptions.excluded_kinds.into_iter().map(|kind| (kind, reason.clone())).collect();
        target.settings = assumptions.settings;
        Ok(target)
    }
}
