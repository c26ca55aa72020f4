//! Binds `WITH`, set operations, `VALUES` and subqueries.

use std::sync::Arc;

use crashpoint_core::value::error::{Result, reject_unsupported};
use crashpoint_core::value::{Base, Type};
use crashpoint_core::{fail, unsupported};
use smol_str::SmolStr;
use sqlparser::ast;
use sqlparser::ast::SetExpr;

use super::binder::{Binder, CteUsage, format_excerpt};
use super::compare::require_orderable;
use super::from::apply_aliases;
use super::scope::{Columns, NamedCte, RelationKind};
use crate::parse::normalize_identifier;
use crate::plan::{
    Body, Cte, Expr, FromItem, Kind, Rows, Select, SelectInput, SetOperator, Subquery, SubqueryKind,
};

/// A query whose output types may still be unknown.
pub(super) struct Query {
    pub select: Select,
    pub names: Vec<SmolStr>,
}

/// The clauses that follow the body of a query.
#[derive(Clone, Copy, Default)]
pub(super) struct QueryClauses<'a> {
    pub order: &'a [ast::OrderByExpr],
    pub limit: Option<&'a ast::Expr>,
    pub offset: Option<&'a ast::Expr>,
    pub locks: &'a [ast::LockClause],
}

impl QueryClauses<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
            && self.limit.is_none()
            && self.offset.is_none()
            && self.locks.is_empty()
    }
}

pub(super) fn extract_clauses(query: &ast::Query) -> Result<QueryClauses<'_>> {
    let ast::Query {
        with: _,
        body: _,
        order_by,
        limit_clause,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    let is_other_dialect = for_clause.is_some()
        || settings.is_some()
        || format_clause.is_some()
        || !pipe_operators.is_empty();
    reject_unsupported(&[(is_other_dialect, "a clause of another dialect at the end of a query")])?;
    let order = match order_by {
        None => &[][..],
        Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), interpolate: None }) => keys,
        Some(other) => unsupported!("{}", format_excerpt(other)),
    };
    let (limit, offset) = match limit_clause {
        None => (None, None),
        Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
            (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
        }
        Some(other) => unsupported!("{}", format_excerpt(other)),
    };
    let limit = match fetch {
        None => limit,
        Some(ast::Fetch { with_ties: false, percent: false, quantity: Some(count) })
            if limit.is_none() =>
        {
            Some(count)
        }
        Some(other) => unsupported!("{}", format_excerpt(other)),
    };
    Ok(QueryClauses { order, limit, offset, locks })
}

