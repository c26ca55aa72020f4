//! Executes queries: joins, grouping, sorting, locking and limits. Rows are pushed one at a time,
//! so that a limit stops scanning and locking as early as in PostgreSQL.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crashpoint_core::rows::RowId;
use crashpoint_core::sorting::sort_by;
use crashpoint_core::value::error::SqlError;
use crashpoint_core::value::{Row, Value};

use super::context::{Context, Executor, SavedSlots, ScanRestriction};
use super::eval::Values;
use super::limits::check_buffered_rows;
use super::outcome::ExecResult;
use super::progress::Effect;
use crate::engine::{Snapshot, get_activity_mask};
use crate::functions::{Body, Function};
use crate::plan;
use crate::plan::{
    Aggregate, Caching, Expr, Grouping, Kind, Plan, Rows, Select, SetOperator, Slot, Slots,
    SortKey, Source,
};

/// Receives each row through the slots, and returns whether to continue. A producer returns the
/// same flag.
pub(super) type Sink<'s, 'a, 'c> = &'s mut dyn FnMut(&mut Executor<'a, 'c>) -> ExecResult<bool>;
type RowSink<'s, 'a, 'c> = &'s mut dyn FnMut(&mut Executor<'a, 'c>, Row) -> ExecResult<bool>;

/// For each aggregate, the sort keys and the arguments from each row of a group.
type Inputs = Vec<Vec<(Values, Vec<Value>)>>;

impl Context<'_> {
    /// Applies the filter and select list of a single-table query to each of `rows`.
    pub(crate) fn project<T>(
        &mut self,
        (plan, select, slot): (&Plan, &Select, Slot),
        rows: impl Iterator<Item = (Row, T)>,
        mut each: impl FnMut(Row, T),
    ) -> ExecResult {
        let mut exec = self.create_executor(Some(plan), &[], Snapshot::default());
        for (row, tag) in rows {
            exec.set_row(slot, row);
            if exec.recheck(&select.source, 1 << slot)? {
                each(exec.eval_row(&select.outputs)?, tag);
            }
        }
        Ok(())
    }

    /// Runs `select`, and passes each row to `each` with the table rows that its columns are read
    /// from. A row that is read from a group, a subquery or a function is skipped.
    pub(crate) fn trace_rows(
        &mut self,
        (plan, select): (&Plan, &Select),
        restriction: ScanRestriction<'_>,
        mut each: impl FnMut(Row, RowId),
    ) -> ExecResult {
        if select.grouping.is_some() {
            return Ok(());
        }
        let slots = select.outputs.iter().fold(0, |slots, output| slots | output.slots());
        let mut scans = Vec::new();
        list_scans(&select.source, &mut scans);
        if slots & !scans.iter().fold(0, |slots, (slot, _)| slots | 1 << slot) != 0 {
            return Ok(());
        }
        scans.retain(|(slot, _)| slots >> slot & 1 == 1);
        let snapshot = self.get_committed_snapshot();
        let mut exec = self.create_executor(Some(plan), &[], snapshot);
        exec.restriction = restriction;
        let result = exec.run_select(select, &mut |exec, row| {
            let get_root = |&(slot, table): &(Slot, usize)| {
                Some(exec.cx.engine.store.get(table, exec.frame[slot].version?).root.0)
            };
            each(row, scans.iter().filter_map(get_root).collect());
            Ok(true)
        });
        result.map(drop)
    }
}

/// Adds the slot and the table of each scan in `source` to `scans`.
fn list_scans(source: &Source, scans: &mut Vec<(Slot, usize)>) {
    match source {
        Source::Scan { slot, table, .. } => scans.push((*slot, *table)),
        Source::Filter(source, _) | Source::Full { left_join: source, .. } => {
            list_scans(source, scans);
        }
        Source::Join { left, right, .. } => {
            list_scans(left, scans);
            list_scans(right, scans);
        }
        Source::Unit | Source::Rows { .. } => {}
    }
}

impl<'a, 'c> Executor<'a, 'c> {
    pub(super) fn collect_rows(&mut self, select: &Select) -> ExecResult<Vec<Row>> {
        let mut rows = Vec::new();
        self.run_select(select, &mut |_, row| {
            rows.push(row);
            check_buffered_rows(rows.len()).map(|()| true)
        })?;
        Ok(rows)
    }

