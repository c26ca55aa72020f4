//! The errors that the command line reports with exit code 2, and the lab with status 400.

use std::io::{self, Write};
use std::path::PathBuf;

use crashpoint::Mistake;
use crashpoint_reports::CaseError;
use crashpoint_reports::json::ParseResultsError;

/// The installed binary has only the catalogue, so it cannot find a project's scenarios.
const PROJECT_HINT: &str = if cfg!(feature = "catalogue") {
    "\nFor a project's own scenarios, use `cargo run --` in its directory."
} else {
    ""
};

/// Invalid usage, invalid input or an I/O failure.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CliError {
    #[error(transparent)]
    InvalidInput(#[from] Mistake),
    #[error(transparent)]
    InvalidCase(#[from] CaseError),
    #[cfg(feature = "catalogue")]
    #[error(
        "`{0}` is not a URL that Cargo accepts. Write it as https://HOST/PATH, ssh://git@HOST/PATH or file:///PATH"
    )]
    InvalidGitUrl(String),
    #[error("this command does not support --format {format}. Use {}", supported.join(", "))]
    UnsupportedFormat { format: String, supported: Vec<String> },

    #[error(
        "no argument is the NAME of a scenario, and there is no ./crashpoint.toml. `list` prints the names"
    )]
    MissingScenarioName,
    #[error("--env applies only to a crashpoint.toml. Remove it, or name such a file")]
    UnusedVariables,
    #[cfg(feature = "programs")]
    #[error(transparent)]
    InvalidProject(#[from] crashpoint_process::ProjectError),
    #[cfg(feature = "programs")]
    #[error("there is no {}. `crashpoint init` writes one to start from", path.display())]
    MissingProject { path: PathBuf },
    #[cfg(feature = "programs")]
    #[error("{} already exists, and was not changed", path.display())]
    ProjectExists { path: PathBuf },
    #[error("{0}{PROJECT_HINT}")]
    UnknownScenario(Mistake),
    #[error("two scenarios are named `{name}`. Rename one")]
    DuplicateScenario { name: String },

    #[error("cannot read {}: {source}", path.display())]
    ReadFile { path: PathBuf, source: io::Error },
    #[error("{} is larger than {} MiB", path.display(), max_bytes >> 20)]
    FileTooLarge { path: PathBuf, max_bytes: u64 },
    #[error("{} is not UTF-8 text. Save it as UTF-8", path.display())]
    InvalidUtf8 { path: PathBuf },
    #[error("{}, {source}", path.display())]
    InvalidSqlScript { path: PathBuf, source: Mistake },
    #[error("{} {source}", path.display())]
    InvalidShardResult { path: PathBuf, source: ParseResultsError },

    #[error("cannot write into {}: {source}. Pass another directory to --out", directory.display())]
    WriteOutputDirectory { directory: PathBuf, source: io::Error },
    #[error("cannot write a report into {}: {source}", directory.display())]
    WriteReport { directory: PathBuf, source: io::Error },
    #[error("cannot write the result to stdout: {0}")]
    WriteStdout(#[source] io::Error),

    #[error("cannot listen on port {port}: {source}. Pass another port to --port, or 0 for any")]
    Listen { port: u16, source: io::Error },
    #[error("seed {seed} has no run: {reason}")]
    SeedNotRun { seed: u64, reason: String },
    #[error("{value:?} is not a seed. Use a non-negative integer, such as 7")]
    InvalidSeed { value: String },
    #[error("the lab accepts {max} faults at most, not {count}. Use the command line for more")]
    TooManyFaults { count: usize, max: usize },

    #[cfg(feature = "catalogue")]
    #[error(transparent)]
    InvalidAnswer(Box<dyn std::error::Error + Send + Sync>),
    #[cfg(feature = "catalogue")]
    #[error(
        "this lesson needs the directory {path}. Start crashpoint in a checkout of its repository"
    )]
    MissingLessonProgram { path: &'static str },
    #[cfg(feature = "catalogue")]
    #[error("{} already exists, and nothing was written. Pass a new directory", path.display())]
    PathExists { path: PathBuf },
    #[cfg(feature = "programs")]
    #[error("cannot write {}: {source}", path.display())]
    WriteFile { path: PathBuf, source: io::Error },
}

/// Prints `error` to stderr. Unlike `eprintln!`, does not panic if stderr is closed.
pub(crate) fn print_error(error: &CliError) {
    let _ = writeln!(io::stderr(), "error: {error}");
}
