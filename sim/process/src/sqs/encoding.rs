//! The JSON of messages, with the checksums that SDKs verify.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crashpoint_core::{Digest, Time};
use crashpoint_models::queue::{Entry, NewMessage, ReceiptHandle};
use md5::{Digest as _, Md5};
use serde_json::{Map, Value, json};

use super::protocol::Failure;
use crate::payload::START_MILLISECONDS;

type Attributes = Map<String, Value>;

fn compute_md5(bytes: &[u8]) -> String {
    hex::encode(Md5::digest(bytes))
}

/// The checksum covers the name, the type and the value of each attribute, in the order of their names.
fn compute_attributes_md5(attributes: &Attributes) -> String {
    let mut sorted: Vec<_> = attributes.iter().collect();
    sorted.sort_by_key(|(name, _)| *name);
    let add_length = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat();
    let encoded = sorted.into_iter().flat_map(|(name, attribute)| {
        let get_bytes = |key: &str| attribute[key].as_str().unwrap_or_default().as_bytes();
        let (transport, value) = match attribute["BinaryValue"].as_str() {
            Some(text) => (2, STANDARD.decode(text).unwrap_or_default()),
            None => (1, get_bytes("StringValue").to_vec()),
        };
        [
            add_length(name.as_bytes()),
            add_length(get_bytes("DataType")),
            vec![transport],
            add_length(&value),
        ]
        .concat()
    });
    compute_md5(&encoded.collect::<Vec<_>>())
}

fn parse_attributes(message: &NewMessage) -> Attributes {
    serde_json::from_str(&message.attributes).unwrap_or_default()
}

/// Returns an id with the shape of a UUID.
pub fn make_message_id(queue: &str, index: usize) -> String {
    format!("{:08x}-0000-4000-8000-{:012x}", Digest::of(queue) as u32, index + 1)
}

fn make_sequence_number(index: usize) -> String {
    format!("1{:019}", index + 1)
}

pub fn decode_receipt(parameters: &Value) -> Result<ReceiptHandle, Failure> {
    let parse = |text: &str| {
        let (number, count) = text.split_once('-')?;
        Some(ReceiptHandle {
            message_index: number.parse::<usize>().ok()?.checked_sub(1)?,
            receive_count: count.parse().ok()?,
        })
    };
    parameters["ReceiptHandle"]
        .as_str()
        .and_then(parse)
        .ok_or_else(|| Failure::new("ReceiptHandleIsInvalid", "the receipt handle is not valid"))
}

/// Returns the response to sending `message`, which has `index` in `queue`.
pub fn encode_sent(queue: &str, index: usize, message: &NewMessage, is_fifo: bool) -> Value {
    let mut body = json!({ "MessageId": make_message_id(queue, index), "MD5OfMessageBody": compute_md5(message.body.as_bytes()) });
    if let Some(attributes) =
        Some(parse_attributes(message)).filter(|attributes| !attributes.is_empty())
    {
        body["MD5OfMessageAttributes"] = compute_attributes_md5(&attributes).into();
    }
    if is_fifo {
        body["SequenceNumber"] = make_sequence_number(index).into();
    }
    body
}

/// Returns whether one of the lists `keys` of `parameters` asks for the attribute `name`.
pub fn is_requested(parameters: &Value, keys: &[&str], name: &str) -> bool {
    let mut patterns = keys
        .iter()
        .filter_map(|key| parameters[key].as_array())
        .flatten()
        .filter_map(Value::as_str);
    patterns.any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => prefix == "." || name.starts_with(prefix),
        None => pattern == "All" || pattern == name,
    })
}

/// Returns a received message, with the attributes that the request's `parameters` ask for.
pub fn encode_received(
    queue: &str,
    receipt: ReceiptHandle,
    entry: &Entry,
    parameters: &Value,
) -> Value {
    let (Entry { message, sent_at, first_received_at, .. }, index) = (entry, receipt.message_index);
    let format_time = |time: Time| (START_MILLISECONDS + time.0 / 1_000).to_string();
    let system_attributes = [
        ("ApproximateReceiveCount", Some(receipt.receive_count.to_string())),
        ("SentTimestamp", Some(format_time(*sent_at))),
        ("ApproximateFirstReceiveTimestamp", first_received_at.map(format_time)),
        ("MessageGroupId", message.group.as_deref().map(str::to_owned)),
        ("MessageDeduplicationId", message.deduplication_id.as_deref().map(str::to_owned)),
        ("SequenceNumber", queue.ends_with(".fifo").then(|| make_sequence_number(index))),
    ];
    let system_attributes: Attributes = system_attributes
        .into_iter()
        .filter(|(name, _)| {
            is_requested(parameters, &["AttributeNames", "MessageSystemAttributeNames"], name)
        })
        .filter_map(|(name, value)| Some((name.to_owned(), value?.into())))
        .collect();
    let mut attributes = parse_attributes(message);
    attributes.retain(|name, _| is_requested(parameters, &["MessageAttributeNames"], name));
    let mut body = json!({
        "MessageId": message.id.as_str(),
        "ReceiptHandle": format!("{}-{}", index + 1, receipt.receive_count),
        "Body": message.body.as_str(),
        "MD5OfBody": compute_md5(message.body.as_bytes()),
    });
    if !system_attributes.is_empty() {
        body["Attributes"] = system_attributes.into();
    }
    if !attributes.is_empty() {
        body["MD5OfMessageAttributes"] = compute_attributes_md5(&attributes).into();
        body["MessageAttributes"] = attributes.into();
    }
    body
}
