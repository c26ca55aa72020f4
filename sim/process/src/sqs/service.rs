//! The service behind `type = "sqs"`: it executes each call, and keeps the receives that wait.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use crashpoint_core::model::{
    Caller, Message, Model, ModelDescription, Response, ServiceEvent, Step,
};
use crashpoint_core::{CallId, Digest, Name, Time};
use crashpoint_engine::ListedTimer;
use crashpoint_models::queue::{MAX_VISIBILITY_TIMEOUT, NewMessage, QueueSettings, Rejection};
use crashpoint_reports::text::format_duration;
use serde_json::{Value, json};

use super::encoding::{decode_receipt, encode_received, encode_sent, make_message_id};
use super::management::Queues;
use super::protocol::{Action, Call, Failure, MAX_BATCH_SIZE, Reply};
use crate::broker_model::{BrokerModel, make_poll_timers, make_timer};
use crate::payload::{join_items, shorten_text};

/// With a seed, one in this many short polls of a standard queue samples only servers that have no message.
const EMPTY_POLL_ODDS: u64 = 3;
/// The entries of a batch are calls that arrive at one time. Receives wait this long, and so get them together.
const BATCH_WINDOW: Duration = Duration::from_micros(10);
const VISIBILITY_SECONDS: RangeInclusive<u64> = 0..=MAX_VISIBILITY_TIMEOUT.as_secs();

struct Receive {
    caller: Caller,
    call: Call,
    max_count: usize,
    visibility_timeout: Option<Duration>,
    deadline: Time,
    /// Its process is dead or cut off, or it is a short poll that misses, so it gets no messages.
    is_muted: bool,
}

pub struct Sqs {
    pub queues: Queues,
    receives: Vec<Receive>,
    receive_count: u64,
    /// The end of the [`BATCH_WINDOW`] that is open.
    batch_ends_at: Option<Time>,
    /// The visibility timeouts that calls have set for themselves.
    requested_timeouts: BTreeSet<Duration>,
}

/// A copy has no receives.
impl Clone for Sqs {
    fn clone(&self) -> Self {
        Self {
            queues: self.queues.clone(),
            receives: Vec::new(),
            receive_count: 0,
            batch_ends_at: None,
            requested_timeouts: BTreeSet::new(),
        }
    }
}

