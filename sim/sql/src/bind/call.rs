//! Binds function calls: overload resolution, aggregates and special forms.

use std::cmp::Ordering;

use crashpoint_core::value::error::{Result, reject_unsupported};
use crashpoint_core::value::{
    Base, Coercion, Type, TypeModifier, Value, find_coercion, resolve_common_type,
};
use crashpoint_core::{fail, unsupported};
use sqlparser::ast;
use sqlparser::ast::{FunctionArg, FunctionArgExpr, FunctionArguments};

use super::binder::{Binder, format_excerpt};
use super::compare::require_orderable;
use super::expr::{build_record, parse_number};
use crate::functions::{Body, Function, find_overloads};
use crate::parse::{normalize_identifier, qualify_name};
use crate::plan::{Aggregate, Comparison, Expr, Kind, SubqueryKind};

impl Binder<'_> {
    pub(super) fn bind_function(&mut self, call: &ast::Function) -> Result<Expr> {
        let ast::Function {
            name,
            uses_odbc_syntax,
            parameters,
            args,
            within_group,
            filter,
            null_treatment,
            over,
        } = call;
        reject_unsupported(&[
            (over.is_some(), "window functions"),
            (!within_group.is_empty(), "WITHIN GROUP"),
            (
                *uses_odbc_syntax
                    || null_treatment.is_some()
                    || *parameters != FunctionArguments::None,
                &format_excerpt(call),
            ),
        ])?;
        let name = qualify_name(name)?.name;
        let list = match (args, name.as_str()) {
            (FunctionArguments::List(list), "current_timestamp") => {
                let Ok(digits) = list.to_string().parse::<u8>() else {
                    unsupported!("{}", format_excerpt(call))
                };
                let now = self.resolve_call("now", Vec::new())?;
                return self.coerce(
                    now,
                    Type {
                        modifier: TypeModifier::Fraction(digits.min(6)),
                        ..Base::Timestamptz.one()
                    },
                    Coercion::Explicit,
                );
            }
            (FunctionArguments::List(list), _) => list,
            (FunctionArguments::Subquery(query), "array") => {
                return self.bind_single_column_subquery(query, SubqueryKind::Array);
            }
            (FunctionArguments::None, "current_timestamp") => {
                return self.build_current_time(Base::Timestamptz);
            }
            (FunctionArguments::None, "localtimestamp") => {
                return self.build_current_time(Base::Timestamp);
            }
            (FunctionArguments::None, "current_date") => {
                return self.build_current_time(Base::Date);
            }
            _ => unsupported!("{}", format_excerpt(call)),
        };
        if find_overloads(&name).iter().any(|function| matches!(function.body, Body::Aggregate(_)))
        {
            return self.bind_aggregate(&name, list, filter.as_deref());
        }
        let call = self.bind_named_call(&name, &list.args)?;
        if filter.is_some() || list.duplicate_treatment.is_some() || !list.clauses.is_empty() {
            fail!("42809", "{name} is not an aggregate function");
        }
        if !matches!(call.kind, Kind::Call(Function { body: Body::Set(_), .. })) {
            return Ok(call);
        }
        let is_conditional = self.conditional_depth > 0;
        match &mut self.current_scope().set_functions {
            Some((slot, sets)) if !is_conditional && call.slots() & 1 << *slot == 0 => {
                let column = Expr::column(*slot, sets.len(), call.ty);
                sets.push(call);
                Ok(column)
            }
            _ => unsupported!("the set-returning function {name} here"),
        }
    }

    fn build_current_time(&mut self, base: Base) -> Result<Expr> {
        let now = self.resolve_call("now", Vec::new())?;
        self.coerce(now, base.one(), Coercion::Explicit)
    }

    fn bind_arguments(&mut self, args: &[FunctionArg]) -> Result<Vec<Expr>> {
        let argument = |arg: &FunctionArg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.bind_expr(expr),
            FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => {
                self.bind_whole_row(&qualify_name(name)?.name)
            }
            other => unsupported!("the argument {}", format_excerpt(other)),
        };
        args.iter().map(argument).collect()
    }

    pub(super) fn bind_named_call(&mut self, name: &str, ast_args: &[FunctionArg]) -> Result<Expr> {
        if self.catalog.routines.iter().any(|routine| routine == name) {
            return self.catalog.require_waiver("function", name).map(|()| Expr::null());
        }
        let mut args = match name {
            "nextval" | "currval" | "setval" if !ast_args.is_empty() => {
                let sequence = Expr::constant(
                    Value::Int(self.resolve_sequence(&ast_args[0])? as i64),
                    Base::Int8.one(),
                );
                [vec![sequence], self.bind_arguments(&ast_args[1..])?].concat()
            }
            "make_interval" => self.bind_interval_arguments(ast_args)?,
            "coalesce" => self.bind_conditionally(|binder| binder.bind_arguments(ast_args))?,
            _ => self.bind_arguments(ast_args)?,
        };
        let kind = match (name, args.len()) {
            ("row", _) => return Ok(build_record(args)),
            ("nullif", 2) if !args[0].is_volatile() => {
                self.count_nodes(2 * args[0].count_nodes())?;
                let other = args.remove(1);
                let equal = self.build_comparison(Comparison::Eq, args[0].clone(), other)?;
                let (_, ty) = self.unify(equal.args.clone(), name)?;
                let ty = if args[0].ty.base.is_integer() && ty.base.is_integer() {
                    args[0].ty
                } else {
                    ty
                };
                let value = self.coerce(args.remove(0), ty, Coercion::Implicit)?;
                return Ok(Expr::new(Kind::Case, [equal, Expr::null(), value], ty));
            }
            ("coalesce", 1..) => Kind::Coalesce,
            ("greatest", 1..) => Kind::Extreme(Ordering::Greater),
            ("least", 1..) => Kind::Extreme(Ordering::Less),
            _ => return self.resolve_call(name, args),
        };
        self.unify(args, name).map(|(args, ty)| Expr::new(kind, args, ty))
    }

    /// A sequence must be named by a constant: `'ids'`, `'ids'::regclass` or `pg_get_serial_sequence(...)`.
    fn resolve_sequence(&mut self, ast_args: &FunctionArg) -> Result<usize> {
        let constant = |expr: &Expr| match expr.as_const() {
            Some(Value::Text(name)) => Ok(name.clone()),
            _ => unsupported!("naming a sequence with {}", format_excerpt(ast_args)),
        };
        let name = match ast_args {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => match expr {
                ast::Expr::Cast { expr, data_type: ast::DataType::Regclass, .. } => {
                    self.bind_expr(expr)?
                }
                ast::Expr::Function(ast::Function {
                    name,
                    args: FunctionArguments::List(list),
                    ..
                }) if qualify_name(name)?.name == "pg_get_serial_sequence"
                    && list.args.len() == 2 =>
                {
                    let args = self.bind_arguments(&list.args)?;
                    let table = self
                        .catalog
                        .find_table(&self.search_path.qualify_text(&constant(&args[0])?)?)?;
                    let owner =
                        Some((table, self.catalog.table(table).find_column(&constant(&args[1])?)?));
                    let owned = self
                        .catalog
                        .sequences
                        .iter()
                        .position(|s| s.as_ref().is_some_and(|s| s.owner == owner));
                    return owned.map_or_else(
                        || unsupported!("{}: the column owns no sequence", format_excerpt(expr)),
                        Ok,
                    );
                }
                other => self.bind_expr(other)?,
            },
            _ => Expr::null(),
        };
        self.catalog.find_sequence(&self.search_path.qualify_text(&constant(&name)?)?)
    }

    fn bind_interval_arguments(&mut self, ast_args: &[FunctionArg]) -> Result<Vec<Expr>> {
        let names = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
        let mut args = vec![parse_number("0")?; names.len()];
        for (position, arg) in ast_args.iter().enumerate() {
            let (position, value) = match arg {
                FunctionArg::Named { name, arg, operator: _ }
                | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, operator: _ } => {
                    (names.iter().position(|known| *known == normalize_identifier(name)), arg)
                }
                FunctionArg::Unnamed(arg) => {
                    (Some(position).filter(|position| *position < names.len()), arg)
                }
                other => unsupported!("the argument {}", format_excerpt(other)),
            };
            let (Some(position), FunctionArgExpr::Expr(value)) = (position, value) else {
                fail!("42883", "make_interval takes no argument {arg}");
            };
            args[position] = self.bind_expr(value)?;
        }
        Ok(args)
    }

    fn bind_aggregate(
        &mut self,
        name: &str,
        list: &ast::FunctionArgumentList,
        filter: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let ast::FunctionArgumentList { duplicate_treatment, args, clauses } = list;
        let Some((slot, mut aggregates)) = self.current_scope().aggregates.take() else {
            fail!("42803", "the aggregate function {name} is not allowed here");
        };
        let sets = self.current_scope().set_functions.take();
        let args = match &args[..] {
            [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => Vec::new(),
            [] => fail!("42809", "{name} needs an argument"),
            args => self.bind_arguments(args)?,
        };
        let Expr { kind: Kind::Call(function), mut args, ty } = self.resolve_call(name, args)?
        else {
            unreachable!("aggregates are never folded");
        };
        let read = args.iter().fold(0, |slots, arg| slots | arg.slots());
        if read != 0
            && self.current_scope().relations.iter().all(|relation| read & 1 << relation.slot == 0)
        {
            unsupported!("an aggregate over the columns of an enclosing query");
        }
        let distinct = *duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        if distinct {
            args = args.into_iter().map(require_orderable).collect::<Result<_>>()?;
        }
        let order = match &clauses[..] {
            [] => Vec::new(),
            [ast::FunctionArgumentClause::OrderBy(keys)] => {
                self.bind_sort_keys(keys, Self::bind_expr)?
            }
            [other, ..] => unsupported!("{} in an aggregate", format_excerpt(other)),
        };
        let filter = filter.map(|filter| self.bind_condition(filter)).transpose()?;
        let aggregate = Aggregate { function, args, distinct, filter, order };
        let index = aggregates.iter().position(|known| *known == aggregate).unwrap_or_else(|| {
            aggregates.push(aggregate);
            aggregates.len() - 1
        });
        (self.current_scope().aggregates, self.current_scope().set_functions) =
            (Some((slot, aggregates)), sets);
        Ok(Expr::column(slot, index, ty))
    }

    pub(super) fn resolve_call(&mut self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        let types: Vec<Type> = args.iter().map(|arg| arg.ty.without_modifier()).collect();
        let candidates = find_overloads(name)
            .iter()
            .filter_map(|function| Some((function, match_overload(function, &types)?)));
        let Some((function, OverloadMatch { parameters, result, .. })) =
            candidates.rev().max_by_key(|(_, fit)| fit.score)
        else {
            let types = types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
            // PostgreSQL has overloads that the model lacks, but none does arithmetic on text or
            // booleans.
            let is_invalid_arithmetic = ["+", "*", "/", "%", "sum", "avg"].contains(&name)
                && args.iter().any(|arg| arg.ty.base.is_text() || arg.ty.base == Base::Bool);
            let has_mismatched_arrays =
                ["@>", "<@", "&&"].contains(&name) && args.iter().all(|arg| arg.ty.array);
            if is_invalid_arithmetic || has_mismatched_arrays {
                fail!("42883", "there is no {name} for ({types})");
            }
            let category =
                if name.starts_with(char::is_alphabetic) { "function" } else { "operator" };
            unsupported!("the {category} {name}({types}), if there is one");
        };
        if let Body::Session(builtin) = function.body {
            self.properties.volatile |= !builtin.is_stable();
            self.properties.reads_clock |= builtin.reads_clock();
            self.properties.reads_xids |= function.result.is(Base::Snapshot);
        }
        let args = args
            .into_iter()
            .zip(parameters)
            .map(|(arg, ty)| self.coerce(arg, ty, Coercion::Implicit));
        let args = args.collect::<Result<Vec<_>>>()?;
        self.fold_constants(Expr::new(Kind::Call(function), args, result))
    }
}

