use std::path::Path;
use std::time::Duration;

use proptest::prelude::*;

use super::types::BrokerKind;
use super::{Config, parse_config};

const VALID_FILE: &str = r#"[env]
PORT = 8000

[services.mail]
type = "http"
hosts = "api.mail.test"
routes."POST /receipts/*" = { status = 201, body = { id = 1 } }

[programs.api]
run = """
exec server"""
port = 8000
replicas = 2

[[requests]]
send = "POST http://api:8000/orders?dry=0"
json = { id = 1, tags = ["a", 0.5] }
at = "1m"

[[require]]
invariant = "no-lost-intents"
intents = { in = "api", requests = "POST /orders", fields = ["/id"] }
effects = [{ in = "mail", requests = "POST /receipts/{id}" }]
within = "5m"

[assume]
no = ["skew"]

[services.kafka]
type = "kafka"
topics = ["orders", "fees"]
partitions = { orders = 3 }

[[require]]
invariant = "no-duplicate-effects"
effects = { in = "kafka", topic = "fees", committed = "billing", fields = ["key", "/id"] }

[services.sqs]
type = "sqs"
queues = [{ name = "jobs.fifo", VisibilityTimeout = 60 }, "dead"]

[services.rabbit]
type = "rabbitmq"

[[require]]
invariant = "no-lost-intents"
intents = { in = "sqs", queue = "jobs.fifo" }
effects = { in = "rabbit", queue = "tasks", acknowledged = true }
"#;

fn parse(text: &str) -> Result<Config, String> {
    parse_config(text, Path::new("/"))
        .map(|parsed| parsed.0)
        .map_err(|error| format!("{}: {}", error.line, error.message))
}

#[test]
fn valid_file_is_read() {
    let config = parse(VALID_FILE).unwrap();
    assert_eq!(
        (config.env["PORT"].as_str(), config.apis[0].settings.routes[0].response.body.as_str()),
        ("8000", r#"{"id":1}"#)
    );
    let find_kind =
        |name| &config.brokers.iter().find(|broker| broker.name.as_str() == name).unwrap().kind;
    let (BrokerKind::Kafka(kafka), BrokerKind::Sqs(queues)) =
        (find_kind("kafka"), find_kind("sqs"))
    else {
        panic!("{config:?}")
    };
    assert_eq!(Vec::from_iter(kafka.topics.iter().map(|topic| topic.1)), [3, 2]);
    assert!(queues[0].1.is_fifo && !queues[1].1.is_fifo);
    let request = &config.requests[0];
    assert_eq!(
        (request.target.as_str(), request.body.as_str()),
        ("/orders?dry=0", r#"{"id":1,"tags":["a",0.5]}"#)
    );
    assert_eq!(
        (request.send_at, config.requirements[0].deadline),
        (Some(Duration::from_secs(60)), Some(Duration::from_secs(300)))
    );
    assert_eq!(
        config.apis[0].settings.routes[0].pattern.match_request("post", "/receipts/7/"),
        Some(vec!["7"])
    );
}

#[test]
fn line_endings_and_byte_order_mark_change_nothing() {
    assert_eq!(parse(&format!("\u{feff}{}", VALID_FILE.replace('\n', "\r\n"))), parse(VALID_FILE));
}

#[test]
fn mistakes_have_a_line_and_a_remedy() {
    for (old, new, expected) in [
        (
            "[programs.api]",
            "[program.api]",
            "9: there is no key `program`. Did you mean `programs`?",
        ),
        ("replicas", "replica", "13: there is no key `replica`. Did you mean `replicas`?"),
        ("type =", "tpye =", "5: there is no key `tpye`. Did you mean `type`?"),
        (
            "\"http\"",
            "\"postgresql\"",
            "5: there is no service type `postgresql`. Did you mean `postgres`?",
        ),
        ("\"dead\"]", "\"a b\"]", "40: \"a b\" cannot be a queue"),
        (
            "VisibilityTimeout",
            "VisibiltyTimeout",
            "40: there is no queue attribute `VisibiltyTimeout`. Did you mean `VisibilityTimeout`?",
        ),
        ("queue = \"tasks\"", "topic = \"tasks\"", "48: "),
        ("orders = 3", "order = 3", "32: there is no topic `order`. Did you mean `orders`?"),
        ("orders = 3", "orders = 0", "32: `orders` must be an integer from 1 to 1000"),
        ("\"fees\"]", "\"a b\"]", "31: \"a b\" cannot be a topic"),
        (
            "topic = \"fees\"",
            "topic = \"fess\"",
            "36: there is no topic `fess`. Did you mean `fees`?",
        ),
        (
            "topic = \"fees\"",
            "sql = \"fees\"",
            "36: `sql` does not apply to `kafka`. Select its rows with `topic`",
        ),
        (
            "committed =",
            "offsets =",
            "36: the columns of `offsets` are the partition and the offset",
        ),
        ("port = 8000", "port = \"8000\"", "12: `port` must be an integer from 1 to 65535"),
        ("api:8000", "api:80", "16: `api` is on port 8000"),
        (
            "http://api",
            "http://aip",
            "16: there is no program with a `port`, or http service, named `aip`. Did you mean `api`?",
        ),
        (
            "no-lost-intents",
            "no-lost-intent",
            "21: there is no invariant `no-lost-intent`. Did you mean `no-lost-intents`?",
        ),
        ("in = \"mail\"", "in = \"mial\"", "23: there is no host `mial`. Did you mean `mail`?"),
        ("\"/id\"", "\"id\"", "22: a field is a JSON pointer. Did you mean `/id`?"),
        ("effects = [", "# [", "20: `require` needs `effects`"),
        ("\"5m\"", "5", "24: `within` must be a duration"),
        ("\"skew\"", "\"skwe\"", "27: there is no kind of fault `skwe`. Did you mean `skew`?"),
        ("[programs.api]", "[programs.mail]", "9: `mail` is also the name of another host"),
        ("at = \"1m\"", "at = 1m", "18: this is not valid TOML"),
    ] {
        let message = parse(&VALID_FILE.replacen(old, new, 1)).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn missing_server_says_how_to_install_it() {
    let message = parse("[services.shop]\ntype = 'postgres'\nbin = 'nowhere'").unwrap_err();
    assert!(
        message.starts_with(
            "3: PostgreSQL was not found. Install the server (`apt-get install postgresql`"
        ),
        "{message}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn error_of_a_damaged_file_is_on_one_of_its_lines(start in 0..VALID_FILE.len(), size in 0..30usize, inserted in "[\\[\\]{}=\".,é0 \n]{0,3}") {
        let text = [&VALID_FILE[..start], &inserted, VALID_FILE.get(start + size..).unwrap_or_default()].concat();
        if let Err(error) = parse_config(&text, Path::new("/")) {
            prop_assert!(error.line <= text.lines().count() + 1 && !error.message.is_empty());
        }
    }
}
