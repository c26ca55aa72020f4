//! Aggregate functions. All except `count` return null for an empty input.

use bigdecimal::BigDecimal;
use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Base, Interval, Jsonb, Type, Value, numeric};

use super::function::Body;
use super::json::{build_json, build_object, format_array, format_members};
use super::registry::{
    ANY, ARRAY, BOOL, ELEMENT, FLOAT, INT2, INT4, INT8, INTERVAL, JSON, JSONB, NUMERIC, TEXT,
    Table, count_to_value,
};

type Rows<'a> = &'a [Vec<Value>];

pub(super) fn register(table: &mut Table) {
    let mut add = |names, parameters: &[Type], result, body| {
        table.add(names, parameters, result, Body::Aggregate(body))
    };
    add("count", &[], INT8, |rows| count_to_value(rows.len()));
    add("count", &[ANY], INT8, |rows| count_to_value(non_null_values(rows).count()));
    for int in [INT4, INT2] {
        add("sum", &[int], INT8, |rows| {
            fold_non_null(rows, |values| Ok(Value::Int(values.iter().map(Value::int).sum())))
        });
    }
    for exact in [INT8, NUMERIC] {
        add("sum", &[exact], NUMERIC, |rows| fold_non_null(rows, exact_sum));
    }
    for exact in [INT4, INT2, INT8, NUMERIC] {
        add("avg", &[exact], NUMERIC, |rows| {
            fold_non_null(rows, |values| {
                numeric::divide(exact_sum(values)?.numeric(), &(values.len() as u64).into())
            })
        });
    }
    add("sum", &[FLOAT], FLOAT, |rows| {
        fold_non_null(rows, |values| Ok(Value::Float(float_sum(values))))
    });
    add("avg", &[FLOAT], FLOAT, |rows| {
        fold_non_null(rows, |values| Ok(Value::Float(float_sum(values) / values.len() as f64)))
    });
    add("sum", &[INTERVAL], INTERVAL, |rows| {
        fold_non_null(rows, |values| interval_sum(values).map(Value::Interval))
    });
    add("avg", &[INTERVAL], INTERVAL, |rows| {
        fold_non_null(rows, |values| {
            interval_sum(values)?.scale(|n| n / values.len() as f64).map(Value::Interval)
        })
    });
    let ordered =
        [Base::Text, Base::Int2, Base::Int4, Base::Int8, Base::Numeric, Base::Float8, Base::Date];
    let ordered =
        ordered.into_iter().chain([Base::Timestamp, Base::Timestamptz, Base::Interval, Base::Xid8]);
    for ty in ordered.map(Base::one).chain([ARRAY, Base::Enum(u16::MAX).one()]) {
        add("min", &[ty], ty, |rows| Ok(non_null_values(rows).rev().min().cloned().into()));
        add("max", &[ty], ty, |rows| Ok(non_null_values(rows).max().cloned().into()));
    }
    add("bool_and every", &[BOOL], BOOL, |rows| Ok(non_null_values(rows).min().cloned().into()));
    add("bool_or", &[BOOL], BOOL, |rows| Ok(non_null_values(rows).max().cloned().into()));
    add("string_agg", &[TEXT, TEXT], TEXT, |rows| {
        let mut rows = rows.iter().filter(|row| !row[0].is_null());
        let Some(first) = rows.next() else { return Ok(Value::Null) };
        let rest = rows.flat_map(|row| [&row[1], &row[0]]).filter(|part| !part.is_null());
        Ok(Value::Text(std::iter::once(&first[0]).chain(rest).map(Value::str).collect()))
    });
    add("array_agg", &[ELEMENT], ARRAY, |rows| {
        fold_with_nulls(rows, |values| Ok(Value::Array(values.into())))
    });
    add("json_agg", &[ANY], JSON, |rows| {
        fold_with_nulls(rows, |values| {
            let structured =
                values.iter().any(|value| matches!(value, Value::Array(_) | Value::Record(_)));
            Ok(build_json(&format_array(values, if structured { ", \n " } else { ", " })))
        })
    });
    add("jsonb_agg", &[ANY], JSONB, |rows| {
        fold_with_nulls(rows, |values| Jsonb::parse(&format_array(values, ",")).map(Value::from))
    });
    add("json_object_agg", &[ANY, ANY], JSON, |rows| {
        fold_with_nulls(rows, |values| {
            Ok(build_json(&format!("{{ {} }}", format_members(values)?)))
        })
    });
    add("jsonb_object_agg", &[ANY, ANY], JSONB, |rows| fold_with_nulls(rows, build_object));
}

fn non_null_values(rows: Rows<'_>) -> impl DoubleEndedIterator<Item = &Value> {
    rows.iter().map(|row| &row[0]).filter(|value| !value.is_null())
}

/// Folds the values that are not null.
fn fold_non_null(rows: Rows<'_>, fold: impl FnOnce(&[Value]) -> Result<Value>) -> Result<Value> {
    let values: Vec<Value> = non_null_values(rows).cloned().collect();
    if values.is_empty() { Ok(Value::Null) } else { fold(&values) }
}

/// Folds every argument of every row.
fn fold_with_nulls(rows: Rows<'_>, fold: impl FnOnce(&[Value]) -> Result<Value>) -> Result<Value> {
    if rows.is_empty() { Ok(Value::Null) } else { fold(&rows.concat()) }
}

fn exact_sum(values: &[Value]) -> Result<Value> {
    if let Value::Int(_) = values[0] {
        return numeric::build_numeric(
            values.iter().map(|value| i128::from(value.int())).sum::<i128>().into(),
        );
    }
    let scale =
        values.iter().map(|value| value.numeric().fractional_digit_count()).max().unwrap_or(0);
    numeric::build_numeric(values.iter().map(Value::numeric).sum::<BigDecimal>().with_scale(scale))
}

fn float_sum(values: &[Value]) -> f64 {
    values.iter().map(Value::float).sum()
}

fn interval_sum(values: &[Value]) -> Result<Interval> {
    values.iter().try_fold(Interval::default(), |sum, value| sum.checked_add(value.interval()))
}
