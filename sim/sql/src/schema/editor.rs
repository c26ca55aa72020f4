//! The catalog that a schema statement is editing, and the lookups that all edits share.

use std::sync::Arc;

use crashpoint_core::value::error::Result;
use crashpoint_core::{fail, unsupported};
use smol_str::SmolStr;

use super::data_change::DataChange;
use crate::catalog::{Catalog, Table};
use crate::parse::SearchPath;
use crate::qualified_name::QualifiedName;

pub(super) fn has_constraint(table: &Table, name: &str) -> bool {
    table.checks.iter().any(|check| check.0 == name)
        || table.foreign_keys.iter().any(|key| key.name == name)
        || table.indexes.iter().any(|index| index.constraint && index.name == name)
        || table
            .unsupported_objects
            .iter()
            .any(|object| object.name == name && object.kind != "trigger")
}

pub(super) struct CatalogEditor {
    pub(super) catalog: Catalog,
    pub(super) search_path: SearchPath,
    pub(super) data_changes: Vec<DataChange>,
}

/// An object cannot be created with an unqualified `name` while `search_path` is empty.
pub(super) fn require_schema(name: &QualifiedName) -> Result<()> {
    if name.schema.is_empty() {
        fail!("3F000", "no schema has been selected to create \"{name}\" in; search_path is empty");
    }
    Ok(())
}

pub(super) fn reject_statement<T>(sql: impl ToString) -> Result<T> {
    unsupported!("`{}`", sql.to_string().chars().take(100).collect::<String>())
}

impl CatalogEditor {
    pub(super) fn table_mut(&mut self, table: usize) -> &mut Table {
        Arc::make_mut(
            self.catalog.tables[table].as_mut().expect("the index refers to an existing object"),
        )
    }

    pub(super) fn find_table_mut(&mut self, name: &QualifiedName) -> Result<&mut Table> {
        self.catalog.find_table(name).map(|table| self.table_mut(table))
    }

    pub(super) fn has_schema(&self, name: &str) -> bool {
        name == "public" || self.catalog.schemas.iter().any(|known| known == name)
    }

    pub(super) fn is_view(&self, name: &QualifiedName) -> bool {
        self.catalog.views.iter().any(|view| view.name == *name)
    }

    /// Tables, indexes, sequences and views share one namespace.
    pub(super) fn is_name_taken(&self, name: &QualifiedName) -> bool {
        let catalog = &self.catalog;
        catalog.all_tables().any(|(_, table)| table.name == *name)
            || catalog.find_index(name).is_some()
            || catalog.sequences.iter().flatten().any(|sequence| sequence.name == *name)
            || self.is_view(name)
    }

    pub(super) fn check_name_available(&self, name: &QualifiedName) -> Result<()> {
        require_schema(name)?;
        if !self.has_schema(&name.schema) {
            fail!("3F000", "schema \"{}\" does not exist", name.schema);
        }
        if self.is_name_taken(name) {
            fail!("42P07", "relation \"{name}\" already exists");
        }
        Ok(())
    }

    /// Generates a name as PostgreSQL does, such as `orders_customer_id_fkey`. A later migration
    /// may refer to it.
    pub(super) fn generate_name(&self, table: usize, columns: &[SmolStr], suffix: &str) -> SmolStr {
        let owner = self.catalog.table(table);
        let candidate = |attempt: u32| {
            let suffix =
                if attempt == 0 { suffix.to_owned() } else { format!("{suffix}{attempt}") };
            let mut parts = [owner.name.name.to_string(), columns.join("_")];
            while parts[0].len()
                + parts[1].len()
                + suffix.len()
                + 1
                + usize::from(!columns.is_empty())
                > 63
            {
                parts[usize::from(parts[0].len() <= parts[1].len())].pop();
            }
            parts
                .iter()
                .chain([&suffix])
                .filter(|part| !part.is_empty())
                .cloned()
                .collect::<Vec<_>>()
                .join("_")
                .into()
        };
        let free = |name: &SmolStr| {
            !self.is_name_taken(&owner.name.with_name(name.clone())) && !has_constraint(owner, name)
        };
        (0..).map(candidate).find(free).expect("the candidates are unbounded")
    }
}
