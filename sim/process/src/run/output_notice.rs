//! Explains the output of programs after a jump has expired their sessions.

use crashpoint_engine::{IdleReport, Interruption};
use crashpoint_reports::OutputLine;

/// Clients log errors when a jump expires their sessions. Removes those lines from `output` if the run
/// changed nothing afterwards, and otherwise marks where they start.
pub fn explain_interruption(output: &mut Vec<OutputLine>, idle: &IdleReport) {
    let Some(Interruption { start, .. }) = idle.interruption else { return };
    let index = output.partition_point(|line| line.at_us <= start.0);
    if idle.last_change_at <= start {
        return output.truncate(index);
    }
    let text = "[From here on, jumps of the clock can time out the clients of brokers.]".to_owned();
    output.insert(index, OutputLine { at_us: start.0, node: "crashpoint".to_owned(), text });
}
