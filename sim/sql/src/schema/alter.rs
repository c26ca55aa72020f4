//! `ALTER TABLE` and `ALTER TYPE`.

use std::sync::Arc;

use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Coercion, Label, find_coercion};
use crashpoint_core::{fail, unsupported};
use sqlparser::ast;
use sqlparser::ast::{AlterColumnOperation, AlterTableOperation as Operation};

use super::create::{LABEL_GAP, build_label, defer_unsupported};
use super::data_change::DataChange;
use super::editor::{CatalogEditor, has_constraint, reject_statement};
use crate::bind::{ExprUsage, bind_table_expr, resolve_type};
use crate::catalog;
use crate::catalog::{Generated, UnsupportedObject};
use crate::parse::{normalize_identifier, require_unqualified};
use crate::plan::{Expr, Kind, TABLE_ROW_SLOT};

impl CatalogEditor {
    pub(super) fn alter_table(&mut self, statement: &ast::AlterTable) -> Result<()> {
        let ast::AlterTable {
            name,
            if_exists,
            only: _,
            operations,
            location: None,
            on_cluster: None,
            table_type: None,
            end_token: _,
        } = statement
        else {
            return reject_statement(statement);
        };
        match self.catalog.find_table(&self.search_path.qualify(name)?) {
            Err(error) if *if_exists && !error.is_unsupported() => Ok(()),
            table => {
                let table = table?;
                let mut operations: Vec<_> = operations.iter().collect();
                sort_by_key(&mut operations, |operation| get_alter_pass(operation));
                operations
                    .into_iter()
                    .try_for_each(|operation| self.apply_alter_operation(table, operation))
            }
        }
    }

    fn apply_alter_operation(&mut self, table: usize, operation: &Operation) -> Result<()> {
        let owner = self.catalog.table(table);
        let column = |name: &ast::Ident| owner.find_column(&normalize_identifier(name));
        let cascades = |behavior: &Option<_>| *behavior == Some(ast::DropBehavior::Cascade);
        match operation {
            Operation::AddColumn { if_not_exists: true, column_def, .. }
                if column(&column_def.name).is_ok() => {}
            Operation::AddColumn { column_def, column_position: None, .. } => {
                self.add_columns(table, std::slice::from_ref(column_def), &[])?
            }
            Operation::DropColumn {
                column_names,
                if_exists,
                drop_behavior,
                has_column_keyword: _,
            } => {
                let found = column_names
                    .iter()
                    .map(column)
                    .filter(|found| found.is_ok() || !if_exists)
                    .collect::<Result<Vec<_>>>()?;
                found.into_iter().try_for_each(|column| {
                    self.drop_column(table, column, cascades(drop_behavior))
                })?;
            }
            Operation::RenameColumn { old_column_name, new_column_name } => {
                let (column_index, is_duplicate) =
                    (column(old_column_name)?, column(new_column_name).is_ok());
                if is_duplicate {
                    fail!("42701", "column \"{new_column_name}\" already exists");
                }
                self.table_mut(table).columns[column_index].name =
                    normalize_identifier(new_column_name);
            }
            Operation::AlterColumn { column_name, op } => {
                self.alter_column(table, column(column_name)?, column_name, op)?
            }
            Operation::RenameTable { table_name: ast::RenameTableNameKind::To(name) } => {
                let name = owner.name.with_name(require_unqualified(name)?);
                self.check_name_available(&name)?;
                (self.table_mut(table).label, self.table_mut(table).name) =
                    (build_label(&name), name);
            }
            Operation::AddConstraint { constraint, not_valid } => {
                self.add_constraint(table, constraint, !not_valid)?
            }
            Operation::ValidateConstraint { name } => {
                self.validate_constraint(table, &normalize_identifier(name))?
            }
            Operation::DropConstraint { if_exists, name, drop_behavior } => self.drop_constraint(
                table,
                &normalize_identifier(name),
                *if_exists,
                cascades(drop_behavior),
            )?,
            Operation::RenameConstraint { old_name, new_name } => {
                match [old_name, new_name]
                    .map(|name| has_constraint(owner, &normalize_identifier(name)))
                {
                    [false, _] => fail!("42704", "constraint \"{old_name}\" does not exist"),
                    [_, true] => fail!("42710", "constraint \"{new_name}\" already exists"),
                    _ => {}
                }
                let catalog::Table { checks, foreign_keys, indexes, unsupported_objects, .. } =
                    self.table_mut(table);
                let names = checks
                    .iter_mut()
                    .map(|check| &mut check.0)
                    .chain(foreign_keys.iter_mut().map(|key| &mut key.name));
                let names = names
                    .chain(indexes.iter_mut().map(|index| &mut index.name))
                    .chain(unsupported_objects.iter_mut().map(|o| &mut o.name));
                names
                    .filter(|name| **name == normalize_identifier(old_name))
                    .for_each(|name| *name = normalize_identifier(new_name));
            }
            Operation::ReplicaIdentity {
                identity: identity @ (ast::ReplicaIdentity::Full | ast::ReplicaIdentity::Default),
            } => {
                self.table_mut(table).full_identity = *identity == ast::ReplicaIdentity::Full;
            }
            Operation::EnableRowLevelSecurity | Operation::ForceRowLevelSecurity => {
                use catalog::Operation::{Delete, Insert, Select, Update};
                let name = owner.name.name.clone();
                self.table_mut(table).unsupported_objects.push(UnsupportedObject {
                    kind: "row security of",
                    name,
                    operations: vec![Select, Insert, Update, Delete],
                });
            }
            Operation::DisableRowLevelSecurity => self
                .table_mut(table)
                .unsupported_objects
                .retain(|object| object.kind != "row security of"),
            Operation::OwnerTo { .. } | Operation::SetOptionsParens { .. } => {}
            other => return reject_statement(format!("ALTER TABLE ... {other}")),
        }
        Ok(())
    }

