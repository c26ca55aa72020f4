//! `json` and `jsonb` functions and operators.

use crashpoint_core::value::error::Result;
use crashpoint_core::value::json::{get_raw_items, get_raw_member, to_json_text};
use crashpoint_core::value::jsonb::{Key, quote};
use crashpoint_core::value::{Base, Jsonb, Value};
use crashpoint_core::{fail, unsupported};

use super::function::Body;
use super::registry::{
    ANY, BOOL, INT4, JSON, JSONB, TEXT, TEXT_ARRAY, Table, VARIADIC, count_to_value,
};

pub(super) fn register(table: &mut Table) {
    for step in [TEXT, INT4] {
        table.add_strict("->", &[JSONB, step], JSONB, |a| {
            Ok(get_child(a[0].jsonb(), &a[1]).cloned().into())
        });
        table.add_strict("->>", &[JSONB, step], TEXT, |a| {
            Ok(get_child(a[0].jsonb(), &a[1]).map(Jsonb::to_text_value).into())
        });
        table.add_strict("->", &[JSON, step], JSON, |a| {
            Ok(get_raw_child(a[0].str(), &a[1]).map(build_json).into())
        });
        table.add_strict("->>", &[JSON, step], TEXT, |a| {
            raw_to_text_value(get_raw_child(a[0].str(), &a[1]))
        });
    }
    table.add_strict("#>", &[JSONB, TEXT_ARRAY], JSONB, |a| {
        Ok(get_path(a[0].jsonb(), a[1].items()).cloned().into())
    });
    table.add_strict("#>>", &[JSONB, TEXT_ARRAY], TEXT, |a| {
        Ok(get_path(a[0].jsonb(), a[1].items()).map(Jsonb::to_text_value).into())
    });
    table.add_strict("#>", &[JSON, TEXT_ARRAY], JSON, |a| {
        Ok(get_raw_path(a).map(build_json).into())
    });
    table.add_strict("#>>", &[JSON, TEXT_ARRAY], TEXT, |a| raw_to_text_value(get_raw_path(a)));
    table.add_strict("jsonb_extract_path_text", &[JSONB, TEXT, TEXT, VARIADIC], TEXT, |a| {
        Ok(get_path(a[0].jsonb(), &a[1..]).map(Jsonb::to_text_value).into())
    });
    table.add_strict("@>", &[JSONB, JSONB], BOOL, |a| {
        Ok(contains(a[0].jsonb(), a[1].jsonb(), true).into())
    });
    table.add_strict("<@", &[JSONB, JSONB], BOOL, |a| {
        Ok(contains(a[1].jsonb(), a[0].jsonb(), true).into())
    });
    table.add_strict("?", &[JSONB, TEXT], BOOL, |a| Ok(has_key(a[0].jsonb(), a[1].str()).into()));
    table.add_strict("?|", &[JSONB, TEXT_ARRAY], BOOL, |a| {
        Ok(list_keys(&a[1]).any(|key| has_key(a[0].jsonb(), key)).into())
    });
    table.add_strict("?&", &[JSONB, TEXT_ARRAY], BOOL, |a| {
        Ok(list_keys(&a[1]).all(|key| has_key(a[0].jsonb(), key)).into())
    });
    table.add_strict("jsonb_typeof", &[JSONB], TEXT, |a| Ok(Value::text(a[0].jsonb().type_name())));
    table.add_strict("json_typeof", &[JSON], TEXT, |a| {
        Ok(Value::text(Jsonb::from_value(&a[0])?.type_name()))
    });
    table.add_strict("jsonb_array_length", &[JSONB], INT4, |a| {
        count_to_value(require_array(a[0].jsonb())?.len())
    });
    table.add_strict("json_array_length", &[JSON], INT4, |a| {
        count_to_value(require_array(&Jsonb::from_value(&a[0])?)?.len())
    });
    let elements =
        |a: &[Value]| Ok(require_array(a[0].jsonb())?.iter().cloned().map(Value::from).collect());
    table.add("jsonb_array_elements", &[JSONB], JSONB, Body::Set(elements));
    let texts =
        |a: &[Value]| Ok(require_array(a[0].jsonb())?.iter().map(Jsonb::to_text_value).collect());
    table.add("jsonb_array_elements_text", &[JSONB], TEXT, Body::Set(texts));
    let names = |a: &[Value]| match a[0].jsonb() {
        Jsonb::Object(members) => Ok(members.keys().map(|key| Value::text(&key.1)).collect()),
        other => fail!("22023", "cannot call jsonb_object_keys on a JSON {}", other.type_name()),
    };
    table.add("jsonb_object_keys", &[JSONB], TEXT, Body::Set(names));
    register_constructors(table);
}

