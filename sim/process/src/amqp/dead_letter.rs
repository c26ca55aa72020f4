//! How a message changes when it is dead-lettered.

use amq_protocol::protocol::basic::AMQPProperties;
use amq_protocol::types::{AMQPValue, FieldTable};
use crashpoint_core::Time;

use super::arguments::{convert_integer, convert_text, make_text};
use super::queue::Publication;
use crate::payload::START_MILLISECONDS;

pub const REJECTED: &str = "rejected";

/// Returns the tables of its `x-death` header, latest first.
fn list_deaths(publication: &Publication) -> Vec<FieldTable> {
    let deaths = publication
        .content
        .properties
        .headers()
        .as_ref()
        .and_then(|headers| headers.inner().get("x-death")?.as_array());
    deaths
        .into_iter()
        .flat_map(|deaths| deaths.as_slice())
        .filter_map(AMQPValue::as_field_table)
        .cloned()
        .collect()
}

fn has_field(death: &FieldTable, key: &str, expected: &str) -> bool {
    death.inner().get(key).and_then(convert_text).is_some_and(|actual| actual == expected)
}

/// Returns whether `publication` has left `queue` before, and no consumer has rejected it since.
pub fn is_cycle(publication: &Publication, queue: &str) -> bool {
    list_deaths(publication)
        .iter()
        .take_while(|death| !has_field(death, "reason", REJECTED))
        .any(|death| has_field(death, "queue", queue))
}

/// Records in its headers that `publication` leaves `queue` for `reason`, and removes its expiration.
pub fn record_death(publication: &mut Publication, queue: &str, reason: &str, now: Time) {
    let mut deaths = list_deaths(publication);
    let properties = &publication.content.properties;
    let mut headers = properties.headers().clone().unwrap_or_default();
    let fields = [("reason", reason), ("queue", queue), ("exchange", &publication.exchange)];
    if deaths.is_empty() {
        fields.iter().for_each(|(key, value)| {
            _ = headers.insert(format!("x-first-death-{key}").into(), make_text(value))
        });
    }
    let previous = deaths
        .extract_if(.., |death| {
            has_field(death, "queue", queue) && has_field(death, "reason", reason)
        })
        .next();
    let mut death = previous.unwrap_or_else(|| {
        let mut death = FieldTable::default();
        let expiration = properties
            .expiration()
            .as_ref()
            .map(|expiration| ("original-expiration", expiration.as_str()));
        fields
            .into_iter()
            .chain(expiration)
            .for_each(|(key, value)| _ = death.insert(key.into(), make_text(value)));
        death.insert(
            "time".into(),
            AMQPValue::Timestamp(START_MILLISECONDS / 1_000 + (now - Time::default()).as_secs()),
        );
        death.insert(
            "routing-keys".into(),
            AMQPValue::FieldArray(vec![make_text(&publication.key)].into()),
        );
        death
    });
    let count = death.inner().get("count").and_then(convert_integer).unwrap_or(0);
    death.insert("count".into(), AMQPValue::LongLongInt(count.saturating_add(1)));
    let deaths: Vec<_> = [death].into_iter().chain(deaths).map(AMQPValue::FieldTable).collect();
    headers.insert("x-death".into(), AMQPValue::FieldArray(deaths.into()));
    publication.content.properties = remove_expiration(properties).with_headers(headers);
}

/// `AMQPProperties` has no method that unsets a field.
fn remove_expiration(properties: &AMQPProperties) -> AMQPProperties {
    let mut copy = AMQPProperties::default();
    macro_rules! copy_fields {
        ($($getter:ident $setter:ident),*) => { $(if let Some(value) = properties.$getter() { copy = copy.$setter(value.to_owned()) })* };
    }
    copy_fields!(
        content_type with_content_type, content_encoding with_content_encoding, delivery_mode with_delivery_mode,
        priority with_priority, correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id,
        timestamp with_timestamp, kind with_type, user_id with_user_id, app_id with_app_id, cluster_id with_cluster_id
    );
    copy
}
