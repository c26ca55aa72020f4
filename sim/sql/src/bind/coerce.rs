//! Type coercion and constant folding.

use crashpoint_core::value::error::Result;
use crashpoint_core::value::{
    Base, Coercion, Type, TypeModifier, Value, find_coercion, resolve_common_type,
};
use crashpoint_core::{fail, value};

use super::binder::Binder;
use crate::functions::Body;
use crate::plan::{Expr, Kind};

impl Binder<'_> {
    pub(super) fn coerce(&mut self, expr: Expr, to: Type, allowed: Coercion) -> Result<Expr> {
        let mut expr = match expr.kind {
            _ if expr.ty.base != Base::Unknown => expr,
            Kind::Const(Value::Text(text)) => {
                Expr::constant(value::parse(&text, to, &self.catalog.enums)?, to.without_modifier())
            }
            Kind::Param(index) => {
                Expr { ty: *self.parameters[index].get_or_insert(to.without_modifier()), ..expr }
            }
            _ => Expr { ty: to, ..expr },
        };
        let from = expr.ty;
        if find_coercion(from, to).is_none_or(|needed| needed > allowed) {
            match allowed {
                Coercion::Explicit => fail!("42846", "cannot cast type {from} to {to}"),
                _ => fail!(
                    "42804",
                    "a value of type {to} is needed, but the expression is of type {from}"
                ),
            }
        }
        let widens = from.array == to.array
            && (from.base == to.base
                || from.base.is_integer() && to.base.is_integer() && from.base < to.base
                || from.base.is_text() && matches!(to.base, Base::Text | Base::Varchar));
        if from == to || widens && to.modifier == TypeModifier::None {
            expr.ty = if from.base == to.base { from } else { to };
            return Ok(expr);
        }
        self.fold_constants(Expr::new(
            Kind::Cast { explicit: allowed == Coercion::Explicit },
            [expr],
            to,
        ))
    }

    /// Coerces `expr` to `text` if its type is still unknown.
    pub(super) fn default_to_text(&mut self, expr: Expr) -> Result<Expr> {
        if expr.ty.base == Base::Unknown {
            self.coerce(expr, Base::Text.one(), Coercion::Implicit)
        } else {
            Ok(expr)
        }
    }

    pub(super) fn bind_condition(&mut self, expr: &sqlparser::ast::Expr) -> Result<Expr> {
        let expr = self.bind_expr(expr)?;
        self.coerce(expr, Base::Bool.one(), Coercion::Implicit)
    }

    /// Coerces `exprs` to their common type.
    pub(super) fn unify(&mut self, exprs: Vec<Expr>, construct: &str) -> Result<(Vec<Expr>, Type)> {
        let mut ty = resolve_common_type(exprs.iter().map(|expr| expr.ty), construct)?;
        if exprs.iter().any(|expr| expr.ty != ty) {
            ty = ty.without_modifier();
        }
        let exprs = exprs.into_iter().map(|expr| self.coerce(expr, ty, Coercion::Implicit));
        Ok((exprs.collect::<Result<_>>()?, ty))
    }

    /// Evaluates `expr` if its arguments are constants. As in PostgreSQL, an error then fails the
    /// statement even if no row would evaluate it.
    pub(super) fn fold_constants(&mut self, expr: Expr) -> Result<Expr> {
        let Some(mut values) =
            expr.args.iter().map(|arg| arg.as_const().cloned()).collect::<Option<Vec<_>>>()
        else {
            return Ok(expr);
        };
        let folded = match expr.kind {
            Kind::Array => Ok(Value::Array(values.into())),
            Kind::Cast { explicit } => {
                value::cast(values.remove(0), expr.ty, explicit, &self.catalog.enums)
            }
            Kind::Call(function)
                if matches!(function.body, Body::Strict(_) | Body::NonStrict(_)) =>
            {
                function.apply(&values)
            }
            _ => return Ok(expr),
        };
        match folded {
            Ok(value) => Ok(Expr::constant(value, expr.ty)),
            Err(_) if self.conditional_depth > 0 => Ok(expr),
            Err(error) => Err(error),
        }
    }
}