    fn alter_column(
        &mut self,
        table: usize,
        column: usize,
        name: &ast::Ident,
        operation: &AlterColumnOperation,
    ) -> Result<()> {
        let owner = self.catalog.table(table);
        let generated = owner.columns[column].generated;
        let primary = owner
            .indexes
            .iter()
            .any(|index| index.primary && index.keys.iter().any(|key| key.reads_column(column)));
        match operation {
            AlterColumnOperation::SetDefault { .. } | AlterColumnOperation::DropDefault
                if generated != Generated::No =>
            {
                fail!("42601", "column \"{name}\" is generated")
            }
            AlterColumnOperation::DropNotNull
                if !matches!(generated, Generated::No | Generated::Stored) =>
            {
                fail!("42601", "column \"{name}\" is an identity column")
            }
            AlterColumnOperation::DropNotNull if primary => {
                fail!("42P16", "column \"{name}\" is in a primary key")
            }
            AlterColumnOperation::SetNotNull => self.set_not_null(table, column),
            AlterColumnOperation::DropNotNull => {
                self.table_mut(table).columns[column].not_null = false
            }
            AlterColumnOperation::SetDefault { value } => {
                self.set_default(table, column, value, ExprUsage::Default)?
            }
            AlterColumnOperation::DropDefault => {
                self.table_mut(table).columns[column].default = None
            }
            AlterColumnOperation::SetDataType { data_type, using, had_set: _ } => {
                self.change_column_type(
                    table,
                    column,
                    data_type,
                    using.as_ref().unwrap_or(&ast::Expr::Identifier(name.clone())),
                )?;
            }
            other => return reject_statement(format!("ALTER COLUMN ... {other}")),
        }
        Ok(())
    }

    fn change_column_type(
        &mut self,
        table: usize,
        column: usize,
        to: &ast::DataType,
        using: &ast::Expr,
    ) -> Result<()> {
        let (owner, to) =
            (self.catalog.table(table), resolve_type(&self.catalog, self.search_path, to)?);
        let value = defer_unsupported(bind_table_expr(
            &self.catalog,
            self.search_path,
            owner,
            using,
            ExprUsage::Value(to),
        ))?;
        let retyped = |change: &DataChange| matches!((change, &value), (DataChange::Fill { table: t, column, .. }, Ok(value)) if *t == table && value.reads_column(*column));
        if self.data_changes.iter().any(retyped) {
            unsupported!("USING a column that the same statement changes");
        }
        let from = owner.columns[column].ty.clone().ok();
        let linked = self.catalog.all_tables().any(|(child, declared)| {
            let mut ends = declared
                .foreign_keys
                .iter()
                .flat_map(|key| [(child, &key.columns), (key.parent, &key.parent_columns)]);
            ends.any(|(end, columns)| end == table && columns.contains(&column))
        });
        if linked && from.is_some_and(|from| !from.compares_with(to)) {
            fail!("42804", "a foreign key cannot be implemented with type {to}");
        }
        // The table's expressions were bound for the old type, and must remain valid for the new
        // type.
        let has_same_arithmetic = from
            .is_some_and(|from| from.base == to.base || from.base.is_text() && to.base.is_text());
        let outdated = |expr: &Expr| match from.is_some_and(|from| from.compares_with(to)) {
            true => !has_same_arithmetic && expr.computes_with(column),
            false => expr.reads_column(column),
        };
        let computed = owner.indexes.iter().flat_map(|index| {
            index.keys.iter().filter(|key| !key.args.is_empty()).chain(&index.predicate)
        });
        let generated =
            owner.columns.iter().filter_map(|other| other.default.as_ref()?.as_ref().ok());
        if computed.chain(generated).chain(owner.checks.iter().map(|check| &check.1)).any(outdated)
        {
            unsupported!(
                "changing the type of a column that a check or an index computes with. Drop that first, and add it again"
            );
        }
        let edited = self.table_mut(table);
        let plain_keys = edited
            .indexes
            .iter_mut()
            .flat_map(|index| &mut index.keys)
            .filter(|key| key.kind == Kind::Column(TABLE_ROW_SLOT, column));
        plain_keys.for_each(|key| key.ty = to);
        let edited = &mut edited.columns[column];
        edited.ty = Ok(to);
        if let Some(Ok(default)) = &mut edited.default {
            if find_coercion(default.ty, to).is_none_or(|needed| needed > Coercion::Assignment) {
                fail!(
                    "42804",
                    "default for column \"{}\" cannot be cast automatically to type {to}",
                    edited.name
                );
            }
            let uncast = if matches!(default.kind, Kind::Cast { explicit: false }) {
                default.args[0].clone()
            } else {
                default.clone()
            };
            *default = Expr::new(Kind::Cast { explicit: false }, [uncast], to);
        }
        self.data_changes
            .extend([DataChange::Fill { table, column, value }, DataChange::Reindex(table)]);
        Ok(())
    }

