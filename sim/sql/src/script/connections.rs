//! Decides which trailing comments of a script name a connection, and which are prose.

use std::collections::{BTreeMap, BTreeSet};

use super::error::ScriptError;
use super::reader::{Comment, ScriptStatement};

const DEFAULT_CONNECTION: &str = "main";

pub(super) struct Assignment<'a> {
    /// The connection of each statement.
    pub connections: Vec<&'a str>,
    /// The same with each ambiguous comment read the other way, and the error to report if that
    /// changes a result.
    pub alternative: Option<(Vec<&'a str>, ScriptError)>,
}

/// The first word of a comment.
struct Label<'a> {
    word: &'a str,
    /// `word` in lower case, because names are case-insensitive.
    key: String,
    form: Form,
    comment: Comment<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// `-- @alice`
    Explicit,
    /// `-- alice`
    Word,
    /// `-- alice, who must wait`
    WordAndRemark,
    /// `-- undo it`
    Phrase,
}

pub(super) fn assign_connections<'a>(
    statements: &[ScriptStatement<'a>],
) -> Result<Assignment<'a>, ScriptError> {
    let labels: Vec<_> =
        statements.iter().map(|statement| parse_label(statement.trailing_comment?)).collect();
    let names = collect_names(statements, &labels);
    let (mut connections, mut alternatives) = (Vec::new(), Vec::new());
    let mut ambiguous = Vec::new();
    for (statement, label) in statements.iter().zip(&labels) {
        let mut readings = [DEFAULT_CONNECTION; 2];
        match label {
            Some(label) if label.form != Form::Phrase && names.contains(&label.key) => {
                readings = [label.word; 2];
            }
            Some(label)
                if label.form != Form::Phrase
                    || could_start_with_name(statement, label, &names) =>
            {
                // The likelier reading is a name only in a script that uses names.
                readings[usize::from(names.is_empty())] = label.word;
                ambiguous.push(label);
            }
            _ => reject_inner_name(statement, &names)?,
        }
        connections.push(readings[0]);
        alternatives.push(readings[1]);
    }
    let alternative = (!ambiguous.is_empty()).then(|| (alternatives, report_ambiguity(&ambiguous)));
    Ok(Assignment { connections, alternative })
}

fn parse_label(comment: Comment<'_>) -> Option<Label<'_>> {
    let explicit = comment.text.strip_prefix('@');
    let text = explicit.unwrap_or(comment.text);
    let word =
        text.split(|c: char| c.is_whitespace() || c.is_control() || c == ',' || c == ':').next()?;
    let word = word.trim_end_matches('.');
    let form = match text[word.len()..].trim_start().chars().next() {
        _ if !word.contains(char::is_alphanumeric) => return None,
        _ if explicit.is_some() => Form::Explicit,
        None => Form::Word,
        Some(',' | ':' | '.') => Form::WordAndRemark,
        Some(_) => Form::Phrase,
    };
    Some(Label { word, key: word.to_lowercase(), form, comment })
}

/// The keys of the labels that are certainly connection names.
fn collect_names(
    statements: &[ScriptStatement<'_>],
    labels: &[Option<Label<'_>>],
) -> BTreeSet<String> {
    let labelled = statements.iter().zip(labels).filter_map(|(statement, label)| {
        Some((statement, label.as_ref().filter(|label| label.form != Form::Phrase)?))
    });
    let mut lines = BTreeMap::<&str, BTreeSet<usize>>::new();
    for (_, label) in labelled.clone() {
        lines.entry(&label.key).or_default().insert(label.comment.line);
    }
    // The last statement of an ordinary SQL file can omit its semicolon too.
    let is_line_format =
        statements.len() == 1 || statements.iter().rev().skip(1).any(|other| !other.has_semicolon);
    let names = labelled.filter(|(statement, label)| {
        let is_repeated = lines[&*label.key].len() > 1;
        let is_line = is_line_format && !statement.has_semicolon;
        let is_transaction_end = starts_with(statement, &["commit", "rollback", "end", "abort"]);
        label.form == Form::Explicit
            || label.key == DEFAULT_CONNECTION
            || is_short_name(label.word)
            || is_repeated && starts_with(statement, &["begin", "start"])
            || label.form == Form::Word && is_line && !is_transaction_end
    });
    names.map(|(_, label)| label.key.clone()).collect()
}

/// Whether a phrase such as `-- b waits` can be a name followed by a remark.
fn could_start_with_name(
    statement: &ScriptStatement<'_>,
    label: &Label<'_>,
    names: &BTreeSet<String>,
) -> bool {
    // In an ordinary SQL file, a single letter is the article of a phrase such as `-- a second job`.
    names.contains(&label.key)
        || is_short_name(label.word) && (label.word.len() > 1 || !statement.has_semicolon)
}

/// One letter, optionally followed by digits, such as `a` or `T1`.
fn is_short_name(word: &str) -> bool {
    let digits = word.strip_prefix(|c: char| c.is_ascii_alphabetic());
    digits.is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))
}

fn starts_with(statement: &ScriptStatement<'_>, keywords: &[&str]) -> bool {
    let first = statement.sql.split_whitespace().next().unwrap_or_default();
    keywords.iter().any(|keyword| first.eq_ignore_ascii_case(keyword))
}

fn reject_inner_name(
    statement: &ScriptStatement<'_>,
    names: &BTreeSet<String>,
) -> Result<(), ScriptError> {
    let mut labels = statement.inner_comments.iter().copied().filter_map(parse_label);
    let is_name = |label: &Label<'_>| {
        label.form == Form::Explicit || label.form == Form::Word && names.contains(&label.key)
    };
    labels.find(is_name).map_or(Ok(()), |Label { word, comment, .. }| {
        Err(ScriptError::MisplacedConnectionName { line: comment.line, name: word.to_owned() })
    })
}

fn report_ambiguity(labels: &[&Label<'_>]) -> ScriptError {
    let Label { word, comment: Comment { line, text }, .. } = labels[0];
    let mut other_lines: Vec<_> = labels.iter().map(|label| label.comment.line).collect();
    other_lines.dedup();
    other_lines.remove(0);
    ScriptError::AmbiguousComment {
        line: *line,
        comment: text.to_string(),
        name: word.to_string(),
        other_lines,
    }
}
