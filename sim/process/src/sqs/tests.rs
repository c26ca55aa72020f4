use std::time::Duration;

use crashpoint_core::model::{Caller, Model, ServiceEvent, Step};
use crashpoint_core::{CallId, IncarnationId, name};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::protocol::{Failure, Reply, join_results, split_request};
use super::service::Sqs;
use crate::broker_model::BrokerModel;
use crate::http::message::{Content, Request};

struct Client(Sqs, Step);

fn make_request(action: &str, parameters: &Value) -> Request {
    let headers = vec![("X-Amz-Target".to_owned(), format!("AmazonSQS.{action}").into_bytes())];
    let content = Content { headers, body: parameters.to_string().into_bytes() };
    Request { method: "post".to_owned(), target: "/".to_owned(), content, closes_connection: false }
}

impl Client {
    /// Creates the queue `name` with `attributes`.
    fn new(name: &str, attributes: Value) -> Self {
        let mut client =
            Self(Sqs::new(name!("sqs"), &[(name!("dead"), Default::default())]), Step::default());
        let created =
            client.call("CreateQueue", "", json!({ "QueueName": name, "Attributes": attributes }));
        assert_eq!(created["QueueUrl"], format!("http://sqs/000000000000/{name}"));
        client
    }

    fn wait(&mut self, seconds: u64) {
        self.1.now = self.1.now + Duration::from_secs(seconds);
        while self.0.advance(&mut self.1) {
            self.1.has_effect = false;
        }
    }

    fn call(&mut self, action: &str, queue: &str, mut parameters: Value) -> Value {
        if !queue.is_empty() {
            parameters["QueueUrl"] = format!("http://sqs/000000000000/{queue}").into();
        }
        let response = split_request(&make_request(action, &parameters)).unwrap().map_or_else(
            Failure::into_response,
            |plan| {
                let results = plan.calls.into_iter().map(|call| {
                    let caller = Caller {
                        call: CallId::default(),
                        connection: None,
                        incarnation: IncarnationId(0),
                        name: name!("app"),
                    };
                    self.0.handle(&mut self.1, caller, Box::new(call));
                    self.1.has_effect = false;
                    self.wait(0);
                    if self.1.responses.is_empty() {
                        self.wait(20);
                    }
                    self.1.responses.remove(0).message.into_concrete::<Reply>().result
                });
                join_results(plan.entry_ids, results.collect())
            },
        );
        serde_json::from_slice(&response.content.body).unwrap()
    }

    /// Returns the body and the receipt handle of each message.
    fn receive(&mut self, queue: &str, max_count: u32) -> (Vec<String>, Vec<Value>) {
        let response =
            self.call("ReceiveMessage", queue, json!({ "MaxNumberOfMessages": max_count }));
        let messages = response["Messages"].as_array().into_iter().flatten();
        messages
            .map(|message| {
                (
                    message["Body"].as_str().unwrap().to_owned(),
                    json!({ "ReceiptHandle": message["ReceiptHandle"] }),
                )
            })
            .unzip()
    }
}

#[test]
fn duplicate_keeps_the_message_id() {
    let mut client = Client::new("q", json!({}));
    let id = client.call("SendMessage", "q", json!({ "MessageBody": "1" }))["MessageId"].take();
    for _ in 0..2 {
        assert_eq!(client.call("ReceiveMessage", "q", json!({}))["Messages"][0]["MessageId"], id);
        client.0.notify(&mut client.1, ServiceEvent::DeliveryDuplicated(CallId::default()));
    }
}

fn get_error(response: &Value) -> &str {
    response["__type"].as_str().unwrap().rsplit('#').next().unwrap()
}

/// The checksums are those that Python's hashlib gives for the encoding in the developer guide.
#[test]
fn message_has_checksums_and_only_the_requested_attributes() {
    let mut client = Client::new("q", json!({}));
    let attributes = json!({ "b": { "DataType": "Binary", "BinaryValue": "AAE=" }, "a.x": { "DataType": "String", "StringValue": "é" } });
    let sent = client.call(
        "SendMessage",
        "q",
        json!({ "MessageBody": "hello", "MessageAttributes": attributes }),
    );
    assert_eq!(
        [&sent["MD5OfMessageBody"], &sent["MD5OfMessageAttributes"]],
        ["5d41402abc4b2a76b9719d911017c592", "d1c843e618f04899b2e1b2cfaa7c16fb"]
    );
    let parameters = json!({ "MessageAttributeNames": ["a.*"], "MessageSystemAttributeNames": ["ApproximateReceiveCount"] });
    let message = &client.call("ReceiveMessage", "q", parameters)["Messages"][0];
    assert_eq!(message["MessageAttributes"], json!({ "a.x": attributes["a.x"] }));
    assert_eq!(
        (&message["Attributes"], &message["MessageId"]),
        (&json!({ "ApproximateReceiveCount": "1" }), &sent["MessageId"])
    );
}

