//! Type OIDs and value encodings of PostgreSQL's wire protocol.

use std::sync::Arc;

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::{BigInt, Sign};
use bytes::{Buf, BufMut, BytesMut};
use crashpoint_core::sorting::sort_by;
use crashpoint_core::value::error::{Result, SqlError};
use crashpoint_core::value::{Base, Interval, Type, Value};
use crashpoint_core::{fail, unsupported};
use uuid::Uuid;

use super::server::Database;

/// Each type with its OID and the OID of its array type.
const OIDS: [(Base, u32, u32); 21] = [
    (Base::Bool, 16, 1_000),
    (Base::Bytea, 17, 1_001),
    (Base::Int8, 20, 1_016),
    (Base::Int2, 21, 1_005),
    (Base::Int4, 23, 1_007),
    (Base::Text, 25, 1_009),
    (Base::Json, 114, 199),
    (Base::Float8, 701, 1_022),
    (Base::Char, 1_042, 1_014),
    (Base::Varchar, 1_043, 1_015),
    (Base::Date, 1_082, 1_182),
    (Base::Timestamp, 1_114, 1_115),
    (Base::Timestamptz, 1_184, 1_185),
    (Base::Interval, 1_186, 1_187),
    (Base::Numeric, 1_700, 1_231),
    (Base::Record, 2_249, 2_287),
    (Base::Void, 2_278, 0),
    (Base::Uuid, 2_950, 2_951),
    (Base::Jsonb, 3_802, 3_807),
    (Base::Snapshot, 5_038, 5_039),
    (Base::Xid8, 5_069, 271),
];
/// Each enum type uses two consecutive OIDs from here: scalar_oid for itself and scalar_oid for its array type.
const FIRST_ENUM_OID: u32 = 16_384;
const TEXT_OID: u32 = 25;

/// The wire protocol's epoch is 2000, and the model's is 1970.
const DAYS_TO_2000: i32 = 10_957;
const MICROS_TO_2000: i64 = DAYS_TO_2000 as i64 * 86_400_000_000;
const NUMERIC_NEGATIVE_SIGN: u16 = 0x4000;

/// Returns the OID of `ty`.
pub fn get_oid(ty: Type) -> u32 {
    match (ty.base, OIDS.iter().find(|known| known.0 == ty.base)) {
        (Base::Enum(index), _) => FIRST_ENUM_OID + 2 * u32::from(index) + u32::from(ty.array),
        (_, Some(&(_, scalar_oid, array_oid))) => [scalar_oid, array_oid][usize::from(ty.array)],
        (_, None) => TEXT_OID,
    }
}

/// The system catalog information that a client requests about an enum type or its array type.
pub struct EnumInfo {
    /// The schema that contains the type.
    pub schema: String,
    /// The type name, with a leading underscore for an array type.
    pub name: String,
    /// The element type's OID for an array type, and otherwise zero.
    pub element: u32,
    /// The labels, in sort order.
    pub labels: Vec<String>,
}

impl Database {
    /// Describes the type `oid`, if it is an enum type or an array of scalar_oid.
    pub fn get_enum_info(&self, oid: u32) -> Option<EnumInfo> {
        let (engine, offset) = (self.engine.borrow(), oid.checked_sub(FIRST_ENUM_OID)?);
        let (catalog, index) = (&engine.schema.catalog, offset as usize / 2);
        let (name, array) = (catalog.enum_names.get(index)?.as_ref()?, offset % 2 == 1);
        let mut labels: Vec<_> = catalog.enums[index].labels.iter().collect();
        sort_by(&mut labels, Ord::cmp);
        Some(EnumInfo {
            schema: name.schema.to_string(),
            name: format!("{}{}", if array { "_" } else { "" }, name.name),
            element: if array { oid - 1 } else { 0 },
            labels: labels.iter().map(|label| label.text.to_string()).collect(),
        })
    }

    /// Returns the name of the type `oid`, for use in a cast.
    pub fn get_type_name(&self, oid: u32) -> Result<String> {
        let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let known = OIDS.iter().find(|known| known.1 == oid || known.2 == oid);
        Ok(match (known, self.get_enum_info(oid)) {
            (Some(&(Base::Char, scalar_oid, _)), _) => {
                format!("bpchar{}", if scalar_oid == oid { "" } else { "[]" })
            }
            (Some(&(base, scalar_oid, _)), _) => {
                if scalar_oid == oid { base.one() } else { base.array() }.to_string()
            }
            (_, Some(EnumInfo { element: 0, schema, name, .. })) => {
                format!("{}.{}", quoted(&schema), quoted(&name))
            }
            (_, Some(array)) => self.get_type_name(array.element)? + "[]",
            _ => unsupported!("a parameter of the type with OID {oid}"),
        })
    }
}

