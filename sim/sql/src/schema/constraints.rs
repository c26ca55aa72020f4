//! Constraints and indexes.

use crashpoint_core::fail;
use crashpoint_core::value::Base;
use crashpoint_core::value::error::{ErrorObjects, Result, SqlError};
use smol_str::SmolStr;
use sqlparser::ast;
use sqlparser::ast::{ReferentialAction, TableConstraint};

use super::create::defer_unsupported;
use super::data_change::DataChange;
use super::editor::{CatalogEditor, has_constraint, reject_statement};
use crate::bind::{ExprUsage, bind_table_expr};
use crate::catalog::{ForeignKey, Index, Operation, Table, UnsupportedObject};
use crate::parse::{normalize_identifier, require_unqualified};
use crate::plan::{Expr, Kind, TABLE_ROW_SLOT};

/// An index definition before binding.
struct IndexDefinition<'a> {
    name: Option<SmolStr>,
    columns: &'a [ast::IndexColumn],
    predicate: Option<&'a ast::Expr>,
    unique: bool,
    nulls_distinct: bool,
    primary: bool,
    constraint: bool,
    /// Whether it is deferrable or uses an access method that the model lacks.
    is_unsupported: bool,
}

impl CatalogEditor {
    pub(super) fn add_constraint(
        &mut self,
        table: usize,
        clause: &TableConstraint,
        verify: bool,
    ) -> Result<()> {
        let key = |name: &Option<ast::Ident>,
                   columns,
                   characteristics: &Option<ast::ConstraintCharacteristics>| {
            IndexDefinition {
                name: name.as_ref().map(normalize_identifier),
                columns,
                predicate: None,
                unique: true,
                nulls_distinct: true,
                primary: false,
                constraint: true,
                is_unsupported: characteristics.is_some_and(|characteristics| {
                    characteristics.deferrable == Some(true) || is_deferred(characteristics)
                }),
            }
        };
        match clause {
            TableConstraint::PrimaryKey(ast::PrimaryKeyConstraint {
                name,
                columns,
                characteristics,
                index_name: None,
                index_type: None,
                include: _,
                index_options: _,
            }) => {
                if self.catalog.table(table).indexes.iter().any(|index| index.primary) {
                    fail!(
                        "42P16",
                        "multiple primary keys for table \"{}\" are not allowed",
                        self.catalog.table(table).name
                    );
                }
                for name in columns.iter().map(get_column_name) {
                    self.set_not_null(table, self.catalog.table(table).find_column(&name)?);
                }
                self.add_index(
                    table,
                    IndexDefinition { primary: true, ..key(name, columns, characteristics) },
                )
            }
            TableConstraint::Unique(ast::UniqueConstraint {
                name,
                columns,
                characteristics,
                nulls_distinct,
                index_name: None,
                index_type: None,
                index_type_display: _,
                include: _,
                index_options: _,
            }) => {
                let nulls_distinct = *nulls_distinct != ast::NullsDistinctOption::NotDistinct;
                self.add_index(
                    table,
                    IndexDefinition { nulls_distinct, ..key(name, columns, characteristics) },
                )
            }
            TableConstraint::PrimaryKeyUsingIndex(using)
            | TableConstraint::UniqueUsingIndex(using)
                if using.characteristics.is_none() =>
            {
                let name = normalize_identifier(&using.index_name);
                let Some(index) = self
                    .table_mut(table)
                    .indexes
                    .iter_mut()
                    .find(|index| index.unique && index.name == name)
                else {
                    fail!("42704", "index \"{name}\" does not exist");
                };
                (index.constraint, index.name) =
                    (true, using.name.as_ref().map_or(name, normalize_identifier));
                index.primary = matches!(clause, TableConstraint::PrimaryKeyUsingIndex(_));
                let required: Vec<_> = index
                    .get_unique_columns()
                    .into_iter()
                    .flatten()
                    .filter(|_| index.primary)
                    .collect();
                required.into_iter().for_each(|column| self.set_not_null(table, column));
                Ok(())
            }
            TableConstraint::Check(ast::CheckConstraint {
                name,
                expr,
                no_inherit: _,
                enforced: None,
            }) => self.add_check(table, name.as_ref(), expr, verify),
            TableConstraint::ForeignKey(key) => self.add_foreign_key(table, key, verify),
            TableConstraint::Exclude(exclusion) => {
                let name = self.choose_constraint_name(
                    table,
                    exclusion.name.as_ref().map(normalize_identifier),
                    &[],
                    "excl",
                )?;
                self.add_unsupported_constraint(table, "exclusion constraint", name);
                Ok(())
            }
            other => reject_statement(other),
        }
    }

    fn choose_constraint_name(
        &self,
        table: usize,
        given: Option<SmolStr>,
        columns: &[SmolStr],
        suffix: &str,
    ) -> Result<SmolStr> {
        match given {
            Some(name) if has_constraint(self.catalog.table(table), &name) => {
                fail!("42710", "constraint \"{name}\" already exists")
            }
            given => Ok(given.unwrap_or_else(|| self.generate_name(table, columns, suffix))),
        }
    }

