//! The queues of one service, and the requests that create, find and configure them.

use crashpoint_core::Name;
use crashpoint_core::model::Step;
use crashpoint_models::queue::{AttributeError, Queue, QueueSettings};
use serde_json::{Value, json};

use super::encoding::is_requested;
use super::protocol::{Call, Failure};
use crate::config::is_queue_name;

const ACCOUNT: &str = "000000000000";

#[derive(Clone)]
pub struct Queues {
    host: Name,
    /// Each queue, with its name.
    pub(super) entries: Vec<(Name, Queue)>,
}

fn make_missing_error(name: &str) -> Failure {
    Failure::new("QueueDoesNotExist", format_args!("the queue {name} does not exist"))
}

fn make_arn(queue: &str) -> String {
    format!("arn:aws:sqs:us-east-1:{ACCOUNT}:{queue}")
}

impl Queues {
    pub(super) fn new(host: Name, declared: &[(Name, QueueSettings)]) -> Self {
        let mut queues = Self { host, entries: Vec::new() };
        declared.iter().for_each(|(name, settings)| _ = queues.add_queue(*name, settings.clone()));
        queues
    }

    fn add_queue(&mut self, name: Name, settings: QueueSettings) -> &Queue {
        &self.entries.push_mut((name, Queue::new(Name::new(&format!("queue {name}")), settings))).1
    }

    pub fn find(&self, name: &str) -> Result<&Queue, Failure> {
        self.entries
            .iter()
            .find(|entry| entry.0.as_str() == name)
            .map(|entry| &entry.1)
            .ok_or_else(|| make_missing_error(name))
    }

    pub(super) fn find_mut(&mut self, name: &str) -> Result<&mut Queue, Failure> {
        self.entries
            .iter_mut()
            .find(|entry| entry.0.as_str() == name)
            .map(|entry| &mut entry.1)
            .ok_or_else(|| make_missing_error(name))
    }

    fn make_url(&self, name: &str) -> String {
        format!("http://{}/{ACCOUNT}/{name}", self.host)
    }

    pub(super) fn get_url(&self, name: &str) -> Result<Value, Failure> {
        self.find(name).map(|_| json!({ "QueueUrl": self.make_url(name) }))
    }

    pub(super) fn list_urls(&self, parameters: &Value) -> Value {
        let prefix = parameters["QueueNamePrefix"].as_str().unwrap_or_default();
        let names = self
            .entries
            .iter()
            .map(|entry| entry.0.as_str())
            .filter(|name| name.starts_with(prefix));
        let urls: Vec<_> = names.map(|name| self.make_url(name)).collect();
        if urls.is_empty() { json!({}) } else { json!({ "QueueUrls": urls }) }
    }

    /// Returns `settings` with the attributes in `parameters`.
    fn apply_attributes(
        &self,
        mut settings: QueueSettings,
        parameters: &Value,
    ) -> Result<QueueSettings, Failure> {
        for (name, value) in parameters["Attributes"].as_object().into_iter().flatten() {
            settings.set_attribute(name, value.as_str().unwrap_or_default()).map_err(|error| {
                match error {
                    AttributeError::UnknownName(_) => Failure::new("InvalidAttributeName", error),
                    AttributeError::InvalidValue { .. } => {
                        Failure::new("InvalidAttributeValue", error)
                    }
                }
            })?;
        }
        match settings.dead_letter_queue.as_deref().map(|name| self.find(name)) {
            Some(Err(failure)) => Err(Failure::new("InvalidParameterValue", failure.message)),
            _ => Ok(settings),
        }
    }

    pub(super) fn create_queue(
        &mut self,
        step: &mut Step,
        Call { queue: name, parameters, .. }: &Call,
    ) -> Result<Value, Failure> {
        let lacks_flag = name.ends_with(".fifo") && parameters["Attributes"]["FifoQueue"].is_null();
        match self.find(name) {
            Ok(queue)
                if self.apply_attributes(queue.settings.clone(), parameters)? == queue.settings => {
            }
            Ok(_) => {
                return Err(Failure::new(
                    "QueueNameExists",
                    format_args!("the queue {name} exists with other attributes"),
                ));
            }
            Err(_) if !is_queue_name(name) || lacks_flag => {
                return Err(Failure::new(
                    "InvalidParameterValue",
                    format_args!("{name:?} is not a valid name for this type of queue"),
                ));
            }
            Err(_) => {
                let settings = self.apply_attributes(QueueSettings::from_name(name), parameters)?;
                self.add_queue(Name::new(name), settings).record_initial_rows(step);
            }
        }
        self.get_url(name)
    }

    pub(super) fn set_attributes(
        &mut self,
        Call { queue, parameters, .. }: &Call,
    ) -> Result<Value, Failure> {
        self.find_mut(queue)?.settings =
            self.apply_attributes(self.find(queue)?.settings.clone(), parameters)?;
        Ok(json!({}))
    }

    pub(super) fn get_attributes(
        &self,
        Call { queue: name, parameters, .. }: &Call,
    ) -> Result<Value, Failure> {
        let queue = self.find(name)?;
        let (settings, [visible_count, in_flight_count, delayed_count]) =
            (&queue.settings, queue.count_messages().map(|count| count as u64));
        let numbers = [
            ("ApproximateNumberOfMessages", visible_count),
            ("ApproximateNumberOfMessagesNotVisible", in_flight_count),
            ("ApproximateNumberOfMessagesDelayed", delayed_count),
            ("VisibilityTimeout", settings.visibility_timeout.as_secs()),
            ("DelaySeconds", settings.delay.as_secs()),
            ("MessageRetentionPeriod", settings.retention.as_secs()),
            ("ReceiveMessageWaitTimeSeconds", settings.wait_time.as_secs()),
        ];
        let redrive_policy = settings.dead_letter_queue.as_deref().map(|target| {
            json!({ "deadLetterTargetArn": make_arn(target), "maxReceiveCount": settings.max_receive_count }).to_string()
        });
        let texts = [
            ("QueueArn", Some(make_arn(name))),
            ("RedrivePolicy", redrive_policy),
            ("FifoQueue", settings.is_fifo.then(|| true.to_string())),
            (
                "ContentBasedDeduplication",
                settings.is_fifo.then(|| settings.deduplicates_by_content.to_string()),
            ),
        ];
        let attributes =
            numbers.map(|(name, number)| (name, Some(number.to_string()))).into_iter().chain(texts);
        let requested =
            attributes.filter(|(name, _)| is_requested(parameters, &["AttributeNames"], name));
        Ok(
            json!({ "Attributes": requested.filter_map(|(name, value)| Some((name, value?))).collect::<Value>() }),
        )
    }

    /// Moves each dead letter to its queue. Returns whether there was any.
    pub(super) fn redrive_messages(&mut self, step: &mut Step) -> bool {
        let mut moved = Vec::new();
        for (_, queue) in &mut self.entries {
            moved.extend(
                queue
                    .redriven
                    .drain(..)
                    .map(|message| (queue.settings.dead_letter_queue.clone(), message)),
            );
        }
        let has_moved = !moved.is_empty();
        for (target, message) in moved {
            self.find_mut(&target.unwrap_or_default())
                .expect("no queue is ever deleted")
                .add_message(step, message);
        }
        has_moved
    }
}
