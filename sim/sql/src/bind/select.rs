//! Binds one `SELECT`: its select list, grouping, ordering, limits and locking clauses.

use crashpoint_core::value::error::{Result, reject_unsupported};
use crashpoint_core::value::{Base, Coercion};
use crashpoint_core::{fail, unsupported};
use smol_str::SmolStr;
use sqlparser::ast;
use sqlparser::ast::SelectItem;

use super::binder::{Binder, format_excerpt};
use super::call::derive_column_name;
use super::compare::require_orderable;
use super::query::{Query, QueryClauses};
use super::scope::RelationKind;
use crate::parse::{normalize_identifier, parse_lock_clause, qualify_name};
use crate::plan::{
    Expr, FromItem, Grouping, Kind, RowLock, Rows, Select, SelectInput, Slot, Slots, SortKey,
};

pub(super) type Outputs = Vec<(SmolStr, Expr)>;

impl Binder<'_> {
    pub(super) fn bind_select(
        &mut self,
        select: &ast::Select,
        query_clauses: QueryClauses<'_>,
    ) -> Result<Query> {
        let ast::Select { distinct, projection, from, selection, having, .. } = select;
        let group_by = check_clauses(select)?;
        let item = self.bind_from(from)?;
        let conditions = self.bind_conditions(selection.as_ref())?;
        let (aggregate_slot, set_slot) = (self.new_slot()?, self.new_slot()?);
        (self.current_scope().aggregates, self.current_scope().set_functions) =
            (Some((aggregate_slot, Vec::new())), Some((set_slot, Vec::new())));
        let outputs = self.bind_outputs(projection)?;
        let sets = self.current_scope().set_functions.take().unwrap_or_default().1;
        let having = having.as_ref().map(|having| self.bind_condition(having)).transpose()?;
        let order = self.bind_sort_keys(query_clauses.order, |binder, key| {
            binder.bind_key_reference(key, &outputs, true)
        })?;
        let distinct = self.bind_distinct(distinct.as_ref(), &outputs, &order)?;
        let aggregates = self.current_scope().aggregates.take().unwrap_or_default().1;
        let keys = group_by.iter().map(|key| {
            self.bind_key_reference(key, &outputs, false).and_then(|key| self.coerce_key(key))
        });
        let keys = keys.collect::<Result<Vec<_>>>()?;
        if keys.iter().any(|key| key.slots() & 1 << aggregate_slot != 0) {
            fail!("42803", "aggregate functions are not allowed in GROUP BY");
        }
        let (names, outputs): (Vec<_>, Vec<_>) = outputs.into_iter().unzip();

        let mut slots = item.slots();
        let grouped = !keys.is_empty() || !aggregates.is_empty() || having.is_some();
        if grouped {
            reject_unsupported(&[(
                !sets.is_empty(),
                "set-returning functions in a grouped query",
            )])?;
            let sorted = order.iter().map(|key| &key.expr).chain(distinct.iter().flatten());
            outputs
                .iter()
                .chain(&having)
                .chain(sorted)
                .try_for_each(|expr| self.check_grouped(expr, &keys, slots))?;
            slots |= 1 << aggregate_slot;
        }
        if !query_clauses.locks.is_empty() && (grouped || distinct.is_some() || !sets.is_empty()) {
            fail!("0A000", "a locking clause is not allowed with aggregates, GROUP BY or DISTINCT");
        }
        let set_functions = (!sets.is_empty()).then(|| (set_slot, Rows::Functions(sets).into()));
        let base =
            self.build_select(SelectInput { item, conditions, order, grouped, set_functions });
        let grouping =
            grouped.then_some(Grouping { keys, aggregates, slot: aggregate_slot, having });
        let (locks, (limit, offset)) =
            (self.bind_locks(query_clauses.locks)?, self.bind_limits(query_clauses)?);
        let slots = slots | base.slots;
        let select = Select { slots, grouping, distinct, locks, offset, limit, outputs, ..base };
        Ok(Query { select, names })
    }

    pub(super) fn bind_conditions(&mut self, condition: Option<&ast::Expr>) -> Result<Vec<Expr>> {
        let Some(condition) = condition else { return Ok(Vec::new()) };
        let conjuncts = self.bind_condition(condition)?.into_conjuncts();
        conjuncts.iter().map(|conjunct| self.plan_semi_join(conjunct, &conjuncts)).collect()
    }

    pub(super) fn bind_outputs(&mut self, items: &[SelectItem]) -> Result<Outputs> {
        let plain = |options: &ast::WildcardAdditionalOptions| options.to_string().is_empty();
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    outputs.push((derive_column_name(expr), self.bind_expr(expr)?))
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push((normalize_identifier(alias), self.bind_expr(expr)?))
                }
                SelectItem::Wildcard(options) if plain(options) => {
                    outputs.extend(self.expand_wildcard(None)?)
                }
                SelectItem::QualifiedWildcard(
                    ast::SelectItemQualifiedWildcardKind::ObjectName(name),
                    options,
                ) if plain(options) => {
                    outputs.extend(self.expand_wildcard(Some(&qualify_name(name)?.name))?);
                }
                other => unsupported!("{}", format_excerpt(other)),
            }
        }
        Ok(outputs)
    }

    /// Binds an `ORDER BY` or `GROUP BY` key, which can refer to an output by name or position.
    /// With `outputs_first`, an output name shadows an input column.
    pub(super) fn bind_key_reference(
        &mut self,
        key: &ast::Expr,
        outputs: &Outputs,
        outputs_first: bool,
    ) -> Result<Expr> {
        let output = match key {
            ast::Expr::Identifier(name)
                if outputs_first || !self.has_column(&normalize_identifier(name)) =>
            {
                let mut named =
                    outputs.iter().filter(|output| output.0 == normalize_identifier(name));
                let first = named.next();
                if named.any(|other| Some(other) != first) {
                    fail!("42702", "the name \"{name}\" is ambiguous");
                }
                first
            }
            ast::Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr }
                if matches!(**expr, ast::Expr::Value(_)) =>
            {
                fail!("42P10", "position {key} is not in select list")
            }
            ast::Expr::Value(value) if !matches!(value.value, ast::Value::Placeholder(_)) => {
                let Ok(position) = value.to_string().parse::<usize>() else {
                    fail!("42601", "non-integer constant in ORDER BY or GROUP BY");
                };
                match outputs.get(position.wrapping_sub(1)) {
                    None => fail!("42P10", "position {position} is not in select list"),
                    output => output,
                }
            }
            _ => None,
        };
        match output {
            Some((_, expr)) if expr.is_volatile() => {
                unsupported!("sorting or grouping by a volatile output")
            }
            Some((_, expr)) => Ok(expr.clone()),
            None => self.bind_expr(key),
        }
    }

    fn coerce_key(&mut self, expr: Expr) -> Result<Expr> {
        self.default_to_text(expr).and_then(require_orderable)
    }

    pub(super) fn bind_sort_keys(
        &mut self,
        keys: &[ast::OrderByExpr],
        bind: impl Fn(&mut Self, &ast::Expr) -> Result<Expr>,
    ) -> Result<Vec<SortKey>> {
        let key = |key: &ast::OrderByExpr| {
            let ast::OrderByExpr {
                expr,
                options: ast::OrderByOptions { sort, nulls_first },
                with_fill,
            } = key;
            reject_unsupported(&[(
                with_fill.is_some() || matches!(sort, Some(ast::OrderBySort::Using(_))),
                &format_excerpt(key),
            )])?;
            let (expr, descending) = (bind(self, expr)?, *sort == Some(ast::OrderBySort::Desc));
            Ok(SortKey {
                expr: self.coerce_key(expr)?,
                descending,
                nulls_first: nulls_first.unwrap_or(descending),
            })
        };
        keys.iter().map(key).collect()
    }

    fn bind_distinct(
        &mut self,
        distinct: Option<&ast::Distinct>,
        outputs: &Outputs,
        order: &[SortKey],
    ) -> Result<Option<Vec<Expr>>> {
        let keys: Vec<Expr> = match distinct {
            None | Some(ast::Distinct::All) => return Ok(None),
            Some(ast::Distinct::Distinct) => {
                outputs.iter().map(|output| output.1.clone()).collect()
            }
            Some(ast::Distinct::On(keys)) => keys
                .iter()
                .map(|key| self.bind_key_reference(key, outputs, true))
                .collect::<Result<_>>()?,
        };
        let keys = keys.into_iter().map(|key| self.coerce_key(key)).collect::<Result<Vec<_>>>()?;
        reject_unsupported(&[(
            keys.iter().any(Expr::is_volatile),
            "DISTINCT over a volatile function",
        )])?;
        let leading =
            if distinct == Some(&ast::Distinct::Distinct) { order.len() } else { keys.len() };
        if order.iter().take(leading).any(|sorted| !keys.contains(&sorted.expr)) {
            fail!("42P10", "ORDER BY must begin with what DISTINCT selects");
        }
        Ok(Some(keys))
    }

    /// A grouped query may reference a column only inside a grouping key, or if `keys` include its
    /// table's primary key.
    fn check_grouped(&mut self, expr: &Expr, keys: &[Expr], slots: Slots) -> Result<()> {
        if keys.iter().any(|key| (&key.kind, &key.args) == (&expr.kind, &expr.args)) {
            return Ok(());
        }
        let read = match &expr.kind {
            Kind::Column(slot, index) => vec![(*slot, *index)],
            Kind::Subquery(subquery) => subquery.outer_columns.clone(),
            _ => Vec::new(),
        };
        let is_key =
            |slot: Slot, index: usize| keys.iter().any(|key| key.kind == Kind::Column(slot, index));
        for (slot, _) in
            read.into_iter().filter(|&(slot, index)| slots & 1 << slot != 0 && !is_key(slot, index))
        {
            let catalog = self.catalog;
            let determined =
                self.current_scope().relations.iter().any(|relation| match relation.kind {
                    RelationKind::Table(table) if relation.slot == slot => {
                        let primary =
                            catalog.table(table).indexes.iter().find(|index| index.primary);
                        primary
                            .and_then(|index| index.get_unique_columns())
                            .is_some_and(|mut key| key.all(|index| is_key(slot, index)))
                    }
                    _ => false,
                });
            if !determined {
                fail!(
                    "42803",
                    "a column must appear in the GROUP BY clause or be used in an aggregate function"
                );
            }
        }
        expr.args.iter().try_for_each(|arg| self.check_grouped(arg, keys, slots))
    }

    /// Returns the limit and the offset.
    pub(super) fn bind_limits(
        &mut self,
        query_clauses: QueryClauses<'_>,
    ) -> Result<(Option<Expr>, Option<Expr>)> {
        let relations = self.current_scope().relations.len();
        let mut count = |count: &ast::Expr| {
            let count = self.with_hidden_relations(relations, |binder| binder.bind_expr(count))?;
            self.coerce(count, Base::Int8.one(), Coercion::Assignment)
        };
        Ok((
            query_clauses.limit.map(&mut count).transpose()?,
            query_clauses.offset.map(&mut count).transpose()?,
        ))
    }

    fn bind_locks(&mut self, clauses: &[ast::LockClause]) -> Result<Vec<RowLock>> {
        let mut locks: Vec<RowLock> = Vec::new();
        for (mode, wait_policy, of) in clauses.iter().map(parse_lock_clause) {
            self.properties.writes = true;
            let relations = &self.current_scope().relations;
            if let Some(name) =
                of.as_ref().filter(|name| relations.iter().all(|relation| relation.name != **name))
            {
                fail!("42P01", "relation \"{name}\" in a locking clause not found in FROM clause");
            }
            for relation in relations
                .iter()
                .filter(|relation| of.as_ref().is_none_or(|name| relation.name == *name))
            {
                let (slot, table) = match relation.kind {
                    RelationKind::Table(_) if relation.nullable => {
                        fail!(
                            "0A000",
                            "a locking clause cannot be applied to the nullable side of an outer join"
                        )
                    }
                    RelationKind::Table(table) => (relation.slot, table),
                    RelationKind::Subquery => {
                        unsupported!("locking the rows of a subquery from outside of it")
                    }
                    _ if of.is_some() => {
                        fail!("0A000", "a locking clause can only be applied to a table")
                    }
                    _ => continue,
                };
                match locks.iter_mut().find(|lock| lock.slot == slot) {
                    Some(lock) => {
                        (lock.mode, lock.wait_policy) =
                            (lock.mode.max(mode), lock.wait_policy.max(wait_policy))
                    }
                    None => locks.push(RowLock { slot, table, mode, wait_policy }),
                }
            }
        }
        Ok(locks)
    }

    pub(super) fn bind_from(&mut self, from: &[ast::TableWithJoins]) -> Result<FromItem> {
        let items = from.iter().map(|table| self.bind_joins(table)).collect::<Result<_>>()?;
        let relations = &self.current_scope().relations;
        for (position, relation) in
            relations.iter().enumerate().filter(|(_, relation)| !relation.name.is_empty())
        {
            if relations[..position].iter().any(|earlier| earlier.name == relation.name) {
                fail!("42712", "table name \"{}\" specified more than once", relation.name);
            }
        }
        Ok(FromItem::Inner(items, Vec::new()))
    }
}

