//! Passes arbitrary bytes to each parser of what programs and users send. Any result but a panic passes.

use std::path::Path;
use std::{fs, io};

use crashpoint_core::faults::Fault;
use crashpoint_core::model::Message;
use crashpoint_reports::Case;

use crate::config::parse_config;
use crate::http::message::{Request, Response};
use crate::postgres::frontend::Frontend;
use crate::postgres::reply::{Reply, find_reply};
use crate::{amqp, kafka, redis, sqs};

/// A parser returns `None` where it rejects its input.
type Parser = fn(&[u8]) -> Option<()>;

const EXAMPLE_FILE: &str = r#"env = { A = 1 }
services.kafka = { type = "kafka", topics = ["a"] }
services.mail = { type = "http", routes."POST /a/*" = { status = 201, body = { id = 1 } } }
programs.api = { run = "a", port = 80, replicas = 2 }
requests = [{ send = "POST http://api:80/a", json = { id = 1 } }]
assume = { leases = ["5m"], longest_stall = "1h", no = ["duplicate"] }
[[require]]
invariant = "no-lost-intents"
intents = { in = "kafka", topic = "a", fields = ["/id"] }
effects = { in = "mail", requests = "POST /a/*", fields = ["/id"] }
within = "5m"
"#;

/// Each parser, with an input that it accepts.
const PARSERS: [(Parser, &[u8]); 10] = [
    (parse_http, b"POST /a?b=1 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nb"),
    (parse_sqs, b"SendMessageBatch {\"QueueUrl\":\"http://sqs/0/q\",\"Entries\":[{\"Id\":\"a\",\"MessageBody\":\"b\"}]}"),
    (parse_postgres, b"P\0\0\0\x15\0SELECT $1\0\0\x01\0\0\x06\xa4B\0\0\0\x1a\0\0\0\x01\0\x01\0\x01\0\0\0\x08\0\0\0\0\0\0\0\0\0\0\
        E\0\0\0\x09\0\0\0\0\0S\0\0\0\x04D\0\0\0\x0b\0\x01\0\0\0\x011C\0\0\0\x0dSELECT 1\0Z\0\0\0\x05I"),
    (parse_redis, b"*4\r\n$7\r\nEVALSHA\r\n$1\r\na\r\n$1\r\n1\r\n$5\r\njob:1\r\n*2\r\n:1\r\n$1\r\na\r\n"),
    (parse_kafka, b"\0\0\0\x11\0\x03\0\x01\0\0\0\x01\0\0\0\0\0\x01\0\x01a"),
    (parse_kafka, b"\0\0\0\x11\0\x0d\0\x00\0\0\0\x01\0\0\0\x01g\0\x02ab"),
    (parse_amqp, b"\x01\0\x01\0\0\0\x0a\0\x3c\0\x28\0\0\0\x01q\0\xce\x02\0\x01\0\0\0\x0e\0\x3c\0\0\0\0\0\0\0\0\0\x01\0\0\xce\x03\0\x01\0\0\0\x01a\xce"),
    (parse_file, EXAMPLE_FILE.as_bytes()),
    (parse_fault, b"partition api to db when relay calls db.insert:outbox#2 for 1m30s"),
    (parse_case, b"cp1.WyJhIixbXSxudWxsLG51bGwsbnVsbCxudWxsLCIwMCJd"),
];

/// Passes the rest of `input` to the parser that its first byte selects.
pub fn parse_input(input: &[u8]) {
    if let [index, rest @ ..] = input {
        PARSERS[usize::from(*index) % PARSERS.len()].0(rest);
    }
}

/// Writes a valid input for each parser into `directory`.
pub fn write_examples(directory: &Path) -> io::Result<()> {
    (0u8..).zip(PARSERS).try_for_each(|(index, (_, example))| {
        fs::write(directory.join(format!("example-{index}")), [&[index], example].concat())
    })
}

fn inspect_message(message: &dyn Message) {
    std::hint::black_box((message.describe(), message.mask(), message.compute_hash()));
}

