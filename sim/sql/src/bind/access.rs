//! Chooses the index through which a table is read.

use crashpoint_core::value::{Base, Value};

use crate::catalog::{Index, Table};
use crate::plan::{Comparison, Expr, IndexScan, Kind, Slot, Slots, SortKey, Test};

/// `unbound_slots` are the slots that have no row yet when the table is read, including `slot`.
pub(super) fn choose_index_scan(
    table: &Table,
    slot: Slot,
    conditions: &[Expr],
    unbound_slots: Slots,
    order: &[SortKey],
) -> Option<IndexScan> {
    let usable = table.indexes.iter().enumerate().filter(|(_, index)| {
        index.predicate.iter().all(|required| implies(conditions, &required.with_slot(slot)))
    });
    let scored = usable.map(|(index_id, index)| {
        let index_scan = build_index_scan(index, index_id, slot, conditions, unbound_slots, order);
        let exact = index.unique && index_scan.equal.len() == index.keys.len();
        let (partial, ranged) =
            (!index.predicate.is_empty(), index_scan.low.is_some() || index_scan.high.is_some());
        (
            (exact, index_scan.equal.len(), partial, ranged, index_scan.backwards.is_some()),
            index_scan,
        )
    });
    scored
        .filter(|(score, _)| *score != Default::default())
        .max_by_key(|(score, _)| *score)
        .map(|(_, index_scan)| index_scan)
}

fn build_index_scan(
    index: &Index,
    index_id: usize,
    slot: Slot,
    conditions: &[Expr],
    unbound_slots: Slots,
    order: &[SortKey],
) -> IndexScan {
    let keys: Vec<Expr> = index.keys.iter().map(|key| key.with_slot(slot)).collect();
    let find = |key: &Expr, operators: &[Comparison]| {
        let mut bounds =
            conditions.iter().filter_map(|condition| extract_key_condition(condition, key));
        bounds.find(|bound| {
            operators.contains(&bound.test)
                && bound.value.slots() & unbound_slots == 0
                && !bound.value.is_volatile()
        })
    };
    let equal = keys.iter().map_while(|key| find(key, &[Comparison::Eq]));
    let equal: Vec<_> = equal.map(|bound| (bound.value, bound.is_array)).collect();
    let (fixed, free) = keys.split_at(equal.len());
    let limit = |operators: &[Comparison]| {
        Some(find(free.first()?, operators).filter(|bound| !bound.is_array)?.value)
    };
    let (low, high) =
        (limit(&[Comparison::Gt, Comparison::Ge]), limit(&[Comparison::Lt, Comparison::Le]));

    let sorted: Vec<_> = order
        .iter()
        .filter(|key| !fixed.iter().any(|fixed| is_same_expr(fixed, &key.expr)))
        .collect();
    let backwards = sorted.first().map(|first| first.descending).filter(|backwards| {
        let follows = |(key, own): (&&SortKey, &Expr)| {
            is_same_expr(&key.expr, own)
                && (key.descending, key.nulls_first) == (*backwards, *backwards)
        };
        sorted.len() <= free.len()
            && sorted.iter().zip(free).all(follows)
            && equal.iter().all(|(_, is_array)| !is_array)
    });
    IndexScan { index: index_id, equal, low, high, backwards }
}

/// Whether a scan of `index` tests `condition` before it fetches a row.
pub(super) fn is_index_condition(index: &Index, slot: Slot, condition: &Expr) -> bool {
    let mut bounds =
        index.keys.iter().filter_map(|key| extract_key_condition(condition, &key.with_slot(slot)));
    !condition.is_volatile()
        && bounds.any(|bound| bound.test != Comparison::Ne && bound.value.slots() & 1 << slot == 0)
}

/// `key test value`, or `key test ANY (value)`.
struct KeyCondition {
    test: Comparison,
    value: Expr,
    is_array: bool,
}

pub(super) fn is_same_expr(a: &Expr, b: &Expr) -> bool {
    a.kind == b.kind && a.args == b.args && (a.ty == b.ty || !matches!(a.kind, Kind::Cast { .. }))
}

/// Returns the restriction that `condition` places on `key`.
fn extract_key_condition(condition: &Expr, key: &Expr) -> Option<KeyCondition> {
    let equals = |value| {
        Some(KeyCondition {
            test: Comparison::Eq,
            value: Expr::constant(value, Base::Bool.one()),
            is_array: false,
        })
    };
    match (&condition.kind, &condition.args[..]) {
        _ if is_same_expr(condition, key) => equals(true.into()),
        (Kind::Not, [inner]) if is_same_expr(inner, key) => equals(false.into()),
        (Kind::IsNull, [inner]) if is_same_expr(inner, key) => equals(Value::Null),
        (Kind::Compare(test), [left, right]) if right.as_const() != Some(&Value::Null) => {
            let forwards = is_same_expr(left, key).then(|| KeyCondition {
                test: *test,
                value: right.clone(),
                is_array: false,
            });
            forwards.or_else(|| {
                is_same_expr(right, key).then(|| KeyCondition {
                    test: test.commute(),
                    value: left.clone(),
                    is_array: false,
                })
            })
        }
        (Kind::Quantified { test: Test::Compare(test), all: false, .. }, [left, array])
            if is_same_expr(left, key) =>
        {
            Some(KeyCondition { test: *test, value: array.clone(), is_array: true })
        }
        _ => None,
    }
}

/// Whether every row that satisfies `conditions` also satisfies `required`. False negatives are
/// safe.
pub(super) fn implies(conditions: &[Expr], required: &Expr) -> bool {
    /// Returns the values of `key` that `condition` allows, if they are constants.
    fn list_allowed_values(condition: &Expr, key: &Expr) -> Option<Vec<Value>> {
        let bound =
            extract_key_condition(condition, key).filter(|bound| bound.test == Comparison::Eq)?;
        let value = bound.value.as_const()?;
        Some(if bound.is_array {
            value.items().iter().filter(|item| !item.is_null()).cloned().collect()
        } else {
            vec![value.clone()]
        })
    }
    let narrows = |condition: &Expr, key: &Expr| match (
        list_allowed_values(condition, key),
        list_allowed_values(required, key),
    ) {
        (Some(given), Some(allowed)) => given.iter().all(|value| allowed.contains(value)),
        _ => false,
    };
    let excludes_null = |condition: &Expr| match (&required.kind, &required.args[..]) {
        (Kind::Not, [Expr { kind: Kind::IsNull, args, .. }]) => {
            condition.kind != Kind::IsNull && extract_key_condition(condition, &args[0]).is_some()
        }
        _ => false,
    };
    conditions.iter().any(|condition| {
        let key = required.args.first().unwrap_or(required);
        is_same_expr(condition, required) || narrows(condition, key) || excludes_null(condition)
    })
}
