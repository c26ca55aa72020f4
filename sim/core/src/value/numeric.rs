//! Integer range checks, and `numeric` arithmetic with PostgreSQL's result scales.

use std::sync::Arc;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};

use super::decimal::{check_range, count_integer_digits};
use super::error::{Result, SqlError};
use super::{Base, Value};
use crate::{fail, unsupported};

/// Returns the error for a value outside the range of `base`.
pub fn out_of_range_error(base: Base) -> SqlError {
    SqlError::new("22003", format!("{} out of range", base.one()))
}

/// Returns `number` as a value, or fails if it is outside the range of `base`.
pub fn build_integer(number: i64, base: Base) -> Result<Value> {
    match base {
        Base::Int2 if i16::try_from(number).is_err() => Err(out_of_range_error(base)),
        Base::Int4 if i32::try_from(number).is_err() => Err(out_of_range_error(base)),
        _ => Ok(Value::Int(number)),
    }
}

/// Returns `number` as a value, or fails if it exceeds the limits of `numeric`.
pub fn build_numeric(number: BigDecimal) -> Result<Value> {
    check_range(number).map(|number| Value::Numeric(Arc::new(number)))
}

/// Rounds to `scale` fractional digits, with ties away from zero.
pub fn round(number: &BigDecimal, scale: i64) -> BigDecimal {
    number.with_scale_round(scale.clamp(-2_000, 2_000), RoundingMode::HalfUp)
}

/// Converts `number` to `numeric(precision, scale)`.
pub fn apply_precision(number: &BigDecimal, precision: u16, scale: i16) -> Result<Value> {
    let rounded = round(number, scale.into());
    if !rounded.is_zero()
        && count_integer_digits(&rounded) > i64::from(precision) - i64::from(scale)
    {
        fail!("22003", "numeric field overflow");
    }
    build_numeric(rounded)
}

/// Returns `result` at the larger scale of `a` and `b`, as for a sum, difference or remainder.
pub fn with_max_scale(result: BigDecimal, a: &BigDecimal, b: &BigDecimal) -> Result<Value> {
    build_numeric(result.with_scale(a.fractional_digit_count().max(b.fractional_digit_count())))
}

/// Divides `a` by `b`. The quotient has at least 16 significant digits, counted in groups of four
/// from the decimal point.
pub fn divide(a: &BigDecimal, b: &BigDecimal) -> Result<Value> {
    if b.is_zero() {
        fail!("22012", "division by zero");
    }
    let leading_group = |number: &BigDecimal| {
        let weight =
            if number.is_zero() { 0 } else { (count_integer_digits(number) - 1).div_euclid(4) };
        let (digits, scale) = number.abs().into_bigint_and_exponent();
        (weight, BigDecimal::new(digits, scale + 4 * weight).with_scale(0).to_i64())
    };
    let ((weight_a, group_a), (weight_b, group_b)) = (leading_group(a), leading_group(b));
    let weight = weight_a - weight_b - i64::from(group_a <= group_b);
    let (scale_a, scale_b) = (a.fractional_digit_count(), b.fractional_digit_count());
    let scale = (16 - 4 * weight).max(scale_a).max(scale_b).clamp(0, 1_000);
    let digits = |number: &BigDecimal, scale| -> BigInt {
        number.with_scale(scale).into_bigint_and_exponent().0
    };
    let extended_quotient = digits(a, scale + 1 + scale_b) / digits(b, scale_b);
    build_numeric(round(&BigDecimal::new(extended_quotient, scale + 1), scale))
}

/// Converts `number` to a `numeric` with 15 significant digits.
pub fn from_float(number: f64) -> Result<Value> {
    match format!("{number:.14e}").parse::<BigDecimal>() {
        Ok(exact) => build_numeric(exact.normalized()),
        Err(_) => unsupported!("the numeric {number}"),
    }
}

pub(super) fn format_float(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').map(|(digits, power)| (digits, power.parse().unwrap_or(0))) {
        Some((digits, power)) if !(-4..15).contains(&power) => format!("{digits}e{power:+03}"),
        _ => number.to_string().replace("inf", "Infinity"),
    }
}
