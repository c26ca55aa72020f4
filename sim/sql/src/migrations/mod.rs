//! Reads a directory of migrations as one script.

mod layout;

use std::path::{Path, PathBuf};
use std::{fs, io};

use crashpoint_core::Mistake;
use crashpoint_core::sorting::sort_by;
use layout::LayoutError;

use crate::template::FILE_MARKER;

/// The migrations in a directory, in order, as a schema for `World::database`.
///
/// It recognizes the layouts of sqlx, diesel, refinery, Flyway, Prisma, goose, dbmate and
/// golang-migrate, and selects and orders the forward migrations as that tool does. A directory in
/// none of those layouts contributes every `.sql` file at any depth, ordered by the numbers in its
/// path. An error in the schema then names the file and the line.
///
/// A migration written in a programming language, a duplicate version, or a directory that mixes
/// layouts is a [`Mistake`].
///
/// Call it once, outside of the set-up, which runs many times.
pub fn migrations(directory: impl AsRef<Path>) -> Result<String, Mistake> {
    read_migrations(directory.as_ref()).map_err(Mistake::new)
}

fn read_migrations(directory: &Path) -> Result<String, MigrationError> {
    let mut paths = Vec::new();
    list_files(directory, "", &mut paths)?;
    sort_by(&mut paths, Ord::cmp);
    let paths: Vec<_> = paths.iter().map(String::as_str).collect();
    let selected = layout::select_migrations(&paths)
        .map_err(|error| MigrationError::Layout { directory: directory.to_owned(), error })?;
    let read_file = |path: &str| {
        let path = directory.join(path);
        fs::read_to_string(&path).map_err(|error| MigrationError::Unreadable { path, error })
    };
    let files = selected.into_iter().map(|path| Ok((path, read_file(path)?)));
    let mut files = files.collect::<Result<Vec<_>, MigrationError>>()?;
    if files.is_empty() {
        return Err(MigrationError::Empty { directory: directory.to_owned() });
    }
    // dbmate names its files as sqlx does, but compares the names as text.
    let is_dbmate = |text: &str| text.lines().any(|line| parse_marker(line) == Some(DBMATE_UP));
    if files.iter().all(|(_, text)| is_dbmate(text)) {
        sort_by(&mut files, Ord::cmp);
    }
    let format_file = |(path, text): &(&str, String)| {
        let name = path.replace(char::is_control, " ");
        format!("{FILE_MARKER}{name}\n{}\n;\n", remove_down_sections(text))
    };
    Ok(files.iter().map(format_file).collect())
}

#[derive(Debug, thiserror::Error)]
enum MigrationError {
    #[error("cannot read {}: {error}", path.display())]
    Unreadable { path: PathBuf, error: io::Error },
    #[error("in {}, {error}", directory.display())]
    Layout { directory: PathBuf, error: LayoutError },
    #[error("{} has no .sql migrations in it", directory.display())]
    Empty { directory: PathBuf },
}

/// Appends the path of each file under `directory` to `paths`, after `prefix` and with forward
/// slashes. Hidden entries are skipped.
fn list_files(
    directory: &Path,
    prefix: &str,
    paths: &mut Vec<String>,
) -> Result<(), MigrationError> {
    let report = |error| MigrationError::Unreadable { path: directory.to_owned(), error };
    for entry in fs::read_dir(directory).map_err(report)? {
        let entry = entry.map_err(report)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with('.') {
            continue;
        }
        // Following symbolic links only at the top level prevents a cycle.
        if entry.file_type().map_err(report)?.is_dir() || prefix.is_empty() && entry.path().is_dir()
        {
            list_files(&entry.path(), &format!("{prefix}{name}/"), paths)?;
        } else {
            paths.push(format!("{prefix}{name}"));
        }
    }
    Ok(())
}

/// A comment that starts a section of a goose, sql-migrate or dbmate file.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Marker {
    prefix: &'static str,
    is_up: bool,
}

const DBMATE_UP: Marker = Marker { prefix: "migrate:", is_up: true };

fn parse_marker(line: &str) -> Option<Marker> {
    let comment = line.trim_start_matches('\u{feff}').trim().strip_prefix("--")?;
    let comment = comment.trim_start().to_lowercase();
    ["+goose", "+migrate", DBMATE_UP.prefix].into_iter().find_map(|prefix| {
        let direction = comment.strip_prefix(prefix)?.split_whitespace().next()?;
        ["up", "down"].contains(&direction).then_some(Marker { prefix, is_up: direction == "up" })
    })
}

/// Blanks the lines of each down section, so that the other lines keep their numbers.
fn remove_down_sections(text: &str) -> String {
    let mut is_up = true;
    let lines = text.trim_start_matches('\u{feff}').lines().map(|line| match parse_marker(line) {
        Some(marker) => {
            is_up = marker.is_up;
            // The last statement of a section needs no semicolon of its own.
            ";"
        }
        None if is_up => line,
        None => "",
    });
    lines.collect::<Vec<_>>().join("\n")
}
