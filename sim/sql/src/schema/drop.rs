//! `DROP` and `TRUNCATE`, with their dependency checks.

use crashpoint_core::fail;
use crashpoint_core::value::Base;
use crashpoint_core::value::error::Result;
use sqlparser::ast;
use sqlparser::ast::ObjectType;

use super::data_change::DataChange;
use super::editor::{CatalogEditor, has_constraint, reject_statement};
use crate::catalog::{ForeignKey, Index, Operation};
use crate::qualified_name::QualifiedName;

impl CatalogEditor {
    pub(super) fn drop_objects(
        &mut self,
        object_type: ObjectType,
        names: &[ast::ObjectName],
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let names =
            names.iter().map(|name| self.search_path.qualify(name)).collect::<Result<Vec<_>>>()?;
        if object_type == ObjectType::Table {
            // Tables that are dropped together may reference each other.
            names.iter().for_each(|name| {
                self.find_table_mut(name).into_iter().for_each(|table| table.foreign_keys.clear())
            });
        }
        for name in &names {
            match (self.drop_object(object_type, name, cascade)?, object_type) {
                (false, ObjectType::Type | ObjectType::Index) if !if_exists => {
                    fail!("42704", "\"{name}\" does not exist")
                }
                (false, _) if !if_exists => fail!("42P01", "relation \"{name}\" does not exist"),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns whether the object existed.
    fn drop_object(
        &mut self,
        object_type: ObjectType,
        name: &QualifiedName,
        cascade: bool,
    ) -> Result<bool> {
        match object_type {
            ObjectType::Table => {
                let Ok(table) = self.catalog.find_table(name) else { return Ok(false) };
                self.drop_references(table, cascade, |_| true)?;
                self.drop_sequences(|owner| owner.0 == table);
                self.catalog.tables[table] = None;
                self.data_changes.retain(|change| change.table() != Some(table));
                self.data_changes.push(DataChange::DropStorage(table));
            }
            ObjectType::Index => {
                let Some((table, index)) = self.catalog.find_index(name) else { return Ok(false) };
                if self.catalog.table(table).indexes[index].constraint {
                    fail!("2BP01", "cannot drop index {name} because a constraint requires it");
                }
                self.drop_indexes(table, cascade, |index| index.name == name.name)?;
            }
            ObjectType::Sequence => {
                let Ok(sequence) = self.catalog.find_sequence(name) else { return Ok(false) };
                let default = |(table, column): (usize, usize)| {
                    &self.catalog.table(table).columns[column].default
                };
                let owner =
                    self.catalog.sequences[sequence].as_ref().and_then(|declared| declared.owner);
                match owner.filter(|owner| default(*owner).is_some()) {
                    Some(_) if !cascade => {
                        fail!("2BP01", "cannot drop sequence {name} because a column depends on it")
                    }
                    Some((table, column)) => self.table_mut(table).columns[column].default = None,
                    None => {}
                }
                self.catalog.sequences[sequence] = None;
            }
            ObjectType::View | ObjectType::MaterializedView => {
                return Ok(self.catalog.views.extract_if(.., |view| view.name == *name).count() > 0);
            }
            ObjectType::Type => {
                // Only enum types are recorded, so another type may exist.
                let Some(index) = self.catalog.find_enum(name) else {
                    return Ok(!name.schema.is_empty());
                };
                let columns = self
                    .catalog
                    .all_tables()
                    .flat_map(|(id, table)| table.live_columns().map(move |column| (id, column)));
                let dependents = columns.filter(|(_, (_, column))| {
                    column.ty.as_ref().is_ok_and(|ty| ty.base == Base::Enum(index as u16))
                });
                for (table, column) in
                    dependents.map(|(table, (column, _))| (table, column)).collect::<Vec<_>>()
                {
                    if !cascade {
                        fail!(
                            "2BP01",
                            "cannot drop type {name} because other objects depend on it"
                        );
                    }
                    self.drop_column(table, column, true)?;
                }
                self.catalog.enum_names[index] = None;
            }
            other => return reject_statement(format!("DROP {other}")),
        }
        Ok(true)
    }

    /// Drops the foreign keys that reference `parent` and satisfy `predicate`.
    fn drop_references(
        &mut self,
        parent: usize,
        cascade: bool,
        predicate: impl Fn(&ForeignKey) -> bool,
    ) -> Result<()> {
        let is_selected = |key: &ForeignKey| key.parent == parent && predicate(key);
        let children = self
            .catalog
            .all_tables()
            .filter(|(_, table)| table.foreign_keys.iter().any(is_selected));
        for child in children.map(|(child, _)| child).collect::<Vec<_>>() {
            if !cascade {
                fail!(
                    "2BP01",
                    "a foreign key of table \"{}\" depends on it",
                    self.catalog.table(child).name
                );
            }
            self.table_mut(child).foreign_keys.retain(|key| !is_selected(key));
        }
        Ok(())
    }

    fn drop_sequences(&mut self, owner: impl Fn((usize, usize)) -> bool) {
        self.catalog.sequences.iter_mut().for_each(|sequence| {
            _ = sequence.take_if(|sequence| sequence.owner.is_some_and(&owner))
        });
    }

    fn drop_indexes(
        &mut self,
        table: usize,
        cascade: bool,
        predicate: impl Fn(&Index) -> bool,
    ) -> Result<()> {
        let edited = self.table_mut(table);
        for index in edited.indexes.extract_if(.., |index| predicate(index)) {
            edited.unsupported_objects.retain(|object| object.name != index.name);
        }
        let keys: Vec<Vec<usize>> = edited
            .indexes
            .iter()
            .filter_map(|index| Some(index.get_unique_columns()?.collect()))
            .collect();
        let covers = |key: &Vec<usize>, columns: &[usize]| {
            key.len() == columns.len() && key.iter().all(|part| columns.contains(part))
        };
        self.data_changes.push(DataChange::Reindex(table));
        self.drop_references(table, cascade, |reference| {
            !keys.iter().any(|key| covers(key, &reference.parent_columns))
        })
    }

    pub(super) fn drop_column(&mut self, table: usize, column: usize, cascade: bool) -> Result<()> {
        let edited = self.table_mut(table);
        if edited
            .columns
            .iter()
            .filter_map(|other| other.default.as_ref()?.as_ref().ok())
            .any(|value| value.reads_column(column))
        {
            return if cascade {
                reject_statement("DROP COLUMN ... CASCADE to a generated column")
            } else {
                fail!("2BP01", "a generated column depends on it")
            };
        }
        edited.checks.retain(|check| !check.1.reads_column(column));
        edited.foreign_keys.retain(|key| !key.columns.contains(&column));
        (edited.columns[column].dropped, edited.columns[column].default) = (true, None);
        self.drop_sequences(|owner| owner == (table, column));
        self.drop_indexes(table, cascade, |index| {
            index.keys.iter().chain(&index.predicate).any(|expr| expr.reads_column(column))
        })
    }

    pub(super) fn drop_constraint(
        &mut self,
        table: usize,
        name: &str,
        if_exists: bool,
        cascade: bool,
    ) -> Result<()> {
        let edited = self.table_mut(table);
        if !if_exists && !has_constraint(edited, name) {
            fail!("42704", "constraint \"{name}\" of relation \"{}\" does not exist", edited.name);
        }
        edited.checks.retain(|check| check.0 != name);
        edited.foreign_keys.retain(|key| key.name != name);
        edited.unsupported_objects.retain(|object| object.name != name || object.kind == "trigger");
        self.drop_indexes(table, cascade, |index| index.constraint && index.name == name)
    }

    pub(super) fn truncate(&mut self, statement: &ast::Truncate) -> Result<()> {
        let ast::Truncate {
            table_names,
            partitions: None,
            table: _,
            if_exists: false,
            identity,
            cascade,
            on_cluster: None,
        } = statement
        else {
            return reject_statement(statement);
        };
        let tables = table_names
            .iter()
            .map(|target| self.catalog.find_table(&self.search_path.qualify(&target.name)?));
        let mut tables = tables.collect::<Result<Vec<_>>>()?;
        while let Some((child, referencing_table)) =
            self.catalog.all_tables().find(|(id, table)| {
                !tables.contains(id)
                    && table.foreign_keys.iter().any(|key| tables.contains(&key.parent))
            })
        {
            if *cascade != Some(ast::CascadeOption::Cascade) {
                fail!(
                    "0A000",
                    "cannot truncate a table that \"{}\" refers to",
                    referencing_table.name
                );
            }
            tables.push(child);
        }
        for (sequence, declared) in
            self.catalog.sequences.iter().enumerate().filter_map(|(id, s)| Some((id, s.as_ref()?)))
        {
            if *identity == Some(ast::TruncateIdentityOption::Restart)
                && declared.owner.is_some_and(|owner| tables.contains(&owner.0))
            {
                self.data_changes.push(DataChange::Restart { sequence, at: declared.start });
            }
        }
        tables
            .iter()
            .try_for_each(|table| self.catalog.check_table_supported(*table, Operation::Delete))?;
        self.data_changes.extend(tables.into_iter().map(DataChange::Truncate));
        Ok(())
    }
}
