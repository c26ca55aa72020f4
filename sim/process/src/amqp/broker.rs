//! The service behind `type = "rabbitmq"`: it opens and closes connections and channels, and runs the timers.

use std::collections::BTreeSet;
use std::time::Duration;

use amq_protocol::frame::AMQPFrame;
use amq_protocol::protocol::{AMQPClass, AMQPHardError, channel, confirm, connection};
use amq_protocol::types::{AMQPValue, FieldTable, ShortString};
use crashpoint_core::model::{
    Caller, Message, Model, ModelDescription, Response, ServiceEvent, Step,
};
use crashpoint_core::{CallId, ConnectionId, Time};
use crashpoint_engine::ListedTimer;

use super::arguments::make_text;
use super::connection::{Channel, Connection, Heartbeat};
use super::declarations::{execute_exchange_method, execute_queue_method, refuse_method};
use super::exception::{Exception, Result};
use super::host::{Host, record_entry};
use super::messaging::{execute_basic_method, execute_tx_method, select_confirms};
use super::protocol::{Command, MAX_FRAME_SIZE, Reply, Request, Segment, encode_frame};
use super::queue::ChannelKey;
use crate::broker_model::{BrokerModel, make_session, make_timer};

const HEARTBEAT_SECONDS: u16 = 60;
const CONSUMER_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// A jump of the clock passes the client's heartbeat timer too, so its frame gets this long to arrive.
const HEARTBEAT_GRACE: Duration = Duration::from_millis(20);
const CAPABILITIES: [&str; 6] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "authentication_failure_close",
    "per_consumer_qos",
];

enum Timer {
    SendHeartbeat(ConnectionId),
    MissHeartbeats(ConnectionId),
    TimeOutConsumer(ChannelKey),
    ExpireMessage,
    ExpireQueue(String),
}

#[derive(Default)]
pub struct Broker {
    pub(super) host: Host,
    /// The name of the one virtual host, as the first client gave it.
    host_name: Option<ShortString>,
    used_timeouts: BTreeSet<Duration>,
}

impl Clone for Broker {
    /// A copy has no connections.
    fn clone(&self) -> Self {
        Self {
            host: self.host.copy_contents(),
            host_name: self.host_name.clone(),
            used_timeouts: BTreeSet::new(),
        }
    }
}

fn make_start() -> AMQPClass {
    let (mut capabilities, mut server_properties) = (FieldTable::default(), FieldTable::default());
    CAPABILITIES
        .iter()
        .for_each(|name| _ = capabilities.insert((*name).into(), AMQPValue::Boolean(true)));
    server_properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    server_properties
        .insert("product".into(), make_text("RabbitMQ"))
        .insert("version".into(), make_text("3.10.8"));
    let start = connection::Start {
        version_major: 0,
        version_minor: 9,
        server_properties,
        mechanisms: "PLAIN AMQPLAIN".into(),
        locales: "en_US".into(),
    };
    AMQPClass::Connection(connection::AMQPMethod::Start(start))
}

fn make_response(step: &mut Step, call: CallId, segments: Vec<Segment>) {
    let is_delivery = segments.iter().any(|segment| segment.is_delivery);
    step.has_effect |= is_delivery;
    step.responses.push(Response { is_delivery, ..Response::new(call, Reply(segments)) });
}