    pub(super) fn alter_enum(&mut self, statement: &ast::AlterType) -> Result<()> {
        let name = self.search_path.qualify(&statement.name)?;
        let Some(index) = self.catalog.find_enum(&name) else {
            if name.schema.is_empty() {
                fail!("42704", "type \"{name}\" does not exist");
            }
            return reject_statement(format!("ALTER TYPE {name}"));
        };
        let labels = &mut self.catalog.enums[index].labels;
        let find =
            |label: &ast::Ident| match labels.iter().position(|known| known.text == label.value) {
                Some(label_index) => Ok(label_index),
                None => fail!("22023", "\"{}\" is not an existing enum label", label.value),
            };
        match &statement.operation {
            ast::AlterTypeOperation::Rename(rename) => {
                self.catalog.enum_names[index] =
                    Some(name.with_name(normalize_identifier(&rename.new_name)))
            }
            ast::AlterTypeOperation::AddValue(ast::AlterTypeAddValue {
                if_not_exists,
                value,
                ..
            }) if find(value).is_ok() => {
                if !if_not_exists {
                    fail!("42710", "enum label \"{}\" already exists", value.value);
                }
            }
            ast::AlterTypeOperation::AddValue(ast::AlterTypeAddValue {
                value, position, ..
            }) => {
                let label_index = match position {
                    None => labels.len(),
                    Some(ast::AlterTypeAddValuePosition::Before(label)) => find(label)?,
                    Some(ast::AlterTypeAddValuePosition::After(label)) => find(label)? + 1,
                };
                let rank = match (labels.get(label_index.wrapping_sub(1)), labels.get(label_index))
                {
                    (Some(before), Some(after)) if after.rank - before.rank < 2 => {
                        unsupported!("this many enum labels inserted at one position")
                    }
                    (Some(before), Some(after)) => before.rank.midpoint(after.rank),
                    (Some(before), None) => before.rank + LABEL_GAP,
                    (None, after) => after.map_or(0, |after| after.rank - LABEL_GAP),
                };
                labels.insert(
                    label_index,
                    Arc::new(Label { rank, text: value.value.as_str().into() }),
                );
            }
            ast::AlterTypeOperation::RenameValue(_) => unsupported!("renaming a label of an enum"),
        }
        Ok(())
    }
}

/// The operations of one statement run in ascending pass order, regardless of their written order.
fn get_alter_pass(operation: &Operation) -> u8 {
    match operation {
        Operation::DropColumn { .. }
        | Operation::DropConstraint { .. }
        | Operation::AlterColumn {
            op: AlterColumnOperation::DropDefault | AlterColumnOperation::DropNotNull,
            ..
        } => 0,
        Operation::AlterColumn { op: AlterColumnOperation::SetDataType { .. }, .. } => 1,
        Operation::AddColumn { .. } => 2,
        Operation::AddConstraint { constraint: ast::TableConstraint::ForeignKey(_), .. } => 4,
        Operation::AddConstraint { .. } | Operation::AlterColumn { .. } => 3,
        _ => 5,
    }
}
