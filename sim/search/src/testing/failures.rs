//! The directory in which tests save their failures.

use std::error::Error;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crashpoint_core::sorting::sort_by;
use crashpoint_reports::{Case, Run, files};

use super::environment::format_replay_command;
use crate::error::InputError;
use crate::target::Target;

fn report_unreadable(path: &Path, cause: impl Error + Send + Sync + 'static) -> InputError {
    InputError::UnreadablePath { path: path.to_owned(), cause: Box::new(cause) }
}

pub(super) fn read_case(path: &Path) -> Result<Case, InputError> {
    let text = fs::read_to_string(path).map_err(|error| report_unreadable(path, error))?;
    text.parse().map_err(|error| report_unreadable(path, error))
}

/// Returns the saved failures of `target`, ordered by path. A file may have been renamed, so each is
/// read, and one that cannot be is an error.
pub(super) fn list_saved_cases(
    directory: &Path,
    target: &Target,
) -> Result<Vec<(PathBuf, Case)>, InputError> {
    let paths = fs::read_dir(directory)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = match paths {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        paths => paths.map_err(|error| report_unreadable(directory, error))?,
    };
    paths.retain(|path| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
    });
    paths.retain(|path| {
        !path.file_name().unwrap_or_default().to_string_lossy().contains(files::SHARD)
    });
    sort_by(&mut paths, Ord::cmp);
    let cases = paths.into_iter().map(|path| read_case(&path).map(|case| (path, case)));
    cases
        .filter(|entry| !entry.as_ref().is_ok_and(|(_, case)| !target.matches_case(case)))
        .collect()
}

/// The report contains the case, so a file that cannot be written only adds a line to `output`.
pub(super) fn save_failure(failure: &mut Run, directory: &Path, output: &mut String) {
    if let Err(error) = failure.save(directory, &format_replay_command) {
        let directory = directory.display();
        *output += &format!(
            "The failure cannot be saved in {directory}: {error}. Name another directory in CRASHPOINT_FAILURES.\n"
        );
    }
}
