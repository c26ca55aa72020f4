//! Creates tables, columns, sequences and enums.

use std::sync::Arc;

use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Base, EnumType, Label, Type, Value};
use crashpoint_core::{Name, fail, unsupported};
use sqlparser::ast;
use sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use sqlparser::ast::{ColumnOption, DataType, GeneratedAs, SequenceOptions, TableConstraint};

use super::data_change::DataChange;
use super::editor::{CatalogEditor, reject_statement, require_schema};
use crate::bind::{ExprUsage, bind_table_expr, resolve_type};
use crate::catalog::{Column, Generated, Sequence, Table};
use crate::functions::find_overloads;
use crate::parse::{SequenceOption, normalize_identifier, qualify_name};
use crate::plan::{Expr, Kind};
use crate::qualified_name::QualifiedName;

/// The gap between the ranks of an enum's labels, which leaves room to add others between.
pub(super) const LABEL_GAP: i64 = 1 << 40;

pub(super) fn build_label(name: &QualifiedName) -> Name {
    Name::new(&name.to_string().replace(|c: char| c.is_whitespace() || c == '#', "_"))
}

impl CatalogEditor {
    pub(super) fn create_table(&mut self, definition: &ast::CreateTable) -> Result<()> {
        let ast::CreateTable { name, if_not_exists, columns, constraints, table_options, .. } =
            definition;
        // Storage parameters affect no result. Any other clause makes the table unsupported.
        let options = Some(table_options.clone())
            .filter(|options| matches!(options, ast::CreateTableOptions::With(_)));
        let plain = CreateTableBuilder::new(name.clone())
            .if_not_exists(*if_not_exists)
            .table_options(options.unwrap_or_default());
        if plain.columns(columns.clone()).constraints(constraints.clone()).build().to_string()
            != definition.to_string()
        {
            unsupported!(
                "the table {name}: it is temporary, unlogged, partitioned, inherited or made from another"
            );
        }
        let name = self.search_path.qualify(name)?;
        if *if_not_exists && self.is_name_taken(&name) {
            return Ok(());
        }
        self.check_name_available(&name)?;
        let table = self.catalog.tables.len();
        self.catalog.tables.push(Some(Arc::new(Table {
            label: build_label(&name),
            name,
            columns: Vec::new(),
            indexes: Vec::new(),
            checks: Vec::new(),
            foreign_keys: Vec::new(),
            triggers: Vec::new(),
            unsupported_objects: Vec::new(),
            full_identity: false,
        })));
        self.add_columns(table, columns, constraints)
    }

    pub(super) fn add_columns(
        &mut self,
        table: usize,
        columns: &[ast::ColumnDef],
        table_constraints: &[TableConstraint],
    ) -> Result<()> {
        let first = self.catalog.table(table).columns.len();
        columns.iter().try_for_each(|column| self.declare_column(table, column))?;
        let mut constraints = Vec::new();
        for (column, definition) in (first..).zip(columns) {
            for option in &definition.options {
                constraints.extend(self.apply_column_option(
                    table,
                    column,
                    &definition.name,
                    option,
                )?);
            }
            let value = self.catalog.table(table).columns[column]
                .default
                .clone()
                .unwrap_or(Ok(Expr::null()));
            self.data_changes.push(DataChange::Fill { table, column, value });
        }
        constraints.extend_from_slice(table_constraints);
        // The primary key comes first and foreign keys last, because they may reference this table.
        sort_by_key(&mut constraints, |constraint| match constraint {
            TableConstraint::PrimaryKey(_) => 0,
            TableConstraint::ForeignKey(_) => 2,
            _ => 1,
        });
        constraints.iter().try_for_each(|constraint| self.add_constraint(table, constraint, true))
    }

    fn declare_column(&mut self, table: usize, definition: &ast::ColumnDef) -> Result<()> {
        let name = normalize_identifier(&definition.name);
        if self.catalog.table(table).find_column(&name).is_ok() {
            fail!("42701", "column \"{name}\" specified more than once");
        }
        let serial =
            match (&definition.data_type, definition.data_type.to_string().to_lowercase().as_str())
            {
                (DataType::Custom(..), "smallserial" | "serial2") => Some(Base::Int2),
                (DataType::Custom(..), "serial" | "serial4") => Some(Base::Int4),
                (DataType::Custom(..), "bigserial" | "serial8") => Some(Base::Int8),
                _ => None,
            };
        let ty = serial.map_or_else(
            || {
                defer_unsupported(resolve_type(
                    &self.catalog,
                    self.search_path,
                    &definition.data_type,
                ))
            },
            |base| Ok(Ok(base.one())),
        )?;
        let columns = &mut self.table_mut(table).columns;
        columns.push(Column {
            name,
            ty,
            default: None,
            generated: Generated::No,
            not_null: false,
            dropped: false,
        });
        let column = columns.len() - 1;
        if serial.is_some() { self.add_owned_sequence(table, column, &[]) } else { Ok(()) }
    }

