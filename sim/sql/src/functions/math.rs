//! Arithmetic. `Function::apply` checks an integer result against the range of its type.

use bigdecimal::{BigDecimal, RoundingMode, Zero};
use crashpoint_core::value::error::Result;
use crashpoint_core::value::numeric::{
    build_numeric, divide, out_of_range_error, round, with_max_scale,
};
use crashpoint_core::value::{Base, Value};
use crashpoint_core::{fail, unsupported};

use super::function::Body;
use super::registry::{FLOAT, INT2, INT4, INT8, MAX_SERIES_ROWS, NUMERIC, Table};

pub(super) fn register(table: &mut Table) {
    for int in [INT4, INT8, INT2] {
        table.add_strict("+", &[int, int], int, |a| {
            check_integer(a[0].int().checked_add(a[1].int()))
        });
        table.add_strict("-", &[int, int], int, |a| {
            check_integer(a[0].int().checked_sub(a[1].int()))
        });
        table.add_strict("*", &[int, int], int, |a| {
            check_integer(a[0].int().checked_mul(a[1].int()))
        });
        table.add_strict("/", &[int, int], int, |a| {
            check_integer(a[0].int().checked_div(check_divisor(a[1].int())?))
        });
        table.add_strict("% mod", &[int, int], int, |a| {
            check_integer(Some(a[0].int().wrapping_rem(check_divisor(a[1].int())?)))
        });
        table.add_strict("&", &[int, int], int, |a| check_integer(Some(a[0].int() & a[1].int())));
        table.add_strict("|", &[int, int], int, |a| check_integer(Some(a[0].int() | a[1].int())));
        table.add_strict("-", &[int], int, |a| check_integer(a[0].int().checked_neg()));
        table.add_strict("abs", &[int], int, |a| check_integer(a[0].int().checked_abs()));
    }
    table.add_strict("<<", &[INT4, INT4], INT4, |a| {
        check_integer(Some((a[0].int() as i32).wrapping_shl(a[1].int() as u32).into()))
    });
    table.add_strict("<<", &[INT2, INT4], INT2, |a| {
        check_integer(Some(((a[0].int() as i32).wrapping_shl(a[1].int() as u32) as i16).into()))
    });
    table.add_strict("<<", &[INT8, INT4], INT8, |a| {
        check_integer(Some(a[0].int().wrapping_shl(a[1].int() as u32)))
    });
    for int in [INT4, INT8] {
        table.add("generate_series", &[int, int], int, Body::Set(generate_series));
        table.add("generate_series", &[int, int, int], int, Body::Set(generate_series));
    }
    register_numeric(table);
    register_float(table);
}

fn register_numeric(table: &mut Table) {
    fn combine_numerics(
        a: &[Value],
        combine: fn(&BigDecimal, &BigDecimal) -> BigDecimal,
    ) -> Result<Value> {
        with_max_scale(combine(a[0].numeric(), a[1].numeric()), a[0].numeric(), a[1].numeric())
    }
    fn round_with_mode(number: &Value, scale: i64, mode: RoundingMode) -> Result<Value> {
        build_numeric(number.numeric().with_scale_round(scale.clamp(-2_000, 2_000), mode))
    }
    let two = [NUMERIC, NUMERIC];
    table.add_strict("+", &two, NUMERIC, |a| combine_numerics(a, |a, b| a + b));
    table.add_strict("-", &two, NUMERIC, |a| combine_numerics(a, |a, b| a - b));
    table.add_strict("*", &two, NUMERIC, |a| {
        let scale = a.iter().map(|factor| factor.numeric().fractional_digit_count()).sum();
        build_numeric((a[0].numeric() * a[1].numeric()).with_scale(scale))
    });
    table.add_strict("/", &two, NUMERIC, |a| divide(a[0].numeric(), a[1].numeric()));
    table.add_strict("% mod", &two, NUMERIC, |a| {
        check_divisor(a[1].numeric().clone()).and_then(|_| combine_numerics(a, |a, b| a % b))
    });
    table.add_strict("^ power pow", &two, NUMERIC, |a| match a[1].to_string().parse::<u8>() {
        Ok(power) => {
            let exact = (0..power).try_fold(build_numeric(1.into())?, |product, _| {
                build_numeric(product.numeric() * a[0].numeric())
            })?;
            build_numeric(round(exact.numeric(), a[0].numeric().fractional_digit_count().max(16)))
        }
        Err(_) => unsupported!("a numeric to the power {}. Cast it to double precision", a[1]),
    });
    table.add_strict("-", &[NUMERIC], NUMERIC, |a| build_numeric(-a[0].numeric()));
    table.add_strict("abs", &[NUMERIC], NUMERIC, |a| build_numeric(a[0].numeric().abs()));
    table.add_strict("round", &[NUMERIC], NUMERIC, |a| build_numeric(round(a[0].numeric(), 0)));
    table.add_strict("round", &[NUMERIC, INT4], NUMERIC, |a| {
        build_numeric(round(a[0].numeric(), a[1].int()))
    });
    table.add_strict("trunc", &[NUMERIC], NUMERIC, |a| {
        round_with_mode(&a[0], 0, RoundingMode::Down)
    });
    table.add_strict("trunc", &[NUMERIC, INT4], NUMERIC, |a| {
        round_with_mode(&a[0], a[1].int(), RoundingMode::Down)
    });
    table.add_strict("floor", &[NUMERIC], NUMERIC, |a| {
        round_with_mode(&a[0], 0, RoundingMode::Floor)
    });
    table.add_strict("ceil ceiling", &[NUMERIC], NUMERIC, |a| {
        round_with_mode(&a[0], 0, RoundingMode::Ceiling)
    });
    table.add_strict("sign", &[NUMERIC], NUMERIC, |a| {
        build_numeric((a[0].numeric().cmp(&BigDecimal::zero()) as i8).into())
    });
}

