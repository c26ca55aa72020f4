//! Binds expressions.

use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Base, Coercion, Value};
use crashpoint_core::{fail, unsupported, value};
use smol_str::SmolStr;
use sqlparser::ast;
use sqlparser::ast::{BinaryOperator, Expr as Ast, UnaryOperator};

use super::binder::{Binder, format_excerpt};
use super::compare::to_comparison;
use super::resolve_type;
use crate::parse::normalize_identifier;
use crate::plan::{Comparison, Expr, Kind, SubqueryKind};

const MAX_PARAMETERS: usize = 65_535;

pub(super) fn build_text_literal(text: impl Into<SmolStr>) -> Expr {
    Expr::constant(Value::text(text), Base::Unknown.one())
}

impl Binder<'_> {
    pub(super) fn bind_exprs<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e Ast>,
    ) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.bind_expr(expr)).collect()
    }

    /// Runs `bind` for an expression that may not be evaluated at run time.
    pub(super) fn bind_conditionally<T>(
        &mut self,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.conditional_depth += 1;
        let bound = bind(self);
        self.conditional_depth -= 1;
        bound
    }

    /// Operator chains recurse through this function, so its stack frame is kept small.
    pub(super) fn bind_expr(&mut self, expr: &Ast) -> Result<Expr> {
        self.count_nodes(1)?;
        match expr {
            Ast::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
                let kind = if *op == BinaryOperator::And { Kind::And } else { Kind::Or };
                Ok(Expr::boolean(kind, [self.bind_condition(left)?, self.bind_condition(right)?]))
            }
            Ast::BinaryOp { left, op, right } => {
                check_grouping(left, op, right)?;
                let (left, right) = (self.bind_expr(left)?, self.bind_expr(right)?);
                self.resolve_operator(op, left, right)
            }
            other => self.bind_term(other),
        }
    }

    #[inline(never)]
    pub(super) fn resolve_operator(
        &mut self,
        operator: &BinaryOperator,
        left: Expr,
        right: Expr,
    ) -> Result<Expr> {
        match to_comparison(operator) {
            Some(test) => self.build_comparison(test, left, right),
            None => self.resolve_call(&operator.to_string(), vec![left, right]),
        }
    }

    #[inline(never)]
    fn bind_term(&mut self, expr: &Ast) -> Result<Expr> {
        match expr {
            Ast::Nested(inner) => self.bind_expr(inner),
            Ast::Value(value) => self.bind_literal(&value.value),
            Ast::Identifier(name) => self.resolve_column(None, &normalize_identifier(name)),
            Ast::CompoundIdentifier(path) => match &path[..] {
                [relation, name] | [_, relation, name] => self.resolve_column(
                    Some(&normalize_identifier(relation)),
                    &normalize_identifier(name),
                ),
                _ => unsupported!("the name {expr}"),
            },
            Ast::CompoundFieldAccess { root, access_chain } => {
                self.bind_subscript(expr, root, access_chain)
            }
            Ast::UnaryOp { op, expr: operand } => match (op, match_signed_number(expr)) {
                (_, Some((negative, digits))) => {
                    parse_number(&format!("{}{digits}", if negative { "-" } else { "" }))
                }
                (UnaryOperator::Not, _) => Ok(self.bind_condition(operand)?.negated_if(true)),
                (UnaryOperator::Minus, _) if matches!(**operand, Ast::BinaryOp { .. }) => {
                    unsupported!(
                        "{} without brackets. PostgreSQL applies the sign first",
                        format_excerpt(expr)
                    )
                }
                (UnaryOperator::Minus, _) => self.bind_call("-", [operand]),
                _ => unsupported!("the operator {op}"),
            },
            Ast::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } => {
                let ty = resolve_type(self.catalog, self.search_path, data_type)?;
                let operand = match &**expr {
                    Ast::Array(array) if ty.array => {
                        let items = self.bind_exprs(&array.elem)?.into_iter();
                        let items =
                            items.map(|item| self.coerce(item, ty.element(), Coercion::Explicit));
                        let items = items.collect::<Result<Vec<_>>>()?;
                        self.fold_constants(Expr::new(Kind::Array, items, ty))?
                    }
                    other => self.bind_expr(other)?,
                };
                self.coerce(operand, ty, Coercion::Explicit)
            }
            Ast::TypedString(ast::TypedString { data_type, value, uses_odbc_syntax: false }) => {
                let (literal, ty) = (
                    self.bind_literal(&value.value)?,
                    resolve_type(self.catalog, self.search_path, data_type)?,
                );
                self.coerce(literal, ty, Coercion::Explicit)
            }
            Ast::Interval(interval) => self.bind_interval(interval),
            Ast::Case { operand, conditions, else_result, case_token: _, end_token: _ } => self
                .bind_conditionally(|binder| {
                    binder.bind_case(operand.as_deref(), conditions, else_result.as_deref())
                }),
            Ast::Tuple(fields) => self.bind_exprs(fields).map(build_record),
            Ast::Array(ast::Array { elem, named: true }) => {
                let items = self.bind_exprs(elem)?;
                match self.unify(items, "ARRAY")? {
                    (items, _) if items.is_empty() => {
                        fail!("42P18", "cannot determine type of empty array")
                    }
                    (_, ty) if ty.array => unsupported!("arrays of more than one dimension"),
                    (items, ty) => {
                        self.fold_constants(Expr::new(Kind::Array, items, ty.base.array()))
                    }
                }
            }
            Ast::Subquery(query) => self.bind_single_column_subquery(query, SubqueryKind::Scalar),
            Ast::Exists { subquery, negated } => Ok(self
                .bind_conditionally(|binder| {
                    binder.bind_subquery(subquery, SubqueryKind::Exists, |_, _| Ok(()))
                })?
                .negated_if(*negated)),
            Ast::Function(function) => self.bind_function(function),
            other => self.bind_predicate(other),
        }
    }

    fn bind_predicate(&mut self, expr: &Ast) -> Result<Expr> {
        let mut is = |operand: &Ast, boolean: Value, negated: bool| {
            let args = [self.bind_condition(operand)?, Expr::constant(boolean, Base::Bool.one())];
            Ok(Expr::boolean(Kind::IsDistinct, args).negated_if(!negated))
        };
        match expr {
            Ast::IsTrue(operand) => is(operand, true.into(), false),
            Ast::IsNotTrue(operand) => is(operand, true.into(), true),
            Ast::IsFalse(operand) => is(operand, false.into(), false),
            Ast::IsNotFalse(operand) => is(operand, false.into(), true),
            Ast::IsUnknown(operand) => is(operand, Value::Null, false),
            Ast::IsNotUnknown(operand) => is(operand, Value::Null, true),
            Ast::IsNull(operand) | Ast::IsNotNull(operand) => match self.bind_expr(operand)? {
                row if row.ty.is(Base::Record) => unsupported!("IS NULL on a whole row"),
                value => Ok(Expr::boolean(Kind::IsNull, [value])
                    .negated_if(matches!(expr, Ast::IsNotNull(_)))),
            },
            Ast::IsDistinctFrom(left, right) | Ast::IsNotDistinctFrom(left, right) => {
                let (left, right) = (self.bind_expr(left)?, self.bind_expr(right)?);
                Ok(self
                    .build_is_distinct(left, right)?
                    .negated_if(matches!(expr, Ast::IsNotDistinctFrom(..))))
            }
            Ast::Between { expr, negated, low, high } => {
                let mut side = |test, bound| {
                    let (value, bound) = (self.bind_expr(expr)?, self.bind_expr(bound)?);
                    self.build_comparison(test, value, bound)
                };
                let sides = [side(Comparison::Ge, low)?, side(Comparison::Le, high)?];
                Ok(Expr::boolean(Kind::And, sides).negated_if(*negated))
            }
            Ast::In { expr: left, target, negated, global: false } => {
                let left = self.bind_expr(left)?;
                let found = match target {
                    ast::InTarget::List(list) if !list.is_empty() => {
                        self.bind_in_list(left, list)?
                    }
                    ast::InTarget::Subquery(query) => {
                        self.bind_quantified_subquery(left, &BinaryOperator::Eq, query, false)?
                    }
                    _ => unsupported!("{}", format_excerpt(expr)),
                };
                Ok(found.negated_if(*negated))
            }
            Ast::AnyOp { left, compare_op, right, is_some: _ }
            | Ast::AllOp { left, compare_op, right } => {
                let left = self.bind_expr(left)?;
                self.bind_quantified(left, compare_op, right, matches!(expr, Ast::AllOp { .. }))
            }
            Ast::Like { negated, any: false, expr: subject, pattern, escape_char }
            | Ast::ILike { negated, any: false, expr: subject, pattern, escape_char } => {
                let name = if matches!(expr, Ast::Like { .. }) { "~~" } else { "~~*" };
                Ok(self
                    .bind_call(name, [subject, pattern].into_iter().chain(escape_char))?
                    .negated_if(*negated))
            }
            other => self.bind_special_call(other),
        }
    }

    /// Binds the functions that have special syntax.
    fn bind_special_call(&mut self, expr: &Ast) -> Result<Expr> {
        let plain = ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime);
        match expr {
            Ast::AtTimeZone { timestamp, time_zone } => {
                self.bind_call("timezone", [time_zone, timestamp])
            }
            Ast::Position { expr, r#in } => self.bind_call("strpos", [r#in, expr]),
            Ast::Ceil { expr, field } if *field == plain => self.bind_call("ceil", [expr]),
            Ast::Floor { expr, field } if *field == plain => self.bind_call("floor", [expr]),
            Ast::Extract { field, syntax: ast::ExtractSyntax::From, expr } => {
                let args = vec![
                    build_text_literal(field.to_string().trim_matches('\'')),
                    self.bind_expr(expr)?,
                ];
                self.resolve_call("extract", args)
            }
            Ast::Substring { expr, substring_from, substring_for, special: _, shorthand: _ } => {
                let mut args = self.bind_exprs(
                    [expr].into_iter().chain(substring_from).chain(substring_for).map(|e| &**e),
                )?;
                if substring_from.is_none() {
                    args.insert(1, parse_number("1")?);
                }
                self.resolve_call("substring", args)
            }
            Ast::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "btrim",
                };
                let args = [&**expr]
                    .into_iter()
                    .chain(trim_what.as_deref())
                    .chain(trim_characters.iter().flatten());
                self.bind_exprs(args).and_then(|args| self.resolve_call(name, args))
            }
            other => unsupported!("{}", format_excerpt(other)),
        }
    }

    fn bind_call<'e>(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = &'e Box<Ast>>,
    ) -> Result<Expr> {
        let args = self.bind_exprs(args.into_iter().map(|arg| &**arg))?;
        self.resolve_call(name, args)
    }

    fn bind_literal(&mut self, value: &ast::Value) -> Result<Expr> {
        match value {
            ast::Value::Null => Ok(Expr::null()),
            ast::Value::Boolean(boolean) => Ok(Expr::constant((*boolean).into(), Base::Bool.one())),
            ast::Value::Number(digits, false) => parse_number(digits),
            ast::Value::SingleQuotedString(string)
            | ast::Value::EscapedStringLiteral(string)
            | ast::Value::DollarQuotedString(ast::DollarQuotedString { value: string, tag: _ }) => {
                Ok(build_text_literal(string))
            }
            ast::Value::Placeholder(placeholder) => {
                let position =
                    placeholder.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
                let Some(position @ 1..=MAX_PARAMETERS) = position else {
                    fail!(
                        "42601",
                        "syntax error at {placeholder}: parameters are written $1, $2 and so on"
                    );
                };
                self.parameters.resize(self.parameters.len().max(position), None);
                Ok(Expr::new(
                    Kind::Param(position - 1),
                    [],
                    self.parameters[position - 1].unwrap_or(Base::Unknown.one()),
                ))
            }
            other => unsupported!("the literal {other}"),
        }
    }

    fn bind_interval(&mut self, interval: &ast::Interval) -> Result<Expr> {
        let ast::Interval {
            value,
            leading_field,
            leading_precision,
            last_field,
            fractional_seconds_precision,
        } = interval;
        let simple = leading_precision.is_none()
            && last_field.is_none()
            && fractional_seconds_precision.is_none();
        let written = match (self.bind_expr(value)?.kind, leading_field) {
            (Kind::Const(Value::Text(written)), None) if simple => build_text_literal(written),
            (Kind::Const(Value::Text(amount)), Some(unit))
                if simple && amount.parse::<i32>().is_ok() =>
            {
                build_text_literal(format!("{amount} {unit}"))
            }
            _ => unsupported!("{}", format_excerpt(interval)),
        };
        self.coerce(written, Base::Interval.one(), Coercion::Explicit)
    }

    fn bind_case(
        &mut self,
        operand: Option<&Ast>,
        arms: &[ast::CaseWhen],
        else_expr: Option<&Ast>,
    ) -> Result<Expr> {
        let operand = operand
            .map(|operand| self.bind_expr(operand).and_then(|expr| self.default_to_text(expr)))
            .transpose()?;
        if operand.as_ref().is_some_and(Expr::is_volatile) {
            unsupported!("a CASE whose operand changes each time it is evaluated");
        }
        self.count_nodes(operand.as_ref().map_or(0, Expr::count_nodes) * arms.len())?;
        let mut conditions = Vec::new();
        for ast::CaseWhen { condition, result: _ } in arms {
            conditions.push(match &operand {
                Some(operand) => self.bind_expr(condition).and_then(|value| {
                    self.build_comparison(Comparison::Eq, operand.clone(), value)
                })?,
                None => self.bind_condition(condition)?,
            });
        }
        let mut results = self.bind_exprs(arms.iter().map(|arm| &arm.result).chain(else_expr))?;
        results.resize(arms.len() + 1, Expr::null());
        let (mut results, ty) = self.unify(results, "CASE")?;
        let else_expr = results.pop();
        let args = conditions.into_iter().zip(results).flat_map(<[Expr; 2]>::from).chain(else_expr);
        Ok(Expr::new(Kind::Case, args.collect::<Vec<_>>(), ty))
    }

    fn bind_subscript(
        &mut self,
        whole: &Ast,
        root: &Ast,
        chain: &[ast::AccessExpr],
    ) -> Result<Expr> {
        use ast::AccessExpr::{Dot, Subscript};
        let (array, index) = match (root, chain) {
            (_, [Subscript(ast::Subscript::Index { index })]) => (self.bind_expr(root)?, index),
            (
                Ast::Identifier(relation),
                [Dot(Ast::Identifier(name)), Subscript(ast::Subscript::Index { index })],
            ) => (
                self.resolve_column(
                    Some(&normalize_identifier(relation)),
                    &normalize_identifier(name),
                )?,
                index,
            ),
            _ => unsupported!("{}", format_excerpt(whole)),
        };
        if !array.ty.array {
            unsupported!("a subscript on type {}", array.ty);
        }
        let index = self
            .bind_expr(index)
            .and_then(|index| self.coerce(index, Base::Int4.one(), Coercion::Assignment))?;
        self.resolve_call("[]", vec![array, index])
    }
}

