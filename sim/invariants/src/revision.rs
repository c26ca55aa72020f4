//! The order of revisions, which for text depends on what the text represents.

use std::cmp::Ordering;
use std::mem::discriminant;

use bigdecimal::BigDecimal;
use chrono::DateTime;
use crashpoint_core::value::{Jsonb, Value};
use uuid::fmt::Hyphenated;

use crate::column::read_micros;

/// Compares the revisions `a` and `b`. Returns `None` if their order is ambiguous or undefined.
pub(crate) fn compare_revisions(a: &Value, b: &Value) -> Option<Ordering> {
    let (a, b) = (unwrap_revision(a), unwrap_revision(b));
    match (&a, &b) {
        (Value::Text(a), Value::Text(b)) => compare_texts(a, b),
        (Value::Array(a), Value::Array(b)) => {
            let mut orders = a.iter().zip(&**b).map(|(a, b)| compare_revisions(a, b));
            let first_difference = orders.find(|order| *order != Some(Ordering::Equal));
            first_difference.unwrap_or(Some(a.len().cmp(&b.len())))
        }
        (Value::Jsonb(_), Value::Jsonb(_)) if a != b => compare_by(&a, &b, read_micros),
        _ if discriminant(&a) == discriminant(&b) => Some(a.cmp(&b)),
        _ => compare_by(&a, &b, |value| parse_number(&value.to_string()))
            .or_else(|| compare_by(&a, &b, read_micros)),
    }
}

/// Converts a JSON scalar or array to the matching SQL value.
fn unwrap_revision(revision: &Value) -> Value {
    let revision = revision.unwrap_json();
    if let Value::Jsonb(json) = &revision
        && let Jsonb::Array(items) = &**json
    {
        return Value::Array(items.iter().cloned().map(Value::from).collect());
    }
    revision
}

fn compare_by<T: Copy, K: Ord>(a: T, b: T, get_key: impl Fn(T) -> Option<K>) -> Option<Ordering> {
    Some(get_key(a)?.cmp(&get_key(b)?))
}

fn compare_texts(a: &str, b: &str) -> Option<Ordering> {
    if a == b {
        return Some(Ordering::Equal);
    }
    if let Some(order) = compare_by(a, b, parse_number) {
        // "1.10" is less than "1.9" as a decimal, and greater as a version.
        let can_be_version = |text: &str| text.contains('.') && !text.starts_with('-');
        let is_ambiguous = can_be_version(a)
            && can_be_version(b)
            && compare_digit_runs(a, b).is_some_and(|as_version| as_version != order);
        return (!is_ambiguous).then_some(order);
    }
    let time_order = compare_by(a, b, |text| DateTime::parse_from_rfc3339(text).ok())
        .or_else(|| compare_by(a, b, |text| read_micros(&Value::text(text))));
    if time_order.is_some() || has_trailing_year(a) || has_trailing_year(b) {
        return time_order;
    }
    if a.len() == b.len() && is_identifier(a) && is_identifier(b) {
        return Some(a.cmp(b));
    }
    compare_digit_runs(a, b)
}

/// Parses a decimal number. An exponent is rejected, since "1e3" is also hexadecimal.
fn parse_number(text: &str) -> Option<BigDecimal> {
    let is_decimal = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.'));
    is_decimal.then(|| text.parse().ok())?
}

/// Returns whether `text` is a ULID, a UUID or a hexadecimal counter, which sort as text at a fixed
/// width.
fn is_identifier(text: &str) -> bool {
    let is_ulid = text.len() == 26
        && text.starts_with(|first: char| first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_ulid
        || text.bytes().all(|byte| byte.is_ascii_hexdigit())
        || text.parse::<Hyphenated>().is_ok()
}

/// Splits `text` into alternating runs of digits and of other bytes.
fn split_runs(text: &str) -> impl Iterator<Item = &[u8]> {
    text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
}

/// Returns whether `text` starts like the date 31/01/2024, whose most significant number is not its
/// first.
fn has_trailing_year(text: &str) -> bool {
    let numbers = split_runs(text).filter(|run| run[0].is_ascii_digit());
    matches!(numbers.map(<[u8]>::len).collect::<Vec<_>>()[..], [1..=2, 1..=2, 4, ..] | [1..=2, 4])
}

/// Compares texts that differ only in their numbers, such as "v9" and "v10", number by number.
fn compare_digit_runs(a: &str, b: &str) -> Option<Ordering> {
    if split_runs(a).count() != split_runs(b).count() {
        return None;
    }
    split_runs(a).zip(split_runs(b)).try_fold(Ordering::Equal, |order, (a, b)| {
        if a == b {
            return Some(order);
        }
        let parse_run = |run: &[u8]| str::from_utf8(run).ok()?.parse::<u128>().ok();
        Some(order.then(compare_by(a, b, parse_run)?))
    })
}
