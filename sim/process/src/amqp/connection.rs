//! What the broker keeps for a connection and for its channels.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use amq_protocol::protocol::AMQPClass;
use amq_protocol::types::AMQPValue;
use crashpoint_core::{CallId, IncarnationId, Time};

use super::protocol::{Command, Content, Segment};
use super::queue::{Consumer, Entry, Publication};

/// A message that awaits an acknowledgement.
#[derive(Clone)]
pub struct Delivery {
    pub entry: Entry,
    /// `None` for `basic.get`.
    pub consumer_id: Option<u64>,
    pub delivered_at: Time,
    /// It was acknowledged or rejected in a transaction that is still open.
    pub pending_outcome: Option<Outcome>,
}

#[derive(Clone, Copy)]
pub enum Outcome {
    Ack,
    Requeue,
    Discard,
}

/// A publish that has been routed.
#[derive(Clone)]
pub struct Routed {
    pub publication: Publication,
    pub queues: BTreeSet<String>,
    pub is_mandatory: bool,
}

#[derive(Clone, Default)]
pub enum Mode {
    #[default]
    Plain,
    Confirm {
        publish_count: u64,
    },
    Transaction(Vec<Routed>),
}

#[derive(Clone, Default)]
pub struct Channel {
    pub mode: Mode,
    /// The limit of each consumer that starts later. Zero is no limit.
    pub consumer_prefetch_count: u16,
    /// The limit of all its consumers together.
    pub global_prefetch_count: u16,
    pub delivery_count: u64,
    /// By delivery tag.
    pub deliveries: BTreeMap<u64, Delivery>,
    /// What an empty queue name stands for.
    pub last_declared_queue: String,
    /// The broker has sent `channel.close`, and ignores all methods up to the reply.
    pub is_closing: bool,
}

impl Channel {
    pub fn can_deliver(&self, consumer: &Consumer) -> bool {
        let consumer_ids = || self.deliveries.values().filter_map(|delivery| delivery.consumer_id);
        let is_below = |count: usize, limit: u16| limit == 0 || count < limit.into();
        is_below(consumer_ids().count(), self.global_prefetch_count)
            && is_below(
                consumer_ids().filter(|id| *id == consumer.id).count(),
                consumer.prefetch_count,
            )
    }
}

pub struct Heartbeat {
    pub interval: Duration,
    pub send_at: Time,
    /// The connection is closed unless a frame arrives before this time.
    pub deadline: Time,
    /// `deadline` has been extended once since the latest frame.
    pub is_overdue: bool,
}

pub struct Connection {
    pub incarnation: IncarnationId,
    pub channels: BTreeMap<u16, Channel>,
    pub heartbeat: Option<Heartbeat>,
    /// The client has the capability `consumer_cancel_notify`.
    pub accepts_cancel: bool,
    /// The call that waits for `output`.
    pub listener: Option<CallId>,
    /// The segments that no call has carried yet.
    pub output: Vec<Segment>,
    pub is_reachable: bool,
    /// The broker has sent `connection.close`, and ignores all methods.
    pub is_closing: bool,
    segment_count: u64,
}

impl Connection {
    pub fn new(incarnation: IncarnationId) -> Self {
        Self {
            incarnation,
            channels: BTreeMap::new(),
            heartbeat: None,
            accepts_cancel: false,
            listener: None,
            output: Vec::new(),
            is_reachable: true,
            is_closing: false,
            segment_count: 0,
        }
    }

    pub fn send_bytes(&mut self, bytes: Vec<u8>) -> &mut Segment {
        self.output.push(Segment {
            index: self.segment_count,
            bytes,
            text: None,
            is_delivery: false,
            is_error: false,
        });
        self.segment_count += 1;
        self.output.last_mut().expect("it was just added")
    }

    pub fn send_method(&mut self, channel: u16, method: AMQPClass) -> &mut Segment {
        self.send_bytes(Command::new(channel, method).encode())
    }

    pub fn send_content(
        &mut self,
        channel: u16,
        method: AMQPClass,
        content: Content,
    ) -> &mut Segment {
        self.send_bytes(Command { channel, method, content: Some(content) }.encode())
    }

    /// Sends `entry` with the method that `make_method` returns for its delivery tag, and returns that tag.
    pub fn send_delivery(
        &mut self,
        number: u16,
        entry: &Entry,
        is_quorum: bool,
        make_method: impl FnOnce(u64) -> AMQPClass,
    ) -> u64 {
        let channel = self.channels.get_mut(&number).expect("the channel is open");
        channel.delivery_count += 1;
        let (tag, mut content) = (channel.delivery_count, entry.publication.content.clone());
        let text = format!(
            "delivery {tag} from {}{}: {}",
            entry.queue,
            if entry.delivery_count > 0 { ", redelivered" } else { "" },
            content.describe()
        );
        if is_quorum && entry.delivery_count > 0 {
            let mut headers = content.properties.headers().clone().unwrap_or_default();
            headers.insert(
                "x-delivery-count".into(),
                AMQPValue::LongLongInt(entry.delivery_count as i64),
            );
            content.properties = content.properties.with_headers(headers);
        }
        let segment = self.send_content(number, make_method(tag), content);
        (segment.text, segment.is_delivery) = (Some(text), true);
        tag
    }
}