fn read_number(
    parameters: &Value,
    key: &str,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, Failure> {
    let make_error = || {
        Failure::new(
            "InvalidParameterValue",
            format_args!("{key} must be from {} to {}", range.start(), range.end()),
        )
    };
    let value = parameters.get(key).filter(|value| !value.is_null());
    value
        .map(|value| value.as_u64().filter(|number| range.contains(number)).ok_or_else(make_error))
        .transpose()
}

fn read_seconds(
    parameters: &Value,
    key: &str,
    range: RangeInclusive<u64>,
) -> Result<Option<Duration>, Failure> {
    Ok(read_number(parameters, key, range)?.map(Duration::from_secs))
}

fn convert_rejection(rejection: Rejection, action: Action) -> Failure {
    let code = match (rejection, action) {
        (Rejection::NotInFlight, Action::ChangeVisibility) => "MessageNotInflight",
        _ => "InvalidParameterValue",
    };
    Failure::new(code, rejection.get_reason())
}

impl Sqs {
    pub fn new(host: Name, queues: &[(Name, QueueSettings)]) -> Self {
        Self {
            queues: Queues::new(host, queues),
            receives: Vec::new(),
            receive_count: 0,
            batch_ends_at: None,
            requested_timeouts: BTreeSet::new(),
        }
    }

    fn send_message(
        &mut self,
        step: &mut Step,
        Call { queue: name, parameters, .. }: &Call,
    ) -> Result<(Value, String), Failure> {
        let get_text =
            |key: &str| parameters[key].as_str().filter(|text| !text.is_empty()).map(Into::into);
        let message = NewMessage {
            id: make_message_id(name, self.queues.find(name)?.sent.len()).into(),
            body: get_text("MessageBody")
                .ok_or_else(|| Failure::new("MissingParameter", "MessageBody must not be empty"))?,
            group: get_text("MessageGroupId"),
            deduplication_id: get_text("MessageDeduplicationId"),
            delay: read_seconds(parameters, "DelaySeconds", 0..=900)?,
            attributes: parameters["MessageAttributes"].to_string().into(),
        };
        self.batch_ends_at = (!self.receives.is_empty()).then(|| step.now + BATCH_WINDOW);
        let queue = self.queues.find_mut(name)?;
        if queue.settings.is_fifo && message.delay.is_some_and(|delay| !delay.is_zero()) {
            return Err(Failure::new(
                "InvalidParameterValue",
                "a message for a FIFO queue cannot have DelaySeconds",
            ));
        }
        let (index, is_duplicate) = queue
            .send(step, message.clone())
            .map_err(|rejection| convert_rejection(rejection, Action::Send))?;
        let text = format!(
            "{}message {}",
            if is_duplicate { "dropped, as a duplicate of " } else { "" },
            index + 1
        );
        Ok((encode_sent(name, index, &message, queue.settings.is_fifo), text))
    }

    /// Reads the visibility timeout that a call sets, and adds it to `requested_timeouts`.
    fn read_visibility_timeout(&mut self, parameters: &Value) -> Result<Option<Duration>, Failure> {
        let timeout = read_seconds(parameters, "VisibilityTimeout", VISIBILITY_SECONDS)?;
        self.requested_timeouts.extend(timeout.filter(|timeout| !timeout.is_zero()));
        Ok(timeout)
    }

    fn start_receive(&mut self, step: &Step, caller: Caller, call: Call) -> Result<(), Failure> {
        let visibility_timeout = self.read_visibility_timeout(&call.parameters)?;
        let settings = &self.queues.find(&call.queue)?.settings;
        let wait_time = read_seconds(&call.parameters, "WaitTimeSeconds", 0..=20)?
            .unwrap_or(settings.wait_time);
        self.receive_count += 1;
        let is_unlucky = step.jitter_seed.is_some_and(|seed| {
            Digest::of(&(seed, self.receive_count)).is_multiple_of(EMPTY_POLL_ODDS)
        });
        self.receives.push(Receive {
            caller,
            max_count: read_number(
                &call.parameters,
                "MaxNumberOfMessages",
                1..=MAX_BATCH_SIZE as u64,
            )?
            .unwrap_or(1) as usize,
            visibility_timeout,
            call,
            deadline: step.now + wait_time,
            is_muted: wait_time.is_zero() && !settings.is_fifo && is_unlucky,
        });
        Ok(())
    }

    /// Returns the response's body and its text in a report, or `None` for a receive, which waits.
    fn execute(
        &mut self,
        step: &mut Step,
        caller: Caller,
        call: Call,
    ) -> Result<Option<(Value, String)>, Failure> {
        let Call { action, queue, parameters } = &call;
        let convert_error = |rejection| convert_rejection(rejection, *action);
        let mut text = "ok";
        let body = match action {
            Action::Receive => return self.start_receive(step, caller, call).map(|()| None),
            Action::Send => return self.send_message(step, &call).map(Some),
            Action::Delete => {
                if !self
                    .queues
                    .find_mut(queue)?
                    .delete(step, decode_receipt(parameters)?)
                    .map_err(convert_error)?
                {
                    text = "ok, though it has no effect";
                }
                json!({})
            }
            Action::ChangeVisibility => {
                let timeout = self.read_visibility_timeout(parameters)?.unwrap_or_default();
                self.queues
                    .find_mut(queue)?
                    .change_visibility(step, decode_receipt(parameters)?, timeout)
                    .map_err(convert_error)?;
                json!({})
            }
            Action::Purge => {
                self.queues.find_mut(queue)?.purge(step);
                json!({})
            }
            Action::CreateQueue => self.queues.create_queue(step, &call)?,
            Action::GetQueueUrl => self.queues.get_url(queue)?,
            Action::ListQueues => self.queues.list_urls(parameters),
            Action::GetAttributes => self.queues.get_attributes(&call)?,
            Action::SetAttributes => self.queues.set_attributes(&call)?,
        };
        Ok(Some((body, text.to_owned())))
    }

    /// Returns the response to the receive at `index`, unless it must wait.
    fn try_receive(&mut self, step: &mut Step, index: usize) -> Option<Response> {
        let Receive { caller, call, max_count, visibility_timeout, deadline, is_muted } =
            &self.receives[index];
        let queue = self.queues.find_mut(&call.queue).expect("no queue is ever deleted");
        let receipts = queue.receive(
            step,
            caller.call,
            if *is_muted { 0 } else { *max_count },
            *visibility_timeout,
        );
        if receipts.is_empty() {
            let reply = Reply { result: Ok(json!({})), text: "no messages".to_owned() };
            return (*deadline <= step.now && !step.has_effect)
                .then(|| Response::new(caller.call, reply));
        }
        let messages = receipts.iter().map(|receipt| {
            encode_received(&call.queue, *receipt, queue.get_entry(*receipt), &call.parameters)
        });
        let texts = receipts.iter().map(|receipt| {
            receipt.describe(&shorten_text(&queue.get_entry(*receipt).message.body))
        });
        let reply = Reply {
            result: Ok(json!({ "Messages": messages.collect::<Value>() })),
            text: join_items(texts),
        };
        Some(Response {
            is_delivery: true,
            can_duplicate: !queue.settings.is_fifo,
            ..Response::new(caller.call, reply)
        })
    }
}

impl BrokerModel for Sqs {
    fn advance(&mut self, step: &mut Step) -> bool {
        self.tick(step);
        if self.queues.redrive_messages(step) {
            return true;
        }
        self.batch_ends_at.take_if(|time| *time <= step.now);
        if self.batch_ends_at.is_some() {
            return false;
        }
        for index in 0..self.receives.len() {
            if let Some(response) = self.try_receive(step, index) {
                self.receives.remove(index);
                step.responses.push(response);
                return true;
            } else if step.has_effect {
                return true;
            }
        }
        false
    }

    fn list_timers(&self, timers: &mut Vec<ListedTimer>) {
        if let Some(time) = self.batch_ends_at {
            return timers.push(make_timer(time, Duration::MAX));
        }
        timers.extend(self.receives.iter().flat_map(|receive| make_poll_timers(receive.deadline)));
        let deadlines = self.queues.entries.iter().filter_map(|(_, queue)| queue.get_deadline());
        timers.extend(deadlines.map(|(deadline, duration)| make_timer(deadline, duration)));
    }
}

impl Model for Sqs {
    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>) {
        let reply = match self.execute(step, caller, request.into_concrete()) {
            Ok(None) => return,
            Ok(Some((body, text))) => Reply { result: Ok(body), text },
            Err(failure) => Reply { result: Err(failure), text: String::new() },
        };
        step.responses.push(Response::new(caller.call, reply));
    }

    fn notify(&mut self, step: &mut Step, event: ServiceEvent<'_>) {
        let queues = self.queues.entries.iter_mut().map(|(_, queue)| queue);
        match event {
            ServiceEvent::TraceStarted => queues.for_each(|queue| queue.record_initial_rows(step)),
            ServiceEvent::DeliveryDuplicated(call) => {
                queues.for_each(|queue| queue.duplicate_delivery(step, call))
            }
            ServiceEvent::ReachabilityChanged { incarnation, is_reachable } => {
                let receives = self
                    .receives
                    .iter_mut()
                    .filter(|receive| receive.caller.incarnation == incarnation);
                receives.for_each(|receive| receive.is_muted = !is_reachable);
            }
            _ => {}
        }
    }

    fn cancel(&mut self, _: &mut Step, call: CallId) -> bool {
        self.receives.extract_if(.., |receive| receive.caller.call == call).count() > 0
    }

    /// Messages and their visibility are durable.
    fn crash(&mut self, _: &mut Step) {
        self.receives.clear();
    }

    fn get_deadline(&self) -> Option<Time> {
        None
    }

    fn tick(&mut self, step: &mut Step) {
        self.queues.entries.iter_mut().for_each(|(_, queue)| queue.tick(step));
    }

    fn list_timeouts(&self, record: &mut dyn FnMut(Duration)) {
        let timeouts = self.queues.entries.iter().flat_map(|(_, queue)| queue.list_timeouts());
        timeouts.chain(self.requested_timeouts.iter().copied()).for_each(record);
    }

    fn describe(&self) -> ModelDescription {
        let retention = self.queues.entries.iter().map(|(_, queue)| queue.settings.retention).min();
        let assumption = retention
            .map(|retention| format!("keeps a message for {}", format_duration(retention)));
        ModelDescription {
            assumptions: assumption.into_iter().collect(),
            ..ModelDescription::default()
        }
    }
}