impl Broker {
    fn execute_connection_method(
        &mut self,
        step: &mut Step,
        id: ConnectionId,
        method: &connection::AMQPMethod,
    ) -> Result<Option<AMQPClass>> {
        use connection::AMQPMethod as Method;
        let reply = match method {
            Method::StartOk(connection::StartOk { client_properties, .. }) => {
                let capabilities = client_properties
                    .inner()
                    .get("capabilities")
                    .and_then(AMQPValue::as_field_table);
                self.host.get_connection(id).accepts_cancel = capabilities
                    .and_then(|table| table.inner().get("consumer_cancel_notify")?.as_bool())
                    == Some(true);
                Some(Method::Tune(connection::Tune {
                    channel_max: 2_047,
                    frame_max: MAX_FRAME_SIZE,
                    heartbeat: HEARTBEAT_SECONDS,
                }))
            }
            Method::TuneOk(tune) => {
                let interval = Some(Duration::from_secs(tune.heartbeat.into()))
                    .filter(|interval| !interval.is_zero());
                self.used_timeouts.extend(interval.map(|interval| 2 * interval));
                self.host.get_connection(id).heartbeat = interval.map(|interval| Heartbeat {
                    interval,
                    send_at: step.now + interval / 2,
                    deadline: step.now + 2 * interval,
                    is_overdue: false,
                });
                None
            }
            Method::Open(connection::Open { virtual_host }) if virtual_host.is_empty() => {
                return Err(Exception::not_allowed(
                    "the vhost is empty: end the URL with the port, or with /%2f",
                ));
            }
            Method::Open(connection::Open { virtual_host }) => {
                if self.host_name.get_or_insert(virtual_host.clone()) != virtual_host {
                    return Err(Exception::Unsupported(format!(
                        "a second virtual host, `{virtual_host}`"
                    )));
                }
                Some(Method::OpenOk(Default::default()))
            }
            Method::Close(_) => {
                self.host.release_connection(step, id);
                Some(Method::CloseOk(Default::default()))
            }
            Method::CloseOk(_) => None,
            other => return Err(refuse_method(&AMQPClass::Connection(other.clone()))),
        };
        Ok(reply.map(AMQPClass::Connection))
    }

    /// Returns the reply, unless there is none or it has been sent.
    fn execute(
        &mut self,
        step: &mut Step,
        key @ (id, number): ChannelKey,
        Command { method, content, .. }: Command,
    ) -> Result<Option<AMQPClass>> {
        use channel::AMQPMethod as Method;
        let host = &mut self.host;
        let connection = host.get_connection(id);
        let make_reply = |method| Ok(Some(AMQPClass::Channel(method)));
        match (&method, connection.channels.get(&number).map(|channel| channel.is_closing)) {
            (AMQPClass::Connection(method), _) => self.execute_connection_method(step, id, method),
            _ if connection.is_closing => Ok(None),
            (AMQPClass::Channel(Method::Open(_)), None) => {
                connection.channels.insert(number, Channel::default());
                make_reply(Method::OpenOk(Default::default()))
            }
            (AMQPClass::Channel(Method::CloseOk(_)), _) => {
                host.close_channel(step, key);
                Ok(None)
            }
            (AMQPClass::Channel(Method::Close(_)), Some(is_closing)) => {
                if !is_closing {
                    host.close_channel(step, key);
                }
                make_reply(Method::CloseOk(Default::default()))
            }
            (_, Some(true)) => Ok(None),
            (AMQPClass::Channel(Method::Open(_)), _) | (_, None) => Err(Exception::Connection(
                AMQPHardError::CHANNELERROR,
                format!("CHANNEL_ERROR - channel {number} is not open, or is opened twice"),
            )),
            (AMQPClass::Channel(Method::Flow(channel::Flow { active: true })), _) => {
                make_reply(Method::FlowOk(channel::FlowOk { active: true }))
            }
            (AMQPClass::Channel(Method::Flow(_)), _) => {
                Err(Exception::not_implemented("active=false"))
            }
            (AMQPClass::Exchange(method), _) => execute_exchange_method(host, key, method),
            (AMQPClass::Queue(method), _) => execute_queue_method(host, step, key, method),
            (AMQPClass::Basic(method), _) => {
                execute_basic_method(host, step, key, method, content.unwrap_or_default())
            }
            (AMQPClass::Confirm(confirm::AMQPMethod::Select(method)), _) => {
                select_confirms(host, key, method)
            }
            (AMQPClass::Tx(method), _) => execute_tx_method(host, step, key, method),
            _ => Err(refuse_method(&method)),
        }
    }