    /// Applies a column option, or returns the equivalent table constraint.
    fn apply_column_option(
        &mut self,
        table: usize,
        column: usize,
        name: &ast::Ident,
        definition: &ast::ColumnOptionDef,
    ) -> Result<Option<TableConstraint>> {
        let (constraint_name, columns) =
            (definition.name.clone(), vec![ast::IndexColumn::from(name.clone())]);
        match definition.option.clone() {
            ColumnOption::PrimaryKey(key) => {
                return Ok(Some(
                    ast::PrimaryKeyConstraint { name: constraint_name, columns, ..key }.into(),
                ));
            }
            ColumnOption::Unique(key) => {
                return Ok(Some(
                    ast::UniqueConstraint { name: constraint_name, columns, ..key }.into(),
                ));
            }
            ColumnOption::Check(check) => {
                return Ok(Some(ast::CheckConstraint { name: constraint_name, ..check }.into()));
            }
            ColumnOption::ForeignKey(key) => {
                return Ok(Some(
                    ast::ForeignKeyConstraint {
                        name: constraint_name,
                        columns: vec![name.clone()],
                        ..key
                    }
                    .into(),
                ));
            }
            ColumnOption::Null => {}
            ColumnOption::Collation(collation)
                if ["C", "POSIX", "default"].contains(&&*qualify_name(&collation)?.name) => {}
            ColumnOption::Collation(collation) => {
                self.table_mut(table).columns[column].ty =
                    reject_statement(format!("COLLATE {collation}"))
            }
            ColumnOption::NotNull => self.set_not_null(table, column),
            ColumnOption::Default(value) => {
                self.set_default(table, column, &value, ExprUsage::Default)?
            }
            ColumnOption::Generated { generation_expr: Some(value), .. } => {
                self.set_default(table, column, &value, ExprUsage::Value)?;
                self.table_mut(table).columns[column].generated = Generated::Stored;
            }
            ColumnOption::Generated { generated_as, sequence_options, .. } => {
                let options = sequence_options
                    .iter()
                    .flatten()
                    .map(convert_sequence_option)
                    .collect::<Result<Vec<_>>>()?;
                self.make_identity(table, column, generated_as == GeneratedAs::Always, &options)?;
            }
            other => return reject_statement(other),
        }
        Ok(None)
    }

    pub(super) fn set_default(
        &mut self,
        table: usize,
        column: usize,
        value: &ast::Expr,
        usage: fn(Type) -> ExprUsage,
    ) -> Result<()> {
        let owner = self.catalog.table(table);
        let bound = owner.columns[column].ty.clone().and_then(|ty| {
            bind_table_expr(&self.catalog, self.search_path, owner, value, usage(ty))
        });
        self.table_mut(table).columns[column].default = Some(defer_unsupported(bound)?);
        Ok(())
    }

    pub(super) fn make_identity(
        &mut self,
        table: usize,
        column: usize,
        always: bool,
        options: &[SequenceOption],
    ) -> Result<()> {
        self.table_mut(table).columns[column].generated =
            if always { Generated::IdentityAlways } else { Generated::IdentityByDefault };
        self.add_owned_sequence(table, column, options)
    }

    fn add_owned_sequence(
        &mut self,
        table: usize,
        column: usize,
        options: &[SequenceOption],
    ) -> Result<()> {
        let owner = self.catalog.table(table);
        let ty = owner.columns[column].ty.clone()?;
        let type_max = match ty.base {
            Base::Int2 => i16::MAX.into(),
            Base::Int4 => i32::MAX.into(),
            Base::Int8 => i64::MAX,
            _ => fail!("22023", "identity column type must be smallint, integer, or bigint"),
        };
        let given = options.iter().find_map(|option| {
            if let SequenceOption::Name(name) = option { Some(name.clone()) } else { None }
        });
        let name = given.unwrap_or_else(|| {
            owner.name.with_name(self.generate_name(
                table,
                &[owner.columns[column].name.clone()],
                "seq",
            ))
        });
        let sequence =
            self.create_sequence(name, &[&[SequenceOption::Width(type_max)], options].concat())?;
        self.catalog.sequences[sequence]
            .iter_mut()
            .for_each(|sequence| sequence.owner = Some((table, column)));
        let index = Expr::constant(Value::Int(sequence as i64), Base::Int8.one());
        let next = Expr::new(Kind::Call(&find_overloads("nextval")[0]), [index], Base::Int8.one());
        self.table_mut(table).columns[column].default =
            Some(Ok(Expr::new(Kind::Cast { explicit: false }, [next], ty)));
        self.set_not_null(table, column);
        Ok(())
    }