fn register_constructors(table: &mut Table) {
    table.add_strict("to_jsonb", &[ANY], JSONB, |a| Jsonb::from_value(&a[0]).map(Value::from));
    table.add_strict("to_json", &[ANY], JSON, |a| Ok(build_json(&to_json_text(&a[0]))));
    table.add_strict("row_to_json", &[Base::Record.one()], JSON, |a| {
        Ok(build_json(&to_json_text(&a[0])))
    });
    table.add_non_strict("json_build_array", &[ANY, VARIADIC], JSON, |a| {
        Ok(build_json(&format_array(a, ", ")))
    });
    table.add_non_strict("jsonb_build_array", &[ANY, VARIADIC], JSONB, |a| {
        Jsonb::parse(&format_array(a, ",")).map(Value::from)
    });
    table.add_non_strict("json_build_object", &[ANY, VARIADIC], JSON, |a| {
        Ok(build_json(&format!("{{{}}}", format_members(a)?)))
    });
    table.add_non_strict("jsonb_build_object", &[ANY, VARIADIC], JSONB, build_object);
    table.add_strict("||", &[JSONB, JSONB], JSONB, |a| {
        Ok(Value::from(match (a[0].jsonb().clone(), a[1].jsonb().clone()) {
            (Jsonb::Object(first), Jsonb::Object(second)) => {
                Jsonb::Object(first.into_iter().chain(second).collect())
            }
            (first, second) => {
                let listed = |json| if let Jsonb::Array(items) = json { items } else { vec![json] };
                Jsonb::Array([listed(first), listed(second)].concat())
            }
        }))
    });
    table.add_strict("-", &[JSONB, TEXT], JSONB, |a| remove_keys(a[0].jsonb(), &[a[1].str()]));
    table.add_strict("-", &[JSONB, TEXT_ARRAY], JSONB, |a| {
        remove_keys(a[0].jsonb(), &list_keys(&a[1]).collect::<Vec<_>>())
    });
    table.add_strict("-", &[JSONB, INT4], JSONB, |a| {
        let mut remaining = require_array(a[0].jsonb())?.to_vec();
        resolve_index(a[1].int(), remaining.len()).map(|at| remaining.remove(at));
        Ok(Jsonb::Array(remaining).into())
    });
    table.add_strict("#-", &[JSONB, TEXT_ARRAY], JSONB, |a| edit_path(a, None, false));
    table.add_strict("jsonb_set", &[JSONB, TEXT_ARRAY, JSONB], JSONB, |a| {
        edit_path(a, Some(a[2].jsonb()), true)
    });
    table.add_strict("jsonb_set", &[JSONB, TEXT_ARRAY, JSONB, BOOL], JSONB, |a| {
        edit_path(a, Some(a[2].jsonb()), a[3] == true.into())
    });
    table.add_strict(
        "jsonb_strip_nulls",
        &[JSONB],
        JSONB,
        |a| Ok(strip_nulls(a[0].jsonb()).into()),
    );
}

pub(super) fn build_json(text: &str) -> Value {
    Value::Json(text.into())
}

pub(super) fn format_array(values: &[Value], separator: &str) -> String {
    format!("[{}]", values.iter().map(to_json_text).collect::<Vec<_>>().join(separator))
}

/// Formats alternating keys and values as `"a" : 1, "b" : 2`.
pub(super) fn format_members(values: &[Value]) -> Result<String> {
    let member = |pair: &[Value]| match pair {
        [Value::Null, _] => fail!("22023", "a key of an object cannot be null"),
        [Value::Array(_) | Value::Record(_) | Value::Json(_) | Value::Jsonb(_), _] => {
            fail!("22023", "a key of an object must be scalar")
        }
        [key, value] => Ok(format!(
            "{} : {}",
            quote(Jsonb::from_value(key)?.to_text_value().str()),
            to_json_text(value)
        )),
        _ => fail!("22023", "argument list must have even number of elements"),
    };
    Ok(values.chunks(2).map(member).collect::<Result<Vec<_>>>()?.join(", "))
}

pub(super) fn build_object(values: &[Value]) -> Result<Value> {
    Jsonb::parse(&format!("{{{}}}", format_members(values)?)).map(Value::from)
}

/// A negative index counts from the end.
fn resolve_index(index: i64, length: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + length as i64 } else { index })
        .ok()
        .filter(|at| *at < length)
}

fn require_array(json: &Jsonb) -> Result<&[Jsonb]> {
    let Jsonb::Array(items) = json else {
        fail!("22023", "a JSON {} is not an array", json.type_name())
    };
    Ok(items)
}

fn list_keys(array: &Value) -> impl Iterator<Item = &str> {
    array.items().iter().filter(|key| !key.is_null()).map(Value::str)
}

fn get_child<'a>(json: &'a Jsonb, step: &Value) -> Option<&'a Jsonb> {
    match (json, step) {
        (Jsonb::Object(members), Value::Text(key)) => members.get(&Key::from(key.as_str())),
        (Jsonb::Array(items), Value::Int(index)) => {
            Some(&items[resolve_index(*index, items.len())?])
        }
        // PostgreSQL stores a top-level scalar as a one-element array.
        (Jsonb::Object(_), _) => None,
        (scalar, Value::Int(0 | -1)) => Some(scalar),
        _ => None,
    }
}

