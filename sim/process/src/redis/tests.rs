use crashpoint_core::model::Message;
use proptest::prelude::*;
use serde_json::json;

use super::command::{Command, Request, encode_command};
use super::frame::Frame;
use super::rows::list_items;
use crate::config::RedisQuery;

fn parse_command(text: &str) -> Command {
    Command::parse(&encode_command(&text.split(' ').collect::<Vec<_>>())).unwrap().unwrap()
}

#[test]
fn point_has_the_command_and_its_first_key() {
    for (text, operation, object) in [
        ("LPUSH celery {}", "lpush", Some("celery")),
        ("set order:17:state paid", "set", Some("order:*:state")),
        ("EVALSHA 0a1b 1 lock token", "eval", Some("lock")),
        ("EVAL script 0 argument", "eval", None),
        ("XREADGROUP GROUP g c BLOCK 0 STREAMS orders >", "xreadgroup", Some("orders")),
        ("XGROUP CREATE orders g 0", "xgroup", Some("orders")),
        ("JSON.SET document $ 1", "json-set", Some("document")),
        ("AUTH secret", "auth", None),
    ] {
        let command = parse_command(text);
        assert_eq!(
            (command.get_operation().as_str(), command.get_object().map(|name| name.as_str())),
            (operation, object)
        );
    }
}

#[test]
fn mask_of_transaction_distinguishes_its_commands() {
    let mask = |queued| {
        Request { command: parse_command("EXEC"), queued: vec![parse_command(queued)] }.mask()
    };
    assert_ne!(mask("SADD jobs a").unwrap().words, mask("SREM jobs a").unwrap().words);
}

#[test]
fn inline_command_is_read_and_unsupported_input_is_named() {
    assert_eq!(Command::parse(b"GET  a\r\nGET").unwrap().unwrap().bytes, b"GET  a\r\n");
    for (input, expected) in [
        (&b"\x16\x03\x01"[..], "without TLS"),
        (b"*1\r\n:1\r\n", "not a Redis command"),
        (b"client reply off\n", "CLIENT REPLY"),
    ] {
        assert!(Command::parse(input).err().unwrap().to_string().contains(expected));
    }
}

#[test]
fn each_kind_of_reply_has_items() {
    for (command, reply, expected) in [
        ("GET", &b"_\r\n"[..], json!([])),
        ("GET", b"$1\r\n7\r\n", json!([7])),
        ("LRANGE", b"*2\r\n$8\r\n{\"id\":1}\r\n$1\r\nx\r\n", json!([{ "id": 1 }, "x"])),
        ("COMMAND", b"~1\r\n%1\r\n+a\r\n:1\r\n", json!([[["a", 1]]])),
        ("HGETALL", b"%1\r\n$1\r\na\r\n$1\r\n2\r\n", json!([["a", 2]])),
        (
            "xrange",
            b"*1\r\n*2\r\n$3\r\n1-0\r\n*2\r\n$1\r\nn\r\n$1\r\n5\r\n",
            json!([{ "id": "1-0", "n": 5 }]),
        ),
    ] {
        let query = RedisQuery { database: 0, arguments: vec![command.to_owned()] };
        assert_eq!(
            json!(list_items(&query, &Frame::parse(reply, true).unwrap().unwrap().0)),
            expected
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn command_is_complete_exactly_at_its_end(words in prop::collection::vec("[a-b\r\n*$é]{0,5}", 1..5), size in 0..60usize) {
        let bytes = encode_command(&words);
        let parsed = Command::parse(&[&bytes[..], b"*1"].concat()[..size.min(bytes.len() + 2)]).unwrap();
        prop_assert_eq!(parsed.map(|command| command.bytes), (size >= bytes.len()).then_some(bytes));
    }

    #[test]
    fn arbitrary_input_never_panics(input in "([*$%~>+:,#_=(!-]{1,2}-?[0-3a]{0,2}\r\n){0,8}") {
        for is_resp3 in [false, true] {
            prop_assert!(Frame::parse(input.as_bytes(), is_resp3).ok().flatten().is_none_or(|(_, size)| size <= input.len()));
        }
        prop_assert!(Command::parse(input.as_bytes()).ok().flatten().is_none_or(|command| input.as_bytes().starts_with(&command.bytes)));
    }
}
