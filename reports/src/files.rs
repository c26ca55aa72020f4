//! Atomic writes of failure files, reports and shard results.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::case::Case;
use crate::html;
use crate::run::Run;

/// The substring that distinguishes the file name of a shard result from that of a failure file.
pub const SHARD: &str = ".shard-";

/// Converts `name` to a portable file stem of at most 100 characters.
pub fn to_file_stem(name: &str) -> String {
    name.chars().take(100).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect()
}

fn write_temp_file(directory: &Path, text: &str) -> io::Result<NamedTempFile> {
    fs::create_dir_all(directory)?;
    let mut temp_file =
        tempfile::Builder::new().make_in(directory, |path| fs::File::create_new(path))?;
    temp_file.write_all(text.as_bytes())?;
    Ok(temp_file)
}

/// Atomically writes `text` to the file `name` in `directory`, replacing any existing file.
pub fn write_atomically(directory: &Path, name: &str, text: &str) -> io::Result<PathBuf> {
    let path = directory.join(name);
    write_temp_file(directory, text)?
        .persist(&path)
        .map(|_| path)
        .map_err(|persist_error| persist_error.error)
}

impl Case {
    /// Writes the failure file into `directory` and returns its path. An existing file with the
    /// same case is reused, and no file is overwritten.
    #[doc(hidden)]
    pub fn save(&self, directory: &Path) -> io::Result<PathBuf> {
        let (text, mut suffix) = (self.to_file(), String::new());
        let mut temp_file = write_temp_file(directory, &text)?;
        for number in 2.. {
            let (scenario, fingerprint) =
                (to_file_stem(&self.scenario), to_file_stem(&self.fingerprint));
            let path = directory.join(format!("{scenario}-{fingerprint}{suffix}.json"));
            match temp_file.persist_noclobber(&path) {
                Err(persist_error) if persist_error.error.kind() == ErrorKind::AlreadyExists => {
                    temp_file = persist_error.file
                }
                result => return result.map(|_| path).map_err(|persist_error| persist_error.error),
            }
            if fs::read_to_string(&path)
                .is_ok_and(|existing| existing.parse().ok().as_ref() == Some(self))
            {
                return Ok(path);
            }
            suffix = format!("-{number}");
        }
        unreachable!("the suffix range is unbounded")
    }
}

impl Run {
    /// Writes the failure file and the HTML report into `directory`, and sets `file` and `report`
    /// to their paths.
    #[doc(hidden)]
    pub fn save(&mut self, directory: &Path, replay: &dyn Fn(&str) -> String) -> io::Result<()> {
        let case: Case = self.case.parse().map_err(io::Error::other)?;
        let file = case.save(directory)?;
        self.file = Some(file.display().to_string());
        let name = file.with_extension("html");
        self.write_report(
            directory,
            &name.file_name().unwrap_or_default().to_string_lossy(),
            replay,
        )
    }

    /// Writes the HTML report to the file `name` in `directory`, and sets `report` to its path.
    #[doc(hidden)]
    pub fn write_report(
        &mut self,
        directory: &Path,
        name: &str,
        replay: &dyn Fn(&str) -> String,
    ) -> io::Result<()> {
        self.report = Some(
            write_atomically(directory, name, &html::run(self, replay))?.display().to_string(),
        );
        Ok(())
    }
}