/// In a path, an index is written as text.
fn as_index(step: &Value) -> Option<Value> {
    step.to_string().parse().ok().map(Value::Int)
}

fn get_path<'a>(json: &'a Jsonb, path: &[Value]) -> Option<&'a Jsonb> {
    path.iter().try_fold(json, |json, step| match json {
        Jsonb::Array(_) => get_child(json, &as_index(step)?),
        _ => get_child(json, step),
    })
}

fn get_raw_child<'a>(text: &'a str, step: &Value) -> Option<&'a str> {
    match step {
        Value::Int(index) => {
            get_raw_items(text).and_then(|items| Some(items[resolve_index(*index, items.len())?]))
        }
        Value::Text(key) => get_raw_member(text, key),
        _ => None,
    }
}

fn get_raw_path(a: &[Value]) -> Option<&str> {
    let step =
        |text, step| get_raw_child(text, step).or_else(|| get_raw_child(text, &as_index(step)?));
    a[1].items().iter().try_fold(a[0].str().trim(), step)
}

fn raw_to_text_value(text: Option<&str>) -> Result<Value> {
    match text {
        Some(text) if text.starts_with(['"', 'n']) => Ok(Jsonb::parse(text)?.to_text_value()),
        text => Ok(text.map(Value::text).into()),
    }
}

fn contains(container: &Jsonb, part: &Jsonb, outermost: bool) -> bool {
    match (container, part) {
        (Jsonb::Object(container), Jsonb::Object(part)) => part.iter().all(|(key, part)| {
            container.get(key).is_some_and(|container| contains(container, part, false))
        }),
        (Jsonb::Array(container), Jsonb::Array(part)) => part
            .iter()
            .all(|part| container.iter().any(|container| contains(container, part, false))),
        (Jsonb::Array(_), Jsonb::Object(_)) => false,
        (Jsonb::Array(container), scalar) => outermost && container.contains(scalar),
        _ => container == part,
    }
}

fn has_key(json: &Jsonb, key: &str) -> bool {
    match json {
        Jsonb::Object(members) => members.contains_key(&Key::from(key)),
        other => contains(other, &Jsonb::String(key.to_owned()), true),
    }
}

fn remove_keys(json: &Jsonb, keys: &[&str]) -> Result<Value> {
    let mut json = json.clone();
    match &mut json {
        Jsonb::Object(members) => members.retain(|key, _| !keys.contains(&key.1.as_str())),
        Jsonb::Array(items) => items
            .retain(|item| !matches!(item, Jsonb::String(text) if keys.contains(&text.as_str()))),
        _ => fail!("22023", "cannot delete from scalar"),
    }
    Ok(json.into())
}

/// Sets the element of `a[0]` at the path `a[1]` to `new`, or deletes it if `new` is `None`.
fn edit_path(a: &[Value], new: Option<&Jsonb>, create: bool) -> Result<Value> {
    let mut root = a[0].jsonb().clone();
    if !matches!(root, Jsonb::Object(_) | Jsonb::Array(_)) {
        fail!("22023", "cannot change a path in a scalar");
    }
    if a[1].items().iter().any(Value::is_null) {
        unsupported!("a null in a JSON path");
    }
    edit_at(&mut root, a[1].items(), new, create).map(|()| root.into())
}

fn edit_at(json: &mut Jsonb, path: &[Value], new: Option<&Jsonb>, create: bool) -> Result<()> {
    let Some((step, rest)) = path.split_first() else { return Ok(()) };
    let next = match json {
        Jsonb::Object(members) if !rest.is_empty() => members.get_mut(&Key::from(step.str())),
        Jsonb::Object(members) => {
            let key = Key::from(step.str());
            let should_insert = members.remove(&key).is_some() || create;
            members.extend(new.filter(|_| should_insert).map(|new| (key, new.clone())));
            None
        }
        Jsonb::Array(items) => {
            let Some(index) = as_index(step).map(|index| index.int()) else {
                fail!("22P02", "path element \"{step}\" is not an integer");
            };
            let at = resolve_index(index, items.len());
            if rest.is_empty() {
                let end = if index < 0 { 0 } else { items.len() };
                let replaced = at.map_or(end..end, |at| at..at + 1);
                items.splice(replaced, new.filter(|_| at.is_some() || create).cloned());
            }
            at.filter(|_| !rest.is_empty()).map(|at| &mut items[at])
        }
        _ => None,
    };
    next.map_or(Ok(()), |next| edit_at(next, rest, new, create))
}

fn strip_nulls(json: &Jsonb) -> Jsonb {
    match json {
        Jsonb::Array(items) => Jsonb::Array(items.iter().map(strip_nulls).collect()),
        Jsonb::Object(members) => {
            let present = members.iter().filter(|(_, value)| **value != Jsonb::Null);
            Jsonb::Object(present.map(|(key, value)| (key.clone(), strip_nulls(value))).collect())
        }
        scalar => scalar.clone(),
    }
}
