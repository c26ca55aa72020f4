//! Arithmetic on dates, timestamps and intervals.

use bigdecimal::BigDecimal;
use chrono::{Datelike, NaiveDate, Timelike};
use crashpoint_core::unsupported;
use crashpoint_core::value::error::Result;
use crashpoint_core::value::time::{DAY, SECOND};
use crashpoint_core::value::{Interval, Value, cast, interval, numeric, time};

use super::math::check_divisor;
use super::registry::{
    BOOL, DATE, FLOAT, INT4, INTERVAL, NUMERIC, TEXT, TIMESTAMP, TIMESTAMPTZ, Table,
};

pub(super) fn register(table: &mut Table) {
    // Adding an interval to a date returns a timestamp without time zone.
    table.add_strict("+", &[DATE, INTERVAL], TIMESTAMP, |a| {
        add_interval(&date_to_timestamp(&a[0]), a[1].interval())
    });
    table.add_strict("-", &[DATE, INTERVAL], TIMESTAMP, |a| {
        add_interval(&date_to_timestamp(&a[0]), a[1].interval().checked_neg()?)
    });
    table.add_strict("+", &[DATE, INT4], DATE, |a| add_days(&a[0], a[1].int()));
    table.add_strict("-", &[DATE, INT4], DATE, |a| add_days(&a[0], -a[1].int()));
    table.add_strict("-", &[DATE, DATE], INT4, |a| {
        Ok(Value::Int(
            interval::subtract_timestamps(
                date_to_timestamp(&a[0]).micros(),
                date_to_timestamp(&a[1]).micros(),
            )?
            .days
            .into(),
        ))
    });
    for timestamp in [TIMESTAMPTZ, TIMESTAMP] {
        table.add_strict("+", &[timestamp, INTERVAL], timestamp, |a| {
            add_interval(&a[0], a[1].interval())
        });
        table.add_strict("+", &[INTERVAL, timestamp], timestamp, |a| {
            add_interval(&a[1], a[0].interval())
        });
        table.add_strict("-", &[timestamp, INTERVAL], timestamp, |a| {
            add_interval(&a[0], a[1].interval().checked_neg()?)
        });
        table.add_strict("-", &[timestamp, timestamp], INTERVAL, |a| {
            interval::subtract_timestamps(a[0].micros(), a[1].micros()).map(Value::Interval)
        });
        table.add_strict("date_trunc", &[TEXT, timestamp], timestamp, truncate);
        table.add_strict("isfinite", &[timestamp], BOOL, |a| {
            Ok(time::is_finite(a[0].micros()).into())
        });
        table.add_strict("date", &[timestamp], DATE, |a| {
            Ok(Value::Date(time::to_date(a[0].micros())))
        });
    }
    for source in [TIMESTAMPTZ, TIMESTAMP, DATE, INTERVAL] {
        table.add_strict("extract", &[TEXT, source], NUMERIC, extract);
        table.add_strict("date_part", &[TEXT, source], FLOAT, |a| {
            cast(extract(a)?, FLOAT, true, &[])
        });
    }
    table.add_strict("timezone", &[TEXT, TIMESTAMPTZ], TIMESTAMP, |a| {
        require_utc(&a[0]).map(|()| Value::Timestamp(a[1].micros()))
    });
    table.add_strict("timezone", &[TEXT, TIMESTAMP], TIMESTAMPTZ, |a| {
        require_utc(&a[0]).map(|()| Value::Timestamptz(a[1].micros()))
    });
    table.add_strict("to_timestamp", &[FLOAT], TIMESTAMPTZ, |a| {
        add_interval(&Value::Timestamptz(0), build_interval(a[0].float(), "s")?)
    });

    let two = [INTERVAL, INTERVAL];
    table.add_strict("+", &two, INTERVAL, |a| {
        a[0].interval().checked_add(a[1].interval()).map(Value::Interval)
    });
    table.add_strict("-", &two, INTERVAL, |a| {
        a[0].interval().checked_add(a[1].interval().checked_neg()?).map(Value::Interval)
    });
    table.add_strict("-", &[INTERVAL], INTERVAL, |a| {
        a[0].interval().checked_neg().map(Value::Interval)
    });
    table.add_strict("*", &[INTERVAL, FLOAT], INTERVAL, |a| {
        a[0].interval().scale(|n| n * a[1].float()).map(Value::Interval)
    });
    table.add_strict("*", &[FLOAT, INTERVAL], INTERVAL, |a| {
        a[1].interval().scale(|n| n * a[0].float()).map(Value::Interval)
    });
    table.add_strict("/", &[INTERVAL, FLOAT], INTERVAL, |a| {
        let by = check_divisor(a[1].float())?;
        a[0].interval().scale(|n| n / by).map(Value::Interval)
    });
    table.add_strict(
        "make_interval",
        &[INT4, INT4, INT4, INT4, INT4, INT4, FLOAT],
        INTERVAL,
        |a| {
            let mut parts = a.iter().zip(["y", "mon", "w", "d", "h", "m"]);
            let total = parts.try_fold(build_interval(a[6].float(), "s")?, |sum, (n, unit)| {
                sum.checked_add(build_interval(n.int() as f64, unit)?)
            });
            total.map(Value::Interval)
        },
    );
}

