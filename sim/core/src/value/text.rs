//! Parses and formats values in PostgreSQL's text format.

use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

use super::error::{Result, SqlError};
use super::{
    Base, EnumType, Interval, Jsonb, Type, TypeModifier, Value, XidSnapshot, array, decimal, jsonb,
    numeric, time,
};
use crate::{fail, unsupported};

/// Parses `text` as a literal of type `ty`, without applying the type modifier.
pub fn parse(text: &str, ty: Type, enums: &[EnumType]) -> Result<Value> {
    if ty.array {
        let item = |item: Option<String>| {
            item.map_or(Ok(Value::Null), |item| parse(&item, ty.element(), enums))
        };
        return array::parse_array(text)?
            .into_iter()
            .map(item)
            .collect::<Result<_>>()
            .map(Value::Array);
    }
    let invalid =
        || SqlError::new("22P02", format!("invalid input syntax for type {ty}: \"{text}\""));
    let word = text.trim_ascii();
    Ok(match ty.base {
        Base::Unknown | Base::Text | Base::Varchar | Base::Void => Value::text(text),
        Base::Char => Value::text(text.trim_end_matches(' ')),
        Base::Bool => Value::Bool(parse_boolean(word).ok_or_else(invalid)?),
        Base::Int2 | Base::Int4 | Base::Int8 => match word.parse::<i64>() {
            Ok(number) => numeric::build_integer(number, ty.base)?,
            Err(error) => match error.kind() {
                std::num::IntErrorKind::PosOverflow | std::num::IntErrorKind::NegOverflow => {
                    fail!("22003", "value \"{text}\" is out of range for type {ty}")
                }
                _ => return Err(invalid()),
            },
        },
        Base::Xid8 => match word.parse() {
            Ok(xid) if xid >= 0 && (xid == 0 || !word.starts_with('0')) => Value::Int(xid),
            _ => unsupported!("the xid8 \"{text}\""),
        },
        Base::Numeric => numeric::build_numeric(decimal::parse(word)?.ok_or_else(invalid)?)?,
        Base::Float8 => match word.parse::<f64>().map_err(|_| invalid())? {
            number if number.is_infinite() && word.contains(|c: char| c.is_ascii_digit()) => {
                fail!("22003", "\"{text}\" is out of range for type {ty}")
            }
            number => Value::Float(number),
        },
        Base::Date => Value::Date(time::to_date(time::parse(word, false)?)),
        Base::Timestamp => Value::Timestamp(time::parse(word, false)?),
        Base::Timestamptz => Value::Timestamptz(time::parse(word, true)?),
        Base::Interval => Value::Interval(Interval::parse(word)?),
        Base::Uuid => Value::Uuid(parse_uuid(text).ok_or_else(invalid)?),
        Base::Bytea => Value::Bytes(parse_bytea(text)?.into()),
        Base::Json => jsonb::validate(text).map(|()| Value::Json(text.into()))?,
        Base::Jsonb => Jsonb::parse(text)?.into(),
        Base::Snapshot => Value::Snapshot(Arc::new(parse_snapshot(word).ok_or_else(invalid)?)),
        Base::Enum(index) => {
            let label = enums[usize::from(index)].labels.iter().find(|label| label.text == text);
            Value::Enum(Arc::clone(label.ok_or_else(invalid)?))
        }
        Base::Record | Base::Any | Base::Element => unsupported!("a literal of type {ty}"),
    })
}

fn parse_boolean(word: &str) -> Option<bool> {
    let word = word.to_ascii_lowercase();
    let is_prefix_of =
        |keyword: &str| !word.is_empty() && word != "o" && keyword.starts_with(&word);
    let matches_any = |words: [&str; 4]| words.into_iter().any(is_prefix_of);
    matches_any(["true", "yes", "on", "1"])
        .then_some(true)
        .or(matches_any(["false", "no", "off", "0"]).then_some(false))
}

/// A hyphen may follow any group of four digits.
fn parse_uuid(text: &str) -> Option<Uuid> {
    let bare = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let grouped = bare.split('-').all(|group| !group.is_empty() && group.len() % 4 == 0);
    Some(bare.replace('-', "")).filter(|digits| grouped && digits.len() == 32)?.parse().ok()
}

fn parse_bytea(text: &str) -> Result<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        let digits: String = digits.split_ascii_whitespace().collect();
        return hex::decode(digits).map_err(|_| SqlError::new("22023", "invalid hexadecimal data"));
    }
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    loop {
        let (byte, tail) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', tail @ ..] => (b'\\', tail),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', tail @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), tail)
            }
            [b'\\', ..] => fail!("22P02", "invalid input syntax for type bytea"),
            [byte, tail @ ..] => (*byte, tail),
        };
        bytes.push(byte);
        rest = tail;
    }
}

fn parse_snapshot(text: &str) -> Option<XidSnapshot> {
    let (xmin, rest) = text.split_once(':')?;
    let (xmax, running) = rest.split_once(':')?;
    let mut running: Vec<i64> =
        running.split_terminator(',').map(|x| x.parse().ok()).collect::<Option<_>>()?;
    running.dedup();
    let (xmin, xmax) = (xmin.parse().ok()?, xmax.parse().ok()?);
    let valid = 0 < xmin
        && xmin <= xmax
        && running.is_sorted()
        && running.iter().all(|x| (xmin..xmax).contains(x));
    valid.then_some(XidSnapshot { xmin, xmax, running })
}

impl Value {
    /// Returns the text that a client receives for a column of type `ty`, or `None` for null.
    pub fn to_output_text(&self, ty: Type) -> Option<String> {
        match (self, ty.modifier) {
            (Self::Null, _) => None,
            (Self::Text(text), TypeModifier::Length(width)) if ty.base == Base::Char => {
                Some(format!("{:1$}", text.as_str(), width as usize))
            }
            _ => Some(self.to_string()),
        }
    }

    /// Formats the value as a SQL literal.
    pub fn literal(&self) -> String {
        match self {
            Self::Null | Self::Int(_) | Self::Numeric(_) | Self::Float(_) => self.to_string(),
            Self::Bool(boolean) => boolean.to_string(),
            other => format!("'{}'", other.to_string().replace('\'', "''")),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(boolean) => f.write_str(if *boolean { "t" } else { "f" }),
            Self::Int(number) => write!(f, "{number}"),
            Self::Numeric(number) => f.write_str(&number.to_plain_string()),
            Self::Float(number) => f.write_str(&numeric::format_float(*number)),
            Self::Text(text) => f.write_str(text),
            Self::Date(days) => f.write_str(&time::format_date(*days)),
            Self::Timestamp(at) => f.write_str(&time::format_timestamp(*at, ' ', "")),
            Self::Timestamptz(at) => f.write_str(&time::format_timestamp(*at, ' ', "+00")),
            Self::Interval(interval) => write!(f, "{interval}"),
            Self::Uuid(uuid) => write!(f, "{uuid}"),
            Self::Bytes(bytes) => write!(f, "\\x{}", hex::encode(bytes)),
            Self::Json(text) => f.write_str(text),
            Self::Jsonb(json) => write!(f, "{json}"),
            Self::Snapshot(snapshot) => {
                let running: Vec<_> = snapshot.running.iter().map(i64::to_string).collect();
                write!(f, "{}:{}:{}", snapshot.xmin, snapshot.xmax, running.join(","))
            }
            Self::Enum(label) => f.write_str(&label.text),
            Self::Array(items) => f.write_str(&array::format_array(items)),
            Self::Record(record) => f.write_str(&array::format_record(&record.values)),
            Self::Null | Self::UpperBound => f.write_str("NULL"),
        }
    }
}
