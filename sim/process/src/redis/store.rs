//! The real server, as the engine sees it: a model whose requests are written to sockets.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use crashpoint_core::model::{
    Caller, MaskedDigest, Message, Model, ModelDescription, Response, ServiceEvent, Step,
};
use crashpoint_core::{CallId, ConnectionId, Digest, Time};
use redis_protocol::error::RedisProtocolError;
use serde_json::Value;

use super::command::{Command, Request, SUBSCRIPTION_COMMANDS, is_listed};
use super::frame::Frame;
use super::observer::{Changes, Observer};
use crate::payload::shorten_text;
use crate::socket::Socket;

pub struct Reply {
    /// The pushes that precede it on its connection, and then the reply itself.
    pub bytes: Vec<u8>,
    frame: Frame,
    /// It can have statistics of the real machine, as that of `INFO` does.
    is_incidental: bool,
}

impl Message for Reply {
    fn digest(&self, digest: &mut Digest) {
        *digest = digest.mix_bytes(if self.is_incidental { &[] } else { &self.bytes });
    }

    fn mask(&self) -> Option<MaskedDigest> {
        Some(MaskedDigest::of([join_server_times(&self.frame.value).to_string()]))
    }

    fn describe(&self) -> String {
        match &self.frame.value {
            Value::String(text) if self.frame.is_error => format!("error: {text}"),
            Value::String(text) => shorten_text(text),
            Value::Null => "nil".to_owned(),
            value => shorten_text(&value.to_string().replace("\\\"", "\"")),
        }
    }

    fn is_error(&self) -> bool {
        self.frame.is_error
    }
}

/// Makes one timestamp of each reply to `TIME` in `value`. That has seconds and microseconds, and a mask would keep the latter.
fn join_server_times(value: &Value) -> Value {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    match value.as_array().map(Vec::as_slice) {
        Some([Value::String(seconds), Value::String(micros)])
            if seconds.len() == 10
                && micros.len() <= 6
                && is_number(seconds)
                && is_number(micros) =>
        {
            format!("{seconds}.{micros}").into()
        }
        Some(items) => items.iter().map(join_server_times).collect(),
        None => value.clone(),
    }
}

/// The harness's connection to the server, on behalf of one connection of a program.
pub struct Upstream {
    id: ConnectionId,
    pub socket: Socket,
    /// The commands that have had no reply, oldest first.
    calls: VecDeque<(CallId, Command)>,
    /// What the server has sent since its latest reply.
    pub pushes: Vec<u8>,
    is_resp3: bool,
    /// The number of its subscriptions, once it has sent a command for one.
    subscription_count: Option<i64>,
}

impl Upstream {
    /// Returns whether the server has closed it without replying to a command.
    pub fn is_abandoned(&self) -> bool {
        self.socket.is_closed && !self.calls.is_empty()
    }

    /// In RESP2, only its content tells a push from a reply.
    fn is_push(&mut self, frame: &Frame) -> bool {
        let (Some(count), Some(kind), false) =
            (self.subscription_count, frame.value[0].as_str(), self.is_resp3)
        else {
            return self.socket.input[0] == b'>';
        };
        let new_count = frame.value[2].as_i64().filter(|_| is_listed(SUBSCRIPTION_COMMANDS, kind));
        self.subscription_count = new_count.or(Some(count));
        new_count.is_some() || count > 0 && is_listed("message pmessage smessage", kind)
    }

    /// Moves each complete reply to `replies`, with the command that it belongs to.
    fn read_replies(
        &mut self,
        replies: &mut Vec<(CallId, Command, Reply)>,
    ) -> Result<(), RedisProtocolError> {
        while let Some(&first) = self.socket.input.first() {
            // The reply to `HELLO` is already in the new protocol.
            if self.calls.front().is_some_and(|(_, command)| command.name == "hello")
                && b"%*".contains(&first)
            {
                self.is_resp3 = first == b'%';
            }
            let Some((frame, size)) = Frame::parse(&self.socket.input, self.is_resp3)? else {
                break;
            };
            let is_push = self.is_push(&frame);
            self.pushes.append(&mut self.socket.take_input(size));
            if let Some((call, command)) = self.calls.pop_front_if(|_| !is_push) {
                if command.name == "reset" {
                    (self.is_resp3, self.subscription_count) = (false, None);
                }
                let reply = Reply {
                    bytes: std::mem::take(&mut self.pushes),
                    frame,
                    is_incidental: command.is_incidental(),
                };
                replies.push((call, command, reply));
            }
        }
        Ok(())
    }
}

/// Returns whether `frame`, the reply to `command`, has data for which that could have waited.
fn is_delivery(command: &Command, frame: &Frame) -> bool {
    let has_entries =
        |stream: &Value| stream[1].as_array().is_some_and(|entries| !entries.is_empty());
    match &frame.value {
        _ if !command.is_receive() || frame.is_error => false,
        Value::Array(streams) if command.name.starts_with("xread") => {
            streams.iter().any(has_entries)
        }
        value => !value.is_null(),
    }
}