#[test]
fn fifo_queue_locks_a_group_and_deduplicates_for_five_minutes() {
    let mut client =
        Client::new("q.fifo", json!({ "FifoQueue": "true", "ContentBasedDeduplication": "true" }));
    let send = |client: &mut Client, body: &str| {
        client.call(
            "SendMessage",
            "q.fifo",
            json!({ "MessageBody": body, "MessageGroupId": body[..1] }),
        )
    };
    ["a1", "b1", "a2", "a1", "a3"].into_iter().for_each(|body| _ = send(&mut client, body));
    let (bodies, receipts) = client.receive("q.fifo", 2);
    assert_eq!([bodies, client.receive("q.fifo", 10).0], [vec!["a1", "a2"], vec!["b1"]]);
    client.call("DeleteMessage", "q.fifo", receipts[0].clone());
    client.wait(300);
    assert_eq!(
        get_error(&client.call("DeleteMessage", "q.fifo", receipts[1].clone())),
        "InvalidParameterValue"
    );
    send(&mut client, "a1");
    assert_eq!(client.receive("q.fifo", 10).0, ["b1", "a2", "a3", "a1"]);
    assert_eq!(
        get_error(&client.call("SendMessage", "q.fifo", json!({ "MessageBody": "x" }))),
        "InvalidParameterValue"
    );
}

#[test]
fn message_is_delayed_redriven_and_dropped_after_its_retention() {
    let policy =
        json!({ "deadLetterTargetArn": "arn:aws:sqs:us-east-1:0:dead", "maxReceiveCount": "2" })
            .to_string();
    let mut client = Client::new(
        "q",
        json!({ "RedrivePolicy": policy, "DelaySeconds": "5", "VisibilityTimeout": "5" }),
    );
    client.call("SendMessage", "q", json!({ "MessageBody": "x" }));
    let counts = [(); 4].map(|()| {
        let count = client.receive("q", 1).0.len();
        client.wait(5);
        count
    });
    assert_eq!((counts, client.receive("dead", 1).0), ([0, 1, 1, 0], vec!["x".to_owned()]));
    client.wait(4 * 86_400);
    assert!(client.receive("dead", 1).0.is_empty());
}

#[test]
fn extension_fails_once_the_message_is_visible_or_past_twelve_hours() {
    let mut client = Client::new("q", json!({}));
    client.call("SendMessage", "q", json!({ "MessageBody": "x" }));
    let mut parameters = client.receive("q", 1).1.remove(0);
    parameters["VisibilityTimeout"] = 43_200.into();
    client.wait(1);
    assert_eq!(
        get_error(&client.call("ChangeMessageVisibility", "q", parameters.clone())),
        "InvalidParameterValue"
    );
    client.wait(30);
    assert_eq!(
        get_error(&client.call("ChangeMessageVisibility", "q", parameters)),
        "MessageNotInflight"
    );
}

#[test]
fn only_a_short_poll_can_miss_a_message() {
    let count_misses = |wait_time: u32| {
        let is_empty = |seed: &u64| {
            let mut client = Client::new("q", json!({}));
            client.1.jitter_seed = Some(*seed);
            client.call("SendMessage", "q", json!({ "MessageBody": "x" }));
            client.call("ReceiveMessage", "q", json!({ "WaitTimeSeconds": wait_time })) == json!({})
        };
        (0..30).filter(is_empty).count()
    };
    assert!((1..30).contains(&count_misses(0)) && count_misses(1) == 0);
}

#[test]
fn batch_succeeds_with_failed_entries() {
    let mut client = Client::new("q", json!({}));
    let entries =
        json!({ "Entries": [{ "Id": "a", "MessageBody": "" }, { "Id": "b", "MessageBody": "x" }] });
    let response = client.call("SendMessageBatch", "q", entries.clone());
    assert_eq!([&response["Failed"][0]["Id"], &response["Successful"][0]["Id"]], ["a", "b"]);
    assert_eq!(
        get_error(&client.call(
            "SendMessageBatch",
            "q",
            json!({ "Entries": [{ "Id": "a" }, { "Id": "a" }] })
        )),
        "BatchEntryIdsNotDistinct"
    );
    assert_eq!(
        get_error(&client.call("DeleteMessageBatch", "missing", entries)),
        "QueueDoesNotExist"
    );
}

#[test]
fn unsupported_request_is_refused_by_name() {
    let describe_error = |request: &Request| split_request(request).err().unwrap().to_string();
    let mut request = make_request("StartMessageMoveTask", &json!({}));
    assert!(describe_error(&request).starts_with("a StartMessageMoveTask request"));
    request.content = Content { headers: Vec::new(), body: b"Action=SendMessage".to_vec() };
    assert!(describe_error(&request).contains("JSON protocol"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn arbitrary_parameters_get_a_response(
        action in "(Send|Delete)Message(Batch)?|ChangeMessageVisibility(Batch)?|ReceiveMessage|(Purge|Create)Queue|[GS]etQueueAttributes",
        parameters in prop::collection::vec((
            "MessageBody|ReceiptHandle|VisibilityTimeout|Entries|Attributes|MessageAttributes|MaxNumberOfMessages|AttributeNames",
            r#"null|-?[1-9][0-9]?|"[01]?-?[01]?"|\[(1|\{"Id":1\}|"All")\]|\{"DelaySeconds":(1|"1")\}"#,
        ), 0..4),
    ) {
        let parameters = parameters.iter().map(|(key, json)| (key.clone(), json.parse::<Value>().unwrap())).collect();
        let response = Client::new("q", json!({})).call(&action, "q", parameters);
        prop_assert!(response.is_object());
    }
}

#[test]
fn visibility_timeout_of_a_receive_is_listed() {
    let (mut client, mut timeouts) = (Client::new("q", json!({})), Vec::new());
    client.call("ReceiveMessage", "q", json!({ "VisibilityTimeout": 300 }));
    client.0.list_timeouts(&mut |timeout| timeouts.push(timeout.as_secs()));
    assert!(timeouts.contains(&300), "{timeouts:?}");
}
