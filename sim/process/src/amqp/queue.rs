//! A queue: its messages that are ready for delivery, and its consumers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crashpoint_core::{ConnectionId, Time};

use super::arguments::QueueSettings;
use super::protocol::Content;

const PERSISTENT_DELIVERY_MODE: u8 = 2;

/// A message, as it was published.
#[derive(Clone)]
pub struct Publication {
    pub exchange: String,
    pub key: String,
    pub content: Content,
}

impl Publication {
    /// Returns its `expiration`, unless it has none that is valid.
    pub fn get_ttl(&self) -> Option<Duration> {
        self.content
            .properties
            .expiration()
            .as_ref()?
            .as_str()
            .parse::<u32>()
            .ok()
            .map(|ttl| Duration::from_millis(ttl.into()))
    }
}

/// A message in one queue.
#[derive(Clone)]
pub struct Entry {
    pub publication: Publication,
    pub queue: String,
    /// It distinguishes the queue from a later one with the same name.
    pub queue_id: u64,
    pub sequence: u64,
    /// When it expires, and its time to live.
    pub expiry: Option<(Time, Duration)>,
    /// A crash before this time loses it.
    pub durable_at: Time,
    pub delivery_count: u64,
}

pub type ChannelKey = (ConnectionId, u16);

#[derive(Clone)]
pub struct Consumer {
    pub channel: ChannelKey,
    pub tag: String,
    /// It distinguishes the consumer from a later one with the same tag.
    pub id: u64,
    pub prefetch_count: u16,
    pub is_auto_ack: bool,
    pub is_exclusive: bool,
}

#[derive(Clone)]
pub struct Queue {
    pub id: u64,
    pub is_durable: bool,
    pub is_auto_delete: bool,
    /// The connection that declared it as exclusive.
    pub owner: Option<ConnectionId>,
    pub settings: QueueSettings,
    /// By priority, and then in the order of arrival.
    pub ready: BTreeMap<(Reverse<u64>, u64), Entry>,
    /// In the order in which they are offered a message.
    pub consumers: VecDeque<Consumer>,
    pub used_at: Time,
}

impl Queue {
    pub fn insert(&mut self, entry: Entry) {
        let priority = entry.publication.content.properties.priority().unwrap_or(0);
        self.ready.insert(
            (Reverse(self.settings.max_priority.unwrap_or(0).min(priority.into())), entry.sequence),
            entry,
        );
    }

    pub fn pop_head(&mut self) -> Option<Entry> {
        self.ready.pop_first().map(|(_, entry)| entry)
    }

    /// Only the message at the head can expire.
    pub fn get_head_expiry(&self) -> Option<(Time, Duration)> {
        self.ready.first_key_value()?.1.expiry
    }

    /// Returns when the queue itself expires, and its `x-expires`.
    pub fn get_expiry(&self) -> Option<(Time, Duration)> {
        self.settings
            .expires
            .filter(|_| self.consumers.is_empty())
            .map(|duration| (self.used_at + duration, duration))
    }

    /// Returns whether it has more than `x-max-length` messages after `added_count` more.
    pub fn exceeds_max_length(&self, added_count: u64) -> bool {
        self.settings.max_length.is_some_and(|max| self.ready.len() as u64 + added_count > max)
    }

    pub fn survives_crash(&self) -> bool {
        self.is_durable && self.owner.is_none()
    }

    pub fn is_on_disk(&self, entry: &Entry, now: Time) -> bool {
        let is_persistent =
            *entry.publication.content.properties.delivery_mode() == Some(PERSISTENT_DELIVERY_MODE);
        self.survives_crash()
            && (is_persistent || self.settings.is_quorum)
            && entry.durable_at <= now
    }
}
