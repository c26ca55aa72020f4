//! The state of a running statement and of one execution of a plan.

use std::rc::Rc;

use crashpoint_core::Time;
use crashpoint_core::model::Step;
use crashpoint_core::value::{Row, Value};
use smallvec::{SmallVec, smallvec};

use super::outcome::{ExecResult, StatementResult};
use super::progress::{Effect, Progress};
use crate::catalog::Catalog;
use crate::engine::{Engine, Session, Snapshot, TriggerEvent, TxnId, VersionId};
use crate::plan::{Body, Plan, Slot, Slots};

/// The execution context that a statement shares with its nested statements.
pub(crate) struct Context<'a> {
    pub engine: &'a mut Engine,
    pub session: &'a mut Session,
    pub step: &'a mut Step,
    pub progress: &'a mut Progress,
    pub catalog: &'a Catalog,
}

/// A slot's current row.
#[derive(Clone, Default)]
pub(super) struct SlotRow {
    pub(super) row: Option<Row>,
    pub(super) version: Option<VersionId>,
}

pub(super) type SavedSlots = SmallVec<[(Slot, SlotRow); 2]>;

/// Makes the scans of `slots` read only `versions`.
#[derive(Clone, Copy, Default)]
pub(crate) struct ScanRestriction<'a> {
    pub slots: Slots,
    pub versions: &'a [(Slot, VersionId)],
}

/// One execution of a plan.
pub(super) struct Executor<'a, 'c> {
    pub(super) cx: &'a mut Context<'c>,
    pub(super) plan: Option<&'a Plan>,
    pub(super) params: &'a [Value],
    pub(super) snapshot: Snapshot,
    pub(super) frame: SmallVec<[SlotRow; 5]>,
    /// Slots that keep their current row and are not scanned again. See `recheck`.
    pub(super) pinned: Slots,
    pub(super) restriction: ScanRestriction<'a>,
    /// Cached results that are constant within the statement: by subquery, by CTE and by slot.
    pub(super) subqueries: Vec<Option<Value>>,
    ctes: Vec<Option<Rc<[Row]>>>,
    pub(super) cached_rows: Vec<(Slot, Rc<[Row]>)>,
    /// The foreign key triggers to fire at the end of the statement.
    pub(super) events: Vec<TriggerEvent>,
}

impl Executor<'_, '_> {
    pub(super) fn run_body(&mut self, body: &Body) -> ExecResult<StatementResult> {
        match body {
            Body::Select(select) => self.collect_rows(select).map(|rows| StatementResult {
                count: rows.len() as u64,
                rows,
                is_rolled_back: false,
            }),
            Body::Write(write) => self.run_write(write),
        }
    }

    pub(super) fn materialize_cte(&mut self, index: usize) -> ExecResult<Rc<[Row]>> {
        if let Some(rows) = &self.ctes[index] {
            return Ok(Rc::clone(rows));
        }
        let cte = &self.plan.expect("only a plan has CTEs").ctes[index];
        let rows: Rc<[Row]> = self.run_body(&cte.body)?.rows.into();
        self.ctes[index] = (!cte.correlated).then(|| Rc::clone(&rows));
        Ok(rows)
    }

    pub(super) fn set_row(&mut self, slot: Slot, row: Row) {
        self.frame[slot] = SlotRow { row: Some(row), version: None };
    }

    pub(super) fn save_slots(&self, slots: Slots) -> SavedSlots {
        let each = self.frame.iter().enumerate().filter(|(slot, _)| slots >> slot & 1 == 1);
        each.map(|(slot, current)| (slot, current.clone())).collect()
    }

    pub(super) fn restore_slots(&mut self, saved: SavedSlots) {
        saved.into_iter().for_each(|(slot, current)| self.frame[slot] = current);
    }

    pub(super) fn clear_slots(&mut self, slots: Slots) {
        let each = self.frame.iter_mut().enumerate().filter(|(slot, _)| slots >> slot & 1 == 1);
        each.for_each(|(_, current)| *current = SlotRow::default());
    }
}

impl<'c> Context<'c> {
    pub(super) fn create_executor<'a>(
        &'a mut self,
        plan: Option<&'a Plan>,
        params: &'a [Value],
        snapshot: Snapshot,
    ) -> Executor<'a, 'c> {
        Executor {
            cx: self,
            plan,
            params,
            snapshot,
            frame: smallvec![SlotRow::default(); plan.map_or(1, |plan| plan.slot_count)],
            pinned: 0,
            restriction: ScanRestriction::default(),
            subqueries: vec![None; plan.map_or(0, |plan| plan.subquery_count)],
            ctes: vec![None; plan.map_or(0, |plan| plan.ctes.len())],
            cached_rows: Vec::new(),
            events: Vec::new(),
        }
    }

    /// Returns the snapshot of all commits, which sees no open transaction.
    pub(crate) fn get_committed_snapshot(&self) -> Snapshot {
        Snapshot { commits: self.engine.commit_count, txn: TxnId(u32::MAX), command: 0 }
    }

    /// Returns the committed result of the query `plan` under `restriction`.
    pub(crate) fn run_restricted(
        &mut self,
        plan: &Plan,
        restriction: ScanRestriction<'_>,
    ) -> ExecResult<Vec<Row>> {
        let snapshot = self.get_committed_snapshot();
        let mut exec = self.create_executor(Some(plan), &[], snapshot);
        exec.restriction = restriction;
        Ok(exec.run_body(&plan.body)?.rows)
    }

    /// Returns the result of the next effect, if it was performed before the statement last waited.
    pub(super) fn replay_effect(&mut self) -> Option<Effect> {
        let effect = self.progress.effects.get(self.progress.replayed_count).cloned();
        self.progress.replayed_count += usize::from(effect.is_some());
        effect
    }

    pub(super) fn record_effect(&mut self, effect: Effect) -> Effect {
        self.progress.effects.push(effect.clone());
        self.progress.replayed_count += 1;
        effect
    }

    /// Performs or replays an `effect` that must not repeat, or whose result could change. Effects
    /// must not nest.
    pub(super) fn run_once(
        &mut self,
        effect: impl FnOnce(&mut Self) -> ExecResult<Effect>,
    ) -> ExecResult<Effect> {
        self.replay_effect()
            .map_or_else(|| effect(self).map(|effect| self.record_effect(effect)), Ok)
    }

    pub(super) fn get_clock_time(&self) -> i64 {
        Time::EPOCH + self.step.now.0 as i64
    }
}
