//! Orders joins, and tests each condition as early as it can be.

use std::sync::Arc;

use crashpoint_core::sorting::sort_by_key;

use super::access::{choose_index_scan, is_index_condition};
use super::binder::Binder;
use super::cost::sort_by_cost;
use crate::plan::{Caching, Expr, FromItem, Select, SelectInput, Slot, Slots, SortKey, Source};

impl Binder<'_> {
    /// Builds a query that reads `input`, and has no outputs or further clauses.
    pub(super) fn build_select(&mut self, input: SelectInput) -> Select {
        let (source, order) = self.plan_input(&input);
        let set_slots = input.set_functions.as_ref().map_or(0, |(slot, _)| 1 << slot);
        Select {
            slots: input.item.slots() | set_slots,
            input: Arc::new(input),
            source,
            grouping: None,
            order,
            distinct: None,
            locks: Vec::new(),
            offset: None,
            limit: None,
            outputs: Vec::new(),
        }
    }

    /// Returns the source, and the keys that its rows must still be sorted by.
    pub(super) fn plan_input(&mut self, input: &SelectInput) -> (Source, Vec<SortKey>) {
        let SelectInput { mut item, mut conditions, order, grouped, set_functions } = input.clone();
        if item.has_subquery() {
            let from_slots = item.slots();
            self.push_conditions(&mut item, &mut conditions, &[], from_slots);
        }
        let scan_order = if grouped || set_functions.is_some() { &[][..] } else { &order };
        let (mut source, ordered) = self.plan_joins(item, conditions, scan_order, false);
        if let Some((slot, rows)) = set_functions {
            let right = Box::new(Source::Rows { slot, rows, caching: Caching::Never });
            source = Source::Join { left: Box::new(source), right, outer: None };
        }
        (source, if ordered { Vec::new() } else { order })
    }

    /// Returns the source, and whether its rows already come in `order`. With `is_inner`, the source
    /// is read once for each row of an enclosing join.
    fn plan_joins(
        &mut self,
        item: FromItem,
        conditions: Vec<Expr>,
        order: &[SortKey],
        is_inner: bool,
    ) -> (Source, bool) {
        let (mut items, mut on) = (Vec::new(), Vec::new());
        item.flatten(&mut items, &mut on);
        on.extend(conditions);
        let mut unbound_slots = items.iter().fold(0, |slots, item| slots | item.slots());
        let is_inner =
            is_inner || on.iter().any(|condition| condition.slots() & !unbound_slots != 0);
        let is_join = !matches!(items[..], [] | [FromItem::Table { .. } | FromItem::Rows { .. }]);
        self.applicable.tests_volatile_first |= on.iter().any(Expr::is_volatile);
        self.applicable.rescans_subqueries |= is_join && items.iter().any(changes_on_rescan);
        let tests_volatile_first = self.strategy.tests_volatile_first;
        let (mut last, mut conditions): (Vec<_>, Vec<_>) = on.into_iter().partition(|condition| {
            let is_early = tests_volatile_first && condition.slots() & unbound_slots != 0;
            is_join && condition.is_volatile() && !is_early
        });
        let order = if items.len() == 1 { order } else { &[] };
        let (mut source, mut ordered) = (None, false);
        while !items.is_empty() {
            let ready = items
                .iter()
                .enumerate()
                .filter(|(_, item)| item.required_slots() & unbound_slots == 0);
            let next = ready
                .min_by_key(|(_, item)| self.rank_item(item, &conditions, unbound_slots))
                .map_or(0, |next| next.0);
            let item = items.remove(next);
            unbound_slots &= !item.slots();
            let own = conditions
                .extract_if(.., |condition| condition.slots() & unbound_slots == 0)
                .collect();
            let right;
            (right, ordered) = self.plan_item(item, own, order, is_inner || source.is_some());
            source = Some(match source {
                None => right,
                Some(left) => {
                    Source::Join { left: Box::new(left), right: Box::new(right), outer: None }
                }
            });
        }
        last.splice(..0, conditions);
        (add_sorted_filter(source.unwrap_or(Source::Unit), last), ordered)
    }

    /// The item with the lowest rank is joined next. A table with a usable index goes first, then
    /// what must be computed anyway, and last a table whose index needs another item's rows.
    fn rank_item(&self, item: &FromItem, conditions: &[Expr], unbound_slots: Slots) -> u8 {
        let FromItem::Table { slot, table } = *item else {
            return if self.strategy.rescans_subqueries && changes_on_rescan(item) { 5 } else { 2 };
        };
        let is_own_volatile = |condition: &Expr| {
            condition.is_volatile() && condition.slots() & unbound_slots == 1 << slot
        };
        let has_key = |unbound_slots| {
            let index_scan =
                choose_index_scan(self.catalog.table(table), slot, conditions, unbound_slots, &[]);
            index_scan.is_some_and(|index_scan| !index_scan.equal.is_empty())
        };
        if conditions.iter().any(is_own_volatile) {
            0
        } else if has_key(unbound_slots) {
            1
        } else {
            3 + u8::from(has_key(1 << slot))
        }
    }

    fn plan_item(
        &mut self,
        item: FromItem,
        mut conditions: Vec<Expr>,
        order: &[SortKey],
        is_inner: bool,
    ) -> (Source, bool) {
        let source = match item {
            FromItem::Table { slot, table } => {
                return self.plan_scan(slot, table, conditions, order);
            }
            FromItem::Rows { slot, rows, is_cacheable, .. } => {
                let can_rescan = is_cacheable && is_inner && rows.changes_on_rescan();
                self.applicable.rescans_subqueries |= can_rescan;
                let caching = match (is_cacheable, can_rescan) {
                    (false, _) => Caching::Never,
                    (true, false) => Caching::Lazy,
                    (true, true) if self.strategy.rescans_subqueries => Caching::Never,
                    (true, true) => Caching::Eager,
                };
                Source::Rows { slot, rows, caching }
            }
            FromItem::Left(sides, on) => {
                let [left, right] = *sides;
                let outer = right.slots();
                let early =
                    conditions.extract_if(.., |condition| condition.slots() & outer == 0).collect();
                Source::Join {
                    left: self.plan_side(left, early, is_inner),
                    right: self.plan_side(right, on, true),
                    outer: Some(outer),
                }
            }
            FromItem::Full(sides, on) => {
                let left_join = FromItem::Left(sides.clone(), on.clone());
                let [left, right] = *sides;
                Source::Full {
                    left_join: self.plan_side(left_join, Vec::new(), true),
                    left_slots: left.slots(),
                    right: self.plan_side(right, Vec::new(), true),
                    left: self.plan_side(left, on, true),
                }
            }
            FromItem::Inner(..) => unreachable!("inner joins were flattened"),
        };
        (add_sorted_filter(source, conditions), false)
    }

    fn plan_side(&mut self, item: FromItem, conditions: Vec<Expr>, is_inner: bool) -> Box<Source> {
        Box::new(self.plan_joins(item, conditions, &[], is_inner).0)
    }

    fn plan_scan(
        &self,
        slot: Slot,
        table: usize,
        mut conditions: Vec<Expr>,
        order: &[SortKey],
    ) -> (Source, bool) {
        let (declared, is_volatile) =
            (self.catalog.table(table), conditions.iter().any(Expr::is_volatile));
        let index_scan = choose_index_scan(declared, slot, &conditions, 1 << slot, order)
            .filter(|_| !(is_volatile && self.strategy.tests_volatile_first));
        if is_volatile {
            sort_by_cost(&mut conditions, Some((declared, slot)));
            if let Some(index) =
                index_scan.as_ref().map(|index_scan| &declared.indexes[index_scan.index])
            {
                sort_by_key(&mut conditions, |condition| {
                    !is_index_condition(index, slot, condition)
                });
            }
        }
        let ordered = index_scan.as_ref().is_some_and(|index_scan| index_scan.backwards.is_some());
        (Source::Scan { slot, table, index_scan }.add_filter(conditions), ordered)
    }
}

fn changes_on_rescan(item: &FromItem) -> bool {
    matches!(item, FromItem::Rows { rows, is_cacheable: true, .. } if rows.changes_on_rescan())
}

fn add_sorted_filter(source: Source, mut conditions: Vec<Expr>) -> Source {
    if conditions.iter().any(Expr::is_volatile) {
        sort_by_cost(&mut conditions, None);
    }
    source.add_filter(conditions)
}
