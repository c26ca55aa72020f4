//! Moves conditions into the subqueries of a `FROM` clause, by PostgreSQL's rules. A pushed
//! condition runs below the subquery's sort and row locks, which decides what is locked.

use std::sync::Arc;

use super::access::is_same_expr;
use super::binder::Binder;
use crate::plan::{Comparison, Expr, FromItem, Kind, Rows, Select, SetOperator, Slot, Slots};

/// Substitution copies an output expression for each use, so nested subqueries could otherwise
/// double the size of a condition at each level.
const MAX_PUSHED_SIZE: usize = 2_000;

impl Binder<'_> {
    /// Removes from `conditions` those that a subquery in `item` now tests.
    ///
    /// `implied` are comparisons that stay where they are, and of which a subquery can test a copy.
    /// `from_slots` are the slots of the whole `FROM` clause.
    pub(super) fn push_conditions(
        &mut self,
        item: &mut FromItem,
        conditions: &mut Vec<Expr>,
        implied: &[Expr],
        from_slots: Slots,
    ) {
        match item {
            FromItem::Table { .. } | FromItem::Full(..) => {}
            FromItem::Inner(items, on) => {
                let (mut parts, mut merged) = (Vec::new(), Vec::new());
                items.drain(..).for_each(|part| part.flatten(&mut parts, &mut merged));
                conditions.splice(..0, merged.into_iter().chain(on.drain(..)));
                let implied = collect_strict_comparisons(implied, conditions);
                for part in &mut parts {
                    self.push_conditions(part, conditions, &implied, from_slots);
                }
                *items = parts;
            }
            FromItem::Left(sides, on) => {
                let implied = collect_strict_comparisons(implied, conditions);
                self.push_conditions(&mut sides[0], conditions, &implied, from_slots);
                let implied = collect_strict_comparisons(&implied, on);
                self.push_conditions(&mut sides[1], on, &implied, from_slots);
            }
            FromItem::Rows { slot, rows, required_slots, is_cacheable } => {
                let (slot, own_slots) = (*slot, 1 << *slot);
                let mut copies = [implied, &derive_constant_equalities(implied)].concat();
                copies.retain(|copy| copy.slots() & own_slots != 0 && !conditions.contains(copy));
                let mut try_push = |condition: &Expr| {
                    let restricts = match condition.slots() & from_slots {
                        // PostgreSQL tests this one once for each row of the whole join.
                        0 => !condition.is_volatile() || from_slots == own_slots,
                        read_slots => read_slots == own_slots,
                    };
                    let pushed = restricts.then(|| self.push_into_rows(rows, slot, condition));
                    let Some(pushed) = pushed.flatten() else { return false };
                    *rows = Arc::new(pushed);
                    *required_slots |= condition.slots() & !own_slots;
                    *is_cacheable &= *required_slots == 0;
                    true
                };
                conditions.retain(|condition| !try_push(condition));
                copies.iter().for_each(|copy| _ = try_push(copy));
            }
        }
    }

    fn push_into_rows(&mut self, rows: &Rows, slot: Slot, condition: &Expr) -> Option<Rows> {
        let mut push = |select| self.push_into_select(select, slot, condition).map(Box::new);
        match rows {
            Rows::Select(select) => push(select).map(Rows::Select),
            Rows::Set { operator, all, left, right } if *operator != SetOperator::Except => {
                let (left, right) = (push(left)?, push(right)?);
                Some(Rows::Set { operator: *operator, all: *all, left, right })
            }
            _ => None,
        }
    }

    /// Returns `select` restricted by `condition`, which reads its outputs as the columns of
    /// `slot`, or `None` if PostgreSQL would leave the condition outside.
    pub(super) fn push_into_select(
        &mut self,
        select: &Select,
        slot: Slot,
        condition: &Expr,
    ) -> Option<Select> {
        let changes_row_count = select.distinct.is_some() || select.input.set_functions.is_some();
        if select.limit.is_some()
            || select.offset.is_some()
            || condition.is_volatile() && changes_row_count
        {
            return None;
        }
        let condition = substitute_outputs(condition, slot, select)
            .filter(|condition| condition.count_nodes() <= MAX_PUSHED_SIZE)?;
        let mut select = select.clone();
        match &mut select.grouping {
            Some(grouping)
                if grouping.keys.is_empty()
                    || condition.is_volatile()
                    || condition.slots() & 1 << grouping.slot != 0 =>
            {
                let parts: Vec<_> = grouping.having.take().into_iter().chain([condition]).collect();
                grouping.having = Some(Expr::boolean(Kind::And, parts));
            }
            _ => {
                Arc::make_mut(&mut select.input).conditions.push(condition);
                (select.source, select.order) = self.plan_input(&select.input);
            }
        }
        Some(select)
    }
}

