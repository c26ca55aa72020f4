//! The text forms of arrays and records: `{a,"b c",NULL}` and `(a,"b c",)`.

use super::Value;
use super::error::{Result, SqlError};
use crate::unsupported;

/// Parses an array literal into its elements. A null element is `None`.
pub(super) fn parse_array(text: &str) -> Result<Vec<Option<String>>> {
    let malformed = || SqlError::new("22P02", format!("malformed array literal: \"{text}\""));
    if text.trim_ascii_start().starts_with('[') {
        unsupported!("arrays with stated bounds");
    }
    let inner = text
        .trim_ascii()
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
        .ok_or_else(malformed)?;
    let mut items = Vec::new();
    let mut chars = inner.trim_ascii().chars().peekable();
    while chars.peek().is_some() || !items.is_empty() {
        while chars.next_if(char::is_ascii_whitespace).is_some() {}
        let quoted = chars.next_if_eq(&'"').is_some();
        let mut item = String::new();
        while let Some(c) = chars.next_if(|c| *c != if quoted { '"' } else { ',' }) {
            item.push(match c {
                '\\' => chars.next().ok_or_else(malformed)?,
                '{' if !quoted && item.is_empty() => {
                    unsupported!("arrays of more than one dimension")
                }
                '{' | '}' | '"' if !quoted => return Err(malformed()),
                c => c,
            });
        }
        items.push(match item.trim_ascii_end() {
            _ if quoted => chars.next().map(|_| Some(item)).ok_or_else(malformed)?,
            "" => return Err(malformed()),
            unquoted => {
                Some(unquoted.to_owned()).filter(|unquoted| !unquoted.eq_ignore_ascii_case("null"))
            }
        });
        match chars.find(|c| !c.is_ascii_whitespace()) {
            None => break,
            Some(',') => {}
            Some(_) => return Err(malformed()),
        }
    }
    Ok(items)
}

pub(super) fn format_array(items: &[Value]) -> String {
    let item = |item: &Value| match item.to_string() {
        text if !item.is_null()
            && (needs_quotes(&text, "{}") || text.eq_ignore_ascii_case("null")) =>
        {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
        }
        text => text,
    };
    format!("{{{}}}", items.iter().map(item).collect::<Vec<_>>().join(","))
}

pub(super) fn format_record(fields: &[Value]) -> String {
    let field = |field: &Value| match field.to_string() {
        _ if field.is_null() => String::new(),
        text if needs_quotes(&text, "()") => {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\""))
        }
        text => text,
    };
    format!("({})", fields.iter().map(field).collect::<Vec<_>>().join(","))
}

fn needs_quotes(text: &str, brackets: &str) -> bool {
    text.is_empty()
        || text.contains(|c: char| {
            c.is_ascii_whitespace() || ",\"\\".contains(c) || brackets.contains(c)
        })
}
