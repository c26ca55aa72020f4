//! Resolves type names.

use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Base, Type, TypeModifier};
use crashpoint_core::{fail, unsupported};
use sqlparser::ast::{ArrayElemTypeDef, CharacterLength, DataType, ExactNumberInfo, TimezoneInfo};

use crate::catalog::Catalog;
use crate::parse::SearchPath;

pub(crate) fn resolve_type(
    catalog: &Catalog,
    search_path: SearchPath,
    data_type: &DataType,
) -> Result<Type> {
    let with_modifier = |base: Base, modifier| Ok(Type { modifier, ..base.one() });
    let length = |length: &Option<CharacterLength>, default| match length {
        None => Ok(default),
        Some(CharacterLength::IntegerLength { length: length @ 1..=10_485_760, unit: None }) => {
            Ok(TypeModifier::Length(*length as u32))
        }
        Some(_) => fail!("22023", "the length of {data_type} is out of range"),
    };
    let digits = |precision: u64, scale: i64| match (precision, scale) {
        (1..=1_000, -1_000..=1_000) => with_modifier(
            Base::Numeric,
            TypeModifier::Digits { precision: precision as u16, scale: scale as i16 },
        ),
        _ => fail!("22023", "the precision or scale of {data_type} is out of range"),
    };
    let base = match data_type {
        DataType::Bool | DataType::Boolean => Base::Bool,
        DataType::SmallInt(None) | DataType::Int2(None) => Base::Int2,
        DataType::Int(None) | DataType::Int4(None) | DataType::Integer(None) => Base::Int4,
        DataType::BigInt(None) | DataType::Int8(None) => Base::Int8,
        DataType::Numeric(size) | DataType::Decimal(size) | DataType::Dec(size) => match *size {
            ExactNumberInfo::None => Base::Numeric,
            ExactNumberInfo::Precision(precision) => return digits(precision, 0),
            ExactNumberInfo::PrecisionAndScale(precision, scale) => {
                return digits(precision, scale);
            }
        },
        DataType::Float8 | DataType::DoublePrecision | DataType::Float(ExactNumberInfo::None) => {
            Base::Float8
        }
        DataType::Text => Base::Text,
        DataType::Varchar(max_length)
        | DataType::CharacterVarying(max_length)
        | DataType::CharVarying(max_length) => {
            return with_modifier(Base::Varchar, length(max_length, TypeModifier::None)?);
        }
        DataType::Char(max_length) | DataType::Character(max_length) => {
            return with_modifier(Base::Char, length(max_length, TypeModifier::Length(1))?);
        }
        DataType::Uuid => Base::Uuid,
        DataType::Bytea => Base::Bytea,
        DataType::JSON => Base::Json,
        DataType::JSONB => Base::Jsonb,
        DataType::Date => Base::Date,
        DataType::Timestamp(digits, zone) => {
            let has_time_zone = matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz);
            let modifier = digits
                .filter(|digits| *digits < 6)
                .map_or(TypeModifier::None, |digits| TypeModifier::Fraction(digits as u8));
            return with_modifier(
                if has_time_zone { Base::Timestamptz } else { Base::Timestamp },
                modifier,
            );
        }
        DataType::Interval { fields: None, precision: None } => Base::Interval,
        DataType::Array(
            ArrayElemTypeDef::SquareBracket(item, _) | ArrayElemTypeDef::Qualified(item, _),
        ) => {
            return Ok(Type { array: true, ..resolve_type(catalog, search_path, item)? });
        }
        DataType::Custom(name, modifiers) if modifiers.is_empty() => {
            let name = search_path.qualify(name)?;
            match (catalog.find_enum(&name), name.name.as_str()) {
                (Some(index), _) => Base::Enum(index as u16),
                (None, "xid8") => Base::Xid8,
                (None, "pg_snapshot" | "txid_snapshot") => Base::Snapshot,
                (None, "bpchar") => Base::Char,
                (None, "bool") => Base::Bool,
                (None, "int2") => Base::Int2,
                (None, "int4") => Base::Int4,
                (None, "int8") => Base::Int8,
                (None, "text") => Base::Text,
                (None, "uuid") => Base::Uuid,
                (None, "jsonb") => Base::Jsonb,
                (None, "timestamptz") => Base::Timestamptz,
                (None, _)
                    if name.schema.is_empty()
                        && catalog.find_enum(&name.with_public_schema()).is_some() =>
                {
                    fail!("42704", "type \"{name}\" does not exist")
                }
                (None, _) => unsupported!("the type {name}"),
            }
        }
        _ => unsupported!("the type {data_type}"),
    };
    Ok(base.one())
}
