//! The database model against PostgreSQL.
//!
//! The tests that need a server are ignored. `.ci/postgres COMMAND` runs a command with one:
//!
//! ```text
//! .ci/postgres cargo test --workspace --test postgres -- --ignored
//! RECORD=1 .ci/postgres cargo test --workspace --test postgres -- --ignored recorded
//! SCRIPTS=20000 .ci/postgres cargo test --workspace --test postgres -- --ignored generated --nocapture
//! ```

mod garbled;
mod generated;
mod live;
#[cfg(feature = "postgres")]
mod pipeline;
mod recorded;
mod seeds;
#[cfg(feature = "postgres")]
mod wire;

use std::fmt::Write;

use crashpoint::reports::SqlStep;

/// Formats the results on which the model and the server must agree. Rows are sorted unless the
/// query has `ORDER BY`.
fn format_transcript(steps: &[SqlStep]) -> String {
    let mut text = String::new();
    for step in steps {
        let mut rows: Vec<_> =
            step.rows.iter().map(|row| serde_json::to_string(row).unwrap()).collect();
        if !step.sql.contains("ORDER BY") {
            rows.sort();
        }
        let waited = match step.finished_at {
            _ if !step.waited => String::new(),
            Some(line) => format!("waits until line {line}, then "),
            None => "waits for ever, then ".to_owned(),
        };
        let result = match &step.error {
            Some(code) => format!("error {code}"),
            None if rows.is_empty() => format!("count {}", step.count),
            None => format!("count {}: {}", step.count, rows.join(" ")),
        };
        writeln!(text, "{} {}: {}\n    {waited}{result}", step.line, step.connection, step.sql)
            .unwrap();
    }
    text
}

/// Formats the steps on which two transcripts differ.
fn format_differences(server: &str, model: &str) -> String {
    let (server, model): (Vec<_>, Vec<_>) = (server.lines().collect(), model.lines().collect());
    let differing = server.chunks(2).zip(model.chunks(2)).filter(|(server, model)| server != model);
    let formatted = differing.map(|(server, model)| {
        format!("{}\n  server{}\n  model {}\n", server[0], server[1], model[1])
    });
    formatted
        .chain((server.len() != model.len()).then(|| "The numbers of steps differ.".to_owned()))
        .collect()
}
