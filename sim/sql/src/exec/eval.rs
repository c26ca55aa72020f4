//! Evaluates expressions.

use std::sync::Arc;

use crashpoint_core::fail;
use crashpoint_core::value::{Record, Row, Value, cast};
use smallvec::SmallVec;

use super::context::Executor;
use super::limits::check_buffered_rows;
use super::outcome::ExecResult;
use crate::functions::Body;
use crate::plan::{Comparison, Expr, Kind, Subquery, SubqueryKind, Test};

pub(super) type Values = SmallVec<[Value; 6]>;

impl Executor<'_, '_> {
    pub(super) fn eval_all<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Expr>,
    ) -> ExecResult<Values> {
        let mut values = Values::new();
        for expr in exprs {
            values.push(self.eval(expr)?);
        }
        Ok(values)
    }

    pub(super) fn eval_row(&mut self, exprs: &[Expr]) -> ExecResult<Row> {
        Ok(Row::from(&self.eval_all(exprs)?[..]))
    }

    pub(super) fn is_true(&mut self, condition: &Expr) -> ExecResult<bool> {
        Ok(self.eval(condition)?.as_bool() == Some(true))
    }

    pub(super) fn are_all_true<'e>(
        &mut self,
        conditions: impl IntoIterator<Item = &'e Expr>,
    ) -> ExecResult<bool> {
        for condition in conditions {
            if !self.is_true(condition)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    pub(super) fn eval(&mut self, expr: &Expr) -> ExecResult<Value> {
        Ok(match &expr.kind {
            Kind::Const(value) => value.clone(),
            Kind::Param(index) => self.params[*index].clone(),
            Kind::Column(slot, index) => {
                self.frame[*slot].row.as_ref().map_or(Value::Null, |row| row[*index].clone())
            }
            _ => return self.eval_compound(expr),
        })
    }

    fn eval_compound(&mut self, expr: &Expr) -> ExecResult<Value> {
        let args = &expr.args[..];
        Ok(match &expr.kind {
            Kind::Const(_) | Kind::Param(_) | Kind::Column(..) => self.eval(expr)?,
            Kind::Present(slot) => self.frame[*slot].row.is_some().into(),
            Kind::And | Kind::Or => {
                let short_circuit_value = matches!(expr.kind, Kind::Or);
                combine_booleans(
                    args.iter().map(|arg| self.eval(arg).map(|value| value.as_bool())),
                    short_circuit_value,
                )?
                .into()
            }
            Kind::Not => self.eval(&args[0])?.as_bool().map(|boolean| !boolean).into(),
            Kind::IsNull => self.eval(&args[0])?.is_null().into(),
            Kind::IsDistinct => (self.eval(&args[0])? != self.eval(&args[1])?).into(),
            Kind::Compare(test) => {
                compare(*test, &self.eval(&args[0])?, &self.eval(&args[1])?).into()
            }
            Kind::Quantified { test, all, sorted } => {
                self.eval_quantified(*test, *all, *sorted, args)?.into()
            }
            Kind::Case => {
                for arm in args.chunks_exact(2) {
                    if self.is_true(&arm[0])? {
                        return self.eval(&arm[1]);
                    }
                }
                self.eval(&args[args.len() - 1])?
            }
            Kind::Coalesce => {
                let mut values = args.iter().map(|arg| self.eval(arg));
                values.find(|value| !matches!(value, Ok(Value::Null))).transpose()?.into()
            }
            Kind::Extreme(ordering) => {
                let present = self.eval_all(args)?.into_iter().filter(|value| !value.is_null());
                present
                    .reduce(|best, value| if value.cmp(&best) == *ordering { value } else { best })
                    .into()
            }
            Kind::Array => Value::Array(self.eval_row(args)?),
            Kind::Record(names) => Value::Record(Arc::new(Record {
                names: names.clone(),
                values: self.eval_all(args)?.into_vec(),
            })),
            Kind::Cast { explicit } => {
                cast(self.eval(&args[0])?, expr.ty, *explicit, &self.cx.catalog.enums)?
            }
            Kind::Call(function) => match (self.eval_all(args)?, function.body) {
                (values, Body::Session(builtin)) => self.call_builtin(builtin, &values)?,
                (values, _) => self.cx.count_computed(function.apply(&values)?)?,
            },
            Kind::Subquery(subquery) => self.eval_subquery(subquery)?,
        })
    }

    fn eval_quantified(
        &mut self,
        test: Test,
        all: bool,
        sorted: bool,
        args: &[Expr],
    ) -> ExecResult<Option<bool>> {
        let (value, array) = (self.eval(&args[0])?, self.eval(&args[1])?);
        let items = array.items();
        if array.is_null() {
            return Ok(None);
        }
        if sorted && !value.is_null() {
            let found = items.binary_search(&value).is_ok();
            return Ok((found || !items.last().is_some_and(Value::is_null)).then_some(found));
        }
        let each = items.iter().map(|item| match test {
            Test::Compare(test) => Ok(compare(test, &value, item)),
            Test::Call(function) => Ok(function.apply(&[value.clone(), item.clone()])?.as_bool()),
        });
        combine_booleans(each, !all)
    }

    fn eval_subquery(&mut self, subquery: &Subquery) -> ExecResult<Value> {
        if let Some(value) = &self.subqueries[subquery.id] {
            return Ok(value.clone());
        }
        let mut values = Vec::new();
        self.run_select(&subquery.select, &mut |_, row| {
            values.push(row.first().cloned().unwrap_or(Value::Null));
            check_buffered_rows(values.len())?;
            if subquery.kind == SubqueryKind::Scalar && values.len() > 1 {
                fail!("21000", "more than one row returned by a subquery used as an expression");
            }
            Ok(subquery.kind != SubqueryKind::Exists)
        })?;
        if subquery.kind == (SubqueryKind::Set { sorted: true }) {
            values.sort();
        }
        let value = match subquery.kind {
            SubqueryKind::Exists => (!values.is_empty()).into(),
            SubqueryKind::Scalar => values.pop().into(),
            SubqueryKind::Array | SubqueryKind::Set { .. } => Value::Array(values.into()),
        };
        self.subqueries[subquery.id] = subquery.outer_columns.is_empty().then(|| value.clone());
        Ok(value)
    }
}

/// Computes `OR` if `short_circuit_value` is true, and otherwise `AND`, in three-valued logic.
fn combine_booleans(
    operands: impl Iterator<Item = ExecResult<Option<bool>>>,
    short_circuit_value: bool,
) -> ExecResult<Option<bool>> {
    let mut result = Some(!short_circuit_value);
    for boolean in operands {
        match boolean? {
            None => result = None,
            Some(boolean) if boolean == short_circuit_value => {
                return Ok(Some(short_circuit_value));
            }
            Some(_) => {}
        }
    }
    Ok(result)
}

fn compare(test: Comparison, left: &Value, right: &Value) -> Option<bool> {
    match (left, right) {
        (Value::Null, _) | (_, Value::Null) => None,
        // The binder only emits equality and inequality comparisons of records.
        (Value::Record(left), Value::Record(right)) => {
            let fields =
                left.values.iter().zip(&right.values).map(|(a, b)| Ok(compare(test, a, b)));
            combine_booleans(fields, test == Comparison::Ne).ok().flatten()
        }
        _ => Some(test.matches(left.cmp(right))),
    }
}
