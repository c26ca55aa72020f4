//! Conversions between Rust values and SQL values.

use std::time::{Duration, SystemTime};

use bigdecimal::{BigDecimal, ToPrimitive};
use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use crashpoint_core::value;
use crashpoint_core::value::error::{Result, SqlError};
use crashpoint_core::value::{Base, Interval, Type, Value, time};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::protocol::Params;
use super::server::Database;
use super::statement::Statement;

/// A parameter or column value. `crashpoint` does not export it, which seals [`ToSql`] and
/// [`FromSql`].
#[derive(Clone, Debug)]
#[repr(transparent)]
pub struct Datum(pub Value);

/// A value cannot be converted to the requested Rust type.
pub struct ConversionError;

/// A Rust value that can be the parameter of a statement.
///
/// Integers, floats, `bool`, strings, bytes, [`Json`], `serde_json::Value`, `SystemTime`,
/// `Duration`, `Uuid`, `BigDecimal` and chrono's dates are, and so are options and vectors of them.
/// A string can stand for a value of any type, as a quoted literal can.
pub trait ToSql: Sync {
    #[doc(hidden)]
    fn to_sql(&self) -> Datum;

    /// Overridden by `u8`, whose slices convert to `bytea`.
    #[doc(hidden)]
    fn slice_to_sql(items: &[Self]) -> Datum
    where
        Self: Sized,
    {
        Datum(Value::Array(items.iter().map(|item| item.to_sql().0).collect()))
    }
}

/// A Rust value that can be read from a column: the owned types of [`ToSql`]. Any value can be
/// read as a `String`, in PostgreSQL's text form. Only an `Option` can be read from a null.
pub trait FromSql: Sized {
    #[doc(hidden)]
    fn from_sql(datum: Datum) -> std::result::Result<Self, ConversionError>;

    #[doc(hidden)]
    fn vec_from_sql(datum: Datum) -> std::result::Result<Vec<Self>, ConversionError> {
        let Value::Array(items) = datum.0 else { return Err(ConversionError) };
        items.iter().map(|item| Self::from_sql(Datum(item.clone()))).collect()
    }
}

/// Any serde type, as the value of a `json` or `jsonb` column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<T>(pub T);

/// Implements both traits from one expression for each direction. The second evaluates to an
/// `Option`.
macro_rules! convert {
    ($($type:ty),+: |$this:ident| $to:expr, |$value:ident| $from:expr) => {$(
        impl ToSql for $type {
            fn to_sql(&self) -> Datum {
                let $this = self;
                Datum($to)
            }
        }

        impl FromSql for $type {
            fn from_sql(Datum($value): Datum) -> std::result::Result<Self, ConversionError> {
                Option::ok_or($from, ConversionError)
            }
        }
    )+};
}

/// Returns the payload of `$value` if it is one of the given variants.
macro_rules! extract_variant {
    ($value:ident, $($variant:ident)|+) => {
        match $value {
            $(Value::$variant(extract_variant))|+ => Some(extract_variant),
            _ => None,
        }
    };
}

convert!(i16, i32, u16, u32: |this| Value::Int((*this).into()), |value| to_integer(&value)?.try_into().ok());
convert!(i64: |this| Value::Int(*this), |value| to_integer(&value)?.try_into().ok());
convert!(u64, usize: |this| i64::try_from(*this).map_or_else(|_| Value::text(this.to_string()), Value::Int), |value| to_integer(&value)?.try_into().ok());
convert!(bool: |this| Value::Bool(*this), |value| value.as_bool());
convert!(f64: |this| Value::Float(*this), |value| extract_variant!(value, Float));
convert!(String: |this| Value::text(this), |value| (!value.is_null()).then(|| value.to_string()));
convert!(Uuid: |this| Value::Uuid(*this), |value| extract_variant!(value, Uuid));
convert!(BigDecimal: |this| Value::text(this.to_string()), |value| value.to_string().parse().ok());
convert!(serde_json::Value: |this| Json(this).to_sql().0, |value| Json::from_sql(Datum(value)).ok().map(|json| json.0));
convert!(NaiveDateTime: |this| Value::Timestamp(time::to_micros(*this)), |value| extract_variant!(value, Timestamp | Timestamptz).and_then(|at| time::to_datetime(at).ok()));
convert!(DateTime<Utc>: |this| Value::Timestamptz(this.timestamp_micros()), |value| extract_variant!(value, Timestamp | Timestamptz).and_then(DateTime::from_timestamp_micros));
convert!(SystemTime: |this| DateTime::<Utc>::from(*this).to_sql().0, |value| Some(DateTime::<Utc>::from_sql(Datum(value))?.into()));
convert!(NaiveDate: |this| Value::Date(this.to_epoch_days()), |value| extract_variant!(value, Date).and_then(NaiveDate::from_epoch_days));
convert!(
    Duration: |this| Value::Interval(Interval { micros: this.as_micros().try_into().unwrap_or(i64::MAX), ..Interval::default() }),
    |value| extract_variant!(value, Interval).and_then(|interval| interval.total_micros().try_into().ok()).map(Duration::from_micros)
);