fn build_interval(amount: f64, unit: &str) -> Result<Interval> {
    Interval::from_unit(amount, unit).expect("the unit is valid")
}

fn date_to_timestamp(date: &Value) -> Value {
    Value::Timestamp(time::from_date(date.days()))
}

/// Returns `at` as a timestamp of the same type as `template`.
fn build_timestamp(template: &Value, at: i64) -> Value {
    if matches!(template, Value::Timestamp(_)) {
        Value::Timestamp(at)
    } else {
        Value::Timestamptz(at)
    }
}

fn add_interval(timestamp: &Value, by: Interval) -> Result<Value> {
    interval::add_to_timestamp(timestamp.micros(), by).map(|at| build_timestamp(timestamp, at))
}

fn add_days(date: &Value, days: i64) -> Result<Value> {
    Ok(Value::Date(time::to_date(
        add_interval(&date_to_timestamp(date), build_interval(days as f64, "d")?)?.micros(),
    )))
}

fn require_utc(zone: &Value) -> Result<()> {
    if !["utc", "gmt", "etc/utc"].contains(&zone.str().to_lowercase().as_str()) {
        unsupported!("the time zone {zone}, or any but UTC");
    }
    Ok(())
}

fn normalize_unit(name: &Value) -> String {
    name.str().to_lowercase().trim_end_matches('s').to_owned()
}

fn truncate(a: &[Value]) -> Result<Value> {
    let at = a[1].micros();
    if !time::is_finite(at) {
        return Ok(a[1].clone());
    }
    let datetime = time::to_datetime(at)?;
    let down = |unit: i64| at - at.rem_euclid(unit);
    let first_of = |month| {
        time::to_micros(
            NaiveDate::from_ymd_opt(datetime.year(), month, 1)
                .expect("the month is in range")
                .into(),
        )
    };
    let truncated = match normalize_unit(&a[0]).as_str() {
        "microsecond" => at,
        "millisecond" => down(1_000),
        "second" => down(SECOND),
        "minute" => down(60 * SECOND),
        "hour" => down(3_600 * SECOND),
        "day" => down(DAY),
        "week" => down(DAY) - i64::from(datetime.weekday().num_days_from_monday()) * DAY,
        "month" => first_of(datetime.month()),
        "quarter" => first_of(datetime.month0() / 3 * 3 + 1),
        "year" => first_of(1),
        _ => unsupported!("date_trunc by {}", a[0]),
    };
    Ok(build_timestamp(&a[1], truncated))
}

fn extract(a: &[Value]) -> Result<Value> {
    let unit = normalize_unit(&a[0]);
    let exact = |digits: i128, scale| numeric::build_numeric(BigDecimal::new(digits.into(), scale));
    let clock = match (&a[1], unit.as_str()) {
        (Value::Interval(Interval { months, days, micros }), "epoch") => {
            let quarter_days = i128::from(months / 12) * 1_461
                + (i128::from(months % 12) * 30 + i128::from(*days)) * 4;
            return exact(quarter_days * i128::from(DAY / 4) + i128::from(*micros), 6);
        }
        (Value::Interval(interval), "year") => return exact((interval.months / 12).into(), 0),
        (Value::Interval(interval), "month") => return exact((interval.months % 12).into(), 0),
        (Value::Interval(interval), "day") => return exact(interval.days.into(), 0),
        (Value::Interval(interval), _) => Some(interval.micros),
        (source, unit) => {
            let is_date = matches!(source, Value::Date(_));
            let at = if is_date { date_to_timestamp(source).micros() } else { source.micros() };
            let datetime = time::to_datetime(at)?;
            let field = match unit {
                "epoch" if is_date => return exact((at / SECOND).into(), 0),
                "epoch" => return exact(at.into(), 6),
                "year" => Some(datetime.year() as u32),
                "quarter" => Some(datetime.month0() / 3 + 1),
                "month" => Some(datetime.month()),
                "week" => Some(datetime.iso_week().week()),
                "day" => Some(datetime.day()),
                "doy" => Some(datetime.ordinal()),
                "dow" => Some(datetime.weekday().num_days_from_sunday()),
                "isodow" => Some(datetime.weekday().number_from_monday()),
                _ => None,
            };
            if let Some(field) = field {
                return exact(field.into(), 0);
            }
            (!is_date).then(|| {
                i64::from(datetime.num_seconds_from_midnight()) * SECOND + at.rem_euclid(SECOND)
            })
        }
    };
    const MINUTE: i128 = 60 * SECOND as i128;
    match (clock.map(i128::from), unit.as_str()) {
        (Some(clock), "hour") => exact(clock / MINUTE / 60, 0),
        (Some(clock), "minute") => exact(clock / MINUTE % 60, 0),
        (Some(clock), "second") => exact(clock % MINUTE, 6),
        (Some(clock), "millisecond") => exact(clock % MINUTE, 3),
        (Some(clock), "microsecond") => exact(clock % MINUTE, 0),
        _ => unsupported!("extracting {} from this type", a[0]),
    }
}
