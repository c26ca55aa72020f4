//! Finds the statement boundaries of a script, without tokenizing the statements.

use std::ops::Range;

use crashpoint_core::value::error::SqlError;

/// psql commands that change no result. `pg_dump` writes the first two.
const IGNORED_PSQL_COMMANDS: [&str; 16] = [
    "\\restrict",
    "\\unrestrict",
    "\\echo",
    "\\qecho",
    "\\warn",
    "\\timing",
    "\\pset",
    "\\x",
    "\\a",
    "\\t",
    "\\set ON_ERROR_STOP",
    "\\set VERBOSITY",
    "\\set ECHO",
    "\\set QUIET",
    "\\encoding UTF8",
    "\\encoding UTF-8",
];

/// Where SQL text comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A client sends it to the server as it is.
    Client,
    /// psql would read it, so it can contain backslash commands and `COPY` data.
    File,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LexemeKind {
    /// A word, a symbol, or quoted text.
    Code,
    /// A semicolon that ends a statement.
    Terminator,
    LineComment,
}

/// A part of a script other than whitespace, a block comment or a psql command.
pub(crate) struct Lexeme {
    pub kind: LexemeKind,
    pub range: Range<usize>,
    /// The lines on which it starts and ends, from 1.
    pub line: usize,
    pub end_line: usize,
    /// The number of characters before it on its line.
    pub column: usize,
    /// The number of parentheses and `BEGIN ATOMIC` bodies that are open after it.
    pub depth: usize,
}

/// An error with the line of the script that it is about.
pub(crate) struct LineError {
    pub line: usize,
    pub error: SqlError,
}

pub(crate) fn lex_script(script: &str, origin: Origin) -> Result<Vec<Lexeme>, LineError> {
    let mut lexemes = Vec::new();
    let (mut offset, mut line, mut column) = (0, 1, 0);
    let mut statement = StatementState::default();
    while let Some(first) = script[offset..].chars().next() {
        let rest = &script[offset..];
        let fail = |error| LineError { line, error };
        let line_length = || rest.find(['\n', '\r']).unwrap_or(rest.len());
        let (kind, length) = match first {
            _ if first.is_whitespace() || first == '\u{feff}' => (None, first.len_utf8()),
            '-' if rest.starts_with("--") => (Some(LexemeKind::LineComment), line_length()),
            '/' if rest.starts_with("/*") => (None, measure_block_comment(rest).map_err(fail)?),
            '\\' if origin == Origin::File => {
                check_psql_command(&rest[..line_length()]).map_err(fail)?;
                (None, line_length())
            }
            ';' if !statement.is_in_body() => (Some(LexemeKind::Terminator), 1),
            _ => (Some(LexemeKind::Code), measure_code(rest, first).map_err(fail)?),
        };
        let text = &rest[..length];
        match kind {
            Some(LexemeKind::Terminator) => statement = StatementState::default(),
            Some(LexemeKind::Code) => {
                let is_first = statement.previous.is_empty();
                if origin == Origin::File && is_first && text.eq_ignore_ascii_case("copy") {
                    return Err(fail(SqlError::unsupported(
                        "COPY. Write the rows as INSERT statements, or run pg_dump with --inserts or --schema-only",
                    )));
                }
                statement.advance(text);
            }
            _ => {}
        }
        let (start_line, start_column) = (line, column);
        for (index, character) in text.char_indices() {
            let ends_line =
                character == '\n' || character == '\r' && !rest[index + 1..].starts_with('\n');
            (line, column) = if ends_line { (line + 1, 0) } else { (line, column + 1) };
        }
        lexemes.extend(kind.map(|kind| Lexeme {
            kind,
            range: offset..offset + length,
            line: start_line,
            end_line: line,
            column: start_column,
            depth: statement.parenthesis_depth + statement.body_depth,
        }));
        offset += length;
    }
    Ok(lexemes)
}

/// The code of each statement, without the comments around it. Empty statements are omitted.
pub(crate) fn split_at_terminators(lexemes: &[Lexeme]) -> impl Iterator<Item = &[Lexeme]> {
    lexemes.split(|lexeme| lexeme.kind == LexemeKind::Terminator).filter_map(|statement| {
        let is_code = |lexeme: &Lexeme| lexeme.kind == LexemeKind::Code;
        Some(
            &statement
                [statement.iter().position(is_code)?..=statement.iter().rposition(is_code)?],
        )
    })
}