impl Binder<'_> {
    /// Binds a statement, or the body of a `WITH` query.
    pub(super) fn bind_statement(&mut self, statement: &ast::Statement) -> Result<(Body, Columns)> {
        match statement {
            ast::Statement::Query(query) => self.bind_query_or_write(query),
            write => self
                .with_scope(|binder| binder.bind_write(write))
                .map(|(write, columns)| (Body::Write(write), columns)),
        }
    }

    fn bind_query_or_write(&mut self, query: &ast::Query) -> Result<(Body, Columns)> {
        let (SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write)) =
            &*query.body
        else {
            return self
                .bind_typed_query(query)
                .map(|(select, columns)| (Body::Select(select), columns));
        };
        reject_unsupported(&[(
            !extract_clauses(query)?.is_empty(),
            "ORDER BY, LIMIT or a locking clause on a write",
        )])?;
        self.with_scope(|binder| {
            binder.bind_with(query.with.as_ref())?;
            binder.bind_statement(write)
        })
    }

    pub(super) fn bind_typed_query(&mut self, query: &ast::Query) -> Result<(Select, Columns)> {
        let Query { mut select, names } = self.bind_query(query)?;
        select.outputs = select
            .outputs
            .into_iter()
            .map(|output| self.default_to_text(output))
            .collect::<Result<_>>()?;
        let columns =
            names.into_iter().zip(select.outputs.iter().map(|output| output.ty)).collect();
        Ok((select, columns))
    }

    pub(super) fn bind_query(&mut self, query: &ast::Query) -> Result<Query> {
        self.with_scope(|binder| {
            binder.bind_with(query.with.as_ref())?;
            binder.bind_query_body(&query.body, extract_clauses(query)?)
        })
    }

    fn bind_with(&mut self, with: Option<&ast::With>) -> Result<()> {
        let Some(ast::With { with_token: _, recursive, cte_tables }) = with else { return Ok(()) };
        reject_unsupported(&[(*recursive, "WITH RECURSIVE")])?;
        for ast::Cte { alias, query, from, materialized, closing_paren_token: _ } in cte_tables {
            reject_unsupported(&[(from.is_some(), "FROM after a WITH query")])?;
            let had_volatile = std::mem::take(&mut self.properties.volatile);
            let had_writes = std::mem::take(&mut self.properties.writes);
            let ((body, columns), outer) =
                self.track_outer_references(|binder| binder.bind_query_or_write(query))?;
            let can_inline = !self.properties.volatile
                && !self.properties.writes
                && *materialized != Some(ast::CteAsMaterialized::Materialized);
            self.properties.volatile |= had_volatile;
            self.properties.writes |= had_writes;
            if matches!(body, Body::Write(_)) && self.scopes.len() > 2 {
                fail!(
                    "0A000",
                    "WITH clause containing a data-modifying statement must be at the top level"
                );
            }
            let name = normalize_identifier(&alias.name);
            if self.current_scope().ctes.iter().any(|cte| cte.name == name) {
                fail!("42712", "WITH query name \"{name}\" specified more than once");
            }
            self.limited_ctes.extend(body.find_limited_cte().filter(|_| outer.is_empty()));
            self.ctes.push(Cte { body, correlated: !outer.is_empty(), streamed: false });
            self.cte_usage.push(CteUsage { can_inline, reference_count: 0 });
            let (index, columns) = (self.ctes.len() - 1, apply_aliases(columns, Some(alias))?);
            self.current_scope().ctes.push(NamedCte { name, index, columns, outer });
        }
        Ok(())
    }

    fn bind_query_body(&mut self, body: &SetExpr, clauses: QueryClauses<'_>) -> Result<Query> {
        let (rows, columns) = match body {
            SetExpr::Select(select) => return self.bind_select(select, clauses),
            SetExpr::Query(query) if clauses.is_empty() => return self.bind_query(query),
            SetExpr::Query(query) => self
                .bind_typed_query(query)
                .map(|(select, columns)| (Rows::Select(Box::new(select)), columns))?,
            SetExpr::Values(values) => self.bind_values(values)?,
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                self.bind_set_operation(left, *op, *set_quantifier, right)?
            }
            other => unsupported!("{} here", format_excerpt(other)),
        };
        if !clauses.locks.is_empty() {
            unsupported!("a locking clause on a set operation, on VALUES or outside of brackets");
        }
        let slot = self.new_slot()?;
        self.add_rows("*rows*".into(), slot, RelationKind::Other, columns);
        let outputs = self.expand_wildcard(None)?;
        let order = self.bind_sort_keys(clauses.order, |binder, key| {
            binder.bind_key_reference(key, &outputs, true)
        })?;
        let (limit, offset) = self.bind_limits(clauses)?;
        let (names, outputs) = outputs.into_iter().unzip();
        let item =
            FromItem::Rows { slot, rows: rows.into(), required_slots: 0, is_cacheable: false };
        let base = self.build_select(SelectInput { order, ..SelectInput::new(item) });
        let select = Select { offset, limit, outputs, ..base };
        Ok(Query { select, names })
    }

    fn bind_values(&mut self, values: &ast::Values) -> Result<(Rows, Columns)> {
        let mut rows =
            extract_rows(values)?.map(|row| self.bind_exprs(row)).collect::<Result<Vec<_>>>()?;
        let types = self.unify_columns(rows.iter_mut().collect(), "VALUES")?;
        let columns = types
            .into_iter()
            .zip(1..)
            .map(|(ty, position)| (format!("column{position}").into(), ty));
        Ok((Rows::Values(rows), columns.collect()))
    }

    fn bind_set_operation(
        &mut self,
        left: &SetExpr,
        operator: ast::SetOperator,
        quantifier: ast::SetQuantifier,
        right: &SetExpr,
    ) -> Result<(Rows, Columns)> {
        let all = match quantifier {
            ast::SetQuantifier::All => true,
            ast::SetQuantifier::None | ast::SetQuantifier::Distinct => false,
            other => unsupported!("{operator} {other}"),
        };
        let operator = match operator {
            ast::SetOperator::Union => SetOperator::Union,
            ast::SetOperator::Intersect => SetOperator::Intersect,
            ast::SetOperator::Except => SetOperator::Except,
            ast::SetOperator::Minus => unsupported!("MINUS"),
        };
        let mut side =
            |side| self.with_scope(|binder| binder.bind_query_body(side, QueryClauses::default()));
        let (Query { select: mut left, names }, Query { select: mut right, .. }) =
            (side(left)?, side(right)?);
        if !left.locks.is_empty() || !right.locks.is_empty() {
            fail!("0A000", "a locking clause is not allowed with UNION, INTERSECT or EXCEPT");
        }
        let types = self.unify_columns(vec![&mut left.outputs, &mut right.outputs], "UNION")?;
        if !all || operator != SetOperator::Union {
            left.outputs
                .iter()
                .try_for_each(|output| require_orderable(output.clone()).map(drop))?;
        }
        let rows = Rows::Set { operator, all, left: Box::new(left), right: Box::new(right) };
        Ok((rows, names.into_iter().zip(types).collect()))
    }

    fn unify_columns(
        &mut self,
        mut rows: Vec<&mut Vec<Expr>>,
        construct: &str,
    ) -> Result<Vec<Type>> {
        let width = rows[0].len();
        if rows.iter().any(|row| row.len() != width) {
            fail!("42601", "each part of a {construct} must have the same number of columns");
        }
        let column = |position: usize| {
            let (unified, ty) =
                self.unify(rows.iter().map(|row| row[position].clone()).collect(), construct)?;
            rows.iter_mut().zip(unified).for_each(|(row, expr)| row[position] = expr);
            Ok(ty)
        };
        (0..width).map(column).collect()
    }

    pub(super) fn bind_single_column_subquery(
        &mut self,
        query: &ast::Query,
        kind: SubqueryKind,
    ) -> Result<Expr> {
        self.bind_subquery(query, kind, |_, outputs| match outputs.len() {
            1 => Ok(()),
            _ => fail!("42601", "subquery must return only one column"),
        })
    }

    /// `adjust` must leave exactly one output, unless the subquery is of kind `Exists`.
    pub(super) fn bind_subquery(
        &mut self,
        query: &ast::Query,
        kind: SubqueryKind,
        adjust: impl FnOnce(&mut Self, &mut Vec<Expr>) -> Result<()>,
    ) -> Result<Expr> {
        let before = std::mem::take(&mut self.properties.volatile);
        let ((mut select, _), outer) =
            self.track_outer_references(|binder| binder.bind_typed_query(query))?;
        let volatile = self.properties.volatile;
        self.properties.volatile |= before;
        adjust(self, &mut select.outputs)?;
        let ty = match kind {
            SubqueryKind::Exists => {
                select.outputs.clear();
                Base::Bool.one()
            }
            SubqueryKind::Scalar => select.outputs[0].ty,
            _ if select.outputs[0].ty.array => {
                unsupported!("a subquery that returns a set of arrays")
            }
            _ => select.outputs[0].ty.base.array(),
        };
        if outer.is_empty() && !select.changes_on_rescan() {
            self.limited_ctes.extend(select.find_limited_cte(kind == SubqueryKind::Exists));
        }
        self.subquery_count += 1;
        let subquery =
            Subquery { id: self.subquery_count - 1, select, kind, outer_columns: outer, volatile };
        Ok(Expr::new(Kind::Subquery(Arc::new(subquery)), [], ty))
    }
}

pub(super) fn extract_rows(values: &ast::Values) -> Result<impl Iterator<Item = &Vec<ast::Expr>>> {
    let ast::Values { explicit_row, value_keyword, rows } = values;
    reject_unsupported(&[(
        *explicit_row || *value_keyword || rows.iter().any(|row| row.content.is_empty()),
        "this form of VALUES",
    )])?;
    Ok(rows.iter().map(|row| &row.content))
}
