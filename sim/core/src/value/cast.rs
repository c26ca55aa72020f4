//! Type conversions: which are allowed in which context, and their results.

use bigdecimal::ToPrimitive;

use super::error::Result;
use super::{Base, EnumType, Jsonb, Type, TypeModifier, Value, numeric, parse, time};
use crate::fail;

/// The least explicit context in which a conversion is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coercion {
    /// Allowed in any expression.
    Implicit,
    /// Allowed when a value is stored in a column.
    Assignment,
    /// Allowed only in a cast.
    Explicit,
}

/// Returns the least explicit context in which `from` converts to `to`, or `None` if it never does.
pub fn find_coercion(from: Type, to: Type) -> Option<Coercion> {
    let (a, b) = (from.base, to.base);
    let same_shape = from.array == to.array;
    let same_category = a.is_number() && b.is_number() || a.is_time() && b.is_time();
    match (a, b) {
        (Base::Unknown, _) => Some(Coercion::Implicit),
        _ if same_shape && (a == b || a.is_text() && b.is_text() || same_category && a < b) => {
            Some(Coercion::Implicit)
        }
        (Base::Json, Base::Jsonb) | (Base::Jsonb, Base::Json) if same_shape => {
            Some(Coercion::Assignment)
        }
        _ if same_shape && same_category || b.is_text() && (same_shape || from.array) => {
            Some(Coercion::Assignment)
        }
        (Base::Int4, Base::Bool) | (Base::Bool, Base::Int4) if same_shape => {
            Some(Coercion::Explicit)
        }
        (Base::Jsonb, _) if same_shape && (b.is_number() || b == Base::Bool) => {
            Some(Coercion::Explicit)
        }
        _ => (a.is_text() && (same_shape || to.array)).then_some(Coercion::Explicit),
    }
}

/// Returns the common type of the branches of a `CASE`, a `UNION` or a comparison. `construct`
/// names it in the error.
pub fn resolve_common_type(types: impl IntoIterator<Item = Type>, construct: &str) -> Result<Type> {
    let mut known = types.into_iter().filter(|ty| ty.base != Base::Unknown);
    let Some(mut common) = known.next() else { return Ok(Base::Text.one()) };
    for ty in known {
        let implicit = |from, to| find_coercion(from, to) == Some(Coercion::Implicit);
        common = match (implicit(common, ty), implicit(ty, common)) {
            _ if common == ty => common,
            (_, true) => common.without_modifier(),
            (true, false) => ty.without_modifier(),
            (false, false) => {
                fail!("42804", "{construct} types {common} and {ty} cannot be matched")
            }
        };
    }
    Ok(common)
}

/// Converts `value` to the type `to`, which [`find_coercion`] must allow. An `explicit` cast may
/// truncate text.
pub fn cast(value: Value, to: Type, explicit: bool, enums: &[EnumType]) -> Result<Value> {
    let converted = match value {
        Value::Null => return Ok(value),
        Value::Text(text) if to.array => {
            return cast(parse(&text, to, enums)?, to, explicit, enums);
        }
        Value::Array(items) if to.array => {
            let items = items.iter().map(|item| cast(item.clone(), to.element(), explicit, enums));
            return items.collect::<Result<_>>().map(Value::Array);
        }
        value => convert(value, to, enums)?,
    };
    Ok(match (converted, to.modifier) {
        (Value::Text(text), TypeModifier::Length(max_length)) => {
            match text.char_indices().nth(max_length as usize) {
                None => Value::Text(text),
                Some((end, _)) if explicit || text[end..].bytes().all(|byte| byte == b' ') => {
                    parse(&text[..end], to, enums)?
                }
                Some(_) => fail!("22001", "value too long for type {to}({max_length})"),
            }
        }
        (Value::Numeric(number), TypeModifier::Digits { precision, scale }) => {
            numeric::apply_precision(&number, precision, scale)?
        }
        (Value::Timestamp(at), TypeModifier::Fraction(digits)) => {
            Value::Timestamp(time::round(at, digits))
        }
        (Value::Timestamptz(at), TypeModifier::Fraction(digits)) => {
            Value::Timestamptz(time::round(at, digits))
        }
        (value, _) => value,
    })
}

fn convert(value: Value, to: Type, enums: &[EnumType]) -> Result<Value> {
    let base = to.base;
    let to_integer = |number: Option<i64>| {
        numeric::build_integer(number.ok_or_else(|| numeric::out_of_range_error(base))?, base)
    };
    Ok(match (value, base) {
        (Value::Int(number), _) if base.is_integer() => numeric::build_integer(number, base)?,
        (text @ Value::Text(_), Base::Text | Base::Varchar) => text,
        (Value::Text(text), _) => parse(&text, to, enums)?,
        (Value::Bool(boolean), _) if base.is_text() => Value::text(boolean.to_string()),
        (value, _) if base.is_text() => Value::text(value.to_string()),
        (Value::Bool(boolean), Base::Int4) => Value::Int(boolean.into()),
        (Value::Int(number), Base::Bool) => Value::Bool(number != 0),
        (Value::Int(number), Base::Numeric) => numeric::build_numeric(number.into())?,
        (Value::Int(number), Base::Float8) => Value::Float(number as f64),
        (Value::Numeric(number), _) if base.is_integer() => {
            to_integer(numeric::round(&number, 0).to_i64())?
        }
        (Value::Numeric(number), Base::Float8) => {
            parse(&number.to_scientific_notation(), to, enums)?
        }
        (Value::Float(number), _) if base.is_integer() => {
            to_integer(number.round_ties_even().to_i64())?
        }
        (Value::Float(number), Base::Numeric) => numeric::from_float(number)?,
        (Value::Date(days), Base::Timestamp) => Value::Timestamp(time::from_date(days)),
        (Value::Date(days), Base::Timestamptz) => Value::Timestamptz(time::from_date(days)),
        (Value::Timestamp(at) | Value::Timestamptz(at), Base::Date) => {
            Value::Date(time::to_date(at))
        }
        (Value::Timestamp(at), Base::Timestamptz) => Value::Timestamptz(at),
        (Value::Timestamptz(at), Base::Timestamp) => Value::Timestamp(at),
        (Value::Json(text), Base::Jsonb) => Jsonb::parse(&text)?.into(),
        (Value::Jsonb(json), Base::Json) => Value::Json(json.to_string().into()),
        (Value::Jsonb(json), _) if base != Base::Jsonb => match &*json {
            Jsonb::Bool(boolean) if base == Base::Bool => Value::Bool(*boolean),
            Jsonb::Number(number) if base.is_number() => {
                convert(numeric::build_numeric(number.clone())?, to, enums)?
            }
            other => fail!("22023", "cannot cast jsonb {} to type {to}", other.type_name()),
        },
        (same, _) => same,
    })
}