#[derive(Default)]
struct StatementState<'a> {
    /// The text of the last lexeme of code.
    previous: &'a str,
    parenthesis_depth: usize,
    /// Counts `BEGIN ATOMIC` and each `CASE` inside it, which are all closed by `END`.
    body_depth: usize,
    is_rule: bool,
}

impl<'a> StatementState<'a> {
    /// Whether a semicolon here separates the nested statements of a function or a rule.
    fn is_in_body(&self) -> bool {
        self.body_depth > 0 || self.is_rule && self.parenthesis_depth > 0
    }

    fn advance(&mut self, text: &'a str) {
        let is = |keyword: &str| text.eq_ignore_ascii_case(keyword);
        if is("(") {
            self.parenthesis_depth += 1;
        } else if is(")") {
            self.parenthesis_depth = self.parenthesis_depth.saturating_sub(1);
        } else if is("atomic") && self.previous.eq_ignore_ascii_case("begin")
            || is("case") && self.body_depth > 0
        {
            self.body_depth += 1;
        } else if is("end") {
            self.body_depth = self.body_depth.saturating_sub(1);
        }
        self.is_rule |= is("rule")
            && ["create", "replace"].iter().any(|word| self.previous.eq_ignore_ascii_case(word));
        self.previous = text;
    }
}

fn check_psql_command(line: &str) -> Result<(), SqlError> {
    let matches = |command: &&str| {
        let mut words = line.split_whitespace();
        command
            .split(' ')
            .all(|expected| words.next().is_some_and(|word| word.eq_ignore_ascii_case(expected)))
    };
    if IGNORED_PSQL_COMMANDS.iter().any(matches) {
        return Ok(());
    }
    let name = line.split_whitespace().next().unwrap_or(line);
    Err(SqlError::unsupported(format_args!(
        "the psql command `{name}`. Remove it, or replace it with SQL"
    )))
}

fn report_unclosed(opening: &str) -> SqlError {
    SqlError::unsupported_with_message(format!(
        "the SQL cannot be read: the {opening} on this line is never closed"
    ))
}

/// Block comments nest.
fn measure_block_comment(text: &str) -> Result<usize, SqlError> {
    let (mut length, mut depth) = (2, 1);
    while depth > 0 {
        match text.as_bytes().get(length..length + 2).ok_or_else(|| report_unclosed("/*"))? {
            b"/*" => (length, depth) = (length + 2, depth + 1),
            b"*/" => (length, depth) = (length + 2, depth - 1),
            _ => length += 1,
        }
    }
    Ok(length)
}

/// The length in bytes of the word, quoted text or symbol that starts `text` with `first`.
fn measure_code(text: &str, first: char) -> Result<usize, SqlError> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    match first {
        '\'' | '"' => measure_quoted(text, false),
        'e' | 'E' if text[1..].starts_with('\'') => Ok(1 + measure_quoted(&text[1..], true)?),
        '$' => {
            let after_tag = text[1..].trim_start_matches(is_word);
            if !after_tag.starts_with('$') || text[1..].starts_with(|c: char| c.is_ascii_digit()) {
                return Ok(1);
            }
            let (delimiter, body) = text.split_at(text.len() - after_tag.len() + 1);
            let body_length = body.find(delimiter).ok_or_else(|| report_unclosed(delimiter))?;
            Ok(body_length + 2 * delimiter.len())
        }
        _ if is_word(first) => Ok(text.find(|c| !is_word(c) && c != '$').unwrap_or(text.len())),
        _ => Ok(first.len_utf8()),
    }
}

fn measure_quoted(text: &str, has_backslash_escapes: bool) -> Result<usize, SqlError> {
    let (bytes, mut length) = (text.as_bytes(), 1);
    loop {
        match bytes.get(length) {
            None => return Err(report_unclosed(&text[..1])),
            Some(b'\\') if has_backslash_escapes => length += 2,
            Some(byte) if *byte != bytes[0] => length += 1,
            Some(byte) if bytes.get(length + 1) == Some(byte) => length += 2,
            Some(_) => return Ok(length + 1),
        }
    }
}
