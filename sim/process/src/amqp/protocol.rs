//! The frames of AMQP 0-9-1, as the requests and replies of the engine's calls.

use std::collections::BTreeMap;
use std::hash::Hash;

use amq_protocol::frame::{
    AMQPContentHeader, AMQPFrame, FRAME_OVERHEAD, ProtocolVersion, WriteContext, frame_len,
    gen_frame, parse_frame,
};
use amq_protocol::protocol::basic::{self, AMQPMethod as Basic, AMQPProperties};
use amq_protocol::protocol::{AMQPClass, queue, tx};
use crashpoint_core::model::Message;
use crashpoint_core::{Digest, Name, name};

use crate::payload::{decode_text, join_items, name_key, shorten_text};

/// The smallest `frame_max` that a client may choose.
const MIN_FRAME_SIZE: usize = 4096;
pub const MAX_FRAME_SIZE: u32 = 131_072;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("bytes that are not AMQP 0-9-1. Use an `amqp://` URL, without TLS")]
    InvalidFrame,
    #[error(
        "a content frame that does not follow its `basic.publish`. Use each channel from one thread at a time"
    )]
    UnexpectedContent,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    pub properties: AMQPProperties,
    pub body: Vec<u8>,
}

impl Content {
    pub fn describe(&self) -> String {
        shorten_text(&decode_text(&self.body))
    }
}

/// A method and, if it has any, its content.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub channel: u16,
    pub method: AMQPClass,
    pub content: Option<Content>,
}

pub fn encode_frame(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).expect("each field has a valid length").write
}

impl Command {
    pub fn new(channel: u16, method: AMQPClass) -> Self {
        Self { channel, method, content: None }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut frames = vec![AMQPFrame::Method(self.channel, self.method.clone())];
        if let Some(Content { properties, body }) = &self.content {
            let header = AMQPContentHeader {
                class_id: self.method.get_amqp_class_id(),
                body_size: body.len() as u64,
                properties: properties.clone(),
            };
            frames.push(AMQPFrame::Header(self.channel, header));
            frames.extend(
                body.chunks(MIN_FRAME_SIZE - FRAME_OVERHEAD)
                    .map(|chunk| AMQPFrame::Body(self.channel, chunk.to_vec())),
            );
        }
        frames.iter().flat_map(encode_frame).collect()
    }
}

#[derive(Debug)]
pub enum Request {
    /// The protocol header.
    Start,
    Heartbeat,
    Command(Box<Command>),
    /// It waits for what the broker sends of its own accord. The harness keeps one in flight.
    Listen,
}

impl Request {
    /// Returns the operation and the object of its point, and whether it is one even if it has no effect.
    pub fn get_point(&self) -> (Name, Option<Name>, bool) {
        let command = match self {
            Self::Command(command) => command,
            Self::Listen => return (name!("deliver"), None, false),
            _ => return (name!("request"), None, false),
        };
        let name_object = |name: &str| Some(name_key(name.as_bytes()));
        match &command.method {
            AMQPClass::Basic(Basic::Publish(basic::Publish { exchange, routing_key, .. })) => (
                name!("publish"),
                name_object(if exchange.is_empty() { routing_key } else { exchange }.as_str()),
                true,
            ),
            AMQPClass::Basic(Basic::Ack(_)) => (name!("ack"), None, true),
            AMQPClass::Basic(Basic::Nack(_)) => (name!("nack"), None, true),
            AMQPClass::Basic(Basic::Reject(_)) => (name!("reject"), None, true),
            AMQPClass::Tx(tx::AMQPMethod::Commit(_)) => (name!("commit"), None, true),
            AMQPClass::Basic(Basic::Get(get)) => {
                (name!("get"), name_object(get.queue.as_str()), false)
            }
            AMQPClass::Basic(Basic::Consume(consume)) => {
                (name!("consume"), name_object(consume.queue.as_str()), false)
            }
            AMQPClass::Queue(queue::AMQPMethod::Purge(purge)) => {
                (name!("purge"), name_object(purge.queue.as_str()), false)
            }
            AMQPClass::Queue(queue::AMQPMethod::Delete(delete)) => {
                (name!("delete"), name_object(delete.queue.as_str()), false)
            }
            _ => (name!("request"), None, false),
        }
    }
}

impl Message for Request {
    fn digest(&self, digest: &mut Digest) {
        match self {
            Self::Command(command) => command.encode().hash(digest),
            other => std::mem::discriminant(other).hash(digest),
        }
    }

