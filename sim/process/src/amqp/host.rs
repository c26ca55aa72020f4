//! The virtual host: it moves messages between queues and channels, and knows what a crash loses.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, basic};
use crashpoint_core::model::Step;
use crashpoint_core::{ConnectionId, Time, cells};
use smol_str::SmolStr;

use super::arguments::Overflow;
use super::connection::{Channel, Connection, Delivery, Outcome};
use super::dead_letter::{REJECTED, is_cycle, record_death};
use super::queue::{ChannelKey, Consumer, Entry, Publication, Queue};
use super::routing::{Destination, Router};
use crate::broker_model::History;
use crate::payload::decode_text;

/// A publish or an acknowledgement that nothing confirms reaches the disk this much later.
pub const FLUSH_DELAY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Host {
    pub router: Router,
    pub queues: BTreeMap<String, Queue>,
    pub connections: BTreeMap<ConnectionId, Connection>,
    /// The bodies of each [`History`], by the name of the queue.
    pub histories: BTreeMap<String, [Vec<SmolStr>; 3]>,
    /// The acknowledged messages, each with the time before which a crash restores it.
    unflushed_acks: VecDeque<(Time, Entry)>,
    id_count: u64,
}

/// Records that `entry` enters its queue or, if not `is_added`, leaves it.
pub fn record_entry(step: &mut Step, entry: &Entry, is_added: bool) {
    (step.has_effect, step.has_durable_change) = (true, true);
    step.record_edit(format_args!("queue {}", entry.queue), &["id", "body"], || {
        let row = cells!(entry.sequence, entry.publication.content.describe());
        if is_added { [None, row] } else { [row, None] }
    });
}

impl Host {
    /// Returns a copy without connections, whose messages are all on disk.
    pub fn copy_contents(&self) -> Self {
        let mut queues = self.queues.clone();
        queues
            .values_mut()
            .flat_map(|queue| queue.ready.values_mut())
            .for_each(|entry| entry.durable_at = Time::default());
        Self {
            router: self.router.clone(),
            queues,
            histories: self.histories.clone(),
            id_count: self.id_count,
            ..Self::default()
        }
    }

    pub fn make_id(&mut self) -> u64 {
        self.id_count += 1;
        self.id_count
    }

    pub fn get_connection(&mut self, id: ConnectionId) -> &mut Connection {
        self.connections.get_mut(&id).expect("the connection is open")
    }

    pub fn get_channel(&mut self, (connection, number): ChannelKey) -> &mut Channel {
        self.get_connection(connection).channels.get_mut(&number).expect("the channel is open")
    }

    fn find_queue_of(&mut self, entry: &Entry) -> Option<&mut Queue> {
        self.queues.get_mut(&entry.queue).filter(|queue| queue.id == entry.queue_id)
    }

    fn record_history(&mut self, entry: &Entry, history: History) {
        self.histories.entry(entry.queue.clone()).or_default()[history as usize]
            .push(decode_text(&entry.publication.content.body).into());
    }

    /// Returns the queues that exist, among those that `publication` is routed to.
    pub fn route(&self, Publication { exchange, key, content }: &Publication) -> BTreeSet<String> {
        let mut names = self.router.route(exchange, key, content.properties.headers().as_ref());
        names.retain(|name| self.queues.contains_key(name));
        names
    }

    /// Returns `false` if the queue `name` is full and rejects `publication`.
    pub fn enqueue(
        &mut self,
        step: &mut Step,
        name: &str,
        publication: &Publication,
        durable_at: Time,
    ) -> bool {
        let sequence = self.make_id();
        let Some(queue) = self.queues.get_mut(name) else { return true };
        let ttl = publication.get_ttl().into_iter().chain(queue.settings.message_ttl).min();
        let expiry = ttl.map(|ttl| (step.now + ttl, ttl));
        let entry = Entry {
            publication: publication.clone(),
            queue: name.to_owned(),
            queue_id: queue.id,
            sequence,
            expiry,
            durable_at,
            delivery_count: 0,
        };
        match queue.settings.overflow.filter(|_| queue.exceeds_max_length(1)) {
            Some(Overflow::Reject) => return false,
            Some(Overflow::RejectAndDeadLetter) => {
                self.dead_letter(step, entry, "maxlen");
                return false;
            }
            _ => queue.insert(entry.clone()),
        }
        record_entry(step, &entry, true);
        self.record_history(&entry, History::Sent);
        true
    }

    /// Republishes `entry` to the dead-letter exchange of its queue, if that has one.
    fn dead_letter(&mut self, step: &mut Step, entry: Entry, reason: &str) {
        let Some(settings) = self.find_queue_of(&entry).map(|queue| queue.settings.clone()) else {
            return;
        };
        let (mut publication, mut targets) = (entry.publication, BTreeSet::new());
        if let Some(exchange) = settings.dead_letter_exchange {
            record_death(&mut publication, &entry.queue, reason, step.now);
            publication = Publication {
                exchange,
                key: settings.dead_letter_key.unwrap_or(publication.key),
                content: publication.content,
            };
            targets = self.route(&publication);
            targets.retain(|name| !is_cycle(&publication, name));
        }
        let verb = if targets.is_empty() { "drops" } else { "dead-letters" };
        step.record_note(|| {
            format!("{verb} {} from {} ({reason})", publication.content.describe(), entry.queue)
        });
        targets
            .iter()
            .for_each(|name| _ = self.enqueue(step, name, &publication, step.now + FLUSH_DELAY));
    }