/// Rejects every clause that `bind_select` does not handle, and returns the `GROUP BY` keys.
fn check_clauses(select: &ast::Select) -> Result<&[ast::Expr]> {
    let ast::Select {
        select_token: _,
        optimizer_hints: _,
        distinct: _,
        projection: _,
        from: _,
        selection: _,
        having: _,
        top_before_distinct: _,
        window_before_qualify: _,
        select_modifiers,
        top,
        exclude,
        into,
        lateral_views,
        prewhere,
        connect_by,
        group_by,
        cluster_by,
        distribute_by,
        sort_by,
        named_window,
        qualify,
        value_table_mode,
        flavor,
    } = select;
    reject_unsupported(&[
        (into.is_some(), "SELECT INTO"),
        (!named_window.is_empty(), "WINDOW"),
        (top.is_some(), "TOP"),
        (exclude.is_some(), "EXCLUDE"),
        (qualify.is_some(), "QUALIFY"),
        (prewhere.is_some(), "PREWHERE"),
        (!connect_by.is_empty(), "CONNECT BY"),
        (!lateral_views.is_empty(), "LATERAL VIEW"),
        (
            !cluster_by.is_empty() || !distribute_by.is_empty() || !sort_by.is_empty(),
            "CLUSTER, DISTRIBUTE or SORT BY",
        ),
        (
            select_modifiers.is_some()
                || value_table_mode.is_some()
                || *flavor != ast::SelectFlavor::Standard,
            "this form of SELECT",
        ),
    ])?;
    match group_by {
        ast::GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => Ok(keys),
        other => unsupported!("{}", format_excerpt(other)),
    }
}
