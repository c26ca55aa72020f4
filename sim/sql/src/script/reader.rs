//! Splits a script into statements. A statement ends at a semicolon, or at the end of a line that
//! holds all of it.

use crashpoint_core::value::error::SqlError;

use super::error::{ParseError, ScriptError};
use crate::parse::lexer::{Lexeme, LexemeKind, LineError, Origin, lex_script};
use crate::parse::{Definition, ParsedStatement, SearchPath, TokenizedStatement};

/// A line that ends with one of these continues, even if the parser accepts it alone.
const CONTINUING_WORDS: [&str; 10] =
    ["SELECT", "AS", "FOR", "GRANT", "REVOKE", "INSTEAD", "ALSO", "UNION", "ALL", ","];
/// These cannot continue a statement that is already complete.
const STARTING_WORDS: [&str; 5] = ["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE"];

pub(super) struct ScriptStatement<'a> {
    /// The line on which it starts.
    pub line: usize,
    /// Its text on one line, without comments.
    pub sql: String,
    pub has_semicolon: bool,
    /// The `--` comment at the end of its last line.
    pub trailing_comment: Option<Comment<'a>>,
    /// The `--` comments on its other lines.
    pub inner_comments: Vec<Comment<'a>>,
    /// Why the parser refuses it. No statement after it is read.
    pub parse_error: Option<ParseError>,
}

#[derive(Clone, Copy)]
pub(super) struct Comment<'a> {
    pub line: usize,
    /// Without the dashes and the surrounding whitespace.
    pub text: &'a str,
}

pub(super) fn read_statements(script: &str) -> Result<Vec<ScriptStatement<'_>>, ScriptError> {
    let lexemes = lex_script(script, Origin::File)
        .map_err(|LineError { line, error }| ScriptError::Lex { line, error })?;
    let (comments, code): (Vec<_>, Vec<_>) =
        lexemes.into_iter().partition(|lexeme| lexeme.kind == LexemeKind::LineComment);
    let reader = Reader { script, comments };
    let mut statements = Vec::new();
    for part in code.split_inclusive(|lexeme| lexeme.kind == LexemeKind::Terminator) {
        let terminator = part.last().filter(|last| last.kind == LexemeKind::Terminator);
        let mut rest = &part[..part.len() - usize::from(terminator.is_some())];
        while !rest.is_empty() {
            let lexemes;
            (lexemes, rest) = rest.split_at(reader.measure_statement(rest, terminator.is_some()));
            let mut statement =
                reader.build_statement(lexemes, terminator.filter(|_| rest.is_empty()));
            statement.parse_error = reader.find_parse_error(lexemes, !rest.is_empty());
            let is_rejected = statement.parse_error.is_some();
            statements.push(statement);
            if is_rejected {
                return Ok(statements);
            }
        }
    }
    Ok(statements)
}

struct Reader<'a> {
    script: &'a str,
    /// In the order of their lines.
    comments: Vec<Lexeme>,
}

impl<'a> Reader<'a> {
    /// The number of lexemes in the first statement of `code`, which extends to the next semicolon
    /// if `is_terminated`, and otherwise to the end of the script.
    fn measure_statement(&self, code: &[Lexeme], is_terminated: bool) -> usize {
        let mut lines = code.chunk_by(|left, right| left.end_line == right.line || left.depth > 0);
        let (Some(first), Some(second)) = (lines.next(), lines.next()) else { return code.len() };
        let has_starting_word = |line: &[Lexeme]| self.is_one_of(&line[0], &STARTING_WORDS);
        let mut later_lines = [second].into_iter().chain(lines);
        let is_one_line = if self.is_complete(first)
            && (has_starting_word(second) || self.is_complete(second))
        {
            // A line such as `SET search_path = ''` can also be a clause of `CREATE FUNCTION`.
            let is_clause = is_terminated
                && self.is_one_of(&first[0], &["CREATE", "ALTER"])
                && self.is_one_of(&second[0], &["SET", "DROP"])
                && !later_lines.any(has_starting_word)
                && self.parse(code).is_ok();
            !is_clause
        } else if is_terminated {
            false
        } else {
            // The parser skips the tail of some statements, which must not hide the next lines.
            match self.parse(code) {
                Ok(
                    ParsedStatement::Data(_) | ParsedStatement::Definition(Definition::Other(_)),
                ) => false,
                Ok(_) => self.find_unsupported_error(first).is_none(),
                Err(_) => true,
            }
        };
        if is_one_line { first.len() } else { code.len() }
    }

    fn is_complete(&self, line: &[Lexeme]) -> bool {
        let is_reset = self.is_one_of(&line[0], &["RESET"]);
        (is_reset || !self.is_one_of(&line[line.len() - 1], &CONTINUING_WORDS))
            && self.find_unsupported_error(line).is_none()
    }

    fn is_one_of(&self, lexeme: &Lexeme, words: &[&str]) -> bool {
        words.iter().any(|word| self.script[lexeme.range.clone()].eq_ignore_ascii_case(word))
    }

    fn parse(&self, code: &[Lexeme]) -> Result<ParsedStatement, SqlError> {
        TokenizedStatement::new(self.script, code)?.parse(SearchPath::default())
    }

    fn find_unsupported_error(&self, code: &[Lexeme]) -> Option<SqlError> {
        self.parse(code).err().filter(SqlError::is_unsupported)
    }

    /// Adds a remedy if a missing semicolon can be the cause. With `is_followed`, more code follows
    /// `code` before the next semicolon.
    fn find_parse_error(&self, code: &[Lexeme], is_followed: bool) -> Option<ParseError> {
        let error = self.find_unsupported_error(code)?;
        let (first_line, last_line) = (code[0].line, code[code.len() - 1].end_line);
        Some(if is_followed {
            ParseError::PossiblyTruncated { error, last_line }
        } else if first_line < last_line {
            ParseError::PossiblyMerged { error, first_line, last_line }
        } else {
            ParseError::Invalid(error)
        })
    }

    fn build_statement(&self, code: &[Lexeme], terminator: Option<&Lexeme>) -> ScriptStatement<'a> {
        let mut sql = self.script[code[0].range.clone()].to_owned();
        for pair in code.windows(2) {
            let gap = &self.script[pair[0].range.end..pair[1].range.start];
            sql += if pair[0].end_line == pair[1].line { gap } else { " " };
            sql += &self.script[pair[1].range.clone()];
        }
        let (line, code_end) = (code[0].line, code[code.len() - 1].end_line);
        let last_line = terminator.map_or(code_end, |terminator| terminator.line);
        let start = self.comments.partition_point(|comment| comment.line < line);
        let comments =
            self.comments[start..].iter().take_while(|comment| comment.line <= last_line);
        let mut inner_comments: Vec<_> = comments
            .map(|Lexeme { line, range, .. }| Comment {
                line: *line,
                text: self.script[range.start + 2..range.end]
                    .trim_matches(|c: char| c.is_whitespace() || c.is_control()),
            })
            .collect();
        ScriptStatement {
            line,
            sql,
            has_semicolon: terminator.is_some(),
            trailing_comment: inner_comments
                .pop_if(|comment| [code_end, last_line].contains(&comment.line)),
            inner_comments,
            parse_error: None,
        }
    }
}