    fn discard(&mut self, step: &mut Step, entry: Entry, reason: &str) {
        record_entry(step, &entry, false);
        self.dead_letter(step, entry, reason);
    }

    /// Ends a delivery. A crash before `durable_at` undoes an acknowledgement.
    pub fn settle(&mut self, step: &mut Step, entry: Entry, outcome: Outcome, durable_at: Time) {
        step.has_effect = true;
        let Some(queue) = self.find_queue_of(&entry) else { return };
        match outcome {
            Outcome::Ack => {
                record_entry(step, &entry, false);
                self.record_history(&entry, History::Acknowledged);
                while self.unflushed_acks.pop_front_if(|(time, _)| *time <= step.now).is_some() {}
                self.unflushed_acks.push_back((durable_at, entry));
            }
            Outcome::Requeue
                if queue.settings.is_quorum
                    && queue
                        .settings
                        .delivery_limit
                        .is_some_and(|limit| entry.delivery_count > limit) =>
            {
                self.discard(step, entry, "delivery_limit")
            }
            Outcome::Requeue => queue.insert(entry),
            Outcome::Discard => self.discard(step, entry, REJECTED),
        }
    }

    /// Sends `entry` on `channel`, and waits for its acknowledgement unless `is_auto_ack`.
    pub fn deliver(
        &mut self,
        step: &mut Step,
        channel: ChannelKey,
        mut entry: Entry,
        (consumer_id, is_auto_ack): (Option<u64>, bool),
        make_method: impl FnOnce(u64, &Entry) -> AMQPClass,
    ) {
        let is_quorum = self.queues[&entry.queue].settings.is_quorum;
        let tag =
            self.get_connection(channel.0)
                .send_delivery(channel.1, &entry, is_quorum, |tag| make_method(tag, &entry));
        entry.delivery_count += 1;
        if is_auto_ack {
            self.settle(step, entry, Outcome::Ack, step.now + FLUSH_DELAY);
        } else {
            self.get_channel(channel).deliveries.insert(
                tag,
                Delivery { entry, consumer_id, delivered_at: step.now, pending_outcome: None },
            );
        }
    }

    /// Delivers or drops the message at the head of the queue `name`. Returns whether it did either.
    fn dispatch_head(&mut self, step: &mut Step, name: &str) -> bool {
        let Some(queue) = self.queues.get_mut(name) else { return false };
        let Some(head) = queue.ready.values().next() else { return false };
        let expires_at = head.expiry.map(|(time, _)| time);
        let is_expired = expires_at.is_some_and(|time| time <= step.now);
        let is_overflow = queue.exceeds_max_length(0)
            && queue.settings.overflow.is_none_or(|overflow| overflow == Overflow::DropHead);
        // A new message goes to a consumer that is waiting even if its TTL or the queue's length limit is zero.
        let is_new = head.delivery_count == 0 && expires_at.is_none_or(|time| time >= step.now);
        let has_capacity = |consumer: &Consumer| {
            self.connections[&consumer.channel.0].channels[&consumer.channel.1]
                .can_deliver(consumer)
        };
        let candidate_count =
            if queue.settings.has_single_active_consumer { 1 } else { usize::MAX };
        let index = queue
            .consumers
            .iter()
            .take(candidate_count)
            .position(has_capacity)
            .filter(|_| is_new || !is_expired && !is_overflow);
        let Some(entry) =
            (index.is_some() || is_expired || is_overflow).then(|| queue.pop_head()).flatten()
        else {
            return false;
        };
        let Some(index) = index else {
            self.discard(step, entry, if is_overflow { "maxlen" } else { "expired" });
            return true;
        };
        let consumer = queue.consumers[index].clone();
        if !queue.settings.has_single_active_consumer {
            queue.consumers.remove(index);
            queue.consumers.push_back(consumer.clone());
        }
        self.deliver(
            step,
            consumer.channel,
            entry,
            (Some(consumer.id), consumer.is_auto_ack),
            |delivery_tag, Entry { publication, delivery_count, .. }| {
                let (exchange, routing_key) =
                    (publication.exchange.as_str().into(), publication.key.as_str().into());
                AMQPClass::Basic(basic::AMQPMethod::Deliver(basic::Deliver {
                    consumer_tag: consumer.tag.into(),
                    delivery_tag,
                    redelivered: *delivery_count > 0,
                    exchange,
                    routing_key,
                }))
            },
        );
        true
    }

    /// Delivers, expires and drops messages for as long as any queue has one to.
    pub fn dispatch(&mut self, step: &mut Step) {
        let names: Vec<_> = self.queues.keys().cloned().collect();
        while names.iter().any(|name| self.dispatch_head(step, name)) {}
    }