    /// Records a constraint that the model cannot enforce, which makes inserts and updates
    /// unsupported.
    fn add_unsupported_constraint(&mut self, table: usize, kind: &'static str, name: SmolStr) {
        self.table_mut(table).unsupported_objects.push(UnsupportedObject {
            kind,
            name,
            operations: vec![Operation::Insert, Operation::Update],
        });
    }

    pub(super) fn set_not_null(&mut self, table: usize, column: usize) {
        let declared = &mut self.table_mut(table).columns[column];
        declared.not_null = true;
        let violation = SqlError::constraint_violation(
            "23502",
            format!("column \"{}\" contains null values", declared.name),
            ErrorObjects::default().with_column(&declared.name),
        );
        let is_null = Expr::boolean(
            Kind::IsNull,
            [Expr::column(TABLE_ROW_SLOT, column, Base::Unknown.one())],
        );
        self.data_changes.push(DataChange::Verify {
            table,
            check: is_null.negated_if(true),
            violation,
        });
    }

    fn add_check(
        &mut self,
        table: usize,
        name: Option<&ast::Ident>,
        expr: &ast::Expr,
        verify: bool,
    ) -> Result<()> {
        let owner = self.catalog.table(table);
        let check = defer_unsupported(bind_table_expr(
            &self.catalog,
            self.search_path,
            owner,
            expr,
            ExprUsage::Check,
        ))?;
        let read = owner
            .live_columns()
            .filter(|(index, _)| check.as_ref().is_ok_and(|check| check.reads_column(*index)));
        let read: Vec<_> = read.map(|(_, column)| column.name.clone()).collect();
        let name = self.choose_constraint_name(
            table,
            name.map(normalize_identifier),
            if read.len() == 1 { &read } else { &[] },
            "check",
        )?;
        let Ok(check) = check else {
            self.add_unsupported_constraint(table, "check constraint", name);
            return Ok(());
        };
        let checks = &mut self.table_mut(table).checks;
        checks.insert(checks.partition_point(|known| known.0 < name), (name.clone(), check));
        if verify { self.validate_constraint(table, &name) } else { Ok(()) }
    }

    /// Schedules a check of the existing rows against the constraint `name`.
    pub(super) fn validate_constraint(&mut self, table: usize, name: &str) -> Result<()> {
        let owner = self.catalog.table(table);
        if !has_constraint(owner, name) {
            fail!("42704", "constraint \"{name}\" of relation \"{}\" does not exist", owner.name);
        }
        for (_, check) in owner.checks.iter().filter(|check| check.0 == name) {
            let violation = SqlError::constraint_violation(
                "23514",
                format!("check constraint \"{name}\" is violated by some row"),
                ErrorObjects::default().with_constraint(name),
            );
            self.data_changes.push(DataChange::Verify { table, check: check.clone(), violation });
        }
        let keys = owner.foreign_keys.iter().filter(|key| key.name == name);
        self.data_changes.extend(
            keys.map(|key| DataChange::VerifyParents { table, columns: key.columns.clone() }),
        );
        Ok(())
    }

    fn add_foreign_key(
        &mut self,
        table: usize,
        clause: &ast::ForeignKeyConstraint,
        verify: bool,
    ) -> Result<()> {
        let ast::ForeignKeyConstraint {
            name,
            index_name: None,
            columns,
            foreign_table,
            referred_columns,
            on_delete,
            on_update,
            match_kind,
            characteristics,
        } = clause
        else {
            return reject_statement(clause);
        };
        let parent = self.catalog.find_table(&self.search_path.qualify(foreign_table)?)?;
        let (child, referred) = (self.catalog.table(table), self.catalog.table(parent));
        let names: Vec<_> = columns.iter().map(normalize_identifier).collect();
        let name = self.choose_constraint_name(
            table,
            name.as_ref().map(normalize_identifier),
            &names,
            "fkey",
        )?;
        let columns =
            names.iter().map(|name| child.find_column(name)).collect::<Result<Vec<_>>>()?;
        let mut parent_columns = referred_columns
            .iter()
            .map(|name| referred.find_column(&normalize_identifier(name)))
            .collect::<Result<Vec<_>>>()?;
        if parent_columns.is_empty() {
            parent_columns.extend(
                referred
                    .indexes
                    .iter()
                    .filter(|index| index.primary)
                    .filter_map(Index::get_unique_columns)
                    .flatten(),
            );
        }
        let covers = |index: &Index| {
            index.keys.len() == parent_columns.len()
                && index
                    .get_unique_columns()
                    .is_some_and(|mut key| key.all(|part| parent_columns.contains(&part)))
        };
        let types = |table: &Table, columns: &[usize]| {
            columns
                .iter()
                .map(|column| table.columns[*column].ty.clone())
                .collect::<Result<Vec<_>>>()
        };
        let (Ok(child_type), Ok(parent_type)) =
            (types(child, &columns), types(referred, &parent_columns))
        else {
            self.add_unsupported_constraint(table, "foreign key", name);
            return Ok(());
        };
        if columns.len() != parent_columns.len() || !referred.indexes.iter().any(covers) {
            fail!(
                "42830",
                "there is no unique constraint matching given keys for referenced table \"{}\"",
                referred.name
            );
        }
        if child_type
            .iter()
            .zip(parent_type)
            .any(|(child_type, parent_type)| !child_type.compares_with(parent_type))
        {
            fail!(
                "42804",
                "foreign key constraint \"{name}\" cannot be implemented: the types do not match"
            );
        }
        let all = self.catalog.all_tables().flat_map(|(_, table)| &table.foreign_keys);
        let key = ForeignKey {
            name: name.clone(),
            serial: all.map(|key| key.serial + 1).max().unwrap_or(0),
            columns,
            parent,
            parent_columns,
            on_delete: on_delete.unwrap_or(ReferentialAction::NoAction),
            on_update: on_update.unwrap_or(ReferentialAction::NoAction),
            deferred: characteristics.is_some_and(is_deferred),
            match_full: *match_kind == Some(ast::ConstraintReferenceMatchKind::Full),
        };
        self.table_mut(table).foreign_keys.push(key);
        if verify { self.validate_constraint(table, &name) } else { Ok(()) }
    }