    pub(super) fn create_sequence(
        &mut self,
        name: QualifiedName,
        options: &[SequenceOption],
    ) -> Result<usize> {
        self.check_name_available(&name)?;
        let descending =
            options.iter().any(|option| matches!(option, SequenceOption::Increment(..0)));
        let (min, max) = if descending { (i64::MIN, -1) } else { (1, i64::MAX) };
        let sequence = self.catalog.sequences.len();
        self.catalog.sequences.push(Some(Sequence {
            name,
            start: 1,
            increment: 1,
            min,
            max,
            cycle: false,
            owner: None,
        }));
        self.alter_sequence(sequence, options)?;
        let created =
            self.catalog.sequences[sequence].as_mut().expect("the sequence was created above");
        if !options.iter().any(|option| matches!(option, SequenceOption::Start(_))) {
            created.start = if descending { created.max } else { created.min };
        }
        self.data_changes.push(DataChange::Restart { sequence, at: created.start });
        Ok(sequence)
    }

    pub(super) fn alter_sequence(
        &mut self,
        index: usize,
        options: &[SequenceOption],
    ) -> Result<()> {
        let mut sequence =
            self.catalog.sequences[index].clone().expect("the index refers to an existing object");
        for option in options {
            match option {
                SequenceOption::Width(max) if sequence.max > 0 => sequence.max = *max,
                SequenceOption::Increment(0) => fail!("22023", "INCREMENT must not be zero"),
                SequenceOption::Increment(step) => sequence.increment = *step,
                SequenceOption::Min(Some(min)) => sequence.min = *min,
                SequenceOption::Max(Some(max)) => sequence.max = *max,
                SequenceOption::Start(start) => sequence.start = *start,
                SequenceOption::Restart(at) => self.data_changes.push(DataChange::Restart {
                    sequence: index,
                    at: at.unwrap_or(sequence.start),
                }),
                SequenceOption::Cycle(cycle) => sequence.cycle = *cycle,
                SequenceOption::Cache(2..) => unsupported!(
                    "a sequence with a CACHE above 1, whose values are not allocated in order"
                ),
                SequenceOption::OwnedBy(None) => sequence.owner = None,
                SequenceOption::OwnedBy(Some((table, column))) => {
                    let table = self.catalog.find_table(table)?;
                    sequence.owner = Some((table, self.catalog.table(table).find_column(column)?));
                }
                SequenceOption::Width(_)
                | SequenceOption::Min(None)
                | SequenceOption::Max(None)
                | SequenceOption::Cache(_)
                | SequenceOption::Name(_) => {}
            }
        }
        self.catalog.sequences[index] = Some(sequence);
        Ok(())
    }

    pub(super) fn create_enum(&mut self, name: QualifiedName, labels: &[ast::Ident]) -> Result<()> {
        require_schema(&name)?;
        if self.catalog.find_enum(&name).is_some() {
            fail!("42710", "type \"{name}\" already exists");
        }
        let label = |(position, label): (i64, &ast::Ident)| {
            Arc::new(Label { rank: position * LABEL_GAP, text: label.value.as_str().into() })
        };
        self.catalog.enums.push(EnumType { labels: (0..).zip(labels).map(label).collect() });
        self.catalog.enum_names.push(Some(name));
        Ok(())
    }
}

/// Propagates a PostgreSQL error, and defers an unsupported construct until the object is used.
pub(super) fn defer_unsupported<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if !error.is_unsupported() => Err(error),
        result => Ok(result),
    }
}

fn convert_sequence_option(option: &SequenceOptions) -> Result<SequenceOption> {
    let number = |expr: &ast::Expr| expr.to_string().parse().or_else(|_| reject_statement(option));
    Ok(match option {
        SequenceOptions::IncrementBy(step, _) => SequenceOption::Increment(number(step)?),
        SequenceOptions::MinValue(min) => {
            SequenceOption::Min(min.as_ref().map(number).transpose()?)
        }
        SequenceOptions::MaxValue(max) => {
            SequenceOption::Max(max.as_ref().map(number).transpose()?)
        }
        SequenceOptions::StartWith(start, _) => SequenceOption::Start(number(start)?),
        SequenceOptions::Cache(size) => SequenceOption::Cache(number(size)?),
        SequenceOptions::Cycle(_) => SequenceOption::Cycle(!option.to_string().contains("NO")),
        SequenceOptions::DataType(_) | SequenceOptions::OwnedBy(_) => {
            return reject_statement(option);
        }
    })
}
