//! Binds scalar, row and quantified comparisons.

use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Base, Coercion, Type, resolve_common_type};
use crashpoint_core::{fail, unsupported};
use sqlparser::ast;
use sqlparser::ast::BinaryOperator;

use super::binder::Binder;
use crate::plan::{Comparison, Expr, Kind, SubqueryKind, Test};

pub(super) fn to_comparison(operator: &BinaryOperator) -> Option<Comparison> {
    Some(match operator {
        BinaryOperator::Eq => Comparison::Eq,
        BinaryOperator::NotEq => Comparison::Ne,
        BinaryOperator::Lt => Comparison::Lt,
        BinaryOperator::LtEq => Comparison::Le,
        BinaryOperator::Gt => Comparison::Gt,
        BinaryOperator::GtEq => Comparison::Ge,
        _ => return None,
    })
}

/// Returns `expr` if its type can be sorted, grouped and tested for equality.
pub(super) fn require_orderable(expr: Expr) -> Result<Expr> {
    if matches!(expr.ty.base, Base::Json | Base::Snapshot | Base::Void) {
        fail!("42883", "could not identify an equality operator for type {}", expr.ty);
    }
    Ok(expr)
}

/// Returns the type in which `a` and `b` are compared.
fn resolve_comparison_type(a: Type, b: Type) -> Result<Type> {
    match resolve_common_type([a, b], "comparison") {
        Ok(ty) if !a.array || !b.array || a.base == b.base => Ok(ty.without_modifier()),
        _ => fail!("42883", "operator does not exist: {a} cannot be compared with {b}"),
    }
}

fn is_row(expr: &Expr) -> bool {
    matches!(expr.kind, Kind::Record(_))
}

