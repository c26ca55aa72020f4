//! What the protocols share: how a message becomes text and a row, and how a key becomes a name.

use std::borrow::Cow;

use crashpoint_core::Name;
use crashpoint_core::rows::RowSourceError;
use crashpoint_models::api::is_id;
use serde_json::{Value, json};
use smol_str::SmolStr;

/// A report shows this much of a message, and this many items of a list.
const MAX_SHOWN_BYTES: usize = 120;
const MAX_LISTED_ITEMS: usize = 5;
/// The programs' wall clock at the start of a run, 2030-01-01, in Unix milliseconds.
pub const START_MILLISECONDS: u64 = 1_893_456_000_000;

/// Returns `bytes` as text. Anything other than UTF-8 is written as PostgreSQL writes a `bytea`.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| format!("\\x{}", hex::encode(bytes)).into(), Cow::from)
}

/// Text that is not JSON is a string.
pub fn parse_json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}

/// Returns the start of `text`, for a report.
pub fn shorten_text(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_SHOWN_BYTES);
    format!("{}{}", &text[..end], if end < text.len() { "…" } else { "" })
}

/// Joins the first of `items` for a report, and counts the others.
pub fn join_items(mut items: impl Iterator<Item = String>) -> String {
    let mut listed: Vec<_> = items.by_ref().take(MAX_LISTED_ITEMS).collect();
    listed.extend(
        Some(items.count()).filter(|count| *count > 0).map(|count| format!("and {count} more")),
    );
    listed.join("; ")
}

/// Returns the names of the columns of [`select_fields`].
pub fn name_columns(fields: &[String]) -> Vec<&str> {
    if fields.is_empty() {
        vec!["value"]
    } else {
        fields.iter().map(|field| field.trim_start_matches('/')).collect()
    }
}

/// Returns the `fields` of `value` as a JSON array, or the whole value if there are none. `find_special`
/// is asked for each field that is not a JSON pointer.
pub fn select_fields(
    value: &Value,
    fields: &[String],
    find_special: impl Fn(&str) -> Option<Value>,
) -> Result<Option<SmolStr>, RowSourceError> {
    let select_field = |field: &String| {
        let found = value.pointer(field).cloned().or_else(|| find_special(field));
        found.ok_or_else(|| RowSourceError::MissingField {
            json: value.to_string(),
            field: field.into(),
        })
    };
    let row = if fields.is_empty() {
        json!([value])
    } else {
        fields.iter().map(select_field).collect::<Result<_, _>>()?
    };
    Ok(Some(row.to_string().into()))
}

/// Returns `key` as the object of a point. In each part between `:`, `.` and `/`, the first word that is
/// an id is replaced by `*`, with all that follows it.
pub fn name_key(key: &[u8]) -> Name {
    let (mut name, mut is_masked) = (String::new(), false);
    for word in String::from_utf8_lossy(key).split_inclusive([':', '.', '/', '-', '_']) {
        let text = word.strip_suffix([':', '.', '/', '-', '_']).unwrap_or(word);
        if !is_masked {
            is_masked = is_id(text) || !text.chars().all(|character| character.is_ascii_graphic());
            name += if is_masked { "*" } else { word };
        }
        if is_masked && word.ends_with([':', '.', '/']) {
            (name, is_masked) = (name + &word[text.len()..], false);
        }
    }
    Name::new(if name.is_empty() { "*" } else { &name })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_no_part_of_a_name() {
        for (key, expected) in [
            ("celery", "celery"),
            ("celery-task-meta-3f2a77c0-beef-4d", "celery-task-meta-*"),
            ("rq:job:17:dependents", "rq:job:*:dependents"),
            ("_kombu.binding.v2", "_kombu.binding.v2"),
            ("a b#2", "*"),
            ("", "*"),
        ] {
            assert_eq!(name_key(key.as_bytes()).as_str(), expected);
        }
    }
}
