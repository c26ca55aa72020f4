//! The `interval` type, and timestamp arithmetic with it.

use std::fmt;
use std::sync::LazyLock;

use chrono::Months;
use regex_lite::Regex;

use super::error::{Result, SqlError};
use super::time::{
    DAY, SECOND, format_clock_time, is_finite, to_datetime, to_micros, year_range_error,
};
use crate::{fail, unsupported};

/// An `interval`. Its fields are independent, because months and days vary in length.
#[derive(Clone, Copy, Debug, Default)]
pub struct Interval {
    /// The number of months.
    pub months: i32,
    /// The number of days.
    pub days: i32,
    /// The time component, in microseconds.
    pub micros: i64,
}

fn overflow_error() -> SqlError {
    SqlError::new("22008", "interval out of range")
}

impl Interval {
    /// Returns the duration used for comparisons, in which a month is 30 days.
    pub fn total_micros(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(DAY)
            + i128::from(self.micros)
    }

    /// Adds `other` field by field. Fails on overflow.
    pub fn checked_add(self, other: Self) -> Result<Self> {
        Ok(Self {
            months: self.months.checked_add(other.months).ok_or_else(overflow_error)?,
            days: self.days.checked_add(other.days).ok_or_else(overflow_error)?,
            micros: self.micros.checked_add(other.micros).ok_or_else(overflow_error)?,
        })
    }

    /// Negates each field. Fails on overflow.
    pub fn checked_neg(self) -> Result<Self> {
        Ok(Self {
            months: self.months.checked_neg().ok_or_else(overflow_error)?,
            days: self.days.checked_neg().ok_or_else(overflow_error)?,
            micros: self.micros.checked_neg().ok_or_else(overflow_error)?,
        })
    }

    /// Applies `scale` to each field. Fractional months carry into days, and fractional days into
    /// microseconds.
    pub fn scale(self, scale: impl Fn(f64) -> f64) -> Result<Self> {
        let round_to_micros = |number: f64| (number * 1e6).round_ties_even() / 1e6;
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let fractional_days = round_to_micros(months.fract() * 30.0);
        let seconds = round_to_micros((days.fract() + fractional_days.fract()) * 86_400.0);
        let days = days.trunc() + fractional_days.trunc() + (seconds / 86_400.0).trunc();
        let micros = (scale(self.micros as f64) + seconds % 86_400.0 * 1e6).round_ties_even();
        if !(months.abs() < 2f64.powi(31)
            && days.abs() < 2f64.powi(31)
            && micros.abs() < 2f64.powi(63))
        {
            return Err(overflow_error());
        }
        Ok(Self { months: months as i32, days: days as i32, micros: micros as i64 })
    }

    /// Returns `amount` of `unit`, such as `days` or `ms`, or `None` if `unit` is unknown.
    pub fn from_unit(amount: f64, unit: &str) -> Option<Result<Self>> {
        let micros = |micros| Self { micros, ..Self::default() };
        let years = |years: f64| {
            Self { months: 1, ..Self::default() }
                .scale(|unit_value| (unit_value * years * 12.0).round_ties_even())
        };
        let unit_value = match unit {
            "us" | "usec" | "usecs" | "microsecond" | "microseconds" => micros(1),
            "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => micros(1_000),
            "s" | "sec" | "secs" | "second" | "seconds" => micros(SECOND),
            "m" | "min" | "mins" | "minute" | "minutes" => micros(60 * SECOND),
            "h" | "hr" | "hrs" | "hour" | "hours" => micros(3_600 * SECOND),
            "d" | "day" | "days" => Self { days: 1, ..Self::default() },
            "w" | "week" | "weeks" => Self { days: 7, ..Self::default() },
            "mon" | "mons" | "month" | "months" => Self { months: 1, ..Self::default() },
            "y" | "yr" | "yrs" | "year" | "years" => return Some(years(amount)),
            "decade" | "decades" => return Some(years(amount * 10.0)),
            "century" | "centuries" => return Some(years(amount * 100.0)),
            _ => return None,
        };
        Some(unit_value.scale(|field| field * amount))
    }

