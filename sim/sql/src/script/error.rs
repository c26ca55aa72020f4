//! The errors of reading and running a script, and the limits that they refer to.

use std::io;

use crashpoint_core::Name;
use crashpoint_core::value::SqlError;

pub(super) const MAX_SCRIPT_BYTES: usize = 16 << 20;
pub(super) const MAX_LINE_BYTES: usize = 1 << 20;
pub(super) const MAX_CONNECTIONS: usize = 100;

#[derive(Debug, thiserror::Error)]
pub(super) enum ScriptError {
    #[error("a script can have {} MiB at most", MAX_SCRIPT_BYTES >> 20)]
    ScriptTooLarge,
    #[error("line {line}: a line can have {} MiB at most", MAX_LINE_BYTES >> 20)]
    LineTooLong { line: usize },
    #[error("line {line}: a script can have {} connections at most", MAX_CONNECTIONS)]
    TooManyConnections { line: usize },
    #[error("there is no statement")]
    Empty,
    #[error("a thread could not be started: {0}")]
    ThreadSpawn(io::Error),
    #[error("line {line}: {error}")]
    Lex { line: usize, error: SqlError },
    #[error("line {line}: {error}")]
    Parse { line: usize, error: ParseError },
    #[error("line {line}: {reason}")]
    Unsupported { line: usize, reason: String },
    #[error(
        "line {line}: connection {name} is still waiting for a lock at line {blocked_line}. End the transaction that holds it first"
    )]
    ConnectionBlocked { line: usize, name: Name, blocked_line: usize },
    #[error(
        "line {line}: the connection name `{name}` is inside a statement. Move it to the end of the statement's last line"
    )]
    MisplacedConnectionName { line: usize, name: String },
    #[error(
        "line {line}: the comment `-- {comment}` could be a connection name or prose, and the results differ. Write `-- @{name}` for a connection, or `/* {comment} */` for prose{}",
        format_other_lines(.other_lines)
    )]
    AmbiguousComment { line: usize, comment: String, name: String, other_lines: Vec<usize> },
}

/// A statement that the parser rejects, with a remedy if a missing semicolon can be the cause.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum ParseError {
    #[error(transparent)]
    Invalid(SqlError),
    #[error("{error}. If the statement continues after line {last_line}, end it with a semicolon")]
    PossiblyTruncated { error: SqlError, last_line: usize },
    #[error(
        "{error}. Lines {first_line} to {last_line} were read as one statement. If they are several, end each with a semicolon"
    )]
    PossiblyMerged { error: SqlError, first_line: usize, last_line: usize },
}

fn format_other_lines(lines: &[usize]) -> String {
    const MAX_LISTED_LINES: usize = 10;
    let lines: Vec<_> = lines.iter().take(MAX_LISTED_LINES).map(usize::to_string).collect();
    match lines.len() {
        0 => String::new(),
        1 => format!(". The same applies to line {}", lines[0]),
        _ => format!(". The same applies to lines {}", lines.join(", ")),
    }
}
