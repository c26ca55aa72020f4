//! Generates the files of a new project, and writes them.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::exercises;
use super::package_name::choose_package_name;
use super::vendor::{format_patch_section, list_vendored_files};
use crate::error::CliError;

/// Templates, each with its path in the project. In them, `starter` stands for the package's name.
const COMMON_FILES: [(&str, &str); 2] = [
    (".gitignore", "/target\n/crashpoint-failures/*.html\n"),
    (".cargo/config.toml", include_str!("project/config.toml")),
];
const EXAMPLE_FILES: [(&str, &str); 5] = [
    ("README.md", include_str!("project/README.md")),
    (".github/workflows/crashpoint.yml", include_str!("project/workflow.yml")),
    ("src/lib.rs", include_str!("project/lib.rs")),
    ("src/main.rs", include_str!("project/main.rs")),
    ("tests/orders.rs", include_str!("project/test.rs")),
];

/// Returns the message for the user. `solved` is `Some` for the exercises, and selects their solutions.
/// With `git_url`, the project depends on that repository instead of a vendored copy.
pub(crate) fn create_project(
    directory: &Path,
    git_url: Option<&str>,
    solved: Option<bool>,
) -> Result<String, CliError> {
    let name = choose_package_name(directory);
    let to_owned = |(path, text): (&str, &str)| (path.to_owned(), text.to_owned());
    let mut templates =
        solved.map_or_else(|| EXAMPLE_FILES.map(to_owned).into(), exercises::generate_files);
    templates.extend(COMMON_FILES.map(to_owned));
    templates.iter_mut().for_each(|(_, text)| *text = text.replace("starter", &name));
    templates.push(("Cargo.toml".to_owned(), format_manifest(&name, git_url)?));
    let mut files: Vec<(PathBuf, &[u8])> =
        templates.iter().map(|(path, text)| (path.into(), text.as_bytes())).collect();
    files.push(("Cargo.lock".into(), include_bytes!("../../Cargo.lock")));
    if git_url.is_none() {
        files.extend(list_vendored_files());
    }
    write_files(directory, &files)?;
    let test_command = match solved {
        None => "cargo test          checks the outbox in src/lib.rs",
        Some(_) => "cargo test e1       checks the first exercise, src/e1_outbox.rs",
    };
    Ok(format!(
        "Created the project `{name}` in {}. In that directory:\n  {test_command}\n  cargo run -- lab    shows it in a browser\n",
        directory.display()
    ))
}

fn format_manifest(package_name: &str, git_url: Option<&str>) -> Result<String, CliError> {
    let manifest = include_str!("project/manifest.toml").replace("starter", package_name);
    let Some(url) = git_url else { return Ok(manifest + &format_patch_section()) };
    if !url.contains("://") {
        return Err(CliError::InvalidGitUrl(url.to_owned()));
    }
    // A JSON string is also a TOML string.
    let source = format!("git = {}", serde_json::Value::from(url));
    Ok(manifest
        .replace("exclude = [\"vendor\"]\n", "")
        .replace("path = \"vendor/crashpoint/sim\"", &source)
        .replace("path = \"vendor/crashpoint\"", &source))
}

/// Writes all of `files`, or none if any of them would replace something.
fn write_files(directory: &Path, files: &[(PathBuf, &[u8])]) -> Result<(), CliError> {
    for (path, _) in files {
        let path = directory.join(path);
        let is_conflict = |ancestor: &&Path| {
            ancestor.symlink_metadata().is_ok() && (!ancestor.is_dir() || *ancestor == path)
        };
        if let Some(conflict) = path.ancestors().find(is_conflict) {
            return Err(CliError::PathExists { path: conflict.to_owned() });
        }
    }
    for (path, contents) in files {
        let path = directory.join(path);
        let result = fs::create_dir_all(path.parent().unwrap_or(directory))
            .and_then(|()| File::create_new(&path)?.write_all(contents));
        result.map_err(|source| CliError::WriteFile { path, source })?;
    }
    Ok(())
}