    fn describe(&self) -> String {
        let command = match self {
            Self::Command(command) => command,
            Self::Start => return "connect".to_owned(),
            Self::Heartbeat => return "heartbeat".to_owned(),
            Self::Listen => return "wait for messages".to_owned(),
        };
        let describe_range = |tag: u64, is_multiple: bool| {
            format!("{}delivery {tag}", if is_multiple { "up to " } else { "" })
        };
        let describe_requeue =
            |requeue: bool| if requeue { "and requeue" } else { "without requeue" };
        match (&command.method, &command.content) {
            (
                AMQPClass::Basic(Basic::Publish(basic::Publish { exchange, routing_key, .. })),
                Some(content),
            ) => match exchange.as_str() {
                "" => format!("publish {} to queue {routing_key}", content.describe()),
                _ => format!("publish {} to {exchange} with key {routing_key}", content.describe()),
            },
            (AMQPClass::Basic(Basic::Ack(ack)), _) => {
                format!("ack {}", describe_range(ack.delivery_tag, ack.multiple))
            }
            (AMQPClass::Basic(Basic::Nack(nack)), _) => format!(
                "nack {} {}",
                describe_range(nack.delivery_tag, nack.multiple),
                describe_requeue(nack.requeue)
            ),
            (AMQPClass::Basic(Basic::Reject(reject)), _) => format!(
                "reject delivery {} {}",
                reject.delivery_tag,
                describe_requeue(reject.requeue)
            ),
            (method, _) => match self.get_point() {
                (operation, Some(object), _) => format!("{operation} {object}"),
                _ => name_method(method),
            },
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Command(command) => {
                command.content.as_ref().map_or(0, |content| content.body.len())
            }
            _ => 0,
        }
    }
}

/// Returns a name such as `queue.declare`.
pub fn name_method(method: &AMQPClass) -> String {
    format!("{method:?}").splitn(3, '(').take(2).collect::<Vec<_>>().join(".").to_lowercase()
}

/// A part of the bytes that the broker sends on a connection.
pub struct Segment {
    /// Its position among them. The calls that carry segments can finish in another order.
    pub index: u64,
    pub bytes: Vec<u8>,
    /// Its text in a report, if it has one.
    pub text: Option<String>,
    pub is_delivery: bool,
    pub is_error: bool,
}

pub struct Reply(pub Vec<Segment>);

impl Message for Reply {
    fn digest(&self, digest: &mut Digest) {
        self.0.iter().for_each(|segment| segment.bytes.hash(digest));
    }

    fn describe(&self) -> String {
        let text = join_items(self.0.iter().filter_map(|segment| segment.text.clone()));
        if text.is_empty() { "ok".to_owned() } else { text }
    }

    fn is_error(&self) -> bool {
        self.0.iter().any(|segment| segment.is_error)
    }
}

/// Assembles requests from frames. The content frames of different channels can be interleaved.
#[derive(Default)]
pub struct Decoder {
    /// The commands whose content is incomplete, each with the size of its body.
    partial: BTreeMap<u16, (Command, u64)>,
}

impl Decoder {
    /// Returns the size of the frame at the start of `input`, if it is complete.
    pub fn find_frame(input: &[u8]) -> Result<Option<usize>, DecodeError> {
        match frame_len(input) {
            Ok(size) if size > MAX_FRAME_SIZE.into() => Err(DecodeError::InvalidFrame),
            size => Ok(size.ok().map(|size| size as usize).filter(|size| *size <= input.len())),
        }
    }

    /// Returns the request that `frame` completes, if any.
    pub fn decode_frame(&mut self, frame: &[u8]) -> Result<Option<Request>, DecodeError> {
        let channel = match parse_frame(frame).map_err(|_| DecodeError::InvalidFrame)?.1 {
            AMQPFrame::ProtocolHeader(version) if version == ProtocolVersion::amqp_0_9_1() => {
                return Ok(Some(Request::Start));
            }
            AMQPFrame::ProtocolHeader(_) | AMQPFrame::InvalidHeartbeat(_) => {
                return Err(DecodeError::InvalidFrame);
            }
            AMQPFrame::Heartbeat => return Ok(Some(Request::Heartbeat)),
            AMQPFrame::Method(channel, _) if self.partial.contains_key(&channel) => {
                return Err(DecodeError::UnexpectedContent);
            }
            AMQPFrame::Method(
                channel,
                method @ AMQPClass::Basic(
                    Basic::Publish(_) | Basic::Deliver(_) | Basic::GetOk(_) | Basic::Return(_),
                ),
            ) => {
                self.partial.insert(channel, (Command::new(channel, method), 0));
                return Ok(None);
            }
            AMQPFrame::Method(channel, method) => {
                return Ok(Some(Request::Command(Box::new(Command::new(channel, method)))));
            }
            AMQPFrame::Header(channel, header) => {
                let Some((Command { content: content @ None, .. }, size)) =
                    self.partial.get_mut(&channel)
                else {
                    return Err(DecodeError::UnexpectedContent);
                };
                (*content, *size) = (
                    Some(Content { properties: header.properties, body: Vec::new() }),
                    header.body_size,
                );
                channel
            }
            AMQPFrame::Body(channel, bytes) => {
                let content = self
                    .partial
                    .get_mut(&channel)
                    .and_then(|(command, _)| command.content.as_mut());
                content.ok_or(DecodeError::UnexpectedContent)?.body.extend(bytes);
                channel
            }
        };
        let (command, size) = &self.partial[&channel];
        let is_complete =
            command.content.as_ref().is_some_and(|content| content.body.len() as u64 >= *size);
        Ok(is_complete
            .then(|| self.partial.remove(&channel))
            .flatten()
            .map(|(command, _)| Request::Command(Box::new(command))))
    }
}
