//! Generates client scripts. Every name in a script starts with its seed.

use amq_protocol::protocol::basic::{self, AMQPMethod as Basic, AMQPProperties};
use amq_protocol::protocol::{AMQPClass, channel, confirm, exchange, queue, tx};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use crashpoint_core::Digest;

use super::client::Address;
use crate::amqp::arguments::make_text;
use crate::amqp::protocol::{Command, Content};

pub const QUEUE_COUNT: usize = 3;
/// Each has the queue that it consumes: the order of deliveries from two queues is unspecified.
pub const CHANNELS: [(Address, usize); 4] = [((0, 1), 0), ((0, 2), 1), ((1, 1), 0), ((1, 2), 2)];
const EXCHANGE_COUNT: usize = 3;
const STEP_COUNT: usize = 60;

struct Generator {
    seed: u64,
    draw_count: u64,
}

pub fn name_queue(seed: u64, index: usize) -> ShortString {
    format!("{seed}-q{index}").into()
}

pub fn make_table<'a>(entries: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    entries
        .into_iter()
        .map(|(key, value)| (key.into(), value))
        .collect::<std::collections::BTreeMap<_, _>>()
        .into()
}

impl Generator {
    fn draw_index(&mut self, count: usize) -> usize {
        self.draw_count += 1;
        (Digest::of(&(self.seed, self.draw_count)) >> 16) as usize % count
    }

    fn draw_flag(&mut self, odds: usize) -> bool {
        self.draw_index(odds) == 0
    }

