//! Converts the values of the wire protocol, for invariants and for reports.

use crashpoint_core::value::{Base, Type, Value, parse};

/// 2000-01-01, from which binary timestamps count, in Unix microseconds.
const POSTGRES_EPOCH_MICROS: i64 = 946_684_800_000_000;
const JSONB_VERSION: u8 = 1;

/// Each type that invariants compare by value, with its OID and that of its array type.
const TYPES: [(Base, u32, u32); 15] = [
    (Base::Bool, 16, 1000),
    (Base::Bytea, 17, 1001),
    (Base::Int8, 20, 1016),
    (Base::Int2, 21, 1005),
    (Base::Int4, 23, 1007),
    (Base::Text, 25, 1009),
    (Base::Json, 114, 199),
    (Base::Float8, 701, 1022),
    (Base::Char, 1042, 1014),
    (Base::Date, 1082, 1182),
    (Base::Timestamp, 1114, 1115),
    (Base::Timestamptz, 1184, 1185),
    (Base::Numeric, 1700, 1231),
    (Base::Uuid, 2950, 2951),
    (Base::Jsonb, 3802, 3807),
];
const FLOAT4_OID: u32 = 700;
const VARCHAR_ARRAY_OID: u32 = 1015;

/// Any type that is not listed is text.
pub fn find_type(oid: u32) -> Type {
    match TYPES.iter().find(|entry| oid == entry.1 || oid == entry.2) {
        Some(&(base, scalar_oid, _)) if oid == scalar_oid => base.one(),
        Some(&(base, ..)) => base.array(),
        None if oid == FLOAT4_OID => Base::Float8.one(),
        None if oid == VARCHAR_ARRAY_OID => Base::Text.array(),
        None => Base::Text.one(),
    }
}

/// Decodes a value in text format. One that has no representation, such as a numeric `NaN`, stays text.
pub fn decode_text(bytes: Option<&[u8]>, oid: u32) -> Value {
    let Some(text) = bytes.map(String::from_utf8_lossy) else { return Value::Null };
    parse(&text, find_type(oid), &[]).unwrap_or_else(|_| Value::text(text))
}

/// Returns `None` unless `oid` is a type that a report decodes.
fn decode_binary(bytes: &[u8], oid: u32) -> Option<Value> {
    let integer = match bytes.len() {
        2 => Some(i16::from_be_bytes(*bytes.first_chunk()?).into()),
        4 => Some(i32::from_be_bytes(*bytes.first_chunk()?).into()),
        8 => Some(i64::from_be_bytes(*bytes.first_chunk()?)),
        _ => None,
    };
    let value_type = Some(find_type(oid)).filter(|value_type| !value_type.array)?;
    Some(match value_type.base {
        Base::Bool => Value::Bool(bytes == [1]),
        Base::Int2 | Base::Int4 | Base::Int8 => Value::Int(integer?),
        Base::Float8 if oid == FLOAT4_OID => {
            Value::Float(f32::from_be_bytes(*bytes.first_chunk()?).into())
        }
        Base::Float8 => Value::Float(f64::from_be_bytes(*bytes.first_chunk()?)),
        Base::Timestamp => Value::Timestamp(
            integer?.checked_add(POSTGRES_EPOCH_MICROS).filter(|_| integer != Some(i64::MIN))?,
        ),
        Base::Timestamptz => Value::Timestamptz(
            integer?.checked_add(POSTGRES_EPOCH_MICROS).filter(|_| integer != Some(i64::MIN))?,
        ),
        Base::Numeric => decode_numeric(bytes)?,
        Base::Uuid => Value::Uuid(uuid::Uuid::from_slice(bytes).ok()?),
        Base::Jsonb => decode_text(Some(bytes.strip_prefix(&[JSONB_VERSION])?), oid),
        Base::Text | Base::Char | Base::Json => {
            Value::text(str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))?)
        }
        _ => return None,
    })
}

/// A binary `numeric` is a header, and then digits in base 10,000 from the exponent `weight` down.
fn decode_numeric(bytes: &[u8]) -> Option<Value> {
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let [_, weight, sign @ (0 | 0x4000), scale @ 0..=i16::MAX, ref digits @ ..] = words[..] else {
        return None;
    };
    let exponent = 4 * (i64::from(weight) + 1 - digits.len() as i64);
    let digits: String = digits.iter().map(|digit| format!("{digit:04}")).collect();
    let text = format!("{}0{digits}e{exponent}", if sign == 0 { "" } else { "-" });
    let Value::Numeric(number) = parse(&text, Base::Numeric.one(), &[]).ok()? else { return None };
    Some(Value::Numeric(number.with_scale(scale.into()).into()))
}

/// The types and the formats of a list of parameters or columns.
#[derive(Clone, Default)]
pub struct Encoding {
    pub type_oids: Vec<u32>,
    pub format_codes: Vec<i16>,
}

impl Encoding {
    /// Formats the value at `index` as a SQL literal. A binary value of another type is shown as bytes.
    pub fn format_value(&self, index: usize, bytes: Option<&[u8]>) -> String {
        let oid = self.type_oids.get(index).copied().unwrap_or_default();
        // A single format code applies to all values.
        let is_binary =
            self.format_codes.get(if self.format_codes.len() == 1 { 0 } else { index }) == Some(&1);
        let value = match bytes.filter(|_| is_binary) {
            Some(bytes) => decode_binary(bytes, oid).unwrap_or_else(|| Value::Bytes(bytes.into())),
            None => decode_text(bytes, oid),
        };
        value.literal()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_values_are_shown_as_literals() {
        for (oid, bytes, expected) in [
            (20, &(-7i64).to_be_bytes()[..], "-7"),
            (16, &[1], "true"),
            (25, b"it's", "'it''s'"),
            (1184, &0i64.to_be_bytes(), "'2000-01-01 00:00:00+00'"),
            (3802, b"\x01{\"a\":1}", "'{\"a\": 1}'"),
            (1700, &[0, 2, 0, 0, 0x40, 0, 0, 2, 0, 1, 0x13, 0x88], "-1.50"),
            (1186, &[0, 1], "'\\x0001'"),
        ] {
            let encoding = Encoding { type_oids: vec![oid], format_codes: vec![1] };
            assert_eq!(encoding.format_value(0, Some(bytes)), expected);
        }
    }
}
