//! The schema objects of a database. A dropped object leaves an empty entry, so indexes remain
//! stable.

use std::sync::Arc;

use crashpoint_core::spelling::sort_by_distance;
use crashpoint_core::value::error::{Result, SqlError};
use crashpoint_core::value::{EnumType, Type};
use crashpoint_core::{Name, fail, unsupported};
use smol_str::SmolStr;
use sqlparser::ast;

use super::qualified_name::QualifiedName;
use crate::parse::SearchPath;
use crate::plan::{Expr, Kind};

#[derive(Clone, Debug, Default)]
pub(super) struct Catalog {
    pub schemas: Vec<SmolStr>,
    pub tables: Vec<Option<Arc<Table>>>,
    pub sequences: Vec<Option<Sequence>>,
    pub enums: Vec<EnumType>,
    pub enum_names: Vec<Option<QualifiedName>>,
    pub views: Vec<View>,
    /// The names of user-defined functions, which the model cannot run.
    pub routines: Vec<SmolStr>,
    /// The names of the unsupported objects that the scenario has waived.
    pub waived: Vec<SmolStr>,
}

#[derive(Clone, Debug)]
pub(super) struct Table {
    pub name: QualifiedName,
    /// The table's name in the fault language.
    pub label: Name,
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    /// Sorted by name, which is their evaluation order.
    pub checks: Vec<(SmolStr, Expr)>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The triggers that fire on a write to this table. Derived from the `foreign_keys` of all
    /// tables.
    pub triggers: Vec<ForeignKeyTrigger>,
    pub unsupported_objects: Vec<UnsupportedObject>,
    /// `REPLICA IDENTITY FULL`: the change stream contains complete old rows, not only their keys.
    pub full_identity: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Column {
    pub name: SmolStr,
    /// An `Err` fails only the statements that use the column.
    pub ty: Result<Type>,
    pub default: Option<Result<Expr>>,
    pub generated: Generated,
    pub not_null: bool,
    pub dropped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Generated {
    No,
    IdentityByDefault,
    IdentityAlways,
    /// Its `default` is computed from the rest of the row at every write.
    Stored,
}

#[derive(Clone, Debug)]
pub(super) struct Index {
    pub name: SmolStr,
    pub keys: Vec<Expr>,
    /// The conditions of a partial index.
    pub predicate: Vec<Expr>,
    pub unique: bool,
    pub nulls_distinct: bool,
    pub primary: bool,
    /// Whether it was declared as a constraint.
    pub constraint: bool,
}

#[derive(Clone, Debug)]
pub(super) struct ForeignKey {
    pub name: SmolStr,
    /// The creation order, in which foreign keys are enforced.
    pub serial: usize,
    pub columns: Vec<usize>,
    pub parent: usize,
    pub parent_columns: Vec<usize>,
    pub on_delete: ast::ReferentialAction,
    pub on_update: ast::ReferentialAction,
    pub deferred: bool,
    pub match_full: bool,
}

/// A check or action that enforces a foreign key after a write. Its statements take the key as
/// parameters.
#[derive(Clone, Debug)]
pub(super) struct ForeignKeyTrigger {
    pub operation: Operation,
    pub columns: Vec<usize>,
    pub deferred: bool,
    /// The error to return if the check fails.
    pub violation: SqlError,
    pub action: TriggerAction,
}

#[derive(Clone, Debug)]
pub(super) enum TriggerAction {
    /// The query must find the new key.
    RequireParent { query: String, match_full: bool },
    /// `query` must not find the old key, unless `replaced` finds that key in the parent table.
    RequireNoChild { query: String, replaced: Option<String> },
    /// The statement's parameters are the old key, then the new key if it uses that.
    RunStatement(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Select,
    Insert,
    Update,
    Delete,
}

/// An object on a table that the model cannot run, such as a user-defined trigger.
#[derive(Clone, Debug)]
pub(super) struct UnsupportedObject {
    pub kind: &'static str,
    pub name: SmolStr,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug)]
pub(super) struct Sequence {
    pub name: QualifiedName,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cycle: bool,
    /// The table and column that own the sequence.
    pub owner: Option<(usize, usize)>,
}

#[derive(Clone, Debug)]
pub(super) struct View {
    pub name: QualifiedName,
    pub definition: Result<Arc<(ast::Query, Vec<SmolStr>)>>,
    /// The path that resolves the names in `definition`.
    pub search_path: SearchPath,
}

impl Catalog {
    pub(crate) fn table(&self, index: usize) -> &Table {
        self.tables[index].as_ref().expect("plans never outlive their catalog")
    }

    pub(crate) fn all_tables(&self) -> impl Iterator<Item = (usize, &Table)> {
        self.tables
            .iter()
            .enumerate()
            .filter_map(|(index, table)| Some((index, &**table.as_ref()?)))
    }

    pub(crate) fn find_table(&self, name: &QualifiedName) -> Result<usize> {
        if let Some((index, _)) = self.all_tables().find(|(_, table)| table.name == *name) {
            return Ok(index);
        }
        if self.views.iter().any(|view| view.name == *name) {
            unsupported!("changing the view {name}");
        }
        let system = name.name.starts_with("pg_")
            || ["pg_catalog", "information_schema"].contains(&&*name.schema);
        if system || self.find_sequence(name).is_ok() {
            unsupported!("reading {name} as a table");
        }
        if name.schema.is_empty() {
            fail!(
                "42P01",
                "relation \"{name}\" does not exist; search_path is empty, so the name needs its schema"
            );
        }
        let nearest =
            sort_by_distance(&name.to_string(), self.all_tables().map(|(_, table)| &table.name));
        let hint = nearest
            .first()
            .map(|table| format!("; the nearest is \"{table}\""))
            .unwrap_or_default();
        fail!("42P01", "relation \"{name}\" does not exist{hint}")
    }

    pub(crate) fn find_sequence(&self, name: &QualifiedName) -> Result<usize> {
        let found =
            self.sequences.iter().position(|found| found.as_ref().is_some_and(|s| s.name == *name));
        found.ok_or_else(|| SqlError::new("42P01", format!("relation \"{name}\" does not exist")))
    }

    pub(crate) fn find_enum(&self, name: &QualifiedName) -> Option<usize> {
        self.enum_names.iter().position(|found| found.as_ref() == Some(name))
    }

    /// Returns the table that has the index `name`, and the position of the index in that table.
    pub(crate) fn find_index(&self, name: &QualifiedName) -> Option<(usize, usize)> {
        let mut schema_tables =
            self.all_tables().filter(|(_, table)| table.name.schema == name.schema);
        schema_tables.find_map(|(id, table)| {
            Some((id, table.indexes.iter().position(|i| i.name == name.name)?))
        })
    }

    /// Fails unless the unsupported object `name` has been waived.
    pub(crate) fn require_waiver(&self, kind: &str, name: &str) -> Result<()> {
        if !self.waived.iter().any(|waived| waived == name) {
            unsupported!(
                "the {kind} \"{name}\". A scenario can do without it through `World::waive`"
            );
        }
        Ok(())
    }

    pub(crate) fn check_table_supported(&self, table: usize, operation: Operation) -> Result<()> {
        let mut unsupported_objects = self
            .table(table)
            .unsupported_objects
            .iter()
            .filter(|object| object.operations.contains(&operation));
        unsupported_objects.try_for_each(|object| self.require_waiver(object.kind, &object.name))
    }
}

impl Table {
    pub(crate) fn live_columns(&self) -> impl Iterator<Item = (usize, &Column)> {
        self.columns.iter().enumerate().filter(|(_, column)| !column.dropped)
    }

    pub(crate) fn find_column(&self, name: &str) -> Result<usize> {
        match self.live_columns().find(|(_, column)| column.name == name) {
            Some((index, _)) => Ok(index),
            None => {
                fail!("42703", "column \"{name}\" of relation \"{}\" does not exist", self.name)
            }
        }
    }

    /// Whether a foreign key could reference `column`. Updating such a column takes a stronger row
    /// lock.
    pub(crate) fn is_key(&self, column: usize) -> bool {
        self.indexes.iter().any(|index| {
            index.get_unique_columns().is_some_and(|mut key| key.any(|part| part == column))
        })
    }
}

impl Index {
    /// Returns the key columns if the index is unique, is not partial and has no expressions.
    pub(crate) fn get_unique_columns(&self) -> Option<impl Iterator<Item = usize>> {
        let column =
            |key: &Expr| if let Kind::Column(_, index) = key.kind { Some(index) } else { None };
        let plain = self.unique
            && self.predicate.is_empty()
            && self.keys.iter().all(|key| column(key).is_some());
        plain.then(|| self.keys.iter().filter_map(column))
    }
}
