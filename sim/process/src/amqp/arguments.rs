//! The optional arguments of queues, exchanges and consumers.

use std::time::Duration;

use amq_protocol::types::{AMQPValue, FieldTable};

use super::exception::{Exception, Result};

pub fn convert_integer(value: &AMQPValue) -> Option<i64> {
    Some(match *value {
        AMQPValue::ShortShortInt(number) => number.into(),
        AMQPValue::ShortShortUInt(number) => number.into(),
        AMQPValue::ShortInt(number) => number.into(),
        AMQPValue::ShortUInt(number) => number.into(),
        AMQPValue::LongInt(number) => number.into(),
        AMQPValue::LongUInt(number) => number.into(),
        AMQPValue::LongLongInt(number) => number,
        _ => return None,
    })
}

pub fn convert_text(value: &AMQPValue) -> Option<String> {
    value.as_long_string().map(ToString::to_string)
}

pub fn make_text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// Refuses each argument that starts with `x-` and is not among `known`. RabbitMQ ignores the others.
pub fn check_names(arguments: &FieldTable, known: &[&str]) -> Result<()> {
    let unknown = arguments
        .inner()
        .keys()
        .find(|key| key.as_str().starts_with("x-") && !known.contains(&key.as_str()));
    unknown.map_or(Ok(()), |key| Err(Exception::Unsupported(format!("the argument `{key}`"))))
}

pub fn read_argument<T>(
    arguments: &FieldTable,
    key: &str,
    convert: impl Fn(&AMQPValue) -> Option<T>,
) -> Result<Option<T>> {
    let make_error = || Exception::precondition_failed(format_args!("invalid arg '{key}'"));
    arguments.inner().get(key).map(|value| convert(value).ok_or_else(make_error)).transpose()
}

/// What a queue at its `x-max-length` does with another message.
#[derive(Clone, Copy, PartialEq)]
pub enum Overflow {
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

#[derive(Clone, PartialEq)]
pub struct QueueSettings {
    pub is_quorum: bool,
    pub message_ttl: Option<Duration>,
    /// How long the queue exists without being used.
    pub expires: Option<Duration>,
    pub max_length: Option<u64>,
    pub overflow: Option<Overflow>,
    pub dead_letter_exchange: Option<String>,
    pub dead_letter_key: Option<String>,
    pub max_priority: Option<u64>,
    pub delivery_limit: Option<u64>,
    pub has_single_active_consumer: bool,
}

impl QueueSettings {
    pub fn parse(arguments: &FieldTable) -> Result<Self> {
        let mut known =
            vec!["x-queue-mode", "x-queue-version", "x-single-active-consumer", "x-overflow"];
        let mut read_number = |key, min: u64| {
            known.push(key);
            read_argument(arguments, key, |value| {
                u64::try_from(convert_integer(value)?)
                    .ok()
                    .filter(|number| (min..=u32::MAX.into()).contains(number))
            })
        };
        let [message_ttl, expires] =
            [read_number("x-message-ttl", 0)?, read_number("x-expires", 1)?]
                .map(|value| value.map(Duration::from_millis));
        let (max_length, max_priority) =
            (read_number("x-max-length", 0)?, read_number("x-max-priority", 0)?);
        let delivery_limit = read_number("x-delivery-limit", 0)?;
        let mut read_text = |key| {
            known.push(key);
            read_argument(arguments, key, convert_text)
        };
        let (dead_letter_exchange, dead_letter_key) =
            (read_text("x-dead-letter-exchange")?, read_text("x-dead-letter-routing-key")?);
        let is_quorum = match read_text("x-queue-type")?.as_deref() {
            None | Some("classic") => false,
            Some("quorum") => true,
            Some(other) => return Err(Exception::Unsupported(format!("the queue type `{other}`"))),
        };
        check_names(arguments, &known)?;
        if dead_letter_key
            .as_ref()
            .is_some_and(|key| dead_letter_exchange.is_none() || key.len() > u8::MAX.into())
        {
            return Err(Exception::precondition_failed("invalid arg 'x-dead-letter-routing-key'"));
        }
        let overflow =
            read_argument(arguments, "x-overflow", |value| match convert_text(value)?.as_str() {
                "drop-head" => Some(Overflow::DropHead),
                "reject-publish" => Some(Overflow::Reject),
                "reject-publish-dlx" => Some(Overflow::RejectAndDeadLetter),
                _ => None,
            })?;
        let has_single_active_consumer =
            read_argument(arguments, "x-single-active-consumer", AMQPValue::as_bool)? == Some(true);
        Ok(Self {
            is_quorum,
            message_ttl,
            expires,
            max_length,
            overflow,
            dead_letter_exchange,
            dead_letter_key,
            max_priority,
            delivery_limit,
            has_single_active_consumer,
        })
    }
}
