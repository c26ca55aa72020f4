//! The items of a `FROM` clause, and the joins between them.

use crashpoint_core::value::Base;
use crashpoint_core::value::error::{Result, reject_unsupported};
use crashpoint_core::{fail, unsupported};
use smol_str::SmolStr;
use sqlparser::ast;
use sqlparser::ast::{FunctionArg, JoinConstraint, JoinOperator, TableAlias, TableFactor};

use super::binder::{Binder, format_excerpt};
use super::scope::{
    Columns, Field, Relation, RelationKind, find_unique_field, list_visible_fields,
};
use crate::catalog::Operation;
use crate::parse::{normalize_identifier, qualify_name, require_unqualified};
use crate::plan::{Body, Comparison, Expr, FromItem, Kind, Rows, Slot};

/// Views are unsupported, but a waived view is expanded to its query, which can refer to the view
/// itself.
const MAX_SCOPE_DEPTH: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

impl Binder<'_> {
    pub(super) fn bind_joins(&mut self, table: &ast::TableWithJoins) -> Result<FromItem> {
        let start = self.current_scope().relations.len();
        let first = self.bind_table_factor(&table.relation)?;
        table.joins.iter().try_fold(first, |left, join| {
            let ast::Join { relation, global, join_operator } = join;
            let (join_kind, constraint) = match join_operator {
                _ if *global => unsupported!("GLOBAL JOIN"),
                JoinOperator::Join(on) | JoinOperator::Inner(on) if *on != JoinConstraint::None => {
                    (JoinKind::Inner, on)
                }
                JoinOperator::CrossJoin(on @ JoinConstraint::None) => (JoinKind::Inner, on),
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on)
                    if *on != JoinConstraint::None =>
                {
                    (JoinKind::Left, on)
                }
                JoinOperator::Right(on) | JoinOperator::RightOuter(on)
                    if *on != JoinConstraint::None =>
                {
                    (JoinKind::Right, on)
                }
                JoinOperator::FullOuter(on) if *on != JoinConstraint::None => (JoinKind::Full, on),
                _ => unsupported!("{}", format_excerpt(join)),
            };
            if join_kind == JoinKind::Full {
                self.count_full_join()?;
            }
            let middle = self.current_scope().relations.len();
            let right = self.bind_table_factor(relation)?;
            for (position, relation) in
                self.current_scope().relations.iter_mut().enumerate().skip(start)
            {
                relation.nullable |= join_kind == JoinKind::Full
                    || join_kind
                        == if position < middle { JoinKind::Right } else { JoinKind::Left };
            }
            let on = match constraint {
                JoinConstraint::None => Vec::new(),
                JoinConstraint::On(condition) => self.with_hidden_relations(start, |binder| {
                    binder.bind_conditions(Some(condition))
                })?,
                JoinConstraint::Using(names) => self.bind_using(names, join_kind, start, middle)?,
                _ => unsupported!("{}", format_excerpt(join)),
            };
            if matches!(join_kind, JoinKind::Right | JoinKind::Full)
                && right.required_slots() & left.slots() != 0
            {
                fail!("42P10", "a LATERAL reference needs an INNER or LEFT join");
            }
            Ok(match join_kind {
                JoinKind::Inner => FromItem::Inner(vec![left, right], on),
                JoinKind::Left => FromItem::Left(Box::new([left, right]), on),
                JoinKind::Right => FromItem::Left(Box::new([right, left]), on),
                JoinKind::Full => FromItem::Full(Box::new([left, right]), on),
            })
        })
    }

    /// The relations from `start` to `middle` are the left side, and the rest are the right.
    fn bind_using(
        &mut self,
        names: &[ast::ObjectName],
        join_kind: JoinKind,
        start: usize,
        middle: usize,
    ) -> Result<Vec<Expr>> {
        let (mut on, mut fields) = (Vec::new(), Vec::new());
        for name in names {
            let name = require_unqualified(name)?;
            let hide = |relations: &mut [Relation]| {
                let Some(expr) = find_unique_field(list_visible_fields(relations), &name)?
                    .map(|field| field.expr.clone())
                else {
                    fail!(
                        "42703",
                        "column \"{name}\" specified in USING clause does not exist on both sides"
                    );
                };
                relations
                    .iter_mut()
                    .flat_map(|r| &mut r.fields)
                    .for_each(|field| field.hidden |= field.name == name);
                expr
            };
            let (left, right) =
                self.current_scope().relations[start..].split_at_mut(middle - start);
            let (left, right) = (hide(left)?, hide(right)?);
            on.push(self.build_comparison(Comparison::Eq, left.clone(), right.clone())?);
            let (mut both, ty) = self.unify(vec![left, right], "USING")?;
            let merged = match join_kind {
                JoinKind::Full => Expr::new(Kind::Coalesce, both, ty),
                _ => both.swap_remove(usize::from(join_kind == JoinKind::Right)),
            };
            fields.push(Field { name, expr: Ok(merged), hidden: false });
        }
        let merged = Relation {
            name: SmolStr::default(),
            slot: 0,
            kind: RelationKind::Other,
            fields,
            nullable: false,
        };
        self.current_scope().relations.insert(start, merged);
        Ok(on)
    }

    fn bind_table_factor(&mut self, factor: &TableFactor) -> Result<FromItem> {
        if let Some((name, alias, args, ordinality)) = match_named_factor(factor) {
            return match args {
                Some(args) => self.bind_table_function(name, args, ordinality, alias),
                None if ordinality => unsupported!("{}", format_excerpt(factor)),
                None => self.bind_named_relation(name, alias),
            };
        }
        match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.bind_joins(table_with_joins)
            }
            TableFactor::Derived { alias: None, .. } => {
                fail!("42601", "subquery in FROM must have an alias")
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let hidden = if *lateral { 0 } else { self.current_scope().relations.len() };
                let bind = |binder: &mut Self| {
                    binder.track_outer_references(|binder| binder.bind_typed_query(subquery))
                };
                let ((select, columns), outer) = self.with_hidden_relations(hidden, bind)?;
                let kind = if matches!(*subquery.body, ast::SetExpr::Values(_)) {
                    RelationKind::Other
                } else {
                    RelationKind::Subquery
                };
                self.add_derived_relation(
                    Rows::Select(Box::new(select)),
                    &outer,
                    kind,
                    "",
                    alias.as_ref(),
                    columns,
                )
            }
            TableFactor::UNNEST {
                alias,
                array_exprs,
                with_offset: false,
                with_offset_alias: None,
                with_ordinality,
            } => {
                let unnest = |binder: &mut Self, array| {
                    binder
                        .bind_expr(array)
                        .and_then(|array| binder.resolve_call("unnest", vec![array]))
                };
                let (calls, outer) = self.track_outer_references(|binder| {
                    array_exprs.iter().map(|array| unnest(binder, array)).collect()
                })?;
                self.add_function_relation(
                    "unnest",
                    calls,
                    &outer,
                    *with_ordinality,
                    alias.as_ref(),
                )
            }
            other => unsupported!("{} in FROM", format_excerpt(other)),
        }
    }

    /// A `WITH` query, a view or a table.
    fn bind_named_relation(
        &mut self,
        written: &ast::ObjectName,
        alias: Option<&TableAlias>,
    ) -> Result<FromItem> {
        let name = self.search_path.qualify(written)?;
        let mut ctes = self.scopes.iter().rev().flat_map(|scope| &scope.ctes);
        if let Some(cte) = ctes.find(|cte| written.0.len() == 1 && cte.name == name.name) {
            let (index, columns, outer) = (cte.index, cte.columns.clone(), cte.outer.clone());
            if matches!(self.ctes[index].body, Body::Write(_)) && columns.is_empty() {
                fail!("0A000", "WITH query \"{name}\" does not have a RETURNING clause");
            }
            self.references.extend(&outer);
            self.cte_usage[index].reference_count += 1;
            let rows = match &self.ctes[index].body {
                Body::Select(select) if self.inlined_ctes.contains(&index) => {
                    Rows::Select(Box::new(select.clone()))
                }
                _ => Rows::Cte(index),
            };
            return self.add_derived_relation(
                rows,
                &outer,
                RelationKind::Other,
                &name.name,
                alias,
                columns,
            );
        }
        if name.name == "pg_prepared_xacts" {
            let columns = vec![
                ("gid".into(), Base::Text.one()),
                ("prepared".into(), Base::Timestamptz.one()),
            ];
            return self.add_derived_relation(
                Rows::Prepared,
                &[],
                RelationKind::Other,
                &name.name,
                alias,
                columns,
            );
        }
        if let Some(view) = self.catalog.views.iter().find(|view| view.name == name) {
            self.catalog.require_waiver("view", &name.name)?;
            reject_unsupported(&[(self.scopes.len() > MAX_SCOPE_DEPTH, "views nested this deep")])?;
            let definition = view.definition.clone()?;
            let empty_scopes = self.scopes.iter().map(|_| Default::default()).collect();
            let scopes = std::mem::replace(&mut self.scopes, empty_scopes);
            // The names in a view were resolved when it was created.
            let search_path = std::mem::replace(&mut self.search_path, view.search_path);
            let (select, mut columns) = self.bind_typed_query(&definition.0)?;
            (self.scopes, self.search_path) = (scopes, search_path);
            columns
                .iter_mut()
                .zip(&definition.1)
                .for_each(|(column, name)| column.0 = name.clone());
            return self.add_derived_relation(
                Rows::Select(Box::new(select)),
                &[],
                RelationKind::Subquery,
                &name.name,
                alias,
                columns,
            );
        }
        let (table, slot) =
            self.bind_table(written, alias.map(|alias| &alias.name), Operation::Select)?;
        let names = list_column_aliases(alias, self.catalog.table(table).live_columns().count())?;
        let relation =
            self.current_scope().relations.last_mut().expect("the table was added to the scope");
        relation.fields.iter_mut().zip(names).for_each(|(field, name)| field.name = name);
        Ok(FromItem::Table { slot, table })
    }

    /// Adds a table to the current scope.
    pub(super) fn bind_table(
        &mut self,
        name: &ast::ObjectName,
        alias: Option<&ast::Ident>,
        operation: Operation,
    ) -> Result<(usize, Slot)> {
        let name = self.search_path.qualify(name)?;
        let (table, slot) = (self.catalog.find_table(&name)?, self.new_slot()?);
        self.catalog.check_table_supported(table, operation)?;
        if operation != Operation::Select || self.primary_table.is_none() {
            self.primary_table = Some(table);
        }
        self.add_table(
            self.catalog.table(table),
            Some(table),
            alias.map_or(name.name, normalize_identifier),
            slot,
        );
        Ok((table, slot))
    }

    fn bind_table_function(
        &mut self,
        name: &ast::ObjectName,
        args: &[FunctionArg],
        ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<FromItem> {
        let name = qualify_name(name)?.name;
        let (call, outer) = self.track_outer_references(|binder| {
            binder.bind_named_call(&name, args).and_then(|call| binder.default_to_text(call))
        })?;
        self.add_function_relation(&name, vec![call], &outer, ordinality, alias)
    }

    fn add_function_relation(
        &mut self,
        name: &str,
        calls: Vec<Expr>,
        outer: &[(Slot, usize)],
        ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<FromItem> {
        let column: SmolStr = match alias {
            _ if name.starts_with("jsonb_array_elements") => "value".into(),
            Some(alias) if calls.len() == 1 => normalize_identifier(&alias.name),
            _ => name.into(),
        };
        let mut columns: Columns = calls.iter().map(|call| (column.clone(), call.ty)).collect();
        columns.extend(ordinality.then(|| ("ordinality".into(), Base::Int8.one())));
        let kind = if columns.len() == 1 { RelationKind::Scalar } else { RelationKind::Other };
        self.add_derived_relation(Rows::Functions(calls), outer, kind, name, alias, columns)
    }

    fn add_derived_relation(
        &mut self,
        rows: Rows,
        outer: &[(Slot, usize)],
        kind: RelationKind,
        name: &str,
        alias: Option<&TableAlias>,
        columns: Columns,
    ) -> Result<FromItem> {
        let (slot, name) = (
            self.new_slot()?,
            alias.map_or(name.into(), |alias| normalize_identifier(&alias.name)),
        );
        self.add_rows(name, slot, kind, apply_aliases(columns, alias)?);
        let required_slots = outer.iter().fold(0, |slots, (slot, _)| slots | 1 << slot);
        Ok(FromItem::Rows {
            slot,
            rows: rows.into(),
            required_slots,
            is_cacheable: required_slots == 0,
        })
    }
}

type NamedFactor<'a> =
    (&'a ast::ObjectName, Option<&'a TableAlias>, Option<&'a [FunctionArg]>, bool);

/// Returns the name, the alias, the arguments of a function, and whether it has `WITH ORDINALITY`.
pub(super) fn match_named_factor(factor: &TableFactor) -> Option<NamedFactor<'_>> {
    match factor {
        // No table has descendants, so ONLY changes nothing.
        TableFactor::Table {
            name,
            alias,
            args,
            with_hints,
            version: None,
            with_ordinality,
            partitions,
            json_path: None,
            sample: None,
            index_directives,
            inheritance: _,
        } if with_hints.is_empty() && partitions.is_empty() && index_directives.is_empty() => {
            match args {
                None => Some((name, alias.as_ref(), None, *with_ordinality)),
                Some(ast::TableFunctionArgs { args, settings }) => settings.is_none().then_some((
                    name,
                    alias.as_ref(),
                    Some(args),
                    *with_ordinality,
                )),
            }
        }
        TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
            Some((name, alias.as_ref(), Some(args), *with_ordinality))
        }
        _ => None,
    }
}

fn list_column_aliases(alias: Option<&TableAlias>, available: usize) -> Result<Vec<SmolStr>> {
    let Some(TableAlias { explicit: _, name, columns, at }) = alias else { return Ok(Vec::new()) };
    reject_unsupported(&[(
        at.is_some() || columns.iter().any(|column| column.data_type.is_some()),
        "types in an alias",
    )])?;
    if columns.len() > available {
        fail!(
            "42P10",
            "\"{name}\" has {available} columns available but {} columns specified",
            columns.len()
        );
    }
    Ok(columns.iter().map(|column| normalize_identifier(&column.name)).collect())
}

pub(super) fn apply_aliases(mut columns: Columns, alias: Option<&TableAlias>) -> Result<Columns> {
    let names = list_column_aliases(alias, columns.len())?;
    columns.iter_mut().zip(names).for_each(|(column, name)| column.0 = name);
    Ok(columns)
}