    pub(super) fn run_select(
        &mut self,
        select: &Select,
        emit: RowSink<'_, 'a, 'c>,
    ) -> ExecResult<bool> {
        let mut skip = self.eval_row_count(&select.offset, "2201X")?.unwrap_or(0);
        let mut left = self.eval_row_count(&select.limit, "2201W")?.unwrap_or(i64::MAX);
        let (mut seen, mut should_continue) = (BTreeSet::new(), true);
        if left == 0 {
            return Ok(should_continue);
        }
        let mut finish = |exec: &mut Self| {
            if let Some(keys) = &select.distinct
                && !seen.insert(exec.eval_all(keys)?)
            {
                return Ok(true);
            }
            let unlocked = exec.save_slots(if select.locks.is_empty() { 0 } else { select.slots });
            if exec.lock_rows(select)? {
                let row = exec.eval_row(&select.outputs)?;
                skip -= 1;
                if skip < 0 {
                    (should_continue, left) = (emit(exec, row)?, left - 1);
                }
            }
            exec.restore_slots(unlocked);
            Ok(should_continue && left > 0)
        };
        let groups = |exec: &mut Self, sink: Sink<'_, 'a, 'c>| match &select.grouping {
            Some(grouping) => exec.run_grouping(select, grouping, sink),
            None => exec.run_source(&select.source, sink),
        };
        if select.order.is_empty() {
            groups(self, &mut finish)?;
            return Ok(should_continue);
        }
        let mut rows = Vec::new();
        groups(self, &mut |exec| {
            rows.push((exec.eval_sort_keys(&select.order)?, exec.save_slots(select.slots)));
            check_buffered_rows(rows.len()).map(|()| true)
        })?;
        rows.sort_by(|a, b| compare_sort_keys(&select.order, &a.0, &b.0));
        for (_, saved) in rows {
            self.restore_slots(saved);
            if !finish(self)? {
                break;
            }
        }
        Ok(should_continue)
    }

    fn eval_row_count(
        &mut self,
        count: &Option<Expr>,
        code: &'static str,
    ) -> ExecResult<Option<i64>> {
        match count.as_ref().map(|count| self.eval(count)).transpose()? {
            Some(Value::Int(..0)) => {
                Err(SqlError::new(code, "LIMIT and OFFSET must not be negative").into())
            }
            Some(Value::Int(count)) => Ok(Some(count)),
            _ => Ok(None),
        }
    }

    fn eval_sort_keys(&mut self, keys: &[SortKey]) -> ExecResult<Values> {
        self.eval_all(keys.iter().map(|key| &key.expr))
    }

    /// A group is represented by its first row and the results of its aggregates.
    fn run_grouping(
        &mut self,
        select: &Select,
        grouping: &Grouping,
        sink: Sink<'_, 'a, 'c>,
    ) -> ExecResult<bool> {
        let no_inputs = || vec![Vec::new(); grouping.aggregates.len()];
        let (mut group_indexes, mut groups) = (BTreeMap::new(), Vec::<(SavedSlots, Inputs)>::new());
        let mut buffered_count = 0;
        self.run_source(&select.source, &mut |exec| {
            buffered_count += 1;
            check_buffered_rows(buffered_count)?;
            let index =
                *group_indexes.entry(exec.eval_all(&grouping.keys)?).or_insert(groups.len());
            if index == groups.len() {
                groups.push((exec.save_slots(select.slots), no_inputs()));
            }
            for (aggregate, inputs) in grouping.aggregates.iter().zip(&mut groups[index].1) {
                if exec.are_all_true(&aggregate.filter)? {
                    inputs.push((
                        exec.eval_sort_keys(&aggregate.order)?,
                        exec.eval_all(&aggregate.args)?.into_vec(),
                    ));
                }
            }
            Ok(true)
        })?;
        if groups.is_empty() && grouping.keys.is_empty() {
            groups.push((SavedSlots::new(), no_inputs()));
        }
        for (saved, inputs) in groups {
            let results = grouping
                .aggregates
                .iter()
                .zip(inputs)
                .map(|(aggregate, inputs)| compute_aggregate(aggregate, inputs));
            self.restore_slots(saved);
            self.set_row(grouping.slot, results.collect::<ExecResult<_>>()?);
            if self.are_all_true(&grouping.having)? && !sink(self)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn run_source(
        &mut self,
        source: &Source,
        sink: Sink<'_, 'a, 'c>,
    ) -> ExecResult<bool> {
        match source {
            Source::Unit => sink(self),
            Source::Scan { slot, .. } | Source::Rows { slot, .. }
                if self.pinned >> slot & 1 == 1 =>
            {
                if self.frame[*slot].row.is_some() {
                    sink(self)
                } else {
                    Ok(true)
                }
            }
            Source::Scan { slot, table, index_scan } => {
                self.scan(*slot, *table, index_scan.as_ref(), sink)
            }
            Source::Rows { slot, rows, caching } => {
                self.scan_derived_rows(*slot, rows, *caching, sink)
            }
            Source::Filter(source, conditions) => self.run_source(source, &mut |exec| {
                if exec.are_all_true(conditions)? { sink(exec) } else { Ok(true) }
            }),
            Source::Join { left, right, outer } => {
                // Some plans read the right side even if the left side is empty. The seed decides.
                if self.cx.step.jitter_seed.is_some_and(|jitter_seed| jitter_seed % 2 == 1) {
                    self.record_reads(right)?;
                }
                self.run_source(left, &mut |exec| {
                    let mut matched = false;
                    let more = exec.run_source(right, &mut |exec| {
                        matched = true;
                        sink(exec)
                    })?;
                    match outer.filter(|_| !matched) {
                        Some(slots) => exec.emit_null_extended(slots, sink),
                        None => Ok(more),
                    }
                })
            }
            Source::Full { left_join, right, left, left_slots } => Ok(self
                .run_source(left_join, sink)?
                && self.run_source(right, &mut |exec| match exec
                    .run_source(left, &mut |_| Ok(false))?
                {
                    true => exec.emit_null_extended(*left_slots, sink),
                    false => Ok(true),
                })?),
        }
    }

    fn emit_null_extended(&mut self, slots: Slots, sink: Sink<'_, 'a, 'c>) -> ExecResult<bool> {
        self.clear_slots(slots);
        sink(self)
    }

    /// Whether `source` still produces the rows in `slots`. After waiting for a row, a statement
    /// uses this to evaluate its conditions on the new version, like PostgreSQL's EvalPlanQual.
    pub(super) fn recheck(&mut self, source: &Source, slots: Slots) -> ExecResult<bool> {
        let pinned = std::mem::replace(&mut self.pinned, slots);
        let exhausted = self.run_source(source, &mut |_| Ok(false));
        self.pinned = pinned;
        Ok(!exhausted?)
    }

    fn scan_derived_rows(
        &mut self,
        slot: Slot,
        rows: &Rows,
        caching: Caching,
        sink: Sink<'_, 'a, 'c>,
    ) -> ExecResult<bool> {
        let mut emit = |exec: &mut Self, row: Row| {
            exec.set_row(slot, row);
            sink(exec)
        };
        if let Some(cached_rows) = self
            .cached_rows
            .iter()
            .find(|cached_rows| cached_rows.0 == slot)
            .map(|cached_rows| Rc::clone(&cached_rows.1))
        {
            return self.emit_all(cached_rows.iter().cloned(), &mut emit);
        }
        let (mut seen, keep) = (Vec::new(), caching != Caching::Never);
        if caching == Caching::Eager {
            self.produce_rows(rows, &mut |_, row| {
                seen.push(row);
                check_buffered_rows(seen.len()).map(|()| true)
            })?;
            self.cached_rows.push((slot, seen.as_slice().into()));
            return self.emit_all(seen, &mut emit);
        }
        let is_exhausted = self.produce_rows(rows, &mut |exec, row| {
            seen.extend(keep.then(|| row.clone()));
            emit(exec, row)
        })?;
        if keep && is_exhausted {
            self.cached_rows.push((slot, seen.into()));
        }
        Ok(is_exhausted)
    }

    fn emit_all(
        &mut self,
        rows: impl IntoIterator<Item = Row>,
        emit: RowSink<'_, 'a, 'c>,
    ) -> ExecResult<bool> {
        for row in rows {
            self.cx.count_read()?;
            if !emit(self, row)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn produce_rows(&mut self, rows: &Rows, emit: RowSink<'_, 'a, 'c>) -> ExecResult<bool> {
        let rows: Vec<Row> = match rows {
            Rows::Select(select) => return self.run_select(select, emit),
            Rows::Cte(index) => {
                let cte = &self.plan.expect("only a plan has CTEs").ctes[*index];
                if let (true, plan::Body::Select(select)) = (cte.streamed, &cte.body) {
                    return self.run_select(select, emit);
                }
                return self
                    .materialize_cte(*index)
                    .and_then(|rows| self.emit_all(rows.iter().cloned(), emit));
            }
            Rows::Values(rows) => {
                rows.iter().map(|row| self.eval_row(row)).collect::<ExecResult<_>>()?
            }
            Rows::Prepared => self.list_prepared_transactions()?,
            Rows::Functions(calls) => {
                let columns = calls
                    .iter()
                    .map(|call| self.eval_set_function(call))
                    .collect::<ExecResult<Vec<_>>>()?;
                let row = |index: usize| {
                    let values =
                        columns.iter().map(|column| Value::from(column.get(index).cloned()));
                    values.chain([Value::Int(index as i64 + 1)]).collect()
                };
                (0..columns.iter().map(Vec::len).max().unwrap_or(0)).map(row).collect()
            }
            Rows::Set { operator, all, left, right } => apply_set_operation(
                *operator,
                *all,
                self.collect_rows(left)?,
                self.collect_rows(right)?,
            ),
        };
        self.emit_all(rows, emit)
    }

    fn eval_set_function(&mut self, call: &Expr) -> ExecResult<Vec<Value>> {
        let Kind::Call(&Function { body: Body::Set(body), .. }) = call.kind else {
            return Ok(vec![self.eval(call)?]);
        };
        let args = self.eval_all(&call.args)?;
        Ok(if args.iter().any(Value::is_null) { Vec::new() } else { body(&args)? })
    }

    fn list_prepared_transactions(&mut self) -> ExecResult<Vec<Row>> {
        self.cx.progress.read_set.add(get_activity_mask());
        let list = |cx: &mut Context<'_>| {
            let rows = cx
                .engine
                .prepared
                .iter()
                .map(|(name, at, _)| [Value::Text(name.clone()), Value::Timestamptz(*at)]);
            Ok(Effect::Value(Value::Array(rows.flatten().collect())))
        };
        Ok(self.cx.run_once(list)?.into_value().items().chunks(2).map(Row::from).collect())
    }
}

fn compare_sort_keys(keys: &[SortKey], a: &[Value], b: &[Value]) -> Ordering {
    let by = |(key, (a, b)): (&SortKey, (&Value, &Value))| {
        let reversed = if a.is_null() || b.is_null() { key.nulls_first } else { key.descending };
        if reversed { b.cmp(a) } else { a.cmp(b) }
    };
    keys.iter()
        .zip(a.iter().zip(b))
        .map(by)
        .find(|ordering| ordering.is_ne())
        .unwrap_or(Ordering::Equal)
}

fn compute_aggregate(
    aggregate: &Aggregate,
    mut inputs: Vec<(Values, Vec<Value>)>,
) -> ExecResult<Value> {
    let Body::Aggregate(body) = aggregate.function.body else {
        unreachable!("the function was bound as an aggregate")
    };
    if aggregate.distinct {
        sort_by(&mut inputs, |a, b| a.1.cmp(&b.1));
        inputs.dedup_by(|a, b| a.1 == b.1);
    }
    sort_by(&mut inputs, |a, b| compare_sort_keys(&aggregate.order, &a.0, &b.0));
    Ok(body(&inputs.into_iter().map(|input| input.1).collect::<Vec<_>>())?)
}

fn apply_set_operation(
    operator: SetOperator,
    all: bool,
    mut left: Vec<Row>,
    mut right: Vec<Row>,
) -> Vec<Row> {
    if operator == SetOperator::Union {
        left.append(&mut right);
    }
    if !all {
        let mut seen = BTreeSet::new();
        left.retain(|row| seen.insert(row.clone()));
    }
    let mut counts = BTreeMap::<Row, usize>::new();
    right.into_iter().for_each(|row| *counts.entry(row).or_default() += 1);
    left.retain(|row| {
        let paired =
            counts.get_mut(row).filter(|count| **count > 0).map(|count| *count -= 1).is_some();
        paired == (operator == SetOperator::Intersect)
    });
    left
}