impl Binder<'_> {
    /// Avoids a cast where possible, so that an index on `expr` remains usable.
    fn coerce_for_comparison(&mut self, expr: Expr, ty: Type) -> Result<Expr> {
        require_orderable(if expr.ty.compares_with(ty) {
            expr
        } else {
            self.coerce(expr, ty, Coercion::Implicit)?
        })
    }

    pub(super) fn coerce_operands(&mut self, left: Expr, right: Expr) -> Result<[Expr; 2]> {
        let ty = resolve_comparison_type(left.ty, right.ty)?;
        Ok([self.coerce_for_comparison(left, ty)?, self.coerce_for_comparison(right, ty)?])
    }

    pub(super) fn build_comparison(
        &mut self,
        test: Comparison,
        left: Expr,
        right: Expr,
    ) -> Result<Expr> {
        if is_row(&left) && is_row(&right) {
            return self.compare_rows(test, left.args, right.args);
        }
        if left.ty.base == Base::Record {
            unsupported!("comparing a row with anything but another that is written out");
        }
        let [left, right] = self.coerce_operands(left, right)?;
        Ok(Expr::boolean(Kind::Compare(test), [left, right]))
    }

    /// `(a, b) > (x, y)` becomes `a >= x AND (a > x OR b > y)`, whose first part an index can use.
    fn compare_rows(
        &mut self,
        test: Comparison,
        left: Vec<Expr>,
        right: Vec<Expr>,
    ) -> Result<Expr> {
        if left.len() != right.len() || left.is_empty() {
            fail!("42601", "unequal number of entries in row expressions");
        }
        let mut pairs = left.into_iter().zip(right).rev();
        let (a, b) = pairs.next().expect("the rows are not empty");
        let last = self.build_comparison(test, a, b)?;
        pairs.try_fold(last, |rest, (a, b)| {
            let mut compare = |test| self.build_comparison(test, a.clone(), b.clone());
            let (strict, inclusive) = match test {
                Comparison::Eq => return Ok(Expr::boolean(Kind::And, [compare(test)?, rest])),
                Comparison::Ne => return Ok(Expr::boolean(Kind::Or, [compare(test)?, rest])),
                Comparison::Lt | Comparison::Le => (Comparison::Lt, Comparison::Le),
                Comparison::Gt | Comparison::Ge => (Comparison::Gt, Comparison::Ge),
            };
            let tied = Expr::boolean(Kind::And, [compare(Comparison::Eq)?, rest]);
            let decided = Expr::boolean(Kind::Or, [compare(strict)?, tied]);
            Ok(Expr::boolean(Kind::And, [compare(inclusive)?, decided]))
        })
    }

    pub(super) fn build_is_distinct(&mut self, left: Expr, right: Expr) -> Result<Expr> {
        if is_row(&left) && is_row(&right) && left.args.len() == right.args.len() {
            let parts =
                left.args.into_iter().zip(right.args).map(|(a, b)| self.build_is_distinct(a, b));
            return Ok(Expr::boolean(Kind::Or, parts.collect::<Result<Vec<_>>>()?));
        }
        Ok(Expr::boolean(Kind::IsDistinct, self.coerce_operands(left, right)?))
    }

    pub(super) fn bind_in_list(&mut self, left: Expr, list: &[ast::Expr]) -> Result<Expr> {
        let items = self.bind_exprs(list)?;
        let common = resolve_common_type(items.iter().chain([&left]).map(|item| item.ty), "IN");
        match common {
            Ok(ty) if !ty.array && ty.base != Base::Record => {
                let items = items
                    .into_iter()
                    .map(|item| self.coerce(item, ty.without_modifier(), Coercion::Implicit));
                let items = items.collect::<Result<Vec<_>>>()?;
                let array = self.fold_constants(Expr::new(Kind::Array, items, ty.base.array()))?;
                self.bind_quantified_array(left, &BinaryOperator::Eq, array, false, false)
            }
            _ => {
                let tests = items
                    .into_iter()
                    .map(|item| self.build_comparison(Comparison::Eq, left.clone(), item));
                Ok(Expr::boolean(Kind::Or, tests.collect::<Result<Vec<_>>>()?))
            }
        }
    }

    /// `left operator ANY (right)`, or `ALL`.
    pub(super) fn bind_quantified(
        &mut self,
        left: Expr,
        operator: &BinaryOperator,
        right: &ast::Expr,
        all: bool,
    ) -> Result<Expr> {
        match right {
            ast::Expr::Subquery(query) => self.bind_quantified_subquery(left, operator, query, all),
            array => self
                .bind_expr(array)
                .and_then(|array| self.bind_quantified_array(left, operator, array, all, false)),
        }
    }

    pub(super) fn bind_quantified_subquery(
        &mut self,
        mut left: Expr,
        operator: &BinaryOperator,
        query: &ast::Query,
        all: bool,
    ) -> Result<Expr> {
        let row = is_row(&left);
        if row && !matches!(operator, BinaryOperator::Eq | BinaryOperator::NotEq) {
            unsupported!("ordering a row against a subquery");
        }
        let sorted = !row && *operator == BinaryOperator::Eq && !all;
        let array =
            self.bind_subquery(query, SubqueryKind::Set { sorted }, |binder, outputs| {
                if outputs.len() != if row { left.args.len() } else { 1 } {
                    fail!("42601", "subquery has the wrong number of columns");
                }
                if let Kind::Record(names) = &left.kind {
                    for (field, output) in left.args.iter_mut().zip(outputs.iter_mut()) {
                        [*field, *output] =
                            binder.coerce_operands(field.clone(), output.clone())?;
                    }
                    *outputs = vec![Expr::new(
                        Kind::Record(names.clone()),
                        std::mem::take(outputs),
                        left.ty,
                    )];
                }
                Ok(())
            })?;
        self.bind_quantified_array(left, operator, array, all, sorted)
    }

    fn bind_quantified_array(
        &mut self,
        left: Expr,
        operator: &BinaryOperator,
        array: Expr,
        all: bool,
        sorted: bool,
    ) -> Result<Expr> {
        if !array.ty.array && array.ty.base != Base::Unknown {
            fail!("42809", "ANY and ALL require an array on the right side");
        }
        let (test, left, item) = match to_comparison(operator) {
            Some(test) => {
                let ty = resolve_comparison_type(left.ty, array.ty.element())?;
                (Test::Compare(test), self.coerce_for_comparison(left, ty)?, ty)
            }
            None => {
                let item = Expr::new(Kind::Column(0, 0), [], array.ty.element());
                let Expr { kind: Kind::Call(function), mut args, ty } =
                    self.resolve_operator(operator, left, item)?
                else {
                    unsupported!("{operator} with ANY or ALL");
                };
                if !ty.is(Base::Bool) {
                    fail!("42809", "ANY and ALL require an operator that gives a boolean");
                }
                (Test::Call(function), args.remove(0), args[0].ty)
            }
        };
        if item.array {
            unsupported!("comparing an array with ANY or ALL");
        }
        let array = self.coerce_for_comparison(array, item.base.array())?;
        Ok(Expr::boolean(Kind::Quantified { test, all, sorted }, [left, array]))
    }
}
