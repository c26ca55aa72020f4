//! Prepared statements, and the per-schema cache that ensures each is parsed and bound once.

use std::sync::{Arc, Mutex, PoisonError};

use crashpoint_core::value::Type;
use crashpoint_core::value::error::{Result, SqlError};
use crashpoint_core::{Digest, Name, name};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;
use sqlparser::ast;

use super::catalog::Catalog;
use super::parse::{Control, Definition, ParsedStatement, SearchPath, TokenizedStatement};
use super::plan::{Action, Body, Plan};
use super::{bind, parse};

/// Bounds memory use when a protocol interpolates values into its SQL.
const MAX_CACHE_ENTRIES: usize = 10_000;

type StatementCache = FxHashMap<Box<str>, Arc<Statement>>;

#[derive(Debug, Default)]
pub(super) struct Schema {
    pub catalog: Catalog,
    /// Distinguishes this version from the database's earlier schemas.
    pub generation: u32,
    /// One cache for each `SearchPath`.
    cache: [Mutex<StatementCache>; 2],
}

/// A parsed and bound statement, or the error that preparing it caused.
#[derive(Debug)]
pub struct Statement {
    /// The SQL text.
    pub text: Box<str>,
    pub(crate) digest: u64,
    /// The operation's name in the fault language, such as `insert`.
    pub operation: Name,
    /// The name in the fault language of the table that it writes, or else first reads.
    pub table: Option<Name>,
    /// The names of the result columns.
    pub column_names: Arc<[SmolStr]>,
    pub(super) generation: u32,
    pub(super) search_path: SearchPath,
    pub(super) command: Result<Command>,
}

#[derive(Debug)]
pub(super) enum Command {
    Plan(Box<Plan>),
    Control(Control),
    Define(Definition),
}

impl Schema {
    pub(crate) fn new(catalog: Catalog, generation: u32) -> Self {
        Self { catalog, generation, cache: Default::default() }
    }

    pub(crate) fn prepare(&self, sql: &str) -> Arc<Statement> {
        self.prepare_for_path(sql, SearchPath::default())
    }

    pub(crate) fn prepare_for_path(&self, sql: &str, search_path: SearchPath) -> Arc<Statement> {
        let mut cache =
            self.cache[search_path as usize].lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(statement) = cache.get(sql) {
            return Arc::clone(statement);
        }
        if cache.len() == MAX_CACHE_ENTRIES {
            cache.clear();
        }
        let one =
            parse::split_script(sql).and_then(|statements| match <[_; 1]>::try_from(statements) {
                Ok([statement]) => Ok(statement),
                Err(all) => Err(SqlError::unsupported_with_message(format!(
                    "a call takes one statement, and this has {}",
                    all.len()
                ))),
            });
        let statement = Arc::new(self.compile(sql, one, search_path));
        cache.insert(sql.into(), Arc::clone(&statement));
        statement
    }

    pub(crate) fn compile(
        &self,
        sql: &str,
        tokenized: Result<TokenizedStatement>,
        search_path: SearchPath,
    ) -> Statement {
        let parsed = tokenized.and_then(|tokenized| tokenized.parse(search_path));
        let command = parsed.and_then(|parsed| match parsed {
            ParsedStatement::Data(statement) => self.build_plan(&statement, search_path),
            ParsedStatement::Control(control) => Ok(Command::Control(control)),
            ParsedStatement::Definition(definition) => Ok(Command::Define(definition)),
        });
        let plan = if let Ok(Command::Plan(plan)) = &command { Some(plan) } else { None };
        let table =
            plan.and_then(|plan| plan.primary_table).map(|table| self.catalog.table(table).label);
        let names =
            plan.iter().flat_map(|plan| &plan.columns).map(|column| column.0.clone()).collect();
        // Whitespace must not affect a fingerprint.
        let digest = Digest::of(&sql.split_whitespace().collect::<String>());
        Statement {
            text: sql.into(),
            digest,
            operation: get_operation_name(&command),
            table,
            column_names: names,
            generation: self.generation,
            search_path,
            command,
        }
    }

    fn build_plan(&self, statement: &ast::Statement, search_path: SearchPath) -> Result<Command> {
        bind::plan_statement(&self.catalog, search_path, statement)
            .map(|plan| Command::Plan(Box::new(plan)))
    }
}

fn get_operation_name(command: &Result<Command>) -> Name {
    match command {
        Ok(Command::Plan(plan)) => {
            let mut bodies =
                [&plan.body].into_iter().chain(plan.ctes.iter().rev().map(|cte| &cte.body));
            match bodies.find_map(|body| {
                if let Body::Write(write) = body { Some(&write.action) } else { None }
            }) {
                None => name!("select"),
                Some(Action::Insert { .. }) => name!("insert"),
                Some(Action::Update(_)) => name!("update"),
                Some(Action::Delete) => name!("delete"),
            }
        }
        Ok(Command::Control(control)) => match control {
            Control::Begin(_) => name!("begin"),
            Control::Commit => name!("commit"),
            Control::Rollback => name!("rollback"),
            Control::Savepoint(_) => name!("savepoint"),
            Control::Release(_) => name!("release"),
            Control::RollbackTo(_) => name!("rollback-to"),
            Control::Prepare(_) => name!("prepare"),
            Control::FinishPrepared { commit: true, .. } => name!("commit-prepared"),
            Control::FinishPrepared { commit: false, .. } => name!("rollback-prepared"),
            Control::SetTransaction(_) | Control::SetDefaults(_) | Control::Set { .. } => {
                name!("set")
            }
            Control::Listen { .. } => name!("listen"),
            Control::Notify { .. } => name!("notify"),
        },
        Ok(Command::Define(_)) => name!("define"),
        Err(_) => name!("execute"),
    }
}

impl Statement {
    pub(super) fn plan(&self) -> Option<&Plan> {
        if let Ok(Command::Plan(plan)) = &self.command { Some(plan) } else { None }
    }

    /// Returns the parameter types.
    pub fn parameters(&self) -> &[Type] {
        self.plan().map_or(&[], |plan| &plan.parameters)
    }

    /// Returns the name and type of each result column.
    pub fn columns(&self) -> &[(SmolStr, Type)] {
        self.plan().map_or(&[], |plan| &plan.columns)
    }

    /// Whether PostgreSQL runs it only outside of a transaction block.
    pub fn rejects_transaction_block(&self) -> bool {
        match &self.command {
            Ok(Command::Define(definition)) => definition.is_concurrent(),
            command => matches!(command, Ok(Command::Control(Control::FinishPrepared { .. }))),
        }
    }

    /// Returns the error if the statement could not be prepared.
    pub fn error(&self) -> Option<&SqlError> {
        self.command.as_ref().err()
    }

    /// Whether the result is a row set, as opposed to a count of changed rows.
    pub fn returns_rows(&self) -> bool {
        self.plan()
            .is_some_and(|plan| matches!(plan.body, Body::Select(_)) || !plan.columns.is_empty())
    }
}