    /// Removes the messages that are ready, and returns their number.
    pub fn purge_queue(&mut self, step: &mut Step, name: &str) -> u32 {
        let ready = self
            .queues
            .get_mut(name)
            .map(|queue| std::mem::take(&mut queue.ready))
            .unwrap_or_default();
        ready.values().for_each(|entry| record_entry(step, entry, false));
        ready.len() as u32
    }

    /// Returns the number of messages that were ready.
    pub fn delete_queue(&mut self, step: &mut Step, name: &str) -> u32 {
        let message_count = self.purge_queue(step, name);
        self.router
            .remove_bindings(&|binding| binding.destination == Destination::Queue(name.to_owned()));
        for Consumer { channel, tag, .. } in
            self.queues.remove(name).into_iter().flat_map(|queue| queue.consumers)
        {
            let connection = self.get_connection(channel.0);
            if connection.accepts_cancel {
                connection.send_method(
                    channel.1,
                    AMQPClass::Basic(basic::AMQPMethod::Cancel(basic::Cancel {
                        consumer_tag: tag.into(),
                        nowait: true,
                    })),
                );
            }
        }
        message_count
    }

    /// Removes the selected consumers, and each auto-delete queue that loses its last one.
    pub fn cancel_consumers(&mut self, step: &mut Step, is_selected: impl Fn(&Consumer) -> bool) {
        let mut unused = Vec::new();
        for (name, queue) in
            self.queues.iter_mut().filter(|(_, queue)| queue.consumers.iter().any(&is_selected))
        {
            queue.consumers.retain(|consumer| !is_selected(consumer));
            queue.used_at = step.now;
            unused
                .extend((queue.is_auto_delete && queue.consumers.is_empty()).then(|| name.clone()));
        }
        unused.iter().for_each(|name| _ = self.delete_queue(step, name));
    }

    /// Cancels its consumers, and requeues its deliveries.
    pub fn close_channel(&mut self, step: &mut Step, key: ChannelKey) {
        self.cancel_consumers(step, |consumer| consumer.channel == key);
        let channel = self.get_connection(key.0).channels.remove(&key.1).unwrap_or_default();
        for Delivery { entry, .. } in channel.deliveries.into_values() {
            step.record_note(|| {
                format!("requeues {} in {}", entry.publication.content.describe(), entry.queue)
            });
            self.settle(step, entry, Outcome::Requeue, step.now);
        }
    }

    /// Closes its channels, and deletes its exclusive queues.
    pub fn release_connection(&mut self, step: &mut Step, id: ConnectionId) {
        let numbers: Vec<_> = self.get_connection(id).channels.keys().copied().collect();
        numbers.into_iter().for_each(|number| self.close_channel(step, (id, number)));
        let owned: Vec<_> = self
            .queues
            .iter()
            .filter(|(_, queue)| queue.owner == Some(id))
            .map(|(name, _)| name.clone())
            .collect();
        owned.iter().for_each(|name| _ = self.delete_queue(step, name));
    }

    /// Keeps only what is on disk.
    pub fn crash(&mut self, step: &mut Step) {
        let channels = std::mem::take(&mut self.connections)
            .into_values()
            .flat_map(|connection| connection.channels.into_values());
        let mut entries: Vec<_> = channels
            .flat_map(|channel| channel.deliveries.into_values().map(|delivery| delivery.entry))
            .collect();
        for queue in self.queues.values_mut() {
            entries.extend(std::mem::take(&mut queue.ready).into_values());
            queue.consumers.clear();
            queue.used_at = step.now;
        }
        let now = step.now;
        for (durable_at, entry) in std::mem::take(&mut self.unflushed_acks) {
            if durable_at > now
                && self.find_queue_of(&entry).is_some_and(|queue| queue.is_on_disk(&entry, now))
            {
                step.record_note(|| {
                    format!("loses the acknowledgement of {}", entry.publication.content.describe())
                });
                record_entry(step, &entry, true);
                entries.push(entry);
            }
        }
        for entry in entries {
            match self.find_queue_of(&entry) {
                Some(queue) if queue.is_on_disk(&entry, now) => queue.insert(entry),
                Some(_) => {
                    step.record_note(|| {
                        format!(
                            "loses {} from {}, as it was not on disk",
                            entry.publication.content.describe(),
                            entry.queue
                        )
                    });
                    record_entry(step, &entry, false);
                    self.record_history(&entry, History::Lost);
                }
                None => {}
            }
        }
        self.queues.retain(|_, queue| queue.survives_crash());
        let Router { exchanges, bindings } = &mut self.router;
        exchanges.retain(|_, exchange| exchange.is_durable);
        bindings.retain(|binding| {
            exchanges.contains_key(&binding.source)
                && match &binding.destination {
                    Destination::Queue(name) => self.queues.contains_key(name),
                    Destination::Exchange(name) => exchanges.contains_key(name),
                }
        });
    }
}
