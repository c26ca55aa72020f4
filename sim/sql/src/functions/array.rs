//! Array functions and operators.

use crashpoint_core::value::Value;
use crashpoint_core::value::error::Result;

use super::function::Body;
use super::registry::{ARRAY, BOOL, ELEMENT, INT4, TEXT, Table, count_to_value};
use super::text::join;

pub(super) fn register(table: &mut Table) {
    let two = [ARRAY, ARRAY];
    table.add_non_strict("|| array_cat", &two, ARRAY, |a| match a {
        [Value::Null, Value::Null] => Ok(Value::Null),
        _ => concatenate(a[0].items(), a[1].items()),
    });
    table.add_non_strict("|| array_append", &[ARRAY, ELEMENT], ARRAY, |a| {
        concatenate(a[0].items(), &a[1..])
    });
    table.add_non_strict("|| array_prepend", &[ELEMENT, ARRAY], ARRAY, |a| {
        concatenate(&a[..1], a[1].items())
    });
    table.add_non_strict("array_remove", &[ARRAY, ELEMENT], ARRAY, |a| match &a[0] {
        Value::Array(items) => {
            Ok(Value::Array(items.iter().filter(|item| **item != a[1]).cloned().collect()))
        }
        _ => Ok(Value::Null),
    });
    table.add_non_strict("array_position", &[ARRAY, ELEMENT], INT4, |a| {
        a[0].items()
            .iter()
            .position(|item| *item == a[1])
            .map_or(Ok(Value::Null), |at| count_to_value(at + 1))
    });
    table.add_strict("[]", &[ARRAY, INT4], ELEMENT, |a| {
        Ok(usize::try_from(a[1].int() - 1).ok().and_then(|at| a[0].items().get(at).cloned()).into())
    });
    table.add_strict("cardinality", &[ARRAY], INT4, |a| count_to_value(a[0].items().len()));
    table.add_strict("array_length array_upper", &[ARRAY, INT4], INT4, |a| {
        match (a[0].items().len(), a[1].int()) {
            (length @ 1.., 1) => count_to_value(length),
            _ => Ok(Value::Null),
        }
    });
    table.add_strict("@>", &two, BOOL, |a| {
        Ok(a[1].items().iter().all(|item| contains_element(&a[0], item)).into())
    });
    table.add_strict("<@", &two, BOOL, |a| {
        Ok(a[0].items().iter().all(|item| contains_element(&a[1], item)).into())
    });
    table.add_strict("&&", &two, BOOL, |a| {
        Ok(a[0].items().iter().any(|item| contains_element(&a[1], item)).into())
    });
    table.add_strict("array_to_string", &[ARRAY, TEXT], TEXT, |a| {
        Ok(join(a[0].items(), a[1].str()))
    });
    table.add("unnest", &[ARRAY], ELEMENT, Body::Set(|a| Ok(a[0].items().to_vec())));
}

fn concatenate(first: &[Value], second: &[Value]) -> Result<Value> {
    Ok(Value::Array([first, second].concat().into()))
}

fn contains_element(array: &Value, item: &Value) -> bool {
    !item.is_null() && array.items().contains(item)
}