fn register_float(table: &mut Table) {
    let two = [FLOAT, FLOAT];
    table.add_strict("+", &two, FLOAT, |a| check_float(a, a[0].float() + a[1].float()));
    table.add_strict("-", &two, FLOAT, |a| check_float(a, a[0].float() - a[1].float()));
    table.add_strict("*", &two, FLOAT, |a| check_float(a, a[0].float() * a[1].float()));
    table.add_strict("/", &two, FLOAT, |a| {
        check_float(a, a[0].float() / check_divisor(a[1].float())?)
    });
    table.add_strict("^ power pow", &two, FLOAT, |a| match (a[0].float(), a[1].float()) {
        (base, power) if base == 0.0 && power < 0.0 || base < 0.0 && power.fract() != 0.0 => {
            fail!("2201F", "this power is undefined")
        }
        (base, power) => check_float(a, base.powf(power)),
    });
    table.add_strict("exp", &[FLOAT], FLOAT, |a| check_float(a, a[0].float().exp()));
    table.add_strict("sqrt", &[FLOAT], FLOAT, |a| match a[0].float() {
        ..0.0 => fail!("2201F", "cannot take square root of a negative number"),
        number => check_float(a, number.sqrt()),
    });
    table.add_strict("exp sqrt", &[NUMERIC], NUMERIC, |_| {
        unsupported!("this function of a numeric. Cast it to double precision")
    });
    table.add_strict("-", &[FLOAT], FLOAT, |a| check_float(a, -a[0].float()));
    table.add_strict("abs", &[FLOAT], FLOAT, |a| check_float(a, a[0].float().abs()));
    table.add_strict("round", &[FLOAT], FLOAT, |a| check_float(a, a[0].float().round_ties_even()));
    table.add_strict("trunc", &[FLOAT], FLOAT, |a| check_float(a, a[0].float().trunc()));
    table.add_strict("floor", &[FLOAT], FLOAT, |a| check_float(a, a[0].float().floor()));
    table.add_strict("ceil ceiling", &[FLOAT], FLOAT, |a| check_float(a, a[0].float().ceil()));
    table.add_strict("sign", &[FLOAT], FLOAT, |a| {
        check_float(a, (a[0].cmp(&Value::Float(0.0)) as i8).into())
    });
}

fn check_integer(result: Option<i64>) -> Result<Value> {
    result.map(Value::Int).ok_or_else(|| out_of_range_error(Base::Int8))
}

pub(super) fn check_divisor<T: Zero>(number: T) -> Result<T> {
    if number.is_zero() {
        fail!("22012", "division by zero");
    }
    Ok(number)
}

fn check_float(arguments: &[Value], result: f64) -> Result<Value> {
    if result.is_infinite() && arguments.iter().all(|argument| argument.float().is_finite()) {
        fail!("22003", "value out of range: overflow");
    }
    Ok(Value::Float(result))
}

fn generate_series(a: &[Value]) -> Result<Vec<Value>> {
    let (first, last, step) = (a[0].int(), a[1].int(), a.get(2).map_or(1, Value::int));
    if step == 0 {
        fail!("22023", "step size cannot equal zero");
    }
    if (i128::from(last) - i128::from(first)) / i128::from(step) >= MAX_SERIES_ROWS as i128 {
        unsupported!("a series of more than {MAX_SERIES_ROWS} rows");
    }
    let all = std::iter::successors(Some(first), |n| n.checked_add(step));
    Ok(all.take_while(|n| if step > 0 { *n <= last } else { *n >= last }).map(Value::Int).collect())
}