struct OverloadMatch {
    parameters: Vec<Type>,
    result: Type,
    /// Exact matches rank highest, then conversions to the preferred type of a category.
    score: (usize, bool, usize),
}

fn match_overload(function: &Function, types: &[Type]) -> Option<OverloadMatch> {
    let declared = &function.parameters;
    if if function.variadic {
        types.len() + 1 < declared.len()
    } else {
        types.len() != declared.len()
    } {
        return None;
    }
    let pairs = || {
        types
            .iter()
            .enumerate()
            .map(|(position, ty)| (*ty, declared[position.min(declared.len() - 1)]))
    };
    let is_polymorphic = |ty: Type| ty.base == Base::Element || ty.base == Base::Enum(u16::MAX);
    let generic =
        pairs().filter(|(_, expected)| is_polymorphic(*expected)).map(|(given, _)| given.element());
    let element = resolve_common_type(generic, "").ok()?;
    // An untyped literal resolves to an array only if another argument is an array.
    if declared.contains(&Base::Element.array()) && !types.iter().any(|ty| ty.array) {
        return None;
    }
    let bases = || types.iter().map(|ty| ty.base).filter(|base| *base != Base::Unknown);
    if ["@>", "<@", "&&"].contains(&function.name) && bases().min() != bases().max() {
        return None;
    }
    let concrete = |expected: Type, given: Type| match expected.base {
        _ if is_polymorphic(expected) => Type { array: expected.array, ..element },
        Base::Any if given.base == Base::Unknown => Base::Text.one(),
        Base::Any => given,
        _ => expected,
    };
    let parameters: Vec<Type> =
        pairs().map(|(given, expected)| concrete(expected, given)).collect();
    let (mut exact, mut preferred) = (0, 0);
    for ((given, expected), ty) in pairs().zip(&parameters) {
        let matches_enum =
            expected.base != Base::Enum(u16::MAX) || matches!(given.base, Base::Enum(_));
        // `||` concatenates text with any scalar, but not with an array.
        let array_as_any = expected.base == Base::Any && given.array && function.name == "||";
        if find_coercion(given, *ty) != Some(Coercion::Implicit) || !matches_enum || array_as_any {
            return None;
        }
        exact += usize::from(given == *ty && expected.base != Base::Any);
        let is_preferred = expected.is(Base::Text)
            || given.base != Base::Unknown && [Base::Float8, Base::Timestamptz].contains(&ty.base);
        preferred += usize::from(given != *ty && is_preferred);
    }
    // An untyped operand preferably resolves to the type of the other operand.
    let operator = !function.name.starts_with(char::is_alphabetic);
    let has_uniform_types = operator
        && types.iter().any(|ty| ty.base == Base::Unknown)
        && parameters.iter().all(|ty| *ty == parameters[0]);
    let generic = declared.iter().any(|ty| ty.base == Base::Any);
    let result = concrete(function.result, function.result);
    Some(OverloadMatch {
        parameters,
        result,
        score: (exact, has_uniform_types && !generic && exact > 0, preferred),
    })
}

/// Returns the name of an output column that has no alias.
pub(super) fn derive_column_name(expr: &ast::Expr) -> smol_str::SmolStr {
    match expr {
        ast::Expr::Identifier(name) => normalize_identifier(name),
        ast::Expr::CompoundIdentifier(path) => {
            path.last().map(normalize_identifier).unwrap_or_default()
        }
        ast::Expr::Function(function) => {
            qualify_name(&function.name).map(|name| name.name).unwrap_or_default()
        }
        ast::Expr::Nested(inner) | ast::Expr::Cast { expr: inner, .. } => derive_column_name(inner),
        ast::Expr::Subquery(query) => {
            match query.body.as_select().and_then(|select| select.projection.first()) {
                Some(ast::SelectItem::UnnamedExpr(inner)) => derive_column_name(inner),
                Some(ast::SelectItem::ExprWithAlias { alias, .. }) => normalize_identifier(alias),
                _ => "?column?".into(),
            }
        }
        ast::Expr::Exists { negated: false, .. } => "exists".into(),
        ast::Expr::Case { .. } => "case".into(),
        ast::Expr::Array(_) => "array".into(),
        ast::Expr::Extract { .. } => "extract".into(),
        _ => "?column?".into(),
    }
}