/// Replaces each column of `slot` with that output of `select`. Returns `None` if a part of `expr`
/// cannot be evaluated inside `select`.
fn substitute_outputs(expr: &Expr, slot: Slot, select: &Select) -> Option<Expr> {
    match &expr.kind {
        Kind::Column(read_slot, index) if *read_slot == slot => {
            let output = &select.outputs[*index];
            let returns_set = (select.input.set_functions.iter())
                .any(|(set_slot, _)| output.slots() & 1 << set_slot != 0);
            let is_distinct_key =
                select.distinct.iter().all(|keys| keys.iter().any(|key| is_same_expr(key, output)));
            (is_distinct_key && !returns_set && !output.is_volatile())
                .then(|| Expr { ty: expr.ty, ..output.clone() })
        }
        Kind::Present(read_slot) if *read_slot == slot => None,
        Kind::Subquery(subquery)
            if !subquery.outer_columns.is_empty() || subquery.kind.is_set() =>
        {
            None
        }
        kind => {
            let args = expr.args.iter().map(|arg| substitute_outputs(arg, slot, select));
            Some(Expr::new(kind.clone(), args.collect::<Option<Vec<_>>>()?, expr.ty))
        }
    }
}

/// Adds to `known` the `conditions` that compare columns directly, and so reject a null-extended row.
fn collect_strict_comparisons(known: &[Expr], conditions: &[Expr]) -> Vec<Expr> {
    let is_strict = |condition: &&Expr| {
        let is_column = |arg: &Expr| matches!(arg.kind, Kind::Column(..));
        let compares = match &condition.kind {
            Kind::Compare(_) => true,
            Kind::Quantified { all, .. } => !all,
            kind => matches!(kind, Kind::Column(..)),
        };
        compares
            && !condition.is_volatile()
            && condition.args.iter().all(|arg| is_column(arg) || arg.slots() == 0)
            && !known.contains(condition)
    };
    known.iter().chain(conditions.iter().filter(is_strict)).cloned().collect()
}

/// From `a = b` and `b = 2`, derives `a = 2`.
pub(super) fn derive_constant_equalities(conditions: &[Expr]) -> Vec<Expr> {
    let equalities = conditions.iter().filter(|condition| {
        condition.kind == Kind::Compare(Comparison::Eq) && !condition.is_volatile()
    });
    let pairs: Vec<(&Expr, &Expr)> = equalities
        .flat_map(|Expr { args, .. }| [(&args[0], &args[1]), (&args[1], &args[0])])
        .filter(|(column, _)| matches!(column.kind, Kind::Column(..)))
        .collect();
    let mut constants: Vec<_> = pairs.iter().filter(|pair| pair.1.slots() == 0).copied().collect();
    let given_count = constants.len();
    while let Some(derived) = pairs.iter().find_map(|(column, other)| {
        let (_, constant) = constants.iter().find(|known| is_same_expr(known.0, other))?;
        let is_new = !constants.iter().any(|known| is_same_expr(known.0, column));
        (is_new && column.ty.compares_with(constant.ty)).then_some((*column, *constant))
    }) {
        constants.push(derived);
    }
    let build_equality = |(column, constant): &(&Expr, &Expr)| {
        Expr::boolean(Kind::Compare(Comparison::Eq), [(*column).clone(), (*constant).clone()])
    };
    constants[given_count..].iter().map(build_equality).collect()
}
