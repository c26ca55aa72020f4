//! The row sources of a broker: a topic's records, and a group's commits.

use crashpoint_core::Name;
use crashpoint_core::rows::RowSourceError;
use crashpoint_core::state::StateView;
use crashpoint_invariants::{DocumentList, Documents};
use crashpoint_models::broker::cluster::Record;
use serde_json::json;
use smol_str::SmolStr;

use super::broker::Broker;
use crate::config::{HEADER_PREFIX, KEY_FIELD, TopicSelection};
use crate::payload::{name_columns, parse_json, select_fields};

/// Returns the `fields` of `record` as a JSON array, or its whole value if there are none. A tombstone
/// has a row only if no field is part of the value.
fn select_row(record: &Record, fields: &[String]) -> Result<Option<SmolStr>, RowSourceError> {
    let reads_value =
        fields.is_empty() || fields.iter().any(|field| field.is_empty() || field.starts_with('/'));
    if record.value.is_none() && reads_value {
        return Ok(None);
    }
    select_fields(&record.value.as_deref().map(parse_json).unwrap_or_default(), fields, |field| {
        match field.strip_prefix(HEADER_PREFIX) {
            Some(name) => record
                .headers
                .iter()
                .rfind(|header| header.0 == name)
                .map(|header| header.1.as_deref().into()),
            None => (field == KEY_FIELD).then(|| record.key.as_deref().into()),
        }
    })
}

pub fn define_documents(
    host: Name,
    topic: Name,
    selection: TopicSelection,
    fields: &[String],
) -> Documents {
    let (columns, fields) = (name_columns(fields), fields.to_vec());
    let read = move |state: &dyn StateView, skip: usize| -> DocumentList {
        let cluster = &state.get_model::<Broker>(host)?.cluster;
        // A program may create the topic later.
        let Some(index) = cluster.find_topic(topic) else { return Ok(Vec::new()) };
        let select = |record| select_row(record, &fields);
        match selection {
            TopicSelection::Published => {
                cluster.get_topics()[index].list_stable_records(skip).map(select).collect()
            }
            TopicSelection::Committed(group) => {
                cluster.list_acknowledged_records(group, index, skip).map(select).collect()
            }
            TopicSelection::Offsets(group) => Ok(cluster
                .list_committed_offsets(group, index)
                .map(|row| Some(json!(row).to_string().into()))
                .collect()),
        }
    };
    match selection {
        TopicSelection::Published => {
            Documents::new(format!("topic {topic}"), "published to", &columns, read)
        }
        TopicSelection::Committed(group) => Documents::new(
            format!("what {group} has committed in topic {topic}"),
            "acknowledged to",
            &columns,
            read,
        ),
        TopicSelection::Offsets(group) => {
            let description = format!("the offsets of {group} in topic {topic}");
            let mut documents =
                Documents::new(description, "committed to", &["partition", "offset"], read);
            documents.is_append_only = false;
            documents
        }
    }
}
