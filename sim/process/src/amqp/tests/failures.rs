//! What the generated scripts do not cover: crashes, timers and refusals.

use std::time::Duration;

use amq_protocol::protocol::basic::{self, AMQPMethod as Basic, AMQPProperties};
use amq_protocol::protocol::{AMQPClass, confirm, queue};
use amq_protocol::types::AMQPValue;
use crashpoint_core::model::Model;
use proptest::prelude::*;

use super::client::{Address, Client, ModelServer, Server, is_close};
use super::script::{generate_script, make_table};
use crate::amqp::arguments::make_text;
use crate::amqp::host::FLUSH_DELAY;
use crate::amqp::protocol::{Command, Content, Decoder};
use crate::broker_model::History;

const CHANNEL: Address = (0, 1);
const SECOND: Duration = Duration::from_secs(1);

fn make_declare(name: &str, durable: bool, arguments: Vec<(&str, AMQPValue)>) -> AMQPClass {
    AMQPClass::Queue(queue::AMQPMethod::Declare(queue::Declare {
        queue: name.into(),
        durable,
        arguments: make_table(arguments),
        ..Default::default()
    }))
}

impl Client<ModelServer> {
    /// Declares the queue `jobs`.
    fn with_queue(is_durable: bool, arguments: Vec<(&str, AMQPValue)>) -> Self {
        let mut client = Self::new(ModelServer::default());
        client.connect(0, 0);
        client.call(CHANNEL, make_declare("jobs", is_durable, arguments));
        client
    }

    fn publish(&mut self, body: &str, properties: AMQPProperties) {
        let method = AMQPClass::Basic(Basic::Publish(basic::Publish {
            routing_key: "jobs".into(),
            ..Default::default()
        }));
        self.server.write(
            0,
            &Command {
                channel: 1,
                method,
                content: Some(Content { properties, body: body.into() }),
            }
            .encode(),
        );
    }

    fn get_body(&mut self, address: Address, queue: &str) -> Option<String> {
        self.call(
            address,
            AMQPClass::Basic(Basic::Get(basic::Get { queue: queue.into(), no_ack: false })),
        )
        .content
        .map(|content| content.describe())
    }

    fn crash_after(&mut self, delay: Duration) {
        self.server.advance_time(delay);
        self.server.broker.crash(&mut self.server.step);
        self.received.clear();
        self.connect(0, 0);
    }
}

fn make_persistent() -> AMQPProperties {
    AMQPProperties::default().with_delivery_mode(2)
}

#[test]
fn crash_keeps_only_persistent_messages_of_durable_queues_that_are_confirmed_or_flushed() {
    for case in 0..16 {
        let [is_durable, is_persistent, is_confirmed, is_flushed] =
            [1, 2, 4, 8].map(|bit| case & bit != 0);
        let mut client = Client::with_queue(is_durable, vec![]);
        if is_confirmed {
            client
                .call(CHANNEL, AMQPClass::Confirm(confirm::AMQPMethod::Select(Default::default())));
        }
        client.publish(
            "1",
            if is_persistent { make_persistent() } else { AMQPProperties::default() },
        );
        client.crash_after(if is_flushed { FLUSH_DELAY } else { Duration::ZERO });
        let is_kept = is_durable && is_persistent && (is_confirmed || is_flushed);
        assert_eq!(client.get_body(CHANNEL, "jobs").is_some(), is_kept, "case {case}");
        assert_eq!(
            client.server.broker.host.histories["jobs"][History::Lost as usize].is_empty(),
            is_kept
        );
    }
}

#[test]
fn crash_undoes_only_a_recent_ack() {
    for (delay, expected) in [(Duration::ZERO, Some("1")), (FLUSH_DELAY, None)] {
        let mut client = Client::with_queue(true, vec![]);
        client.publish("1", make_persistent());
        client.server.advance_time(SECOND);
        client.get_body(CHANNEL, "jobs");
        client.send(
            CHANNEL,
            AMQPClass::Basic(Basic::Ack(basic::Ack { delivery_tag: 1, multiple: false })),
        );
        client.crash_after(delay);
        assert_eq!(client.get_body(CHANNEL, "jobs").as_deref(), expected);
    }
}

