//! Renders each result type in the selected format.

use std::time::Duration;

use crashpoint::Verdict;
use crashpoint_reports::{Check, Matrix, Replay, Run, html, json, junit, markdown, mermaid, text};

use crate::format::Format;

/// The text for stdout, and the verdict that determines the exit code.
pub(crate) type Output = (String, Verdict);

pub(crate) fn render_matrix(matrix: &Matrix, format: Format) -> Output {
    let rendered = match format {
        Format::Json => json::document(matrix),
        Format::Junit => junit::matrix(matrix),
        Format::Markdown => markdown::matrix(matrix),
        _ => text::matrix(matrix, &get_program_name()),
    };
    (rendered, combine_verdicts(matrix.designs.iter().map(|design| design.verdict())))
}

pub(crate) fn render_checks(checks: &[Check], format: Format) -> Output {
    let rendered = match format {
        Format::Json => json::serialize_list("results", checks),
        Format::Junit => junit::checks(checks, &format_replay_command),
        Format::Markdown => markdown::checks(checks, &format_replay_command),
        _ => checks
            .iter()
            .map(|check| text::check(check, &format_replay_command))
            .collect::<Vec<_>>()
            .join("\n"),
    };
    (rendered, combine_verdicts(checks.iter().map(|check| check.verdict)))
}

pub(crate) fn render_run(run: &Run, format: Format, elapsed: Duration) -> Output {
    render_single_run(
        run,
        format,
        elapsed,
        || text::run(run, &format_replay_command),
        || json::document(run),
    )
}

pub(crate) fn render_replay(replay: &Replay, format: Format, elapsed: Duration) -> Output {
    render_single_run(
        &replay.run,
        format,
        elapsed,
        || text::replay(replay, &format_replay_command),
        || json::document(replay),
    )
}

/// Adds what the programs of `run` printed to its text, if `is_requested`. Other formats always have it.
pub(crate) fn append_program_output(
    (rendered, verdict): Output,
    run: &Run,
    format: Format,
    is_requested: bool,
) -> Output {
    match format {
        Format::Text if is_requested => (rendered + &text::render_output(run), verdict),
        _ => (rendered, verdict),
    }
}

fn render_single_run(
    run: &Run,
    format: Format,
    elapsed: Duration,
    render_text: impl Fn() -> String,
    render_json: impl Fn() -> String,
) -> Output {
    let rendered = match format {
        Format::Text => render_text(),
        Format::Json => render_json(),
        Format::Junit => junit::render_run(run, render_text(), elapsed),
        Format::Markdown => markdown::render_code_block(&render_text()),
        Format::Mermaid => mermaid::run(run),
        Format::Html => html::run(run, &format_replay_command),
    };
    (rendered, run.verdict)
}

/// Renders a result that has no verdict, and therefore exits with code 0.
pub(crate) fn render_without_verdict(
    format: Format,
    render_text: impl Fn() -> String,
    render_json: impl Fn() -> String,
) -> Output {
    (if format == Format::Json { render_json() } else { render_text() }, Verdict::Holds)
}

/// Returns the most severe of `verdicts`: violated, then inconclusive, then holds.
fn combine_verdicts(verdicts: impl Iterator<Item = Verdict>) -> Verdict {
    verdicts
        .max_by_key(|verdict| (*verdict == Verdict::Violated, *verdict == Verdict::Inconclusive))
        .unwrap_or(Verdict::Holds)
}

/// Returns `argv[0]`, shell-quoted, so that printed commands work from the user's working
/// directory.
pub(crate) fn get_program_name() -> String {
    let program_path =
        std::env::args_os().next().map(|program_path| program_path.to_string_lossy().into_owned());
    let program_path = program_path.unwrap_or_else(|| "crashpoint".to_owned());
    if cfg!(windows) {
        program_path
    } else {
        shlex::try_quote(&program_path).map_or_else(|_| program_path.clone(), String::from)
    }
}

pub(crate) fn format_replay_command(case: &str) -> String {
    format!("{} replay {case}", get_program_name())
}