#[derive(Default)]
pub struct Store {
    /// In the order in which they were last written to.
    upstreams: Vec<Upstream>,
    pub observer: Observer,
    /// A fault has crashed it, and its process has not been killed yet.
    pub has_crashed: bool,
    /// The replies that the engine has not taken yet.
    replies: Vec<(CallId, Command, Reply)>,
    /// What a result says about its persistence.
    pub assumption: String,
}

impl Store {
    pub fn add_connection(&mut self, id: ConnectionId, socket: Socket) {
        self.upstreams.push(Upstream {
            id,
            socket,
            calls: VecDeque::new(),
            pushes: Vec::new(),
            is_resp3: false,
            subscription_count: None,
        });
    }

    pub fn find_upstream(&mut self, id: ConnectionId) -> Option<&mut Upstream> {
        self.upstreams.iter_mut().find(|upstream| upstream.id == id)
    }

    pub fn has_oversized_reply(&self) -> bool {
        self.upstreams.iter().any(|upstream| upstream.socket.is_full())
    }

    /// Exchanges bytes with the server, and collects its replies. Returns whether any were transferred.
    pub fn transfer(&mut self) -> Result<bool, RedisProtocolError> {
        let mut has_progress = false;
        // The latest command comes first, since it has caused the replies of any others.
        for upstream in self.upstreams.iter_mut().rev() {
            if upstream.socket.transfer() {
                upstream.read_replies(&mut self.replies)?;
                has_progress = true;
            }
        }
        Ok(has_progress)
    }

    pub fn has_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    /// Forgets the connections of a server that has been killed.
    pub fn reset(&mut self) {
        self.upstreams.clear();
        self.observer.set_socket(None);
        self.has_crashed = false;
    }

    /// Puts the next reply into `step`, and attributes `changes` to it.
    pub fn fill_step(&mut self, step: &mut Step, changes: Changes) {
        step.has_effect = changes.has_new_result;
        step.has_durable_change = changes.has_new_result;
        if self.has_replies() {
            let (call, command, reply) = self.replies.remove(0);
            let is_delivery = is_delivery(&command, &reply.frame);
            // A message is no write, and a read can create its consumer.
            let has_written = is_listed("publish spublish", &command.name)
                || changes.has_write && !command.is_receive();
            step.has_effect |= has_written || is_delivery;
            step.has_durable_change |= has_written;
            step.responses.push(Response { is_delivery, ..Response::new(call, reply) });
        }
    }
}

/// The engine and the back end each have a handle. Neither borrows it while it calls the other.
#[derive(Clone, Default)]
pub struct StoreHandle(pub Rc<RefCell<Store>>);

impl Model for StoreHandle {
    fn handle(&mut self, step: &mut Step, caller: Caller, request: Box<dyn Message>) {
        let (upstreams, Request { command, .. }) =
            (&mut self.0.borrow_mut().upstreams, request.into_concrete());
        let Some(index) =
            upstreams.iter().position(|upstream| Some(upstream.id) == caller.connection)
        else {
            return step.closed_connections.extend(caller.connection);
        };
        let mut upstream = upstreams.remove(index);
        upstream.socket.send(&command.bytes);
        if command.has_reply() {
            upstream.calls.push_back((caller.call, command));
        } else {
            upstream.subscription_count.get_or_insert(0);
            step.responses.push(Response::new(
                caller.call,
                Reply { bytes: Vec::new(), frame: Frame::default(), is_incidental: true },
            ));
        }
        upstreams.push(upstream);
    }

    fn notify(&mut self, _: &mut Step, event: ServiceEvent<'_>) {
        if let ServiceEvent::ConnectionClosed(id) = event {
            self.0.borrow_mut().upstreams.retain(|upstream| upstream.id != id);
        }
    }

    fn crash(&mut self, _: &mut Step) {
        let mut store = self.0.borrow_mut();
        store.has_crashed = true;
        store.replies.clear();
    }

    fn get_deadline(&self) -> Option<Time> {
        None
    }

    fn tick(&mut self, _: &mut Step) {}

    fn list_timeouts(&self, record: &mut dyn FnMut(Duration)) {
        self.0.borrow().observer.lifetimes.values().copied().for_each(record);
    }

    fn describe(&self) -> ModelDescription {
        let store = self.0.borrow();
        let observed = "invariants need no value that a blocked client takes at once".to_owned();
        let assumptions = [store.assumption.clone()]
            .into_iter()
            .chain((!store.observer.results.is_empty()).then_some(observed));
        ModelDescription { assumptions: assumptions.collect(), ..ModelDescription::default() }
    }
}