/// sqlparser's operator precedence differs from PostgreSQL's, in which all operators except
/// arithmetic and comparisons have equal precedence. Rejects a chain that the two would group
/// differently.
#[inline(never)]
fn check_grouping(left: &Ast, operator: &BinaryOperator, right: &Ast) -> Result<()> {
    let rank = |operator: &BinaryOperator| match operator {
        BinaryOperator::PGExp => 5,
        BinaryOperator::Multiply | BinaryOperator::Divide | BinaryOperator::Modulo => 4,
        BinaryOperator::Plus | BinaryOperator::Minus => 3,
        other => 1 + u8::from(to_comparison(other).is_none()),
    };
    let inner = |side: &Ast| if let Ast::BinaryOp { op, .. } = side { rank(op) } else { u8::MAX };
    if rank(operator) == 1 && inner(left) == 1 {
        fail!("42601", "syntax error: comparisons cannot be chained");
    }
    if inner(left) < rank(operator) || inner(right) <= rank(operator) {
        unsupported!(
            "{} without brackets to show its grouping",
            format_excerpt(format!("{left} {operator} {right}"))
        );
    }
    Ok(())
}

/// A sign is part of a numeric literal, so it affects the literal's type.
fn match_signed_number(expr: &Ast) -> Option<(bool, &str)> {
    match expr {
        Ast::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, false), .. }) => {
            Some((false, digits))
        }
        Ast::Nested(inner) | Ast::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
            match_signed_number(inner)
        }
        Ast::UnaryOp { op: UnaryOperator::Minus, expr } => {
            match_signed_number(expr).map(|(negative, digits)| (!negative, digits))
        }
        _ => None,
    }
}

/// The literal gets the narrowest of `integer`, `bigint` and `numeric` that can represent it.
pub(super) fn parse_number(digits: &str) -> Result<Expr> {
    let base = match digits.parse::<i64>() {
        Ok(number) if i32::try_from(number).is_ok() => Base::Int4,
        Ok(_) => Base::Int8,
        Err(_) => Base::Numeric,
    };
    Ok(Expr::constant(value::parse(digits, base.one(), &[])?, base.one()))
}

pub(super) fn build_record(fields: Vec<Expr>) -> Expr {
    let names = (1..=fields.len()).map(|position| format!("f{position}").into()).collect();
    Expr::new(Kind::Record(names), fields, Base::Record.one())
}
