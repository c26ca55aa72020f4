//! Read-only queries for invariants, with incremental maintenance of their committed results.

use std::collections::BTreeMap;
use std::sync::Arc;

use crashpoint_core::model::{ResourceMask, Step};
use crashpoint_core::rows::RowId;
use crashpoint_core::sorting::sort_by;
use crashpoint_core::value::Row;
use crashpoint_core::value::error::{Result, SqlError};
use smallvec::{SmallVec, smallvec};

use super::engine::{Session, get_activity_mask, get_table_mask};
use super::exec::{Context, ExecResult, Interrupt, Progress, ScanRestriction};
use super::partitioned_result::PartitionedResult;
use super::plan::{Body, Plan, Select, Source};
use super::server::Database;
use super::statement::{Schema, Statement};
use super::uniqueness::has_unique_rows;
use crate::plan::Slot;

/// Tracks the changes to the result of one query during a run.
pub(crate) struct IncrementalQuery {
    pub statement: Arc<Statement>,
    /// The commit count at the last `advance`.
    commits: Option<u64>,
    /// The last `advance` read only the rows of the last commit.
    was_incremental: bool,
    schema: Arc<Schema>,
    read: ResourceMask,
    /// The previous result, unless the query only filters and projects one table.
    result: Option<PartitionedResult>,
}

impl Database {
    /// Prepares `sql`, and checks that its result depends only on committed state.
    pub fn prepare_invariant_query(&self, sql: &str) -> Result<Arc<Statement>> {
        let statement = self.prepare(sql);
        statement.error().cloned().map_or(Ok(()), Err)?;
        match statement.plan() {
            Some(plan) if plan.properties.reads_xids => Err(SqlError::unsupported_with_message(
                "an invariant cannot read a snapshot of transactions, which changes without a commit",
            )),
            Some(plan) if plan.properties.reads_clock => Err(SqlError::unsupported_with_message(
                "an invariant cannot read the clock, which changes without a commit. Give it a deadline with `within`",
            )),
            Some(plan)
                if !plan.properties.writes
                    && !plan.properties.volatile
                    && plan.parameters.is_empty() =>
            {
                Ok(statement)
            }
            _ => Err(SqlError::unsupported_with_message(format!(
                "`{sql}` must be a plain SELECT, with no lock, parameter or volatile function"
            ))),
        }
    }

    /// Runs a `statement` from [`Self::prepare_invariant_query`]. Returns its committed result and
    /// its read set.
    pub fn run_invariant_query(&self, statement: &Statement) -> Result<(Vec<Row>, ResourceMask)> {
        let plan = statement.plan().expect("an invariant's statement is a SELECT");
        self.with_read_context(|context| {
            let snapshot = context.get_committed_snapshot();
            Ok((context.run(plan, &[], snapshot)?.rows, context.progress.read_set))
        })
    }

    /// Returns the commit count, and the resources that the last durable change may have affected.
    pub fn get_last_commit(&self) -> (u64, ResourceMask) {
        let (engine, mut resources) = (self.engine.borrow(), get_activity_mask());
        engine.changes.iter().for_each(|change| resources.add(get_table_mask(change.table)));
        (engine.commit_count, if engine.changes.is_empty() { ResourceMask::ALL } else { resources })
    }

    /// Returns the tables in which the last commit changed a row.
    pub fn get_changed_tables(&self) -> ResourceMask {
        let (engine, mut tables) = (self.engine.borrow(), ResourceMask::default());
        let changes = engine.changes.iter().filter(|change| change.old != change.new);
        changes.for_each(|change| tables.add(get_table_mask(change.table)));
        tables
    }

    /// Whether any table in `resources` has a row.
    pub fn has_rows(&self, resources: ResourceMask) -> bool {
        let tables = &self.engine.borrow().store.tables;
        let mut tables = tables.iter().enumerate();
        tables.any(|(table, heap)| {
            get_table_mask(table).intersects(resources) && !heap.versions.is_empty()
        })
    }

    fn with_read_context<T>(
        &self,
        read: impl FnOnce(&mut Context<'_>) -> ExecResult<T>,
    ) -> Result<T> {
        let engine = &mut *self.engine.borrow_mut();
        let (schema, mut session) = (Arc::clone(&engine.schema), Session::default());
        let (step, progress) = (&mut Step::default(), &mut Progress::default());
        read(&mut Context {
            engine,
            session: &mut session,
            step,
            progress,
            catalog: &schema.catalog,
        })
        .map_err(|stop| match stop {
            Interrupt::Error(error) => error,
            Interrupt::Wait(_) => unreachable!("a plain query never waits"),
        })
    }
}

impl IncrementalQuery {
    pub(crate) fn new(database: &Database, sql: &str) -> Result<Self> {
        let statement = database.prepare_invariant_query(sql)?;
        Ok(Self {
            statement,
            commits: None,
            was_incremental: false,
            schema: Arc::clone(&database.engine.borrow().schema),
            read: ResourceMask::ALL,
            result: None,
        })
    }

    /// Whether the query cannot return two equal rows.
    pub(crate) fn has_unique_rows(&self) -> bool {
        self.statement.plan().is_some_and(|plan| has_unique_rows(plan, &self.schema.catalog))
    }

