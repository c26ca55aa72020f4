//! The reply to a command, as a row source and as a table of a report.

use crashpoint_core::model::Step;
use crashpoint_core::rows::RowSourceError;
use crashpoint_core::state::StateView;
use crashpoint_core::{Name, cells};
use crashpoint_invariants::{DocumentList, Documents, Duplicates};
use serde_json::Value;

use super::frame::Frame;
use super::store::StoreHandle;
use crate::config::RedisQuery;
use crate::payload::{name_columns, parse_json, select_fields};

/// A report shows this many items of a reply.
const MAX_SHOWN_ITEMS: usize = 200;

/// Replaces each string that is JSON by its value.
fn parse_strings(value: &Value) -> Value {
    match value {
        Value::String(text) => parse_json(text),
        Value::Array(items) => items.iter().map(parse_strings).collect(),
        value => value.clone(),
    }
}

/// Returns an entry of a stream as an object of its fields, with its id as `id` unless a field has that name.
fn convert_entry(entry: &Value) -> Value {
    let words = entry[1].as_array().map_or(&[][..], Vec::as_slice);
    let fields = words
        .as_chunks()
        .0
        .iter()
        .map(|[name, value]| (name.as_str().unwrap_or_default(), parse_strings(value)));
    [("id", entry[0].clone())].into_iter().chain(fields).collect()
}

/// Returns the items of an array, a set or a map. Any other reply is one item, and nil has none.
pub(super) fn list_items(query: &RedisQuery, reply: &Frame) -> Vec<Value> {
    let is_stream =
        ["xrange", "xrevrange"].iter().any(|name| query.arguments[0].eq_ignore_ascii_case(name));
    match &reply.value {
        Value::Null => Vec::new(),
        Value::Array(items) => {
            items.iter().map(if is_stream { convert_entry } else { parse_strings }).collect()
        }
        value => vec![parse_strings(value)],
    }
}

pub fn define_documents(host: Name, query: &RedisQuery, fields: &[String]) -> Documents {
    let text = query.arguments.join(" ");
    let (description, columns, query, fields) =
        (format!("`{text}`"), name_columns(fields), query.clone(), fields.to_vec());
    let read = move |state: &dyn StateView, _| -> DocumentList {
        let store = state.get_model::<StoreHandle>(host)?.0.borrow();
        let (_, reply) = store
            .observer
            .results
            .iter()
            .find(|entry| entry.0 == query)
            .expect("the observer has every query");
        if reply.is_error {
            let message = format!(
                "`{text}` failed, and must be a command that only reads: {}",
                reply.value.as_str().unwrap_or_default()
            );
            return Err(RowSourceError::Conversion(message.into()));
        }
        list_items(&query, reply)
            .iter()
            .map(|item| select_fields(item, &fields, |_| None))
            .collect()
    };
    let mut documents = Documents::new(description, "written to", &columns, read);
    (documents.is_append_only, documents.duplicates) = (false, Duplicates::Separate);
    documents
}

/// The items that a report currently shows, for each query.
#[derive(Default)]
pub struct ShownItems(Vec<Vec<String>>);

impl ShownItems {
    /// Adds the differences from `results` to the trace.
    pub fn record_edits(&mut self, step: &mut Step, results: &[(RedisQuery, Frame)]) {
        self.0.resize(results.len(), Vec::new());
        for ((query, reply), shown) in
            results.iter().zip(&mut self.0).filter(|_| step.trace_enabled).collect::<Vec<_>>()
        {
            let items = list_items(query, reply)
                .into_iter()
                .take(MAX_SHOWN_ITEMS)
                .map(|item| item.to_string());
            let mut removed = std::mem::replace(shown, items.collect());
            let mut record_edit = |rows: [Option<Vec<String>>; 2]| {
                step.record_edit(query.arguments.join(" "), &["item"], || rows)
            };
            record_edit([None, None]);
            for item in shown.iter() {
                match removed.iter().position(|old| old == item) {
                    Some(index) => _ = removed.remove(index),
                    None => record_edit([None, cells![item]]),
                }
            }
            removed.iter().for_each(|item| record_edit([cells![item], None]));
        }
    }
}
