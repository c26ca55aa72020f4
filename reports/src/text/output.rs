//! What the programs of a run printed.

use super::writer::{TextWriter, sanitize_text};
use crate::event::OutputLine;
use crate::run::Run;

/// How many of each replica's last lines the summary of a failure shows.
const MAX_TAIL_LINES: usize = 5;

/// Renders every line that the programs of `run` printed, with the simulated time.
pub fn render_output(run: &Run) -> String {
    let mut writer = TextWriter::default();
    writer.write_blank_line();
    writer.write_line(if run.output.is_empty() {
        "No program printed anything."
    } else {
        "The programs' output:"
    });
    write_lines(&mut writer, run.output.iter());
    writer.0
}

/// Writes the last lines of each replica, if there are any.
pub(super) fn write_output_tails(writer: &mut TextWriter, run: &Run) {
    let mut tail = Vec::<&OutputLine>::new();
    for line in run.output.iter().rev() {
        if tail.iter().filter(|later| later.node == line.node).count() < MAX_TAIL_LINES {
            tail.insert(0, line);
        }
    }
    if !tail.is_empty() {
        writer.write_line("Each program's last output (`replay --output` shows all of it):");
        write_lines(writer, tail.into_iter());
        writer.write_blank_line();
    }
}

fn write_lines<'a>(writer: &mut TextWriter, lines: impl Iterator<Item = &'a OutputLine> + Clone) {
    let width = lines.clone().map(|line| line.node.len()).max().unwrap_or(0);
    for OutputLine { at_us, node, text } in lines {
        let seconds = *at_us as f64 / 1e6;
        writer.write_line(format!(
            "{seconds:>12.4}s  {:<width$}  {}",
            sanitize_text(node),
            sanitize_text(text)
        ));
    }
}
