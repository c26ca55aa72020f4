//! Finds a key by which the result of a query can be computed in independent parts.
//!
//! The part for one value of the key is the query's result when each keyed scan reads only the rows that
//! have that value. A commit then changes only the parts of the rows that it wrote.

use crate::plan::{Comparison, Expr, FromItem, Kind, Rows, Select, Slot, Slots};

/// A slot, and the index of one of its columns.
type ColumnId = (Slot, usize);

/// A table scan whose rows are assigned to parts by one column.
#[derive(Clone, Copy)]
pub(crate) struct KeyedScan {
    pub slot: Slot,
    pub table: usize,
    pub column: usize,
}

/// An equality of two columns. It lets the scan of `target` skip the rows that differ from `source`.
struct Equality {
    source: ColumnId,
    target: ColumnId,
}

/// Returns the scans of the key that applies to the most tables, or none if `select` has no key.
pub(crate) fn find_keyed_scans(select: &Select) -> Vec<KeyedScan> {
    let mut candidates = Vec::new();
    list_expressions(select).for_each(|expr| collect_columns(expr, &mut candidates));
    let options = candidates.into_iter().rev().filter_map(|key| partition_select(select, key));
    // A subquery can occur in several expressions.
    let options = options.map(|mut scans| {
        scans.sort_by_key(|scan| scan.slot);
        scans.dedup_by_key(|scan| scan.slot);
        scans
    });
    options.max_by_key(Vec::len).unwrap_or_default()
}

fn as_column(expr: &Expr) -> Option<ColumnId> {
    if let Kind::Column(slot, index) = expr.kind { Some((slot, index)) } else { None }
}

fn collect_columns(expr: &Expr, columns: &mut Vec<ColumnId>) {
    columns.extend(as_column(expr));
    if let Kind::Subquery(subquery) = &expr.kind {
        columns.extend(&subquery.outer_columns);
    }
    expr.args.iter().for_each(|arg| collect_columns(arg, columns));
}

/// Returns `item` and every item that it joins, except the sides of a full join.
fn list_items(item: &FromItem) -> Vec<&FromItem> {
    let children = match item {
        FromItem::Inner(items, _) => &items[..],
        FromItem::Left(sides, _) => &sides[..],
        _ => &[],
    };
    [item].into_iter().chain(children.iter().flat_map(list_items)).collect()
}

fn list_expressions(select: &Select) -> impl Iterator<Item = &Expr> {
    let joins = list_items(&select.input.item).into_iter().flat_map(|item| match item {
        FromItem::Inner(_, on) | FromItem::Left(_, on) => &on[..],
        _ => &[],
    });
    let grouping =
        select.grouping.iter().flat_map(|grouping| grouping.keys.iter().chain(&grouping.having));
    grouping.chain(joins).chain(&select.input.conditions).chain(&select.outputs)
}

/// Returns the slots that have a row in every result row of `item`.
fn get_preserved_slots(item: &FromItem) -> Slots {
    match item {
        FromItem::Table { .. } | FromItem::Rows { .. } => item.slots(),
        FromItem::Inner(items, _) => {
            items.iter().fold(0, |slots, item| slots | get_preserved_slots(item))
        }
        FromItem::Left(sides, _) => get_preserved_slots(&sides[0]),
        FromItem::Full(..) => 0,
    }
}

/// Returns the keyed scans if each result row of `select` depends only on rows with one value of `key`.
fn partition_select(select: &Select, key: ColumnId) -> Option<Vec<KeyedScan>> {
    let has_key = |keys: &Vec<Expr>| keys.iter().any(|expr| as_column(expr) == Some(key));
    let is_partitioned = select.limit.is_none()
        && select.offset.is_none()
        && select
            .grouping
            .iter()
            .map(|grouping| &grouping.keys)
            .chain(&select.distinct)
            .all(has_key)
        && get_preserved_slots(&select.input.item) >> key.0 & 1 == 1;
    let item =
        list_items(&select.input.item).into_iter().rfind(|item| item.slots() >> key.0 & 1 == 1);
    // The other scans only skip rows, but this one must assign each row to exactly one part.
    partition_item(item.filter(|_| is_partitioned)?, key.1)?;
    Some(list_restricted_scans(select, vec![key]))
}

/// Returns the keyed scans with which `item` has only the rows of one value of its `column`.
fn partition_item(item: &FromItem, column: usize) -> Option<Vec<KeyedScan>> {
    let partition_output =
        |select: &Select| partition_select(select, as_column(select.outputs.get(column)?)?);
    match item {
        &FromItem::Table { slot, table } => Some(vec![KeyedScan { slot, table, column }]),
        FromItem::Rows { rows, .. } => match &**rows {
            Rows::Select(select) => partition_output(select),
            Rows::Set { left, right, .. } => {
                Some([partition_output(left)?, partition_output(right)?].concat())
            }
            _ => None,
        },
        _ => None,
    }
}

/// Adds the equalities among `conditions` whose target is one of `target_slots`.
fn collect_equalities(conditions: &[Expr], target_slots: Slots, equalities: &mut Vec<Equality>) {
    for condition in conditions {
        if let (Kind::Compare(Comparison::Eq), [left, right]) =
            (&condition.kind, &condition.args[..])
            && let (Some(first), Some(second)) = (as_column(left), as_column(right))
        {
            let directions = [(first, second), (second, first)]
                .map(|(source, target)| Equality { source, target });
            equalities.extend(
                directions
                    .into_iter()
                    .filter(|equality| target_slots >> equality.target.0 & 1 == 1),
            );
        }
    }
}

/// Returns the scans of `select` and of its subqueries that are equal to one of the `keys`.
fn list_restricted_scans(select: &Select, mut keys: Vec<ColumnId>) -> Vec<KeyedScan> {
    let (items, mut equalities) = (list_items(&select.input.item), Vec::new());
    collect_equalities(&select.input.conditions, select.input.item.slots(), &mut equalities);
    for item in &items {
        match item {
            FromItem::Inner(_, on) => collect_equalities(on, item.slots(), &mut equalities),
            // A row of the left side is kept whether or not the condition holds.
            FromItem::Left(sides, on) => collect_equalities(on, sides[1].slots(), &mut equalities),
            _ => {}
        }
    }
    while let Some(equality) = equalities
        .iter()
        .find(|equality| keys.contains(&equality.source) && !keys.contains(&equality.target))
    {
        keys.push(equality.target);
    }
    let partition_leaf = |item: &&FromItem| {
        let key = keys.iter().find(|key| item.slots() == 1 << key.0)?;
        partition_item(item, key.1)
    };
    let mut scans: Vec<_> = items.iter().filter_map(partition_leaf).flatten().collect();
    let mut pending: Vec<_> = list_expressions(select).collect();
    while let Some(expr) = pending.pop() {
        pending.extend(&expr.args);
        if let Kind::Subquery(subquery) = &expr.kind {
            scans.extend(list_restricted_scans(&subquery.select, keys.clone()));
        }
    }
    scans
}
