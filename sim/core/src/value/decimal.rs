//! Parses `numeric` values and checks their range.

use bigdecimal::BigDecimal;

use super::error::Result;
use crate::{fail, unsupported};

const MAX_INTEGER_DIGITS: i64 = 131_072;

const MAX_FRACTION_DIGITS: i64 = 16_383;

/// Returns `None` if `text` is not a number.
pub(super) fn parse(text: &str) -> Result<Option<BigDecimal>> {
    if ["nan", "inf", "infinity"]
        .iter()
        .any(|word| text.trim_start_matches(['+', '-']).eq_ignore_ascii_case(word))
    {
        unsupported!("the numeric {text}");
    }
    let plain = text.parse::<f64>().is_ok();
    text.parse().ok().filter(|_| plain).map(check_range).transpose()
}

pub(super) fn count_integer_digits(number: &BigDecimal) -> i64 {
    (number.digits() as i64).saturating_sub(number.fractional_digit_count())
}

pub(super) fn check_range(number: BigDecimal) -> Result<BigDecimal> {
    let scale = number.fractional_digit_count();
    if count_integer_digits(&number) > MAX_INTEGER_DIGITS || scale > MAX_FRACTION_DIGITS {
        fail!("22003", "value overflows numeric format");
    }
    Ok(if scale < 0 { number.with_scale(0) } else { number })
}