    /// Closes the channel or the connection because of the method with the given ids. Returns the name of an unsupported feature.
    fn raise_exception(
        &mut self,
        step: &mut Step,
        key @ (id, number): ChannelKey,
        (class_id, method_id): (u16, u16),
        exception: Exception,
    ) -> Option<String> {
        let (number, method, text) = match exception {
            Exception::Unsupported(feature) => return Some(feature),
            Exception::Channel(error, text) => {
                self.host.close_channel(step, key);
                self.host
                    .get_connection(id)
                    .channels
                    .insert(number, Channel { is_closing: true, ..Channel::default() });
                let close = channel::Close {
                    reply_code: error.get_id(),
                    reply_text: ShortString::truncated(&text),
                    class_id,
                    method_id,
                };
                (
                    number,
                    AMQPClass::Channel(channel::AMQPMethod::Close(close)),
                    format!("closes the channel: {text}"),
                )
            }
            Exception::Connection(error, text) => {
                self.host.release_connection(step, id);
                self.host.get_connection(id).is_closing = true;
                let close = connection::Close {
                    reply_code: error.get_id(),
                    reply_text: ShortString::truncated(&text),
                    class_id,
                    method_id,
                };
                (
                    0,
                    AMQPClass::Connection(connection::AMQPMethod::Close(close)),
                    format!("closes the connection: {text}"),
                )
            }
        };
        let segment = self.host.get_connection(id).send_method(number, method);
        (segment.text, segment.is_error) = (Some(text), true);
        None
    }

    fn remove_connection(&mut self, step: &mut Step, id: ConnectionId) {
        if self.host.connections.contains_key(&id) {
            self.host.release_connection(step, id);
            self.host.connections.remove(&id);
            self.host.dispatch(step);
        }
    }

    fn collect_timers(&self) -> Vec<(ListedTimer, Timer)> {
        let mut timers = Vec::new();
        for (&id, connection) in &self.host.connections {
            if let Some(Heartbeat { send_at, deadline, is_overdue, .. }) = connection.heartbeat {
                // A client can need several rounds of its own timer to send one heartbeat.
                timers.push((make_session(send_at), Timer::SendHeartbeat(id)));
                timers.push((
                    if is_overdue {
                        make_timer(deadline, Duration::MAX)
                    } else {
                        make_session(deadline)
                    },
                    Timer::MissHeartbeats(id),
                ));
            }
            for (&number, channel) in &connection.channels {
                let oldest = channel.deliveries.values().next();
                timers.extend(oldest.map(|delivery| {
                    (
                        make_timer(delivery.delivered_at + CONSUMER_TIMEOUT, CONSUMER_TIMEOUT),
                        Timer::TimeOutConsumer((id, number)),
                    )
                }));
            }
        }
        for (name, queue) in &self.host.queues {
            timers.extend(
                queue
                    .get_head_expiry()
                    .map(|(deadline, ttl)| (make_timer(deadline, ttl), Timer::ExpireMessage)),
            );
            timers.extend(queue.get_expiry().map(|(deadline, duration)| {
                (make_timer(deadline, duration), Timer::ExpireQueue(name.clone()))
            }));
        }
        timers
    }

    fn fire_timer(&mut self, step: &mut Step, timer: Timer) {
        match timer {
            Timer::SendHeartbeat(id) => {
                let connection = self.host.get_connection(id);
                connection
                    .heartbeat
                    .iter_mut()
                    .for_each(|heartbeat| heartbeat.send_at = step.now + heartbeat.interval / 2);
                if connection.output.is_empty() {
                    connection.send_bytes(encode_frame(&AMQPFrame::Heartbeat));
                }
            }
            Timer::MissHeartbeats(id) => match &mut self.host.get_connection(id).heartbeat {
                Some(heartbeat) if !heartbeat.is_overdue => {
                    (heartbeat.is_overdue, heartbeat.deadline) = (true, step.now + HEARTBEAT_GRACE)
                }
                _ => {
                    step.record_note(|| {
                        "closes a connection that has missed its heartbeats".to_owned()
                    });
                    step.closed_connections.push(id);
                    self.remove_connection(step, id);
                }
            },
            Timer::TimeOutConsumer(key) => {
                let exception = Exception::precondition_failed(format_args!(
                    "delivery acknowledgement on channel {} timed out",
                    key.1
                ));
                self.raise_exception(step, key, (0, 0), exception);
            }
            Timer::ExpireMessage => {}
            Timer::ExpireQueue(name) => _ = self.host.delete_queue(step, &name),
        }
        self.host.dispatch(step);
    }
}

