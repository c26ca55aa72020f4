//! The attributes of a queue.

use std::ops::RangeInclusive;
use std::time::Duration;

use crashpoint_core::Mistake;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A message can be kept in flight for this long after its delivery.
pub const MAX_VISIBILITY_TIMEOUT: Duration = Duration::from_secs(12 * 3_600);

const ATTRIBUTES: [&str; 8] = [
    "VisibilityTimeout",
    "DelaySeconds",
    "MessageRetentionPeriod",
    "ReceiveMessageWaitTimeSeconds",
    "RedrivePolicy",
    "FifoQueue",
    "ContentBasedDeduplication",
    "DeduplicationScope",
];
/// These concern access, encryption and quotas, and change no guarantee.
const IGNORED_ATTRIBUTES: [&str; 7] = [
    "Policy",
    "RedriveAllowPolicy",
    "KmsMasterKeyId",
    "KmsDataKeyReusePeriodSeconds",
    "SqsManagedSseEnabled",
    "MaximumMessageSize",
    "FifoThroughputLimit",
];

/// Why an attribute cannot be set.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum AttributeError {
    #[error(transparent)]
    UnknownName(Mistake),
    #[error("`{name}` must be {expected}")]
    InvalidValue { name: String, expected: String },
}

/// The settings of a queue. The defaults are those of SQS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueSettings {
    /// How long a received message stays invisible to other receivers.
    pub visibility_timeout: Duration,
    /// How long a new message stays invisible.
    pub delay: Duration,
    /// The age at which a message is dropped.
    pub retention: Duration,
    /// How long a receive waits by default.
    pub wait_time: Duration,
    /// How many times a message can be received before it is moved to the dead-letter queue.
    pub max_receive_count: Option<u32>,
    /// The name of that queue, if it is one of the same service.
    pub dead_letter_queue: Option<String>,
    /// Whether it is a FIFO queue.
    pub is_fifo: bool,
    /// Whether a message's body stands in for a missing deduplication id.
    pub deduplicates_by_content: bool,
    /// Whether a deduplication id applies only within its group.
    pub deduplicates_by_group: bool,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            visibility_timeout: Duration::from_secs(30),
            delay: Duration::ZERO,
            retention: Duration::from_secs(4 * 86_400),
            wait_time: Duration::ZERO,
            max_receive_count: None,
            dead_letter_queue: None,
            is_fifo: false,
            deduplicates_by_content: false,
            deduplicates_by_group: false,
        }
    }
}

fn parse_redrive_policy(text: &str) -> Option<(String, u32)> {
    let policy: Value = serde_json::from_str(text).ok()?;
    let queue = policy["deadLetterTargetArn"].as_str()?.rsplit(':').next()?;
    let count = policy["maxReceiveCount"].to_string().trim_matches('"').parse().ok();
    Some((queue.to_owned(), count.filter(|count| *count > 0)?))
}

impl QueueSettings {
    /// Returns the defaults for the queue `name`, whose suffix decides whether it is a FIFO queue.
    pub fn from_name(name: &str) -> Self {
        Self { is_fifo: name.ends_with(".fifo"), ..Self::default() }
    }

    /// Sets the attribute `name` of SQS to `value`.
    pub fn set_attribute(&mut self, name: &str, value: &str) -> Result<(), AttributeError> {
        let make_error = |expected: &str| AttributeError::InvalidValue {
            name: name.to_owned(),
            expected: expected.to_owned(),
        };
        let parse_seconds = |range: RangeInclusive<u64>| {
            let seconds = value.parse().ok().filter(|seconds| range.contains(seconds));
            seconds
                .map(Duration::from_secs)
                .ok_or_else(|| make_error(&format!("{} to {} seconds", range.start(), range.end())))
        };
        let parse_flag =
            || value.to_lowercase().parse::<bool>().map_err(|_| make_error("true or false"));
        match name {
            "VisibilityTimeout" => {
                self.visibility_timeout = parse_seconds(0..=MAX_VISIBILITY_TIMEOUT.as_secs())?
            }
            "DelaySeconds" => self.delay = parse_seconds(0..=900)?,
            "MessageRetentionPeriod" => self.retention = parse_seconds(60..=14 * 86_400)?,
            "ReceiveMessageWaitTimeSeconds" => self.wait_time = parse_seconds(0..=20)?,
            "RedrivePolicy" if value.is_empty() => {
                (self.dead_letter_queue, self.max_receive_count) = (None, None)
            }
            "RedrivePolicy" => {
                let policy = parse_redrive_policy(value).ok_or_else(|| {
                    make_error("an object with deadLetterTargetArn and maxReceiveCount")
                })?;
                (self.dead_letter_queue, self.max_receive_count) = Some(policy).unzip();
            }
            "FifoQueue" if parse_flag()? != self.is_fifo => {
                return Err(make_error("true exactly if the name ends in .fifo"));
            }
            "FifoQueue" => {}
            "ContentBasedDeduplication" => self.deduplicates_by_content = parse_flag()?,
            "DeduplicationScope" => self.deduplicates_by_group = value == "messageGroup",
            _ if IGNORED_ATTRIBUTES.contains(&name) => {}
            _ => {
                return Err(AttributeError::UnknownName(Mistake::unknown(
                    "queue attribute",
                    name,
                    ATTRIBUTES,
                )));
            }
        }
        Ok(())
    }
}
