//! Determines from its plan whether a query can return two equal rows.

use smallvec::SmallVec;

use super::catalog::{Catalog, Index};
use super::plan::{Body, Plan, Rows, Select, Source};
use crate::plan::{Expr, Kind};

/// Whether the result of `plan` is provably free of equal rows.
pub(super) fn has_unique_rows(plan: &Plan, catalog: &Catalog) -> bool {
    let Body::Select(select) = &plan.body else { return false };
    let all_columns: SmallVec<[usize; 8]> = (0..select.outputs.len()).collect();
    is_key(select, &all_columns, plan, catalog)
}

/// Whether the output columns at `indexes` identify a row of `select`.
fn is_key(select: &Select, indexes: &[usize], plan: &Plan, catalog: &Catalog) -> bool {
    let outputs = || indexes.iter().map(|index| strip_casts(&select.outputs[*index]));
    let is_selected = |key: &Expr| outputs().any(|output| output == strip_casts(key));
    if select.distinct.as_ref().is_some_and(|keys| keys.iter().all(is_selected)) {
        return true;
    }
    if let Some(grouping) = &select.grouping {
        return grouping.keys.iter().all(is_selected);
    }
    let mut source = &select.source;
    while let Source::Filter(inner, _) = source {
        source = inner;
    }
    // A source that is not a join has one slot, so every column belongs to it.
    let columns: SmallVec<[usize; 8]> = outputs().filter_map(get_column_index).collect();
    match source {
        Source::Scan { table, .. } => {
            let is_covered = |index: &Index| {
                let mut keys = index.keys.iter().map(get_column_index);
                keys.all(|key| key.is_some_and(|key| columns.contains(&key)))
            };
            let mut indexes = catalog.table(*table).indexes.iter();
            indexes.any(|index| index.unique && index.predicate.is_empty() && is_covered(index))
        }
        Source::Rows { rows, .. } => match &**rows {
            Rows::Select(inner) => is_key(inner, &columns, plan, catalog),
            Rows::Cte(index) => match &plan.ctes[*index].body {
                Body::Select(inner) => is_key(inner, &columns, plan, catalog),
                Body::Write(_) => false,
            },
            Rows::Set { all, left, .. } => {
                !all && (0..left.outputs.len()).all(|index| columns.contains(&index))
            }
            // A prepared transaction is identified by its `gid`.
            Rows::Prepared => true,
            Rows::Values(_) | Rows::Functions(_) => false,
        },
        _ => false,
    }
}

fn strip_casts(expr: &Expr) -> &Expr {
    match expr.kind {
        // Any other cast can map two values to one.
        Kind::Cast { .. } if expr.ty.base.is_text() || expr.args[0].ty.base.is_integer() => {
            strip_casts(&expr.args[0])
        }
        _ => expr,
    }
}

fn get_column_index(expr: &Expr) -> Option<usize> {
    if let Kind::Column(_, index) = expr.kind { Some(index) } else { None }
}