impl BrokerModel for Broker {
    fn advance(&mut self, step: &mut Step) -> bool {
        if let Some((listed, timer)) =
            self.collect_timers().into_iter().min_by_key(|(listed, _)| listed.deadline)
            && listed.deadline <= step.now
        {
            self.fire_timer(step, timer);
            return true;
        }
        let is_ready = |connection: &&mut Connection| {
            connection.listener.is_some()
                && connection.is_reachable
                && !connection.output.is_empty()
        };
        let Some(connection) = self.host.connections.values_mut().find(is_ready) else {
            return false;
        };
        make_response(
            step,
            connection.listener.take().expect("it is ready"),
            std::mem::take(&mut connection.output),
        );
        true
    }

    fn list_timers(&self, timers: &mut Vec<ListedTimer>) {
        timers.extend(self.collect_timers().into_iter().map(|(listed, _)| listed));
    }
}

impl Model for Broker {
    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>) {
        let id = caller.connection.expect("each call has a connection");
        let connection =
            self.host.connections.entry(id).or_insert_with(|| Connection::new(caller.incarnation));
        let earlier_count = connection.output.len();
        match request.into_concrete() {
            Request::Listen => return connection.listener = Some(caller.call),
            Request::Heartbeat => {}
            Request::Start => _ = connection.send_method(0, make_start()),
            Request::Command(command) => {
                let (key, ids) = (
                    (id, command.channel),
                    (command.method.get_amqp_class_id(), command.method.get_amqp_method_id()),
                );
                match self.execute(step, key, *command) {
                    Ok(reply) => reply.into_iter().for_each(|reply| {
                        _ = self.host.get_connection(id).send_method(key.1, reply)
                    }),
                    Err(exception) => {
                        let feature = self.raise_exception(step, key, ids, exception);
                        step.unsupported = feature.map(|feature| {
                            (caller.call, format!("the RabbitMQ model does not support {feature}"))
                        });
                    }
                }
            }
        }
        let connection = self.host.get_connection(id);
        connection.heartbeat.iter_mut().for_each(|heartbeat| {
            (heartbeat.deadline, heartbeat.is_overdue) = (step.now + 2 * heartbeat.interval, false)
        });
        let segments = connection.output.split_off(earlier_count);
        make_response(step, caller.call, segments);
        self.host.dispatch(step);
        let queues = self.host.queues.values();
        self.used_timeouts.extend(queues.filter_map(|queue| {
            queue.get_head_expiry().map(|(_, ttl)| ttl).or(queue.settings.message_ttl)
        }));
        let has_deliveries = self
            .host
            .connections
            .values()
            .flat_map(|connection| connection.channels.values())
            .any(|channel| !channel.deliveries.is_empty());
        self.used_timeouts.extend(has_deliveries.then_some(CONSUMER_TIMEOUT));
    }

    fn notify(&mut self, step: &mut Step, event: ServiceEvent<'_>) {
        match event {
            ServiceEvent::TraceStarted => {
                self.host
                    .queues
                    .values()
                    .flat_map(|queue| queue.ready.values())
                    .for_each(|entry| record_entry(step, entry, true));
                (step.has_effect, step.has_durable_change) = (false, false);
            }
            ServiceEvent::ConnectionClosed(id) => self.remove_connection(step, id),
            ServiceEvent::ReachabilityChanged { incarnation, is_reachable } => {
                let connections = self
                    .host
                    .connections
                    .values_mut()
                    .filter(|connection| connection.incarnation == incarnation);
                connections.for_each(|connection| connection.is_reachable = is_reachable);
            }
            _ => {}
        }
    }

    fn cancel(&mut self, _: &mut Step, call: CallId) -> bool {
        self.host
            .connections
            .values_mut()
            .any(|connection| connection.listener.take_if(|listener| *listener == call).is_some())
    }

    fn crash(&mut self, step: &mut Step) {
        self.host.crash(step);
    }

    fn get_deadline(&self) -> Option<Time> {
        None
    }

    fn tick(&mut self, _: &mut Step) {}

    fn list_timeouts(&self, record: &mut dyn FnMut(Duration)) {
        self.used_timeouts.iter().copied().filter(|timeout| !timeout.is_zero()).for_each(record);
    }

    fn describe(&self) -> ModelDescription {
        ModelDescription {
            assumptions: vec!["has no policies, and never blocks a publisher".to_owned()],
            ..ModelDescription::default()
        }
    }
}
