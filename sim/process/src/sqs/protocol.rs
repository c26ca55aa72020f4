//! Splits an HTTP request into calls, and joins their replies into its response.
//!
//! Each entry of a batch is a call of its own, so that a fault can fail one and not the others.

use crashpoint_core::model::Message;
use crashpoint_core::{Digest, Name, name};
use serde_json::{Value, json};

use crate::http::message::{Request, Response};
use crate::payload::{name_key, shorten_text};

const TARGET_PREFIX: &str = "AmazonSQS.";
pub(super) const MAX_BATCH_SIZE: usize = 10;

/// Why a request cannot be handled. The text follows "sent `HOST` ".
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(
        "a request that is not in the JSON protocol of SQS. Use an AWS SDK of November 2023 or later, over http://"
    )]
    UnsupportedProtocol,
    #[error(
        "a {0} request, which the model of SQS does not support. Turn off the feature that sends it"
    )]
    UnsupportedAction(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Action {
    Send,
    Receive,
    Delete,
    ChangeVisibility,
    Purge,
    CreateQueue,
    GetQueueUrl,
    ListQueues,
    GetAttributes,
    SetAttributes,
}

/// An error of SQS.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl Failure {
    pub(super) fn new(code: &'static str, message: impl ToString) -> Self {
        Self { status: 400, code, message: message.to_string() }
    }

    /// Returns what a fault with `status` looks like.
    pub fn from_status(status: u16, reason: &str) -> Self {
        Self {
            status,
            code: if status == 429 { "ThrottlingException" } else { "InternalError" },
            message: reason.to_owned(),
        }
    }

    pub fn into_response(self) -> Response {
        let body = json!({ "__type": format!("com.amazonaws.sqs#{}", self.code), "message": self.message });
        // SDKs report the code that the error had in the older protocol, if this header gives one.
        let legacy_code = match self.code {
            "QueueDoesNotExist" => "AWS.SimpleQueueService.NonExistentQueue",
            "MessageNotInflight" => "AWS.SimpleQueueService.MessageNotInflight",
            "QueueNameExists" => "QueueAlreadyExists",
            code => code,
        };
        let mut response = make_response(self.status, &body);
        let party = if self.status < 500 { "Sender" } else { "Receiver" };
        response
            .content
            .headers
            .push(("x-amzn-query-error".to_owned(), format!("{legacy_code};{party}").into_bytes()));
        response
    }
}

fn make_response(status: u16, body: &Value) -> Response {
    let mut response = Response::from_json(status, &body.to_string());
    response.content.headers =
        vec![("Content-Type".to_owned(), b"application/x-amz-json-1.0".to_vec())];
    response
}

/// A request that is no batch, or one entry of a batch.
pub struct Call {
    pub action: Action,
    /// The last segment of its queue's URL.
    pub queue: String,
    pub parameters: Value,
}

impl Call {
    /// Returns the operation and the object of its point.
    pub fn get_point(&self) -> (Name, Name) {
        let operation = match self.action {
            Action::Send => name!("send"),
            Action::Receive => name!("receive"),
            Action::Delete => name!("delete"),
            Action::ChangeVisibility => name!("extend"),
            Action::Purge => name!("purge"),
            _ => name!("request"),
        };
        (operation, name_key(self.queue.as_bytes()))
    }

    /// Returns whether it is a point even if it has no effect.
    pub fn is_write(&self) -> bool {
        matches!(
            self.action,
            Action::Send | Action::Delete | Action::ChangeVisibility | Action::Purge
        )
    }
}

impl Message for Call {
    fn digest(&self, digest: &mut Digest) {
        *digest = digest.mix(Digest::of(&(self.action, &self.queue, self.parameters.to_string())));
    }

    /// The engine puts the operation in front.
    fn describe(&self) -> String {
        let get_text = |key: &str| self.parameters[key].as_str().unwrap_or_default();
        let (queue, number) =
            (&self.queue, get_text("ReceiptHandle").split('-').next().unwrap_or_default());
        match self.action {
            Action::Send => format!("{} to {queue}", shorten_text(get_text("MessageBody"))),
            Action::Receive => format!("from {queue}"),
            Action::Delete => format!("message {number} of {queue}"),
            Action::ChangeVisibility => {
                format!("message {number} of {queue} by {}s", self.parameters["VisibilityTimeout"])
            }
            action => format!("{action:?} {queue}"),
        }
    }