#[test]
fn expired_message_is_dead_lettered_only_from_the_head() {
    let mut client = Client::with_queue(
        false,
        vec![
            ("x-dead-letter-exchange", make_text("")),
            ("x-dead-letter-routing-key", make_text("dead")),
        ],
    );
    client.call(CHANNEL, make_declare("dead", false, vec![]));
    for ttl in ["5000", "1000"] {
        client.publish(ttl, AMQPProperties::default().with_expiration(ttl.into()));
    }
    client.server.advance_time(4 * SECOND);
    assert_eq!(client.get_body(CHANNEL, "dead"), None);
    client.server.advance_time(SECOND);
    assert_eq!([(); 2].map(|()| client.get_body(CHANNEL, "dead").unwrap()), ["5000", "1000"]);
}

#[test]
fn crash_loses_a_message_that_was_just_dead_lettered() {
    for (delay, is_kept) in [(Duration::ZERO, false), (FLUSH_DELAY, true)] {
        let mut client = Client::with_queue(
            true,
            vec![
                ("x-dead-letter-exchange", make_text("")),
                ("x-dead-letter-routing-key", make_text("dead")),
            ],
        );
        client.call(CHANNEL, make_declare("dead", true, vec![]));
        client.publish("1", make_persistent().with_expiration("1000".into()));
        client.server.advance_time(SECOND);
        client.crash_after(delay);
        assert_eq!(client.get_body(CHANNEL, "dead").is_some(), is_kept);
    }
}

#[test]
fn consumer_timeout_closes_the_channel_and_requeues() {
    let mut client = Client::with_queue(false, vec![]);
    client.publish("1", make_persistent());
    client.get_body((0, 2), "jobs");
    client.server.advance_time(1_799 * SECOND);
    assert_eq!(client.get_body(CHANNEL, "jobs"), None);
    client.server.advance_time(SECOND);
    assert!(is_close(&client.take_reply((0, 2), |_| true).method));
    assert_eq!(client.get_body(CHANNEL, "jobs").unwrap(), "1");
}

#[test]
fn connection_that_misses_two_heartbeats_loses_its_deliveries() {
    let mut client = Client::with_queue(false, vec![]);
    client.publish("1", make_persistent());
    client.connect(1, 10);
    client.get_body((1, 1), "jobs");
    client.server.advance_time(19 * SECOND);
    assert!(client.receive(1), "the broker sends heartbeats");
    assert_eq!(client.get_body(CHANNEL, "jobs"), None);
    (0..2).for_each(|_| client.server.advance_time(SECOND));
    assert_eq!(client.server.step.closed_connections.len(), 1);
    assert_eq!(client.get_body(CHANNEL, "jobs").unwrap(), "1");
}

#[test]
fn quorum_queue_drops_a_message_past_its_delivery_limit() {
    let mut client = Client::with_queue(
        true,
        vec![("x-queue-type", make_text("quorum")), ("x-delivery-limit", AMQPValue::LongInt(2))],
    );
    client.publish("1", AMQPProperties::default());
    for delivery_tag in 1..=3 {
        assert!(client.get_body(CHANNEL, "jobs").is_some());
        client.send(
            CHANNEL,
            AMQPClass::Basic(Basic::Reject(basic::Reject { delivery_tag, requeue: true })),
        );
    }
    assert_eq!(client.get_body(CHANNEL, "jobs"), None);
}

#[test]
fn unsupported_feature_is_refused_by_name() {
    for (key, value, expected) in [
        ("x-max-length-bytes", AMQPValue::LongInt(9), "`x-max-length-bytes`"),
        ("x-queue-type", make_text("stream"), "`stream`"),
    ] {
        let mut client = Client::with_queue(false, vec![]);
        client.send(CHANNEL, make_declare("other", true, vec![(key, value)]));
        assert!(client.server.step.unsupported.unwrap().1.contains(expected));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// A script with one changed byte is refused or executed, and the frames before that byte are decoded.
    #[test]
    fn corrupted_script_causes_no_panic(seed in 0..50u64, index: prop::sample::Index, byte: u8) {
        let mut client = Client::with_queue(false, vec![]);
        let mut bytes: Vec<_> = generate_script(seed).iter().flat_map(|(_, command)| command.encode()).collect();
        let (corrupted, mut offset, mut decoder) = (index.index(bytes.len()), 0, Decoder::default());
        bytes[corrupted] = byte;
        while let Ok(Some(size)) = Decoder::find_frame(&bytes[offset..]) {
            let Ok(request) = decoder.decode_frame(&bytes[offset..offset + size]) else { break };
            request.into_iter().for_each(|request| client.server.send_request(0, request));
            offset += size;
        }
        prop_assert!(offset + 512 > corrupted);
    }
}
