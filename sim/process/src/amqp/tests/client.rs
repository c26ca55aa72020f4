//! A client of two connections, to the model or to a real server.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, channel, connection};
use amq_protocol::types::{AMQPValue, FieldTable};
use crashpoint_core::model::{Caller, Model, ServiceEvent, Step};
use crashpoint_core::{CallId, ConnectionId, IncarnationId, name};
use slotmap::KeyData;

use crate::amqp::broker::Broker;
use crate::amqp::protocol::{Command, Decoder, Reply, Request, Segment};
use crate::broker_model::BrokerModel;

pub trait Server {
    /// Replaces the connection `index`.
    fn connect(&mut self, index: usize);
    fn write(&mut self, index: usize, bytes: &[u8]);
    /// Returns nothing only if nothing more will arrive.
    fn read(&mut self, index: usize) -> Vec<u8>;
}

fn decode_requests(decoder: &mut Decoder, input: &mut Vec<u8>) -> Vec<Request> {
    let mut requests = Vec::new();
    while let Some(size) = Decoder::find_frame(input).unwrap() {
        requests.extend(decoder.decode_frame(input.drain(..size).as_slice()).unwrap());
    }
    requests
}

#[derive(Default)]
pub struct ModelServer {
    pub broker: Broker,
    pub step: Step,
    segments: [Vec<Segment>; 2],
}

impl ModelServer {
    fn get_id(index: usize) -> ConnectionId {
        KeyData::from_ffi(index as u64 + 1).into()
    }

    pub fn send_request(&mut self, index: usize, request: Request) {
        let caller = Caller {
            call: CallId::default(),
            connection: Some(Self::get_id(index)),
            incarnation: IncarnationId(0),
            name: name!("app"),
        };
        self.broker.handle(&mut self.step, caller, Box::new(request));
        self.collect_segments(index);
    }

    fn collect_segments(&mut self, index: usize) {
        self.segments[index].extend(
            self.step
                .responses
                .drain(..)
                .flat_map(|response| response.message.into_concrete::<Reply>().0),
        );
    }

    pub fn advance_time(&mut self, duration: Duration) {
        self.step.now = self.step.now + duration;
        while self.broker.advance(&mut self.step) {}
    }
}

impl Server for ModelServer {
    fn connect(&mut self, index: usize) {
        self.broker.notify(&mut self.step, ServiceEvent::ConnectionClosed(Self::get_id(index)));
        self.segments[index].clear();
    }

    fn write(&mut self, index: usize, bytes: &[u8]) {
        decode_requests(&mut Decoder::default(), &mut bytes.to_vec())
            .into_iter()
            .for_each(|request| self.send_request(index, request));
    }

    fn read(&mut self, index: usize) -> Vec<u8> {
        self.send_request(index, Request::Listen);
        self.advance_time(Duration::ZERO);
        self.collect_segments(index);
        self.broker.cancel(&mut self.step, CallId::default());
        self.segments[index].sort_by_key(|segment| segment.index);
        self.segments[index].drain(..).flat_map(|segment| segment.bytes).collect()
    }
}

pub struct LiveServer {
    pub port: u16,
    pub streams: [Option<TcpStream>; 2],
}

impl Server for LiveServer {
    fn connect(&mut self, index: usize) {
        let stream =
            self.streams[index].insert(TcpStream::connect(("127.0.0.1", self.port)).unwrap());
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    }

    fn write(&mut self, index: usize, bytes: &[u8]) {
        self.streams[index].as_ref().unwrap().write_all(bytes).unwrap();
    }

    fn read(&mut self, index: usize) -> Vec<u8> {
        let mut buffer = [0; 8_192];
        let size = self.streams[index].as_ref().unwrap().read(&mut buffer).unwrap();
        buffer[..size].to_vec()
    }
}

/// The index of a connection, and the number of one of its channels.
pub type Address = (usize, u16);

pub struct Client<S> {
    pub server: S,
    inputs: [(Decoder, Vec<u8>); 2],
    /// What has arrived and has not been taken, with the index of its connection.
    pub received: Vec<(usize, Command)>,
}

pub fn is_close(method: &AMQPClass) -> bool {
    matches!(method, AMQPClass::Channel(channel::AMQPMethod::Close(_)))
}

impl<S: Server> Client<S> {
    pub fn new(server: S) -> Self {
        Self { server, inputs: Default::default(), received: Vec::new() }
    }

    /// Opens the connection `index`, and its channels 1 to 3.
    pub fn connect(&mut self, index: usize, heartbeat: u16) {
        use connection::AMQPMethod as Method;
        self.server.connect(index);
        self.server.write(index, b"AMQP\0\0\x09\x01");
        self.take_reply((index, 0), |_| true);
        let (mut capabilities, mut client_properties) =
            (FieldTable::default(), FieldTable::default());
        capabilities.insert("consumer_cancel_notify".into(), AMQPValue::Boolean(true));
        client_properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
        let start = connection::StartOk {
            client_properties,
            mechanism: "PLAIN".into(),
            response: "\0guest\0guest".into(),
            locale: "en_US".into(),
        };
        self.call((index, 0), AMQPClass::Connection(Method::StartOk(start)));
        self.send(
            (index, 0),
            AMQPClass::Connection(Method::TuneOk(connection::TuneOk {
                channel_max: 9,
                frame_max: 4_096,
                heartbeat,
            })),
        );
        self.call(
            (index, 0),
            AMQPClass::Connection(Method::Open(connection::Open { virtual_host: "/".into() })),
        );
        (1..=3).for_each(|number| self.open_channel((index, number)));
    }

    pub fn open_channel(&mut self, address: Address) {
        self.call(address, AMQPClass::Channel(channel::AMQPMethod::Open(Default::default())));
    }

    pub fn send(&mut self, (index, number): Address, method: AMQPClass) {
        self.server.write(index, &Command::new(number, method).encode());
    }

    /// Returns whether any bytes have arrived.
    pub fn receive(&mut self, index: usize) -> bool {
        let (bytes, (decoder, input)) = (self.server.read(index), &mut self.inputs[index]);
        input.extend(&bytes);
        for request in decode_requests(decoder, input) {
            if let Request::Command(command) = request {
                self.received.push((index, *command));
            }
        }
        !bytes.is_empty()
    }

    /// Waits for a method at `address` that `is_reply`, or that closes the channel, which it then reopens.
    pub fn take_reply(
        &mut self,
        address: Address,
        is_reply: impl Fn(&AMQPClass) -> bool,
    ) -> Command {
        loop {
            let is_match = |(index, command): &(usize, Command)| {
                (*index, command.channel) == address
                    && (is_reply(&command.method) || is_close(&command.method))
            };
            if let Some(position) = self.received.iter().position(is_match) {
                let (_, reply) = self.received.remove(position);
                if is_close(&reply.method) {
                    self.send(
                        address,
                        AMQPClass::Channel(channel::AMQPMethod::CloseOk(Default::default())),
                    );
                    self.open_channel(address);
                }
                return reply;
            }
            assert!(self.receive(address.0), "no reply at {address:?}, after {:?}", self.received);
        }
    }

    /// Sends a method that has a reply, and waits for it.
    pub fn call(&mut self, address: Address, method: AMQPClass) -> Command {
        let class_id = method.get_amqp_class_id();
        self.send(address, method);
        self.take_reply(address, |reply| reply.get_amqp_class_id() == class_id)
    }
}
