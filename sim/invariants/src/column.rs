//! Normalizes the values of one column, so that SQL values and JSON values compare by type.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bigdecimal::ToPrimitive;
use chrono::{DateTime, SecondsFormat};
use crashpoint_core::value::{Base, Jsonb, Type, Value, parse as parse_value};
use smallvec::SmallVec;
use smol_str::SmolStr;
use uuid::fmt::Hyphenated;

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// A column that is compared across several sources, of which at least one is JSON.
#[derive(Default)]
pub(crate) struct Column {
    /// The SQL types of the column in the sources, except text and JSON.
    types: SmallVec<[Type; 1]>,
    /// A SQL source declares the column as text, so no string is parsed as a time or a UUID.
    is_text: bool,
    /// The first string that represented each JSON number, array or object. Only that string equals
    /// the value, so "5.50" equals 5.5 but two different strings are never equal.
    representations: BTreeMap<Value, SmolStr>,
    /// The column of an array's elements.
    elements: Option<Box<Column>>,
}

impl Column {
    pub fn new(sql_types: impl Iterator<Item = Type>) -> Self {
        let (mut column, mut element_types) = (Self::default(), Vec::new());
        for ty in sql_types {
            match ty.base {
                _ if ty.array => element_types.push(ty.element()),
                Base::Json | Base::Jsonb | Base::Record => {}
                Base::Char | Base::Varchar | Base::Text | Base::Unknown | Base::Enum(_) => {
                    column.is_text = true;
                }
                // These are tried first, since integers and dates convert to them.
                Base::Float8 | Base::Timestamp | Base::Timestamptz => column.types.insert(0, ty),
                _ => column.types.push(ty),
            }
        }
        if !element_types.is_empty() {
            column.elements = Some(Box::new(Self::new(element_types.into_iter())));
        }
        column
    }

    /// Returns the canonical form of `value`, which is the same for equal values of any source. A
    /// value that converts to none of the column's SQL types keeps its own type, and so equals no
    /// value of those types.
    pub fn normalize(&mut self, value: &Value) -> Value {
        let value = value.unwrap_json();
        if let Some(converted) = self.types.iter().find_map(|ty| convert(&value, ty.base)) {
            return converted;
        }
        match (value, &mut self.elements) {
            (Value::Array(items), Some(elements)) => {
                Value::Array(items.iter().map(|item| elements.normalize(item)).collect())
            }
            (Value::Jsonb(json), Some(elements)) => match &*json {
                Jsonb::Array(items) => Value::Array(
                    items.iter().map(|item| elements.normalize(&item.clone().into())).collect(),
                ),
                _ => Value::Jsonb(json),
            },
            (Value::Text(text), _) => self.normalize_text(text),
            (Value::Enum(label), _) => self.normalize_text(label.text.clone()),
            (Value::Bool(boolean), _) => Value::text(if boolean { "true" } else { "false" }),
            (value, _) => value,
        }
    }

    fn normalize_text(&mut self, text: SmolStr) -> Value {
        if let Some(value) = parse_json_literal(&text) {
            let first = self.representations.entry(value.clone()).or_insert_with(|| text.clone());
            return if *first == text { value } else { Value::Text(text) };
        }
        if self.is_text {
            Value::Text(text)
        } else if let Ok(time) = DateTime::parse_from_rfc3339(&text) {
            Value::text(time.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
        } else if text.parse::<Hyphenated>().is_ok() {
            Value::text(text.to_ascii_lowercase())
        } else {
            Value::Text(text)
        }
    }
}

/// Parses a JSON array, a JSON object, or a JSON number without an exponent.
fn parse_json_literal(text: &str) -> Option<Value> {
    let is_decimal = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.'));
    (is_decimal || text.starts_with(['{', '['])).then(|| Value::from_json(text, None))?
}

/// Returns `None` if `value` does not represent a value of type `base`.
fn convert(value: &Value, base: Base) -> Option<Value> {
    let parse = |text: &str, base: Base| parse_value(text, base.one(), &[]).ok();
    match (value, base) {
        (Value::Int(_) | Value::Numeric(_), Base::Float8) => parse(&value.to_string(), base),
        (Value::Int(_) | Value::Numeric(_), _) if base.is_number() => Some(value.clone()),
        (Value::Text(text), _) if base.is_integer() => {
            text.parse().ok().map(Value::Int).or_else(|| parse(text, Base::Numeric))
        }
        (Value::Bool(_), Base::Bool) => Some(value.clone()),
        (_, Base::Timestamp | Base::Timestamptz) => read_micros(value).map(Value::Timestamptz),
        (_, Base::Date) => {
            let micros = read_micros(value).filter(|micros| micros % MICROS_PER_DAY == 0)?;
            Some(Value::Date((micros / MICROS_PER_DAY).try_into().ok()?))
        }
        (Value::Text(text), Base::Bytea) if !text.starts_with("\\x") => {
            Some(Value::Bytes(BASE64_STANDARD.decode(text.as_bytes()).ok()?.into()))
        }
        (Value::Jsonb(json), Base::Bytea) => {
            let Jsonb::Array(items) = &**json else { return None };
            let bytes = items.iter().map(|item| read_integer(item)?.try_into().ok());
            bytes.collect::<Option<Arc<[u8]>>>().map(Value::Bytes)
        }
        (Value::Text(text), _) => parse(text, base),
        _ => None,
    }
}

/// Reads microseconds since 1970 from a date, from ISO 8601 text, which is UTC unless it has an
/// offset, or from serde's form of a `SystemTime`.
pub(crate) fn read_micros(value: &Value) -> Option<i64> {
    match value {
        Value::Timestamp(micros) | Value::Timestamptz(micros) => Some(*micros),
        Value::Date(days) => i64::from(*days).checked_mul(MICROS_PER_DAY),
        Value::Text(text) => Some(parse_value(text, Base::Timestamptz.one(), &[]).ok()?.micros()),
        Value::Jsonb(json) => {
            let Jsonb::Object(members) = &**json else { return None };
            let get_member = |name: &str| read_integer(members.get(&name.into())?);
            let micros = get_member("secs_since_epoch")?.checked_mul(MICROS_PER_SECOND)?;
            micros.checked_add(get_member("nanos_since_epoch")? / 1_000)
        }
        _ => None,
    }
}

fn read_integer(json: &Jsonb) -> Option<i64> {
    match json {
        Jsonb::Number(number) if number.is_integer() => number.to_i64(),
        _ => None,
    }
}