    fn choose_item<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.draw_index(items.len())].clone()
    }

    fn choose_queue(&mut self) -> ShortString {
        name_queue(self.seed, self.draw_index(QUEUE_COUNT))
    }

    fn choose_exchange(&mut self) -> ShortString {
        let index = self.draw_index(EXCHANGE_COUNT);
        format!("{}-x{index}", self.seed).into()
    }

    fn choose_pattern(&mut self) -> ShortString {
        self.choose_item(&["a", "a.b", "*", "#", "a.*", "#.b", "a.#.b", ""]).into()
    }

    fn choose_headers(&mut self) -> Vec<(&'static str, AMQPValue)> {
        [("size", AMQPValue::LongInt(self.draw_index(2) as i32)), ("color", make_text("red"))]
            .into_iter()
            .filter(|_| self.draw_flag(2))
            .collect()
    }

    fn choose_binding_arguments(&mut self) -> FieldTable {
        let mode = self.choose_item(&["all", "any"]);
        make_table(self.choose_headers().into_iter().chain([("x-match", make_text(mode))]))
    }

    fn declare_exchange(&mut self, index: usize) -> AMQPClass {
        let alternate = self
            .draw_flag(4)
            .then(|| ("alternate-exchange", make_text(self.choose_exchange().as_str())));
        AMQPClass::Exchange(exchange::AMQPMethod::Declare(exchange::Declare {
            exchange: format!("{}-x{index}", self.seed).into(),
            kind: self.choose_item(&["direct", "fanout", "topic", "topic", "headers"]).into(),
            auto_delete: self.draw_flag(5),
            internal: self.draw_flag(12),
            arguments: make_table(alternate),
            ..Default::default()
        }))
    }

    /// Only the last queue receives dead letters, since their order among other messages is unspecified.
    fn declare_queue(&mut self, index: usize) -> AMQPClass {
        let overflow = self.choose_item(&["drop-head", "reject-publish", "reject-publish-dlx"]);
        let optional = [
            (3, vec![("x-max-length", AMQPValue::LongInt(2)), ("x-overflow", make_text(overflow))]),
            (10, vec![("x-message-ttl", AMQPValue::LongInt(0))]),
            (5, vec![("x-max-priority", AMQPValue::LongInt(2))]),
            (6, vec![("x-single-active-consumer", AMQPValue::Boolean(true))]),
            (
                2,
                vec![
                    ("x-dead-letter-exchange", make_text("")),
                    (
                        "x-dead-letter-routing-key",
                        make_text(name_queue(self.seed, QUEUE_COUNT - 1).as_str()),
                    ),
                ],
            ),
        ];
        let arguments = make_table(
            optional
                .into_iter()
                .filter(|(odds, _)| self.draw_flag(*odds))
                .flat_map(|(_, entries)| entries),
        );
        let (durable, exclusive, auto_delete) =
            (self.draw_flag(4), self.draw_flag(12), self.draw_flag(8));
        AMQPClass::Queue(queue::AMQPMethod::Declare(queue::Declare {
            queue: name_queue(self.seed, index),
            durable,
            exclusive,
            auto_delete,
            arguments,
            ..Default::default()
        }))
    }

    fn bind_queue(&mut self) -> queue::Bind {
        queue::Bind {
            queue: self.choose_queue(),
            exchange: self.choose_exchange(),
            routing_key: self.choose_pattern(),
            nowait: false,
            arguments: self.choose_binding_arguments(),
        }
    }

    fn publish_message(&mut self, channel: u16) -> Command {
        let (exchange, routing_key) = match self.draw_flag(2) {
            true => ("".into(), self.choose_queue()),
            false => {
                (self.choose_exchange(), self.choose_item(&["a", "b", "a.b", "a.c.b", ""]).into())
            }
        };
        let mut properties = AMQPProperties::default()
            .with_priority(self.draw_index(4) as u8)
            .with_delivery_mode(self.choose_item(&[1, 2]));
        properties = properties.with_headers(make_table(self.choose_headers()));
        if self.draw_flag(6) {
            properties =
                properties.with_expiration(self.choose_item(&["600000", "600000", "never"]).into());
        }
        let method = AMQPClass::Basic(Basic::Publish(basic::Publish {
            exchange,
            routing_key,
            mandatory: self.draw_flag(2),
            immediate: false,
        }));
        Command {
            channel,
            method,
            content: Some(Content { properties, body: format!("m{}", self.draw_count).into() }),
        }
    }

    fn generate_step(&mut self, bindings: &[queue::Bind]) -> (usize, Command) {
        use queue::AMQPMethod as Queue;
        let ((index, channel), queue) = self.choose_item(&CHANNELS);
        let (delivery_tag, multiple) = self.choose_item(&[
            (0, true),
            (0, true),
            (0, true),
            (1, false),
            (1, false),
            (2, false),
            (2, true),
        ]);
        let (is_rare, requeue) = (self.draw_flag(6), self.draw_flag(2));
        let method = match self.draw_index(64) {
            0..26 => return (index, self.publish_message(channel)),
            26..31 => {
                let (queue, consumer_tag) =
                    (name_queue(self.seed, queue), format!("c{}", self.draw_count).into());
                AMQPClass::Basic(Basic::Consume(basic::Consume {
                    queue,
                    consumer_tag,
                    no_ack: is_rare,
                    exclusive: self.draw_flag(10),
                    ..Default::default()
                }))
            }
            31..37 => AMQPClass::Basic(Basic::Get(basic::Get {
                queue: self.choose_queue(),
                no_ack: is_rare,
            })),
            37..41 => AMQPClass::Basic(Basic::Ack(basic::Ack { delivery_tag, multiple })),
            41..45 => {
                AMQPClass::Basic(Basic::Nack(basic::Nack { delivery_tag, multiple, requeue }))
            }
            45..47 => AMQPClass::Basic(Basic::Reject(basic::Reject {
                delivery_tag: delivery_tag.max(1),
                requeue,
            })),
            47..51 => AMQPClass::Basic(Basic::Qos(basic::Qos {
                prefetch_count: self.choose_item(&[0, 1, 1, 2]),
                global: is_rare,
            })),
            51..53 => AMQPClass::Confirm(confirm::AMQPMethod::Select(Default::default())),
            53 => AMQPClass::Tx(tx::AMQPMethod::Select(Default::default())),
            54 | 55 if is_rare => AMQPClass::Tx(tx::AMQPMethod::Rollback(Default::default())),
            54 | 55 => AMQPClass::Tx(tx::AMQPMethod::Commit(Default::default())),
            56 => AMQPClass::Channel(channel::AMQPMethod::Close(Default::default())),
            57 | 58 => self.declare_queue(queue),
            59 => self.declare_exchange(queue),
            60 => {
                let queue::Bind { queue, exchange, routing_key, arguments, .. } =
                    self.choose_item(bindings);
                AMQPClass::Queue(Queue::Unbind(queue::Unbind {
                    queue,
                    exchange,
                    routing_key,
                    arguments,
                }))
            }
            61 => {
                let (destination, source, routing_key) =
                    (self.choose_exchange(), self.choose_exchange(), self.choose_pattern());
                AMQPClass::Exchange(exchange::AMQPMethod::Bind(exchange::Bind {
                    destination,
                    source,
                    routing_key,
                    ..Default::default()
                }))
            }
            62 if requeue => AMQPClass::Queue(Queue::Purge(queue::Purge {
                queue: self.choose_queue(),
                nowait: false,
            })),
            62 => AMQPClass::Basic(Basic::Recover(basic::Recover { requeue: true })),
            _ if is_rare => AMQPClass::Exchange(exchange::AMQPMethod::Delete(exchange::Delete {
                exchange: self.choose_exchange(),
                if_unused: requeue,
                nowait: false,
            })),
            _ => AMQPClass::Queue(Queue::Delete(queue::Delete {
                queue: self.choose_queue(),
                if_unused: requeue,
                if_empty: self.draw_flag(2),
                nowait: false,
            })),
        };
        (index, Command::new(channel, method))
    }
}

/// Returns commands, each with the index of its connection.
pub fn generate_script(seed: u64) -> Vec<(usize, Command)> {
    let mut generator = Generator { seed, draw_count: 0 };
    let mut methods: Vec<_> =
        (0..EXCHANGE_COUNT).map(|index| generator.declare_exchange(index)).collect();
    methods.extend((0..QUEUE_COUNT).map(|index| generator.declare_queue(index)));
    let bindings: Vec<_> = (0..6).map(|_| generator.bind_queue()).collect();
    methods.extend(
        bindings.iter().map(|binding| AMQPClass::Queue(queue::AMQPMethod::Bind(binding.clone()))),
    );
    let setup = methods.into_iter().map(|method| (0, Command::new(1, method)));
    setup.chain((0..STEP_COUNT).map(|_| generator.generate_step(&bindings))).collect()
}
