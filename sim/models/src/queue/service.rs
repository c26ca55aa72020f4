//! One queue behind the calls of a Rust scenario, in which a receive waits without a limit.

use std::hash::Hash;
use std::time::Duration;

use crashpoint_core::model::{
    Caller, Message, Model, ModelDescription, Response, ServiceEvent, Step,
};
use crashpoint_core::{CallId, Digest, Time, name};
use crashpoint_reports::text::format_duration;
use smol_str::SmolStr;

use super::messages::{NewMessage, Queue, ReceiptHandle, Rejection};
use super::settings::QueueSettings;

/// The model of a queue.
pub struct QueueService {
    /// The queue.
    pub queue: Queue,
    /// The receives that wait, oldest first, each with its batch size if it asks for a batch.
    pending_receives: Vec<(CallId, Option<usize>)>,
}

/// A request to a [`QueueService`].
#[derive(Hash)]
pub enum Request {
    /// Sends a message, as JSON.
    Send(SmolStr),
    /// Waits for one message.
    Receive,
    /// Deletes a received message.
    Delete(ReceiptHandle),
    /// Sets the message's visibility timeout to this duration from now.
    ChangeVisibility(ReceiptHandle, Duration),
    /// Sends a message with a group and a deduplication id.
    SendOrdered(Box<NewMessage>),
    /// Waits for up to this many messages.
    ReceiveBatch(usize),
}

/// A response from a [`QueueService`].
#[derive(Hash)]
pub enum Reply {
    /// A received message, as JSON.
    Message(ReceiptHandle, SmolStr),
    /// The response to a request that receives nothing.
    Done {
        /// The request had no effect, because of a stale receipt or a known deduplication id. Only the
        /// trace shows this: the caller sees success.
        is_ignored: bool,
    },
    /// Received messages.
    Batch(Vec<(ReceiptHandle, SmolStr)>),
    /// An error.
    Rejected(Rejection),
}

impl QueueService {
    /// Returns an empty queue.
    pub fn new(settings: QueueSettings) -> Self {
        Self { queue: Queue::new(name!("messages"), settings), pending_receives: Vec::new() }
    }

    fn serve_receives(&mut self, step: &mut Step) {
        while let Some(&(call, batch_size)) = self.pending_receives.first() {
            let receipts = self.queue.receive(step, call, batch_size.unwrap_or(1), None);
            let mut messages = receipts
                .iter()
                .map(|receipt| (*receipt, self.queue.sent[receipt.message_index].clone()));
            let Some((receipt, body)) = messages.next() else { return };
            let reply = match batch_size {
                Some(_) => Reply::Batch([(receipt, body)].into_iter().chain(messages).collect()),
                None => Reply::Message(receipt, body),
            };
            self.pending_receives.remove(0);
            step.responses.push(Response {
                is_delivery: true,
                can_duplicate: !self.queue.settings.is_fifo,
                ..Response::new(call, reply)
            });
        }
    }

    /// Returns whether the request is ignored, or `None` for a receive.
    fn handle_request(
        &mut self,
        step: &mut Step,
        call: CallId,
        request: Request,
    ) -> Option<Result<bool, Rejection>> {
        let batch_size = match request {
            Request::Send(body) => {
                return Some(
                    self.queue
                        .send(step, NewMessage { body, ..NewMessage::default() })
                        .map(|sent| sent.1),
                );
            }
            Request::SendOrdered(message) => {
                return Some(self.queue.send(step, *message).map(|sent| sent.1));
            }
            Request::Delete(receipt) => {
                return Some(self.queue.delete(step, receipt).map(|is_deleted| !is_deleted));
            }
            Request::ChangeVisibility(receipt, timeout) => {
                return Some(self.queue.change_visibility(step, receipt, timeout).map(|()| false));
            }
            Request::Receive => None,
            Request::ReceiveBatch(max_count) => Some(max_count),
        };
        self.pending_receives.push((call, batch_size));
        None
    }
}

impl Model for QueueService {
    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>) {
        if let Some(result) = self.handle_request(step, caller.call, request.into_concrete()) {
            step.responses.push(Response::new(
                caller.call,
                result.map_or_else(Reply::Rejected, |is_ignored| Reply::Done { is_ignored }),
            ));
        }
        self.serve_receives(step);
    }

    fn notify(&mut self, step: &mut Step, event: ServiceEvent<'_>) {
        match event {
            ServiceEvent::TraceStarted => self.queue.record_initial_rows(step),
            ServiceEvent::DeliveryDuplicated(call) => {
                self.queue.duplicate_delivery(step, call);
                self.serve_receives(step);
            }
            _ => {}
        }
    }

    /// Messages and their visibility are durable.
    fn crash(&mut self, _: &mut Step) {
        self.pending_receives.clear();
    }

    fn get_deadline(&self) -> Option<Time> {
        self.queue.get_deadline().map(|deadline| deadline.0)
    }

    fn tick(&mut self, step: &mut Step) {
        self.queue.tick(step);
        self.serve_receives(step);
    }

    fn cancel(&mut self, _: &mut Step, call: CallId) -> bool {
        self.pending_receives.extract_if(.., |pending| pending.0 == call).count() > 0
    }

    fn list_timeouts(&self, record: &mut dyn FnMut(Duration)) {
        self.queue.list_timeouts().for_each(record);
    }

    fn describe(&self) -> ModelDescription {
        let assumption =
            format!("keeps a message for {}", format_duration(self.queue.settings.retention));
        ModelDescription { assumptions: vec![assumption], ..ModelDescription::default() }
    }
}

impl Message for Request {
    fn digest(&self, digest: &mut Digest) {
        self.hash(digest);
    }

    fn size(&self) -> usize {
        match self {
            Self::Send(body) => body.len(),
            Self::SendOrdered(message) => message.body.len(),
            _ => 0,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Send(body) => format!("send {body}"),
            Self::SendOrdered(message) => format!(
                "send {} in group {}",
                message.body,
                message.group.as_deref().unwrap_or_default()
            ),
            Self::Receive | Self::ReceiveBatch(_) => "receive".to_owned(),
            Self::Delete(receipt) => format!("delete message {}", receipt.message_index + 1),
            Self::ChangeVisibility(receipt, timeout) => {
                format!(
                    "hide message {} for {}",
                    receipt.message_index + 1,
                    format_duration(*timeout)
                )
            }
        }
    }
}

impl Message for Reply {
    fn digest(&self, digest: &mut Digest) {
        self.hash(digest);
    }

    fn is_error(&self) -> bool {
        matches!(self, Self::Rejected(_))
    }

    fn describe(&self) -> String {
        match self {
            Self::Message(receipt, body) => receipt.describe(body),
            Self::Batch(messages) => messages
                .iter()
                .map(|(receipt, body)| receipt.describe(body))
                .collect::<Vec<_>>()
                .join("; "),
            Self::Done { is_ignored: false } => "ok".to_owned(),
            Self::Done { is_ignored: true } => "ok, though it has no effect".to_owned(),
            Self::Rejected(rejection) => format!("refused: {}", rejection.get_reason()),
        }
    }
}
