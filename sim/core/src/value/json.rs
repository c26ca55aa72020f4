//! Conversions between SQL values and JSON, and access to `json` values, which are stored as text.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::error::Result;
use super::jsonb::{Jsonb, deserialize, quote};
use super::{Value, time};

/// Returns the unparsed member `key` of the JSON object `text`.
pub fn get_raw_member<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    deserialize::<BTreeMap<String, &RawValue>>(text).ok()?.get(key).map(|raw| raw.get())
}

/// Returns the unparsed elements of the JSON array `text`.
pub fn get_raw_items(text: &str) -> Option<Vec<&str>> {
    Some(deserialize::<Vec<&RawValue>>(text).ok()?.into_iter().map(RawValue::get).collect())
}

/// Formats `value` as `to_json` does.
pub fn to_json_text(value: &Value) -> String {
    match value {
        Value::Null => "null".to_owned(),
        Value::Bool(boolean) => boolean.to_string(),
        Value::Float(number) if !number.is_finite() => quote(&value.to_string()),
        Value::Int(_) | Value::Numeric(_) | Value::Float(_) | Value::Json(_) | Value::Jsonb(_) => {
            value.to_string()
        }
        Value::Timestamp(at) => quote(&time::format_timestamp(*at, 'T', "")),
        Value::Timestamptz(at) => quote(&time::format_timestamp(*at, 'T', "+00:00")),
        Value::Array(items) => {
            format!("[{}]", items.iter().map(to_json_text).collect::<Vec<_>>().join(","))
        }
        Value::Record(record) => {
            let members = record.names.iter().zip(&record.values);
            let members: Vec<_> = members
                .map(|(name, value)| format!("{}:{}", quote(name), to_json_text(value)))
                .collect();
            format!("{{{}}}", members.join(","))
        }
        other => quote(&other.to_string()),
    }
}

impl Value {
    /// Parses a JSON document, or one member of it, as `unwrap_json` represents it.
    pub fn from_json(document: &str, member: Option<&str>) -> Option<Self> {
        let raw = member.map_or(Some(document), |member| get_raw_member(document, member))?;
        // Rust also parses "007" and "+7", which are not JSON.
        match raw.parse() {
            Ok(integer) if raw.starts_with(|first| matches!(first, '1'..='9')) => {
                Some(Self::Int(integer))
            }
            _ => Some(Self::from(Jsonb::parse(raw).ok()?).unwrap_json()),
        }
    }

    /// Converts a JSON scalar to the matching SQL value, and any other JSON or a record to `jsonb`.
    /// Other values are unchanged.
    pub fn unwrap_json(&self) -> Self {
        match self {
            Self::Jsonb(json) => match &**json {
                Jsonb::Null | Jsonb::String(_) => json.to_text_value(),
                Jsonb::Number(number) => Self::Numeric(number.clone().into()),
                Jsonb::Bool(boolean) => Self::Bool(*boolean),
                Jsonb::Array(_) | Jsonb::Object(_) => self.clone(),
            },
            Self::Json(_) | Self::Record(_) => Jsonb::from_value(self)
                .map_or_else(|_| self.clone(), |json| Self::from(json).unwrap_json()),
            _ => self.clone(),
        }
    }
}

impl Jsonb {
    /// Converts `value` as `to_jsonb` does.
    pub fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Jsonb(json) => Ok((**json).clone()),
            Value::Int(number) => Ok(Self::Number((*number).into())),
            Value::Text(text) => Ok(Self::String(text.to_string())),
            other => Self::parse(&to_json_text(other)),
        }
    }

    /// Converts to text as `->>` does. A JSON null becomes a SQL null.
    pub fn to_text_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::String(text) => Value::text(text),
            other => Value::text(other.to_string()),
        }
    }
}