fn parse_http(input: &[u8]) -> Option<()> {
    let (mut request, head_size) = Request::parse_head(input).ok()??;
    let body_size = request.read_body(&input[head_size..]).ok()??;
    inspect_message(&request);
    let response = Response::parse(&input[head_size + body_size..], &request, true).ok()??;
    inspect_message(&response);
    response.encode(&request);
    Some(())
}

/// `input` is an action, a space and a body.
fn parse_sqs(input: &[u8]) -> Option<()> {
    let (action, body) = str::from_utf8(input).ok()?.split_once(' ')?;
    let head = format!("POST / HTTP/1.1\r\nX-Amz-Target: AmazonSQS.{action}\r\n\r\n");
    let (mut request, _) = Request::parse_head(head.as_bytes()).ok()??;
    request.content.body = body.into();
    for call in sqs::protocol::split_request(&request).ok()?.ok()?.calls {
        call.get_point();
        inspect_message(&call);
    }
    Some(())
}

/// `input` alternates between a client's batch and the server's response.
fn parse_postgres(mut input: &[u8]) -> Option<()> {
    let mut frontend = Frontend::default();
    while !input.is_empty() {
        let size = frontend.find_batch(input)?;
        let batch = frontend.read_batch(input.split_off(..size)?.to_vec());
        inspect_message(&batch);
        let size = find_reply(input, batch.end)?;
        let bytes = input.split_off(..size)?.to_vec();
        frontend.read_response(&bytes);
        inspect_message(&Reply { bytes, batch });
    }
    Some(())
}

/// `input` is a command and its reply.
fn parse_redis(input: &[u8]) -> Option<()> {
    let command = redis::command::Command::parse(input).ok()??;
    let reply = &input[command.bytes.len()..];
    std::hint::black_box((command.get_operation(), command.get_object(), command.is_receive()));
    inspect_message(&redis::command::Request { command, queued: Vec::new() });
    let results = [false, true].map(|is_resp3| redis::frame::Frame::parse(reply, is_resp3));
    results.into_iter().flatten().flatten().next().map(drop)
}

fn parse_kafka(input: &[u8]) -> Option<()> {
    let size = kafka::request::Request::find_frame(input).ok()??;
    let request = kafka::request::Request::decode(input[..size].to_vec()).ok()?;
    request.get_point();
    inspect_message(&request);
    Some(())
}

fn parse_amqp(mut input: &[u8]) -> Option<()> {
    let mut decoder = amqp::protocol::Decoder::default();
    while !input.is_empty() {
        let size = amqp::protocol::Decoder::find_frame(input).ok()??;
        if let Some(request) = decoder.decode_frame(input.split_off(..size)?).ok()? {
            request.get_point();
            inspect_message(&request);
        }
    }
    Some(())
}

fn parse_file(input: &[u8]) -> Option<()> {
    // The value of this key is a path, whose files would be read.
    let text = str::from_utf8(input).ok().filter(|text| !text.contains("schema"))?;
    parse_config(text, Path::new("/nonexistent")).ok().map(drop)
}

fn parse_fault(input: &[u8]) -> Option<()> {
    let fault: Fault = str::from_utf8(input).ok()?.parse().ok()?;
    assert_eq!(fault.to_string().parse(), Ok(fault));
    Some(())
}

fn parse_case(input: &[u8]) -> Option<()> {
    str::from_utf8(input).ok()?.parse::<Case>().ok().map(drop)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    #[test]
    fn each_example_is_accepted() {
        for (index, (parse, example)) in PARSERS.into_iter().enumerate() {
            assert_eq!(parse(example), Some(()), "example {index}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3_000, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn corrupted_example_causes_no_panic(parser: Index, edits in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
            let (parse, example) = parser.get(&PARSERS);
            let mut input = example.to_vec();
            for (index, byte) in edits {
                *index.get_mut(&mut input) = byte;
            }
            parse(&input);
        }
    }
}
