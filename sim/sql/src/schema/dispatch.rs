//! Dispatches a schema statement to its implementation.

use std::sync::Arc;

use crashpoint_core::fail;
use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::value::error::Result;
use sqlparser::ast;
use sqlparser::ast::Statement;

use super::data_change::DataChange;
use super::editor::{CatalogEditor, reject_statement, require_schema};
use super::triggers;
use crate::catalog::{Catalog, View};
use crate::parse::{Definition, SearchPath, require_unqualified};

pub(crate) fn apply_definition(
    catalog: &Catalog,
    definition: &Definition,
    search_path: SearchPath,
) -> Result<(Catalog, Vec<DataChange>)> {
    let mut editor =
        CatalogEditor { catalog: catalog.clone(), search_path, data_changes: Vec::new() };
    editor.apply(definition)?;
    triggers::derive_triggers(&mut editor.catalog);
    // Rows must have all of their columns before anything reads them.
    sort_by_key(&mut editor.data_changes, |change| {
        !matches!(change, DataChange::Restart { .. } | DataChange::Fill { .. })
    });
    Ok((editor.catalog, editor.data_changes))
}

impl CatalogEditor {
    fn apply(&mut self, definition: &Definition) -> Result<()> {
        match definition {
            Definition::Nothing | Definition::Analyze(_) => {}
            Definition::Routine(name) => {
                require_schema(name)?;
                self.catalog.routines.push(name.name.clone());
            }
            Definition::Attach(table, _) | Definition::Detach(table, _) if self.is_view(table) => {}
            Definition::Attach(table, object) => {
                self.find_table_mut(table)?.unsupported_objects.push(object.clone())
            }
            Definition::Detach(table, name) => {
                self.find_table_mut(table).into_iter().for_each(|table| {
                    table.unsupported_objects.retain(|known| known.name != *name)
                });
            }
            Definition::View(name, definition) => {
                self.catalog.views.retain(|view| view.name != *name);
                self.check_name_available(name)?;
                self.catalog.views.push(View {
                    name: name.clone(),
                    definition: definition.clone().map(Arc::from),
                    search_path: self.search_path,
                });
            }
            Definition::Sequence { name, create: true, has_existence_guard: true, .. }
                if self.is_name_taken(name) => {}
            Definition::Sequence { name, create: true, options, .. } => {
                self.create_sequence(name.clone(), options).map(std::mem::drop)?
            }
            Definition::Sequence { name, has_existence_guard, options, .. } => {
                match self.catalog.find_sequence(name) {
                    Err(_) if *has_existence_guard => {}
                    found => self.alter_sequence(found?, options)?,
                }
            }
            Definition::Identity { table, column, always, options } => {
                let table = self.catalog.find_table(table)?;
                let column = self.catalog.table(table).find_column(column)?;
                self.make_identity(table, column, *always, options)?;
            }
            Definition::Block { statements, ignores_duplicates } => {
                let (catalog, data_changes) = (self.catalog.clone(), self.data_changes.len());
                match statements.iter().try_for_each(|statement| self.apply(statement)) {
                    Err(error) if *ignores_duplicates && error.code() == Some("42710") => {
                        self.catalog = catalog;
                        self.data_changes.truncate(data_changes);
                    }
                    result => result?,
                }
            }
            Definition::Other(statement) => self.apply_statement(statement)?,
        }
        Ok(())
    }

    fn apply_statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::CreateTable(table) => self.create_table(table),
            Statement::CreateIndex(index) => self.create_index(index),
            Statement::CreateType { name, representation } => match representation {
                Some(ast::UserDefinedTypeRepresentation::Enum { labels }) => {
                    self.create_enum(self.search_path.qualify(name)?, labels)
                }
                // Other types are not recorded. Using a column of such a type is unsupported.
                _ => Ok(()),
            },
            Statement::CreateDomain(_) => Ok(()),
            Statement::CreateSchema {
                schema_name:
                    ast::SchemaName::Simple(name) | ast::SchemaName::NamedAuthorization(name, _),
                if_not_exists,
                or_replace: false,
                with: None,
                options: None,
                default_collate_spec: None,
                clone: None,
            } => {
                let name = require_unqualified(name)?;
                match self.has_schema(&name) {
                    true if !if_not_exists => fail!("42P06", "schema \"{name}\" already exists"),
                    true => {}
                    false => self.catalog.schemas.push(name),
                }
                Ok(())
            }
            Statement::AlterTable(alter) => self.alter_table(alter),
            Statement::AlterType(alter) => self.alter_enum(alter),
            Statement::AlterIndex {
                name,
                operation: ast::AlterIndexOperation::RenameIndex { index_name },
            } => {
                let name = self.search_path.qualify(name)?;
                let Some((table, index)) = self.catalog.find_index(&name) else {
                    fail!("42P01", "relation \"{name}\" does not exist")
                };
                self.table_mut(table).indexes[index].name = require_unqualified(index_name)?;
                Ok(())
            }
            Statement::Drop {
                object_type,
                if_exists,
                names,
                cascade,
                restrict: _,
                purge: false,
                temporary: false,
                table: None,
            } => self.drop_objects(*object_type, names, *if_exists, *cascade),
            Statement::Truncate(truncate) => self.truncate(truncate),
            other => reject_statement(other),
        }
    }
}