    fn size(&self) -> usize {
        self.parameters["MessageBody"].as_str().map_or(0, str::len)
    }
}

pub struct Reply {
    pub result: Result<Value, Failure>,
    /// How a report shows a success.
    pub text: String,
}

impl Message for Reply {
    fn digest(&self, digest: &mut Digest) {
        *digest = digest.mix_bytes(format!("{:?}", self.result).as_bytes());
    }

    fn describe(&self) -> String {
        self.result
            .as_ref()
            .map_or_else(|failure| format!("refused: {}", failure.message), |_| self.text.clone())
    }

    fn is_error(&self) -> bool {
        self.result.is_err()
    }
}

/// The calls of one HTTP request.
pub struct Plan {
    pub calls: Vec<Call>,
    /// The id of each entry, if the request is a batch.
    pub entry_ids: Option<Vec<Value>>,
}

/// Returns the calls of `request`, or else the error that it gets at once.
pub fn split_request(request: &Request) -> Result<Result<Plan, Failure>, RequestError> {
    let target = request
        .content
        .get_header("x-amz-target")
        .and_then(|target| str::from_utf8(target).ok()?.strip_prefix(TARGET_PREFIX));
    let (target, mut parameters): (_, Value) = target
        .zip(serde_json::from_slice(&request.content.body).ok().filter(Value::is_object))
        .ok_or(RequestError::UnsupportedProtocol)?;
    let action = match target {
        "SendMessage" | "SendMessageBatch" => Action::Send,
        "DeleteMessage" | "DeleteMessageBatch" => Action::Delete,
        "ChangeMessageVisibility" | "ChangeMessageVisibilityBatch" => Action::ChangeVisibility,
        "ReceiveMessage" => Action::Receive,
        "PurgeQueue" => Action::Purge,
        "CreateQueue" => Action::CreateQueue,
        "GetQueueUrl" => Action::GetQueueUrl,
        "ListQueues" => Action::ListQueues,
        "GetQueueAttributes" => Action::GetAttributes,
        "SetQueueAttributes" => Action::SetAttributes,
        _ => return Err(RequestError::UnsupportedAction(target.to_owned())),
    };
    let url =
        parameters["QueueUrl"].as_str().or(parameters["QueueName"].as_str()).unwrap_or_default();
    let queue = url.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
    if !target.ends_with("Batch") {
        return Ok(Ok(Plan { calls: vec![Call { action, queue, parameters }], entry_ids: None }));
    }
    let entries =
        if let Value::Array(entries) = parameters["Entries"].take() { entries } else { Vec::new() };
    let ids: Vec<_> = entries.iter().map(|entry| entry["Id"].clone()).collect();
    Ok(match ids.len() {
        0 => Err(Failure::new("EmptyBatchRequest", "a batch needs at least one entry")),
        count if count > MAX_BATCH_SIZE => {
            Err(Failure::new("TooManyEntriesInBatchRequest", "a batch has at most 10 entries"))
        }
        count if (1..count).any(|index| ids[..index].contains(&ids[index])) => {
            Err(Failure::new("BatchEntryIdsNotDistinct", "two entries have the same Id"))
        }
        _ => {
            let calls = entries.into_iter().map(|parameters| Call {
                action,
                queue: queue.clone(),
                parameters,
            });
            Ok(Plan { calls: calls.collect(), entry_ids: Some(ids) })
        }
    })
}

/// Returns the response to a request, given the `entry_ids` of its plan and the result of each call.
pub fn join_results(
    entry_ids: Option<Vec<Value>>,
    mut results: Vec<Result<Value, Failure>>,
) -> Response {
    let has_queue = !matches!(&results[0], Err(Failure { code: "QueueDoesNotExist", .. }));
    let Some(ids) = entry_ids.filter(|_| has_queue) else {
        return results
            .swap_remove(0)
            .map_or_else(Failure::into_response, |body| make_response(200, &body));
    };
    let (mut successful, mut failed) = (Vec::new(), Vec::new());
    for (id, result) in ids.into_iter().zip(results) {
        match result {
            Ok(mut body) => {
                body["Id"] = id;
                successful.push(body);
            }
            Err(Failure { status, code, message }) => {
                failed.push(json!({ "Id": id, "SenderFault": status == 400, "Code": code, "Message": message }));
            }
        }
    }
    make_response(200, &json!({ "Successful": successful, "Failed": failed }))
}