/// A sum of integers is a `numeric`, and can still be read as an integer.
fn to_integer(value: &Value) -> std::result::Result<i128, ConversionError> {
    match value {
        Value::Int(number) => Ok((*number).into()),
        Value::Numeric(number) if number.is_integer() => number.to_i128().ok_or(ConversionError),
        _ => Err(ConversionError),
    }
}

impl ToSql for u8 {
    fn to_sql(&self) -> Datum {
        Datum(Value::Int((*self).into()))
    }

    fn slice_to_sql(bytes: &[Self]) -> Datum {
        Datum(Value::Bytes(bytes.into()))
    }
}

impl FromSql for u8 {
    fn from_sql(datum: Datum) -> std::result::Result<Self, ConversionError> {
        to_integer(&datum.0)?.try_into().map_err(|_| ConversionError)
    }

    fn vec_from_sql(Datum(value): Datum) -> std::result::Result<Vec<Self>, ConversionError> {
        extract_variant!(value, Bytes).map(|bytes| bytes.to_vec()).ok_or(ConversionError)
    }
}

impl ToSql for str {
    fn to_sql(&self) -> Datum {
        Datum(Value::text(self))
    }
}

impl<T: ToSql + ?Sized> ToSql for &T {
    fn to_sql(&self) -> Datum {
        (**self).to_sql()
    }
}

impl<T: ToSql> ToSql for [T] {
    fn to_sql(&self) -> Datum {
        T::slice_to_sql(self)
    }
}

impl<T: ToSql> ToSql for Vec<T> {
    fn to_sql(&self) -> Datum {
        T::slice_to_sql(self)
    }
}

impl<T: FromSql> FromSql for Vec<T> {
    fn from_sql(datum: Datum) -> std::result::Result<Self, ConversionError> {
        T::vec_from_sql(datum)
    }
}

impl<T: ToSql> ToSql for Option<T> {
    fn to_sql(&self) -> Datum {
        self.as_ref().map_or(Datum(Value::Null), T::to_sql)
    }
}

impl<T: FromSql> FromSql for Option<T> {
    fn from_sql(datum: Datum) -> std::result::Result<Self, ConversionError> {
        if datum.0.is_null() { Ok(None) } else { T::from_sql(datum).map(Some) }
    }
}

impl<T: Serialize + Sync> ToSql for Json<T> {
    fn to_sql(&self) -> Datum {
        Datum(Value::Json(
            serde_json::to_string(&self.0).expect("a `Json` parameter must serialize").into(),
        ))
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn from_sql(Datum(value): Datum) -> std::result::Result<Self, ConversionError> {
        let text = matches!(value, Value::Json(_) | Value::Jsonb(_)).then(|| value.to_string());
        text.and_then(|text| serde_json::from_str(&text).ok()).map(Json).ok_or(ConversionError)
    }
}

impl Statement {
    /// Rejects `params` of the wrong count or type, which is a bug in the scenario. A value that is
    /// out of range is instead a PostgreSQL error, reported when it is bound.
    pub(crate) fn check_parameters(&self, params: &[Value]) -> Result<()> {
        if params.len() != self.parameters().len() {
            return Err(SqlError::unsupported_with_message(format!(
                "the statement takes {} parameters and was given {}",
                self.parameters().len(),
                params.len()
            )));
        }
        match params
            .iter()
            .zip(self.parameters())
            .zip(1..)
            .find(|((value, ty), _)| !is_assignable(value, **ty))
        {
            Some(((value, ty), position)) => Err(SqlError::unsupported_with_message(format!(
                "parameter ${position} is of type {ty}, and was given {}",
                value.literal()
            ))),
            None => Ok(()),
        }
    }
}

fn is_assignable(value: &Value, ty: Type) -> bool {
    match value {
        Value::Null | Value::Text(_) => true,
        Value::Array(items) => {
            ty.array && items.iter().all(|item| is_assignable(item, ty.element()))
        }
        _ if ty.array => false,
        Value::Int(_) => ty.base.is_number() || ty.base == Base::Xid8,
        Value::Float(_) => matches!(ty.base, Base::Float8 | Base::Numeric),
        Value::Json(_) => matches!(ty.base, Base::Json | Base::Jsonb),
        Value::Date(_) | Value::Timestamp(_) | Value::Timestamptz(_) => ty.base.is_time(),
        Value::Bool(_) => ty.base == Base::Bool,
        Value::Interval(_) => ty.base == Base::Interval,
        Value::Uuid(_) => ty.base == Base::Uuid,
        Value::Bytes(_) => ty.base == Base::Bytea,
        _ => false,
    }
}

impl Database {
    /// Casts `params`, which `check_parameters` has accepted, to the parameter types of
    /// `statement`.
    pub(super) fn bind_parameters(
        &mut self,
        statement: &Statement,
        params: &mut Params,
    ) -> Result<()> {
        let enums = &self.engine.get_mut().schema.catalog.enums;
        for (value, ty) in params.iter_mut().zip(statement.parameters()) {
            if matches!(value, Value::Text(text) if text.contains('\0')) {
                return Err(SqlError::new(
                    "22021",
                    "invalid byte sequence for encoding \"UTF8\": 0x00",
                ));
            }
            *value = value::cast(std::mem::replace(value, Value::Null), *ty, false, enums)?;
        }
        Ok(())
    }
}
