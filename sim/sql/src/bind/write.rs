//! `INSERT`, `UPDATE` and `DELETE`.

use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::value::Coercion;
use crashpoint_core::value::error::{Result, SqlError, reject_unsupported};
use crashpoint_core::{fail, unsupported};
use sqlparser::ast;
use sqlparser::ast::SetExpr;

use super::access::{implies, is_same_expr};
use super::binder::{Binder, format_excerpt};
use super::from::match_named_factor;
use super::query::{extract_clauses, extract_rows};
use super::scope::Columns;
use crate::catalog::{Column, Generated, Operation, Table};
use crate::parse::{normalize_identifier, parse_conflict_key, require_unqualified};
use crate::plan::{
    Action, Assignments, Caching, Conflict, Expr, FromItem, Kind, Rows, SelectInput, Slot, Source,
    Upsert, Write,
};

type Returning<'a> = &'a Option<Vec<ast::SelectItem>>;

impl Binder<'_> {
    pub(super) fn bind_write(&mut self, statement: &ast::Statement) -> Result<(Write, Columns)> {
        self.properties.writes = true;
        match statement {
            ast::Statement::Insert(insert) => self.bind_insert(insert),
            ast::Statement::Update(ast::Update {
                update_token: _,
                optimizer_hints: _,
                table,
                on_cluster: None,
                assignments,
                from,
                selection,
                returning,
                output: None,
                or: None,
                order_by,
                limit: None,
                settings: None,
            }) if order_by.is_empty() => {
                let others = match from {
                    None => &[][..],
                    Some(ast::UpdateTableFromKind::AfterSet(tables)) => tables,
                    Some(_) => unsupported!("FROM before SET"),
                };
                self.bind_update_or_delete(
                    table,
                    others,
                    selection.as_ref(),
                    Some(assignments),
                    returning,
                )
            }
            ast::Statement::Delete(ast::Delete {
                delete_token: _,
                optimizer_hints: _,
                tables,
                from: ast::FromTable::WithFromKeyword(from),
                on_cluster: None,
                using,
                selection,
                returning,
                output: None,
                order_by,
                limit: None,
                settings: None,
            }) if tables.is_empty() && order_by.is_empty() && from.len() == 1 => self
                .bind_update_or_delete(
                    &from[0],
                    using.as_deref().unwrap_or_default(),
                    selection.as_ref(),
                    None,
                    returning,
                ),
            other => {
                unsupported!(
                    "ORDER BY, LIMIT or a clause of another dialect in {}",
                    format_excerpt(other)
                )
            }
        }
    }

    /// Binds an `UPDATE`, or a `DELETE` if `assignments` is `None`.
    fn bind_update_or_delete(
        &mut self,
        target: &ast::TableWithJoins,
        others: &[ast::TableWithJoins],
        condition: Option<&ast::Expr>,
        assignments: Option<&[ast::Assignment]>,
        returning: Returning<'_>,
    ) -> Result<(Write, Columns)> {
        let (name, alias) = match match_named_factor(&target.relation) {
            Some((name, alias, None, false))
                if target.joins.is_empty() && alias.is_none_or(|a| a.columns.is_empty()) =>
            {
                (name, alias)
            }
            _ => unsupported!("writing to {}", format_excerpt(target)),
        };
        let operation = if assignments.is_some() { Operation::Update } else { Operation::Delete };
        let (table, slot) = self.bind_table(name, alias.map(|alias| &alias.name), operation)?;
        let item = FromItem::Inner(
            vec![
                FromItem::Table { slot, table },
                self.with_hidden_relations(1, |binder| binder.bind_from(others))?,
            ],
            Vec::new(),
        );
        let conditions = self.bind_conditions(condition)?;
        let action = match assignments {
            Some(assignments) => {
                Action::Update(self.bind_assignments(self.catalog.table(table), assignments)?)
            }
            None => Action::Delete,
        };
        let slots = item.slots();
        let (source, _) = self.plan_input(&SelectInput { conditions, ..SelectInput::new(item) });
        self.bind_returning(
            Write { table, slot, source, slots, action, returning: Vec::new() },
            returning,
        )
    }

    fn bind_returning(
        &mut self,
        mut write: Write,
        items: Returning<'_>,
    ) -> Result<(Write, Columns)> {
        self.primary_table = Some(write.table);
        let mut columns = Vec::new();
        for (name, expr) in self.bind_outputs(items.as_deref().unwrap_or_default())? {
            let expr = self.default_to_text(expr)?;
            columns.push((name, expr.ty));
            write.returning.push(expr);
        }
        Ok((write, columns))
    }

    fn bind_assignments(
        &mut self,
        table: &Table,
        written: &[ast::Assignment],
    ) -> Result<Assignments> {
        let mut set = Assignments::new();
        for assignment @ ast::Assignment { target, value } in written {
            let (names, values) = match (target, value) {
                (ast::AssignmentTarget::ColumnName(name), _) => {
                    (std::slice::from_ref(name), std::slice::from_ref(value))
                }
                (ast::AssignmentTarget::Tuple(names), ast::Expr::Tuple(values))
                    if names.len() == values.len() =>
                {
                    (&names[..], &values[..])
                }
                _ => unsupported!("the assignment {}", format_excerpt(assignment)),
            };
            for (name, value) in names.iter().zip(values) {
                let index = table.find_column(&require_unqualified(name)?)?;
                if set.iter().any(|(assigned, _)| *assigned == index) {
                    fail!("42601", "multiple assignments to same column \"{name}\"");
                }
                let value = self.bind_value_or_default(value)?;
                set.push((index, self.coerce_to_column(&table.columns[index], value, false)?));
            }
        }
        sort_by_key(&mut set, |(index, _)| *index);
        Ok(set)
    }

    fn bind_value_or_default(&mut self, value: &ast::Expr) -> Result<Option<Expr>> {
        match value {
            ast::Expr::Identifier(word)
                if word.quote_style.is_none() && normalize_identifier(word) == "default" =>
            {
                Ok(None)
            }
            value => self.bind_expr(value).map(Some),
        }
    }

    /// Returns the expression to store in `column`. A `value` of `None` selects the default.
    fn coerce_to_column(
        &mut self,
        column: &Column,
        value: Option<Expr>,
        overriding: bool,
    ) -> Result<Expr> {
        match (value, column.generated) {
            (None, Generated::Stored) => Ok(Expr::null()),
            (None, _) => column.default.clone().unwrap_or(Ok(Expr::null())),
            (Some(_), generated)
                if generated == Generated::Stored
                    || generated == Generated::IdentityAlways && !overriding =>
            {
                fail!(
                    "428C9",
                    "column \"{}\" is generated, and can only be set to DEFAULT",
                    column.name
                )
            }
            (Some(value), _) => self
                .coerce(value, column.ty.clone()?, Coercion::Assignment)
                .map_err(|error| match error.code() {
                    Some(code @ "42804") => SqlError::new(
                        code,
                        format!("for column \"{}\", {}", column.name, error.message()),
                    ),
                    _ => error,
                }),
        }
    }

    fn bind_insert(&mut self, insert: &ast::Insert) -> Result<(Write, Columns)> {
        let ast::Insert {
            insert_token: _,
            optimizer_hints: _,
            or: None,
            ignore: false,
            into: true,
            table: ast::TableObject::TableName(name),
            table_alias,
            columns,
            by_name: false,
            overwrite: false,
            source,
            assignments,
            partitioned: None,
            after_columns,
            overriding,
            has_table_keyword: false,
            on,
            returning,
            output: None,
            replace_into: false,
            priority: None,
            insert_alias: None,
            settings: None,
            format_clause: None,
            multi_table_insert_type: None,
            multi_table_into_clauses: _,
            multi_table_when_clauses: _,
            multi_table_else_clause: None,
        } = insert
        else {
            unsupported!("a clause of another dialect in {}", format_excerpt(insert));
        };
        reject_unsupported(&[
            (!assignments.is_empty() || !after_columns.is_empty(), "INSERT ... SET"),
            (*overriding == Some(ast::InsertOverriding::User), "OVERRIDING USER VALUE"),
        ])?;
        let (id, slot) = self.bind_table(
            name,
            table_alias.as_ref().map(|alias| &alias.alias),
            Operation::Insert,
        )?;
        let table = self.catalog.table(id);
        let mut targets = Vec::new();
        for name in columns {
            let index = table.find_column(&require_unqualified(name)?)?;
            if targets.contains(&index) {
                fail!("42701", "column \"{name}\" specified more than once");
            }
            targets.push(index);
        }
        if columns.is_empty() {
            targets.extend(table.live_columns().map(|(index, _)| index));
        }
        let (source, given) = self.with_hidden_relations(1, |binder| {
            binder.bind_insert_source(source.as_deref(), table, &targets)
        })?;
        let mut rows = Vec::new();
        for mut row in given.iter().cloned() {
            if row.len() > targets.len()
                || row.len() != given[0].len()
                || !columns.is_empty() && row.len() < targets.len()
            {
                fail!(
                    "42601",
                    "INSERT has {} target columns and {} expressions",
                    targets.len(),
                    row.len()
                );
            }
            let stored = table.columns.iter().enumerate().map(|(index, column)| {
                let value = targets
                    .iter()
                    .zip(&mut row)
                    .find(|(target, _)| **target == index)
                    .and_then(|(_, value)| value.take());
                self.coerce_to_column(column, value, overriding.is_some())
            });
            rows.push(stored.collect::<Result<_>>()?);
        }
        let conflict = match on {
            None => None,
            Some(ast::OnInsert::OnConflict(conflict)) => {
                Some(self.bind_on_conflict(id, slot, conflict)?)
            }
            Some(other) => unsupported!("{}", format_excerpt(other)),
        };
        let action = Action::Insert { rows, conflict };
        self.bind_returning(
            Write { table: id, slot, source, slots: 0, action, returning: Vec::new() },
            returning,
        )
    }

    /// Returns the row source of an `INSERT`, and its value lists with `None` for `DEFAULT`.
    fn bind_insert_source(
        &mut self,
        query: Option<&ast::Query>,
        table: &Table,
        targets: &[usize],
    ) -> Result<(Source, Vec<Vec<Option<Expr>>>)> {
        let Some(query) = query else { return Ok((Source::Unit, vec![Vec::new()])) };
        if let (SetExpr::Values(values), None, true) =
            (&*query.body, &query.with, extract_clauses(query)?.is_empty())
        {
            let row = |row: &Vec<ast::Expr>| {
                row.iter().map(|value| self.bind_value_or_default(value)).collect()
            };
            return Ok((Source::Unit, extract_rows(values)?.map(row).collect::<Result<_>>()?));
        }
        let (mut select, slot) = (self.bind_query(query)?.select, self.new_slot()?);
        let mut row = Vec::new();
        for (position, output) in select.outputs.iter_mut().enumerate() {
            // An untyped literal takes the type of its target column.
            if let (Kind::Const(_) | Kind::Param(_), Some(target)) =
                (&output.kind, targets.get(position))
            {
                *output =
                    self.coerce_to_column(&table.columns[*target], Some(output.clone()), true)?;
            }
            row.push(Some(Expr::column(slot, position, output.ty)));
        }
        Ok((
            Source::Rows {
                slot,
                rows: Rows::Select(Box::new(select)).into(),
                caching: Caching::Never,
            },
            vec![row],
        ))
    }

    fn bind_on_conflict(
        &mut self,
        id: usize,
        slot: Slot,
        written: &ast::OnConflict,
    ) -> Result<Conflict> {
        let ast::OnConflict { conflict_target, action } = written;
        let table = self.catalog.table(id);
        let unique = table.indexes.iter().enumerate().filter(|(_, index)| index.unique);
        let arbiters: Vec<usize> = match conflict_target {
            None => unique.map(|(position, _)| position).collect(),
            Some(ast::ConflictTarget::OnConstraint(name)) => {
                let name = require_unqualified(name)?;
                match { unique }.find(|(_, index)| index.constraint && index.name == name) {
                    Some((position, _)) => vec![position],
                    None => fail!(
                        "42704",
                        "constraint \"{name}\" for table \"{}\" does not exist",
                        table.name
                    ),
                }
            }
            Some(ast::ConflictTarget::Columns { columns, predicate }) => {
                let named = columns
                    .iter()
                    .map(|target| self.bind_expr(&parse_conflict_key(target)?))
                    .collect::<Result<Vec<_>>>()?;
                let conditions = self.bind_conditions(predicate.as_ref())?;
                let is = |key: &Expr, target: &Expr| is_same_expr(&key.with_slot(slot), target);
                let candidates = unique.filter(|(_, index)| {
                    index.keys.iter().all(|key| named.iter().any(|column| is(key, column)))
                        && named.iter().all(|column| index.keys.iter().any(|key| is(key, column)))
                        && index
                            .predicate
                            .iter()
                            .all(|required| implies(&conditions, &required.with_slot(slot)))
                });
                candidates.map(|(position, _)| position).collect()
            }
        };
        if conflict_target.is_some() && arbiters.is_empty() {
            fail!(
                "42P10",
                "there is no unique or exclusion constraint matching the ON CONFLICT specification"
            );
        }
        let ast::OnConflictAction::DoUpdate(ast::DoUpdate { assignments, selection }) = action
        else {
            return Ok(Conflict { arbiters, update: None });
        };
        if conflict_target.is_none() {
            fail!(
                "42601",
                "ON CONFLICT DO UPDATE requires inference specification or constraint name"
            );
        }
        self.catalog.check_table_supported(id, Operation::Update)?;
        let excluded = self.new_slot()?;
        self.add_table(table, None, "excluded".into(), excluded);
        let set = self.bind_assignments(table, assignments)?;
        let condition =
            selection.as_ref().map(|condition| self.bind_condition(condition)).transpose()?;
        self.current_scope().relations.pop();
        Ok(Conflict { arbiters, update: Some(Upsert { excluded, set, condition }) })
    }
}
