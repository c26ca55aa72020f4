//! Reads input files and writes result files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use crashpoint_reports::files::{SHARD, to_file_stem, write_atomically};
use crashpoint_reports::{Check, Run, Verdict, json};

use crate::error::{CliError, print_error};
use crate::format::Format;
use crate::output::format_replay_command;

pub(crate) const MAX_INPUT_BYTES: u64 = 16 << 20;
/// Larger than `MAX_INPUT_BYTES`, because a shard result contains every event of its failure.
pub(crate) const MAX_SHARD_BYTES: u64 = 256 << 20;

/// Reads a UTF-8 file of at most `max_bytes` bytes.
pub(crate) fn read_text(path: &Path, max_bytes: u64) -> Result<String, CliError> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_string(&mut text)) {
        Ok(size) if size as u64 <= max_bytes => Ok(text),
        Ok(_) => Err(CliError::FileTooLarge { path: path.to_owned(), max_bytes }),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(CliError::InvalidUtf8 { path: path.to_owned() })
        }
        Err(source) => Err(CliError::ReadFile { path: path.to_owned(), source }),
    }
}

/// Creates `directory` and checks that it is writable, so that an error precedes a long search.
pub(crate) fn create_output_directory(directory: &Path) -> Result<(), CliError> {
    fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory)).map(drop).map_err(
        |source| CliError::WriteOutputDirectory { directory: directory.to_owned(), source },
    )
}

/// Writes the failure file, the report and the shard result of `check`, and records their paths in
/// it. A write error is printed but is not fatal, because stdout also contains the case.
pub(crate) fn save_check(
    mut check: Check,
    output_directory: Option<&Path>,
    format: Format,
) -> Check {
    check.failure.iter_mut().for_each(|failure| (failure.file, failure.report) = (None, None));
    let Some(directory) = output_directory else {
        check.failure.iter_mut().for_each(|failure| write_temp_report(failure, format));
        return check;
    };
    let failure_result = check
        .failure
        .iter_mut()
        .try_for_each(|failure| failure.save(directory, &format_replay_command));
    let shard_result = check.shard.iter().try_for_each(|shard| {
        let name = format!(
            "{}{SHARD}{}-of-{}-{}.json",
            to_file_stem(&check.scenario),
            shard.index,
            shard.count,
            shard.search
        );
        write_atomically(directory, &name, &json::serialize_list("results", &[&check])).map(drop)
    });
    if let Err(source) = failure_result.and(shard_result) {
        print_error(&CliError::WriteOutputDirectory { directory: directory.to_owned(), source });
    }
    check
}

/// Writes the HTML report of `run` into the temporary directory, if `run` has a violation and
/// `format` is text.
pub(crate) fn write_temp_report(run: &mut Run, format: Format) {
    let directory = std::env::temp_dir();
    let name = format!(
        "crashpoint-{}-{}.html",
        to_file_stem(&run.scenario),
        to_file_stem(&run.fingerprint)
    );
    if format == Format::Text
        && run.verdict == Verdict::Violated
        && let Err(source) = run.write_report(&directory, &name, &format_replay_command)
    {
        print_error(&CliError::WriteReport { directory, source });
    }
}
