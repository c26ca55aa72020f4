//! The order in which PostgreSQL tests the conditions of one scan. It is observable only if one of
//! them is volatile, such as `pg_try_advisory_lock(id)`.

use crashpoint_core::sorting::sort_by_key;

use crate::catalog::Table;
use crate::plan::{Comparison, Expr, Kind, Slot};

/// A subquery that runs for each row, or is planned as a join, costs more than any expression.
const SUBQUERY_COST: usize = 1_000_000;
/// PostgreSQL's estimate for an array that is not a constant.
const DEFAULT_ARRAY_LENGTH: usize = 10;

/// Sorts `conditions` by cost, and otherwise keeps their order, except that an equality follows the
/// other conditions of equal cost. `scanned` is the table that they filter, with its slot.
pub(super) fn sort_by_cost(conditions: &mut [Expr], scanned: Option<(&Table, Slot)>) {
    sort_by_key(conditions, |condition| {
        let is_equality =
            condition.kind == Kind::Compare(Comparison::Eq) && !condition.is_volatile();
        (estimate_cost(condition, scanned), is_equality)
    });
}

/// The unit is half of an operator call, because `ANY` is expected to test half of its array.
fn estimate_cost(expr: &Expr, scanned: Option<(&Table, Slot)>) -> usize {
    let own_cost = match &expr.kind {
        Kind::Subquery(subquery)
            if subquery.kind.is_set() || !subquery.outer_columns.is_empty() =>
        {
            SUBQUERY_COST
        }
        Kind::Quantified { .. } => match &expr.args[1] {
            Expr { kind: Kind::Const(array), .. } => array.items().len(),
            Expr { kind: Kind::Array, args, .. } => args.len(),
            _ => DEFAULT_ARRAY_LENGTH,
        },
        // The binder widens an integer without a node, where PostgreSQL calls a cast function.
        Kind::Column(slot, index) => {
            let table = scanned.filter(|scanned| scanned.1 == *slot).map(|scanned| scanned.0);
            let declared = table.and_then(|table| table.columns[*index].ty.as_ref().ok());
            2 * usize::from(declared.is_some_and(|ty| ty.base.is_integer() && *ty != expr.ty))
        }
        Kind::Call(_)
        | Kind::Compare(_)
        | Kind::IsDistinct
        | Kind::Extreme(_)
        | Kind::Cast { .. } => 2,
        _ => 0,
    };
    own_cost + expr.args.iter().map(|arg| estimate_cost(arg, scanned)).sum::<usize>()
}
