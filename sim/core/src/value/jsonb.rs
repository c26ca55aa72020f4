//! The `jsonb` document type, with exact numbers and PostgreSQL's key order.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;

use bigdecimal::BigDecimal;
use serde_json::value::RawValue;

use super::decimal;
use super::error::{Result, SqlError};
use crate::{fail, unsupported};

const MAX_NESTING_DEPTH: usize = 128;

/// A `jsonb` document. The variants are in PostgreSQL's sort order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Jsonb {
    /// The JSON null.
    Null,
    /// A string.
    String(String),
    /// A number, stored exactly.
    Number(BigDecimal),
    /// A boolean.
    Bool(bool),
    /// An array.
    Array(Vec<Jsonb>),
    /// An object.
    Object(BTreeMap<Key, Jsonb>),
}

/// An object key, with its length first so that shorter keys sort first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(usize, pub String);

impl From<&str> for Key {
    fn from(key: &str) -> Self {
        Self(key.len(), key.to_owned())
    }
}

pub(super) fn deserialize<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|_| SqlError::new("22P02", "invalid input syntax for type json"))
}

pub(super) fn validate(text: &str) -> Result<()> {
    deserialize::<&RawValue>(text).map(drop)
}

/// Formats `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl Jsonb {
    /// Estimates the number of bytes that the document occupies.
    pub fn estimate_size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::String(text) => text.len(),
                Self::Array(items) => items.iter().map(Self::estimate_size).sum(),
                Self::Object(members) => {
                    members.iter().map(|(key, value)| key.0 + value.estimate_size()).sum()
                }
                Self::Null | Self::Number(_) | Self::Bool(_) => 0,
            }
    }

    /// Returns the name that `jsonb_typeof` reports.
    pub fn type_name(&self) -> &'static str {
        ["null", "string", "number", "boolean", "array", "object"][self.rank()]
    }

    fn rank(&self) -> usize {
        match self {
            Self::Null => 0,
            Self::String(_) => 1,
            Self::Number(_) => 2,
            Self::Bool(_) => 3,
            Self::Array(_) => 4,
            Self::Object(_) => 5,
        }
    }

    /// Parses the JSON document `text`.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_raw(deserialize(text)?, 0)
    }

    fn from_raw(raw: &RawValue, depth: usize) -> Result<Self> {
        if depth > MAX_NESTING_DEPTH {
            unsupported!("JSON nested more than {MAX_NESTING_DEPTH} deep");
        }
        let text = raw.get();
        Ok(match text.as_bytes()[0] {
            b'n' => Self::Null,
            b't' | b'f' => Self::Bool(text == "true"),
            b'"' => match deserialize::<String>(text)? {
                text if text.contains('\0') => {
                    fail!("22P05", "unsupported Unicode escape sequence")
                }
                text => Self::String(text),
            },
            b'[' => {
                let items = deserialize::<Vec<&RawValue>>(text)?.into_iter();
                Self::Array(
                    items.map(|item| Self::from_raw(item, depth + 1)).collect::<Result<_>>()?,
                )
            }
            b'{' => {
                let members = deserialize::<BTreeMap<String, &RawValue>>(text)?.into_iter();
                let member = |(key, raw): (String, _)| {
                    Ok((Key::from(&*key), Self::from_raw(raw, depth + 1)?))
                };
                Self::Object(members.map(member).collect::<Result<_>>()?)
            }
            _ => Self::Number(decimal::parse(text)?.expect("JSON's numbers are numerics")),
        })
    }
}

impl Ord for Jsonb {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::String(a), Self::String(b)) => a.cmp(b),
            (Self::Number(a), Self::Number(b)) => a.cmp(b),
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Array(a), Self::Array(b)) => a.len().cmp(&b.len()).then_with(|| a.cmp(b)),
            (Self::Object(a), Self::Object(b)) => {
                let by_text = |(key, value): (&Key, &Self)| (key.1.clone(), value.clone());
                a.len().cmp(&b.len()).then_with(|| a.iter().map(by_text).cmp(b.iter().map(by_text)))
            }
            _ => self.rank().cmp(&other.rank()),
        }
    }
}

impl PartialOrd for Jsonb {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Jsonb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::String(text) => f.write_str(&quote(text)),
            Self::Number(number) => f.write_str(&number.to_plain_string()),
            Self::Bool(boolean) => write!(f, "{boolean}"),
            Self::Array(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Object(members) => {
                let members: Vec<_> = members
                    .iter()
                    .map(|(key, value)| format!("{}: {value}", quote(&key.1)))
                    .collect();
                write!(f, "{{{}}}", members.join(", "))
            }
        }
    }
}