    /// Parses forms such as `1 day 2 hours`, `1d 02:00:00`, `3 mins ago` and `90`.
    pub fn parse(text: &str) -> Result<Self> {
        static COMPONENT_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            let part = r"^\s*([+-]?)\s*(?:(\d+):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))?|(\d+\.?\d*|\.\d+)\s*([a-z]*))";
            Regex::new(part).expect("the pattern is valid")
        });
        let lower = text.to_ascii_lowercase();
        let body = lower.trim_start_matches('@');
        let (mut rest, ago) = body.strip_suffix(" ago").map_or((body, false), |rest| (rest, true));
        if !text.contains(|c: char| c.is_ascii_digit()) {
            fail!("22007", "invalid input syntax for type interval: \"{text}\"");
        }
        let mut total = Self::default();
        while !rest.is_empty() {
            let part = COMPONENT_PATTERN.captures(rest).and_then(|parts| {
                rest = &rest[parts[0].len()..];
                let sign = if &parts[1] == "-" { -1.0 } else { 1.0 };
                let field = |index| {
                    sign * parts.get(index).and_then(|n| n.as_str().parse().ok()).unwrap_or(0.0)
                };
                match parts.get(6).map(|unit| unit.as_str()) {
                    None => Self::from_unit((field(2) * 60.0 + field(3)) * 60.0 + field(4), "s"),
                    Some("") if rest.is_empty() => Self::from_unit(field(5), "s"),
                    Some(unit) => Self::from_unit(field(5), unit),
                }
            });
            let Some(part) = part else {
                unsupported!("the interval \"{text}\". Write it as 1 day 02:30:00")
            };
            total = total.checked_add(part?)?;
        }
        if ago { total.checked_neg() } else { Ok(total) }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut parts, mut after_negative) = (Vec::new(), false);
        for (amount, unit) in
            [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")]
        {
            if amount != 0 {
                let sign = if after_negative && amount > 0 { "+" } else { "" };
                parts.push(format!("{sign}{amount} {unit}{}", if amount == 1 { "" } else { "s" }));
                after_negative = amount < 0;
            }
        }
        if self.micros != 0 || parts.is_empty() {
            let positive = if after_negative { "+" } else { "" };
            let sign = if self.micros < 0 { "-" } else { positive };
            parts.push(format!("{sign}{}", format_clock_time(self.micros.unsigned_abs())));
        }
        f.write_str(&parts.join(" "))
    }
}

/// Adds `interval` to the timestamp `at`. Months are added first, clamping to the end of a shorter
/// month.
pub fn add_to_timestamp(at: i64, interval: Interval) -> Result<i64> {
    if !is_finite(at) {
        return Ok(at);
    }
    let months = Months::new(interval.months.unsigned_abs());
    let shifted = match interval.months {
        0 => Some(at),
        1.. => to_datetime(at)?.checked_add_months(months).map(to_micros),
        _ => to_datetime(at)?.checked_sub_months(months).map(to_micros),
    };
    let shifted = shifted.and_then(|at| at.checked_add(i64::from(interval.days).checked_mul(DAY)?));
    let shifted =
        shifted.and_then(|at| at.checked_add(interval.micros)).ok_or_else(year_range_error)?;
    to_datetime(shifted).map(|_| shifted)
}

/// Returns `a - b` in days and microseconds. Fails if either timestamp is infinite.
pub fn subtract_timestamps(a: i64, b: i64) -> Result<Interval> {
    if !is_finite(a) || !is_finite(b) {
        fail!("22008", "cannot subtract infinite timestamps");
    }
    Ok(Interval { months: 0, days: ((a - b) / DAY) as i32, micros: (a - b) % DAY })
}