    /// Returns the ids of the rows that the last `advance` added, and possibly of other rows of the
    /// result. It is empty for a query whose rows cannot be traced to table rows.
    pub(crate) fn list_row_ids(&self, database: &Database) -> Result<BTreeMap<Row, Vec<RowId>>> {
        let plan = self.statement.plan().expect("an invariant's statement is a SELECT");
        let mut row_ids = BTreeMap::<Row, Vec<RowId>>::new();
        let mut add = |row, id| row_ids.entry(row).or_default().push(id);
        database.with_read_context(|context| {
            match (match_single_table_scan(plan), &plan.body) {
                (Some((query, table)), _) if self.was_incremental => {
                    let written =
                        context.engine.changes.iter().filter(|change| change.table == table);
                    let rows: Vec<_> = written
                        .filter_map(|change| Some((change.new.clone()?, smallvec![change.root?.0])))
                        .collect();
                    context.project(query, rows.into_iter(), add)
                }
                (_, Body::Select(select)) => match &self.result {
                    Some(result) => result
                        .list_updated_parts()
                        .try_for_each(|part| context.trace_rows((plan, select), part, &mut add)),
                    None => context.trace_rows((plan, select), ScanRestriction::default(), add),
                },
                (_, Body::Write(_)) => unreachable!("an invariant's statement is a SELECT"),
            }
        })?;
        Ok(row_ids)
    }

    /// Calls `report` with each row whose multiplicity has changed since the last call, and the
    /// difference. At most one commit may occur between calls.
    pub(crate) fn advance(
        &mut self,
        database: &Database,
        mut report: impl FnMut(Row, i64),
    ) -> Result<()> {
        let (commits, written) = database.get_last_commit();
        let previous_commits = self.commits.replace(commits);
        if self.statement.generation != database.engine.borrow().schema.generation {
            return Err(SqlError::unsupported("changing the schema under an invariant's query"));
        }
        if let (Some(result), false) = (&mut self.result, previous_commits == Some(commits)) {
            result.replace_versions(&database.engine.borrow().unobserved_changes);
        }
        let incremental = self.statement.plan().and_then(match_single_table_scan);
        // `PREPARE TRANSACTION` is a durable change that does not increment the commit count.
        let written = if previous_commits == Some(commits) { get_activity_mask() } else { written };
        if previous_commits.is_some() && !written.intersects(self.read)
            || previous_commits == Some(commits) && incremental.is_some()
        {
            return Ok(());
        }
        let mut changes = SmallVec::<[(Row, i64); 4]>::new();
        self.was_incremental = incremental.is_some() && previous_commits.is_some();
        match (incremental, previous_commits) {
            (Some((query, table)), Some(_)) => database.with_read_context(|context| {
                let written = context.engine.changes.iter().filter(|change| change.table == table);
                let rows = written.flat_map(|change| [(&change.old, -1), (&change.new, 1)]);
                let rows: SmallVec<[_; 4]> =
                    rows.filter_map(|(row, sign)| Some((row.clone()?, sign))).collect();
                context.project(query, rows.into_iter(), |row, sign| changes.push((row, sign)))
            })?,
            (Some((_, table)), None)
                if database.engine.borrow().store.tables[table].versions.is_empty() =>
            {
                self.read = get_table_mask(table)
            }
            (Some((_, table)), None) => {
                self.read = get_table_mask(table);
                changes.extend(
                    database
                        .run_invariant_query(&self.statement)?
                        .0
                        .into_iter()
                        .map(|row| (row, 1)),
                );
            }
            (None, _) => database.with_read_context(|context| {
                let Some(plan @ Plan { body: Body::Select(select), .. }) = self.statement.plan()
                else {
                    unreachable!("an invariant's statement is a SELECT")
                };
                if let Some(result) = &mut self.result {
                    let is_commit = previous_commits != Some(commits);
                    result.apply_commit(
                        if is_commit { &context.engine.changes } else { &[] },
                        written,
                    );
                }
                let result =
                    self.result.get_or_insert_with(|| PartitionedResult::new(select, context));
                result.update(context, plan, |row, sign| changes.push((row, sign)))?;
                self.read = result.get_read_set();
                Ok(())
            })?,
        }
        sort_by(&mut changes, |a, b| a.0.cmp(&b.0));
        for same in changes.chunk_by(|a, b| a.0 == b.0) {
            match same.iter().map(|change| change.1).sum() {
                0 => {}
                net => report(same[0].0.clone(), net),
            }
        }
        Ok(())
    }
}

/// If `plan` only filters and projects one table, returns its components and that table.
fn match_single_table_scan(plan: &Plan) -> Option<((&Plan, &Select, Slot), usize)> {
    let Body::Select(
        select @ Select { grouping: None, distinct: None, limit: None, offset: None, .. },
    ) = &plan.body
    else {
        return None;
    };
    let source =
        if let Source::Filter(source, _) = &select.source { source } else { &select.source };
    match source {
        Source::Scan { slot, table, .. } if plan.subquery_count == 0 => {
            Some(((plan, select, *slot), *table))
        }
        _ => None,
    }
}