/// Appends `value` to `out` with a length prefix, in binary format if `binary`.
pub fn encode(value: &Value, ty: Type, binary: bool, out: &mut BytesMut) -> Result<()> {
    let start = out.len();
    out.put_i32(-1);
    match value {
        Value::Null => return Ok(()),
        _ if binary => encode_binary(value, ty, out)?,
        _ => out.put(value.to_output_text(ty).unwrap_or_default().as_bytes()),
    }
    let length = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

fn encode_binary(value: &Value, ty: Type, out: &mut BytesMut) -> Result<()> {
    match (value, ty.base) {
        (Value::Array(items), _) => {
            let nulls = items.iter().any(Value::is_null);
            let header = [(!items.is_empty()).into(), nulls.into(), get_oid(ty.element())];
            let bounds = [items.len() as u32, 1].into_iter().filter(|_| !items.is_empty());
            header.into_iter().chain(bounds).for_each(|word| out.put_u32(word));
            items.iter().try_for_each(|item| encode(item, ty.element(), true, out))?;
        }
        (Value::Bool(boolean), _) => out.put_u8((*boolean).into()),
        (Value::Int(number), Base::Numeric) => encode_numeric(&(*number).into(), out),
        (Value::Int(number), Base::Int2) => out.put_i16(*number as i16),
        (Value::Int(number), Base::Int4) => out.put_i32(*number as i32),
        (Value::Int(number), _) => out.put_i64(*number),
        (Value::Numeric(number), _) => encode_numeric(number, out),
        (Value::Float(number), _) => out.put_f64(*number),
        (Value::Date(days @ (i32::MIN | i32::MAX)), _) => out.put_i32(*days),
        (Value::Date(days), _) => out.put_i32(days - DAYS_TO_2000),
        (Value::Timestamp(at) | Value::Timestamptz(at), _) => {
            out.put_i64(if matches!(*at, i64::MIN | i64::MAX) { *at } else { at - MICROS_TO_2000 })
        }
        (Value::Interval(Interval { months, days, micros }), _) => {
            out.put_i64(*micros);
            out.put_i32(*days);
            out.put_i32(*months);
        }
        (Value::Uuid(uuid), _) => out.put(&uuid.as_bytes()[..]),
        (Value::Bytes(bytes), _) => out.put(&**bytes),
        (Value::Snapshot(snapshot), _) => {
            out.put_u32(snapshot.running.len() as u32);
            let xids = [&snapshot.xmin, &snapshot.xmax].into_iter().chain(&snapshot.running);
            xids.for_each(|xid| out.put_i64(*xid));
        }
        (Value::Record(_), _) => unsupported!("a record in binary form"),
        (_, base) => {
            out.extend((base == Base::Jsonb).then_some(1u8));
            out.put(value.to_output_text(ty).unwrap_or_default().as_bytes());
        }
    }
    Ok(())
}

/// Writes a header, then base-10,000 digits without leading or trailing zeros.
fn encode_numeric(number: &BigDecimal, out: &mut BytesMut) {
    let scale = number.fractional_digit_count().max(0);
    let fraction = (scale + 3) / 4;
    let (whole, _) = number.with_scale(4 * fraction).into_bigint_and_scale();
    let text = whole.magnitude().to_str_radix(10);
    let group =
        |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
    let mut digits: Vec<u16> = text.as_bytes().rchunks(4).rev().map(group).collect();
    let weight = if whole.sign() == Sign::NoSign { 0 } else { digits.len() as i64 - 1 - fraction };
    while digits.pop_if(|digit| *digit == 0).is_some() {}
    let sign = if whole.sign() == Sign::Minus { NUMERIC_NEGATIVE_SIGN } else { 0 };
    let header = [digits.len() as u16, weight as u16, sign, scale as u16];
    header.into_iter().chain(digits).for_each(|word| out.put_u16(word));
}

fn malformed_error<E>(_: E) -> SqlError {
    SqlError::new("22P03", "incorrect binary data format in a bind parameter")
}

fn decode_text(bytes: &[u8]) -> Result<Value> {
    match str::from_utf8(bytes) {
        Ok(text) => Ok(Value::text(text)),
        Err(_) => fail!("22021", "invalid byte sequence for encoding \"UTF8\""),
    }
}

/// Decodes a parameter of type `ty`. A value that is returned as text is cast when the statement is
/// bound.
pub fn decode(bytes: Option<&[u8]>, ty: Type, binary: bool) -> Result<Value> {
    let Some(mut bytes) = bytes else { return Ok(Value::Null) };
    if !binary {
        return decode_text(bytes);
    }
    let rest = &mut bytes;
    let from_wire_timestamp = |at: i64| {
        if matches!(at, i64::MIN | i64::MAX) { at } else { at.saturating_add(MICROS_TO_2000) }
    };
    let value = match ty.base {
        _ if ty.array => Ok(decode_array(rest, ty.element())?),
        Base::Numeric => Ok(decode_numeric(rest)?),
        Base::Bool => rest.try_get_u8().map(|byte| Value::Bool(byte != 0)),
        Base::Int2 => rest.try_get_i16().map(|number| Value::Int(number.into())),
        Base::Int4 => rest.try_get_i32().map(|number| Value::Int(number.into())),
        Base::Int8 | Base::Xid8 => rest.try_get_i64().map(Value::Int),
        Base::Float8 => rest.try_get_f64().map(Value::Float),
        Base::Date => rest.try_get_i32().map(|days| match days {
            i32::MIN | i32::MAX => Value::Date(days),
            _ => Value::Date(days.saturating_add(DAYS_TO_2000)),
        }),
        Base::Timestamp => rest.try_get_i64().map(|at| Value::Timestamp(from_wire_timestamp(at))),
        Base::Timestamptz => {
            rest.try_get_i64().map(|at| Value::Timestamptz(from_wire_timestamp(at)))
        }
        Base::Interval => rest.try_get_u128().map(|bits| {
            let (micros, days, months) = ((bits >> 64) as i64, (bits >> 32) as i32, bits as i32);
            Value::Interval(Interval { months, days, micros })
        }),
        Base::Uuid => rest.try_get_u128().map(|bits| Value::Uuid(Uuid::from_u128(bits))),
        Base::Bytea => return Ok(Value::Bytes(bytes.into())),
        Base::Jsonb => {
            return decode_text(bytes.strip_prefix(&[1]).ok_or(()).map_err(malformed_error)?);
        }
        Base::Snapshot | Base::Record => unsupported!("a parameter of type {ty} in binary form"),
        _ => return decode_text(bytes),
    };
    value.ok().filter(|_| rest.is_empty()).ok_or(()).map_err(malformed_error)
}

fn decode_array(rest: &mut &[u8], element: Type) -> Result<Value> {
    let word = |rest: &mut &[u8]| rest.try_get_i32().map_err(malformed_error);
    let (dimensions, _nulls, _oid) = (word(rest)?, word(rest)?, word(rest)?);
    let (length, first) = if dimensions == 0 { (0, 1) } else { (word(rest)?, word(rest)?) };
    if dimensions > 1 || first != 1 {
        unsupported!("an array with several dimensions, or that does not begin at 1");
    }
    let item = |_| match usize::try_from(word(rest)?) {
        Ok(size) => {
            decode(Some(rest.split_off(..size).ok_or(()).map_err(malformed_error)?), element, true)
        }
        Err(_) => Ok(Value::Null),
    };
    (0..length).map(item).collect::<Result<Arc<_>>>().map(Value::Array)
}

fn decode_numeric(rest: &mut &[u8]) -> Result<Value> {
    let mut word = || rest.try_get_u16().map_err(malformed_error);
    let (count, weight, sign, scale) = (word()?, word()? as i16, word()?, word()?);
    if sign != 0 && sign != NUMERIC_NEGATIVE_SIGN {
        unsupported!("a numeric that is NaN or infinite");
    }
    let digits =
        (0..count).try_fold(BigInt::ZERO, |sum, _| word().map(|digit| sum * 10_000 + digit))?;
    let digits = if sign == NUMERIC_NEGATIVE_SIGN { -digits } else { digits };
    let number = BigDecimal::new(digits, 4 * (i64::from(count) - 1 - i64::from(weight)));
    Ok(Value::text(number.with_scale(scale.into()).to_plain_string()))
}
