//! Parses the services that are models of brokers.

use crashpoint_core::{Mistake, Name};
use crashpoint_models::broker::cluster::Topic;
use crashpoint_models::queue::QueueSettings;

use super::item::{Item, Result};
use super::types::{BrokerConfig, BrokerKind, KafkaConfig, is_queue_name, is_topic_name};

/// Returns the name of a topic that `item` has as its key or its value, which is `text`.
pub fn parse_topic(item: Item<'_>, text: &str) -> Result<Name> {
    is_topic_name(text).then(|| Name::new(text)).ok_or_else(|| {
        item.make_error(format_args!(
            "{text:?} cannot be a topic. Use up to 249 letters, digits, `.`, `_` and `-`"
        ))
    })
}

pub fn parse_kafka(name: Name, table: Item<'_>) -> Result<BrokerConfig> {
    table.check_keys(&["type", "topics", "partitions"])?;
    let read_count =
        |item: Item<'_>| item.read_integer(1..=Topic::MAX_PARTITION_COUNT as u16).map(usize::from);
    let (by_topic, common): (Vec<_>, Vec<_>) =
        table.find("partitions").into_iter().partition(|item| item.is_table());
    let partition_count =
        common.into_iter().next().map_or(Ok(Topic::DEFAULT_PARTITION_COUNT), read_count)?;
    let mut topics = Vec::new();
    for topic in table.read_list("topics", |item| parse_topic(item, item.read_text()?))? {
        if !topics.contains(&(topic, partition_count)) {
            topics.push((topic, partition_count));
        }
    }
    for item in by_topic.into_iter().next().map_or(Ok(Vec::new()), Item::read_entries)? {
        let Some(index) = topics.iter().position(|topic| topic.0.as_str() == item.key) else {
            return Err(item.make_error(Mistake::unknown(
                "topic",
                item.key,
                topics.iter().map(|topic| topic.0),
            )));
        };
        topics[index].1 = read_count(item)?;
    }
    Ok(BrokerConfig {
        name,
        kind: BrokerKind::Kafka(KafkaConfig { name, topics, partition_count }),
        setup: None,
    })
}

pub fn parse_rabbitmq(name: Name, table: Item<'_>) -> Result<BrokerConfig> {
    table.check_keys(&["type", "setup"])?;
    Ok(BrokerConfig {
        name,
        kind: BrokerKind::RabbitMq,
        setup: table.read_optional("setup", Item::read_string)?,
    })
}

pub fn parse_sqs(name: Name, table: Item<'_>) -> Result<BrokerConfig> {
    table.check_keys(&["type", "queues", "setup"])?;
    let queues = table.read_list("queues", |item| Ok((item, parse_queue(item)?)))?;
    let names = queues.iter().map(|(_, (name, _))| name.as_str());
    for (item, (name, settings)) in &queues {
        if names.clone().filter(|other| *other == name.as_str()).count() > 1 {
            return Err(
                item.make_error(format_args!("the queue `{name}` is declared twice. Remove one"))
            );
        } else if let Some(target) = settings
            .dead_letter_queue
            .as_deref()
            .filter(|target| names.clone().all(|name| name != *target))
        {
            return Err(item.make_error(Mistake::unknown("dead-letter queue", target, names)));
        }
    }
    let kind = BrokerKind::Sqs(queues.into_iter().map(|(_, queue)| queue).collect());
    Ok(BrokerConfig { name, kind, setup: table.read_optional("setup", Item::read_string)? })
}

/// Parses a name, or a table with a name and attributes.
fn parse_queue(item: Item<'_>) -> Result<(Name, QueueSettings)> {
    let name_item = if item.is_table() { item.require("name", "\"jobs\"")? } else { item };
    let name = name_item.read_text()?;
    if !is_queue_name(name) {
        return Err(name_item.make_error(format_args!(
            "{name:?} cannot be a queue. Use up to 80 letters, digits, `_` and `-`, and end a FIFO queue with .fifo"
        )));
    }
    let mut settings = QueueSettings::from_name(name);
    for attribute in
        item.read_entries().unwrap_or_default().into_iter().filter(|entry| entry.key != "name")
    {
        let value = if attribute.is_table() {
            attribute.read_json()?.to_string()
        } else {
            attribute.read_scalar()?
        };
        settings
            .set_attribute(attribute.key, &value)
            .map_err(|error| attribute.make_error(error))?;
    }
    Ok((Name::new(name), settings))
}