    pub(super) fn create_index(&mut self, clause: &ast::CreateIndex) -> Result<()> {
        let ast::CreateIndex {
            name,
            table_name,
            using,
            columns,
            unique,
            if_not_exists,
            nulls_distinct,
            predicate,
            concurrently: _,
            r#async: _,
            include: _,
            with: _,
            index_options: _,
            alter_options: _,
        } = clause;
        let (table_name, name) = (
            self.search_path.qualify(table_name)?,
            name.as_ref().map(require_unqualified).transpose()?,
        );
        if self.is_view(&table_name)
            || *if_not_exists
                && name.clone().is_some_and(|name| self.is_name_taken(&table_name.with_name(name)))
        {
            return Ok(());
        }
        let definition = IndexDefinition {
            name,
            columns,
            predicate: predicate.as_ref(),
            unique: *unique,
            nulls_distinct: nulls_distinct.unwrap_or(true),
            primary: false,
            constraint: false,
            is_unsupported: !matches!(
                using,
                None | Some(ast::IndexType::BTree | ast::IndexType::Hash)
            ),
        };
        self.add_index(self.catalog.find_table(&table_name)?, definition)
    }

    fn add_index(&mut self, table: usize, definition: IndexDefinition<'_>) -> Result<()> {
        let IndexDefinition {
            name,
            columns,
            predicate,
            unique,
            nulls_distinct,
            primary,
            constraint,
            is_unsupported,
        } = definition;
        let owner = self.catalog.table(table);
        let name = name.unwrap_or_else(|| match primary {
            true => self.generate_name(table, &[], "pkey"),
            false => self.generate_name(
                table,
                &columns.iter().map(get_column_name).collect::<Vec<_>>(),
                if constraint { "key" } else { "idx" },
            ),
        });
        self.check_name_available(&owner.name.with_name(name.clone()))?;
        let bind = |expr, predicate| {
            bind_table_expr(
                &self.catalog,
                self.search_path,
                owner,
                expr,
                ExprUsage::Index(predicate),
            )
        };
        let parts = if is_unsupported {
            reject_statement(&name)
        } else {
            columns.iter().map(|column| bind(&column.column.expr, false)).collect()
        };
        let parts = parts.and_then(|keys| {
            Ok((keys, predicate.map(|predicate| bind(predicate, true)).transpose()?))
        });
        // An unsupported index is recorded by name only, and has no entries.
        let (keys, predicate, built) = match defer_unsupported(parts)? {
            Ok((keys, predicate)) => {
                (keys, predicate.map_or(Vec::new(), Expr::into_conjuncts), true)
            }
            Err(_) => (Vec::new(), vec![Expr::constant(false.into(), Base::Bool.one())], false),
        };
        if unique && !built {
            self.add_unsupported_constraint(table, "unique index", name.clone());
        }
        self.table_mut(table).indexes.push(Index {
            name,
            keys,
            predicate,
            unique: unique && built,
            nulls_distinct,
            primary,
            constraint,
        });
        self.data_changes.push(DataChange::Reindex(table));
        Ok(())
    }
}

fn is_deferred(characteristics: ast::ConstraintCharacteristics) -> bool {
    characteristics.initially == Some(ast::DeferrableInitial::Deferred)
}

fn get_column_name(column: &ast::IndexColumn) -> SmolStr {
    match &column.column.expr {
        ast::Expr::Identifier(name) => normalize_identifier(name),
        ast::Expr::Function(function) => function.name.to_string().to_lowercase().into(),
        _ => "expr".into(),
    }
}
