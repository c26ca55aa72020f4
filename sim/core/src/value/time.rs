//! Dates and timestamps, as days and microseconds since 1970. Every session's time zone is UTC.

use std::sync::LazyLock;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};
use regex_lite::Regex;

use super::error::{Result, SqlError};
use crate::{fail, unsupported};

/// One second, in microseconds.
pub const SECOND: i64 = 1_000_000;

/// One day, in microseconds.
pub const DAY: i64 = 86_400 * SECOND;

/// Whether the timestamp `at` is neither `infinity` nor `-infinity`.
pub fn is_finite(at: i64) -> bool {
    at != i64::MAX && at != i64::MIN
}

/// Converts the timestamp `at` to a date and time. Only the years 1 to 9999 are supported.
pub fn to_datetime(at: i64) -> Result<NaiveDateTime> {
    let datetime =
        DateTime::from_timestamp_micros(at).filter(|at| (1..=9_999).contains(&at.year()));
    datetime.map(|at| at.naive_utc()).ok_or_else(year_range_error)
}

pub(super) fn year_range_error() -> SqlError {
    SqlError::unsupported("times outside of the years 1 to 9999 here")
}

/// Converts a UTC date and time to a timestamp.
pub fn to_micros(datetime: NaiveDateTime) -> i64 {
    datetime.and_utc().timestamp_micros()
}

/// Returns the date that contains the timestamp `at`.
pub fn to_date(at: i64) -> i32 {
    at.div_euclid(DAY).clamp(-DATE_INFINITY, DATE_INFINITY) as i32
}

/// This many days would overflow a timestamp, so the value represents infinity.
const DATE_INFINITY: i64 = 106_751_991;

/// Returns the timestamp of midnight on the date `days`.
pub fn from_date(days: i32) -> i64 {
    match i64::from(days) {
        days if days.abs() >= DATE_INFINITY => days.saturating_mul(i64::MAX),
        days => days * DAY,
    }
}

/// Parses ISO 8601 and similar formats. A UTC offset is applied only if `has_time_zone`.
pub(super) fn parse(text: &str, has_time_zone: bool) -> Result<i64> {
    static TIMESTAMP_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let form = r"(?i)^(\d{4})-(\d\d?)-(\d\d?)(?:(?:T| +)(\d\d?):(\d\d?)(?::(\d\d?)(\.\d*)?)?)? *(?:Z|UTC|GMT|([+-])(\d\d?)(?::?(\d\d))?)?$";
        Regex::new(form).expect("the pattern is valid")
    });
    let lower = text.to_ascii_lowercase();
    let Some(parts) = TIMESTAMP_PATTERN.captures(text) else {
        let relative = ["now", "today", "tomorrow", "yesterday"].contains(&lower.as_str());
        return match lower.as_str() {
            "infinity" => Ok(i64::MAX),
            "-infinity" => Ok(i64::MIN),
            "epoch" => Ok(0),
            _ if relative || text.contains(|c: char| c.is_ascii_digit()) => {
                unsupported!(
                    "the time \"{text}\". Write it as 2024-01-31 12:00:00+00, or use now()"
                )
            }
            _ => fail!("22007", "invalid input syntax for a date or time: \"{text}\""),
        };
    };
    let field =
        |index| parts.get(index).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(0i64);
    let fraction =
        parts.get(7).and_then(|digits| digits.as_str().parse::<f64>().ok()).unwrap_or(0.0);
    let clock = ((field(4) * 60 + field(5)) * 60 + field(6)) * SECOND
        + (fraction * 1e6).round_ties_even() as i64;
    let date = NaiveDate::from_ymd_opt(field(1) as i32, field(2) as u32, field(3) as u32);
    let Some(date) =
        date.filter(|_| field(1) > 0 && field(5) < 60 && field(6) <= 60 && clock <= DAY)
    else {
        fail!("22008", "date/time field value out of range: \"{text}\"");
    };
    if field(9) > 15 || field(10) > 59 {
        fail!("22009", "time zone displacement out of range: \"{text}\"");
    }
    let sign = if parts.get(8).is_some_and(|sign| sign.as_str() == "-") { -1 } else { 1 };
    let offset = if has_time_zone { sign * (field(9) * 60 + field(10)) * 60 * SECOND } else { 0 };
    let at = to_micros(date.into()) + clock - offset;
    to_datetime(at).map(|_| at)
}

/// Formats `at` with `separator` between the date and the time, followed by `zone`.
pub fn format_timestamp(at: i64, separator: char, zone: &str) -> String {
    match to_datetime(at) {
        Ok(datetime) => {
            format!(
                "{}{separator}{}{zone}",
                datetime.date(),
                format_clock_time(at.rem_euclid(DAY) as u64)
            )
        }
        Err(_) => if at < 0 { "-infinity" } else { "infinity" }.to_owned(),
    }
}

pub(super) fn format_date(days: i32) -> String {
    format_timestamp(from_date(days), ' ', "").split(' ').next().unwrap_or_default().to_owned()
}

/// Formats `micros` as in `01:02:03.5`.
pub(super) fn format_clock_time(micros: u64) -> String {
    let (seconds, fraction) = (micros / SECOND as u64, format!(".{:06}", micros % SECOND as u64));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// Rounds `at` to `digits` fractional digits of a second, with ties away from PostgreSQL's epoch.
pub(super) fn round(at: i64, digits: u8) -> i64 {
    const YEAR_2000: i64 = 10_957 * DAY;
    if !is_finite(at) {
        return at;
    }
    let (unit, since) = (10i64.pow(6 - u32::from(digits)), at - YEAR_2000);
    YEAR_2000 + since.signum() * ((since.abs() + unit / 2) / unit * unit)
}
