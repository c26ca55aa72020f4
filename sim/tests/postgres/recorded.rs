//! Compares the results of the scripts in `scripts/` with those recorded from a server.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crashpoint::{Mistake, run_sql};

use crate::live::Server;
use crate::{format_differences, format_transcript};

/// Returns each script with the path of its recorded results. A script that contains `{level}` is
/// expanded for each isolation level.
fn scripts() -> Vec<(String, PathBuf)> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/postgres/scripts");
    let mut scripts = Vec::new();
    for path in fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().unwrap() == "sql")
    {
        let text = fs::read_to_string(&path).unwrap();
        if !text.contains("{level}") {
            scripts.push((text, path.with_extension("answers")));
            continue;
        }
        for level in ["read committed", "repeatable read", "serializable"] {
            scripts.push((
                text.replace("{level}", level),
                path.with_extension(format!("{}.answers", level.replace(' ', "-"))),
            ));
        }
    }
    assert!(!scripts.is_empty());
    scripts
}

fn compare(mut run_script: impl FnMut(&str, &Path) -> Result<String, Mistake>) {
    let compare = |(script, path): (String, PathBuf)| {
        let failure = run_script(&script, &path)
            .map(|actual| format_differences(&fs::read_to_string(&path).unwrap(), &actual));
        Some(failure.unwrap_or_else(|mistake| mistake.to_string()))
            .filter(|failure| !failure.is_empty())
            .map(|failure| format!("\n{}\n{failure}", path.display()))
    };
    let failures: String = scripts().into_iter().filter_map(compare).collect();
    assert!(failures.is_empty(), "{failures}");
}

#[test]
fn model_matches_the_recorded_results() {
    compare(|script, _| run_sql(script, None).map(|script| format_transcript(&script.steps)));
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn server_matches_the_recorded_results() {
    let mut server = Server::new();
    compare(|script, path| {
        let lines = (1..)
            .zip(script.lines())
            .filter(|(_, text)| !text.is_empty() && !text.starts_with("--"));
        let steps: Vec<_> = lines
            .map(|(line, text)| {
                text.rsplit_once(" -- ")
                    .map_or((line, "main", text), |(sql, name)| (line, name, sql.trim()))
            })
            .collect();
        let actual = format_transcript(&server.run(&steps, Duration::from_secs(5)));
        if std::env::var_os("RECORD").is_some() {
            fs::write(path, &actual).unwrap();
        }
        Ok(actual)
    });
}
