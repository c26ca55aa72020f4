//! Real Kafka clients produce, and consume in a group of two, through crashes and rebalances.

use std::process::Command;

use crashpoint_engine::RunResult;
use libtest_mimic::Trial;

use crate::repeat::{
    get_repository_path, list_consumed, list_verdicts, load_target, make_trial, repeat_run,
};

const CLIENT_DIRECTORY: &str = "tests/programs/kafka_clients";
const SCRIPT: &str = ".venv/bin/python scripted.py";

struct Client {
    name: &'static str,
    command: &'static str,
    /// Each has the producer's mode, its codec, and the consumers' strategy.
    cases: &'static [[&'static str; 3]],
    /// How many replicas can transform exactly once. aiokafka and kafkajs send no generation with their
    /// offsets, so nothing fences a second replica.
    transformer_count: usize,
}

const CLIENTS: [Client; 6] = [
    Client {
        name: "rdkafka",
        command: "rdkafka/target/debug/rdkafka-client",
        cases: &[
            ["plain", "none", "eager"],
            ["idempotent", "lz4", "cooperative"],
            ["transactional", "zstd", "static"],
        ],
        transformer_count: 2,
    },
    Client {
        name: "confluent",
        command: ".venv/bin/python confluent.py",
        cases: &[["idempotent", "snappy", "eager"], ["transactional", "gzip", "cooperative"]],
        transformer_count: 2,
    },
    Client {
        name: "aiokafka",
        command: ".venv/bin/python aio.py",
        cases: &[["idempotent", "lz4", "static"], ["transactional", "snappy", "eager"]],
        transformer_count: 1,
    },
    Client {
        name: "kafkajs",
        command: "node kafkajs.js",
        cases: &[["idempotent", "none", "eager"], ["transactional", "gzip", "eager"]],
        transformer_count: 1,
    },
    Client {
        name: "kcat",
        command: "./kcat.sh",
        cases: &[["idempotent", "zstd", "cooperative"], ["transactional", "none", "eager"]],
        transformer_count: 0,
    },
    Client {
        name: "sarama",
        command: "sarama/sarama-client",
        cases: &[["plain", "lz4", "eager"], ["idempotent", "snappy", "eager"]],
        transformer_count: 0,
    },
];

pub fn list_trials() -> impl Iterator<Item = Trial> {
    let consumers = CLIENTS.iter().flat_map(|client| {
        client.cases.iter().map(move |case| {
            make_trial(format!("kafka::{}::{}", client.name, case.join("_")), || {
                consume_through_faults(client, *case)
            })
        })
    });
    let transformers = CLIENTS.iter().filter(|client| client.transformer_count > 0);
    let transformers = transformers.map(|client| {
        make_trial(format!("kafka::{}::transform", client.name), || transform_exactly_once(client))
    });
    consumers
        .chain(transformers)
        .chain([make_trial("kafka::matches_mock_cluster".to_owned(), compare_with_mock)])
}

/// Runs `text` beside a broker, in the directory of the clients.
fn run_project(text: &str, faults: &[&str]) -> RunResult {
    let text = format!("env.KAFKA = 'kafka:9092'\nservices.kafka.type = 'kafka'\n{text}");
    repeat_run(
        &load_target(&get_repository_path(CLIENT_DIRECTORY), &text, &Default::default()),
        faults,
        None,
    )
}

fn consume_through_faults(Client { command, .. }: &Client, [mode, codec, strategy]: [&str; 3]) {
    let text = format!(
        "services.kafka.topics = ['orders']
        programs.consumer = {{ run = '{command} consume {strategy}', replicas = 2 }}
        clients.producer.run = 'sleep 10 && {command} produce {mode} {codec}'
        [[require]]
        invariant = 'no-lost-intents'
        intents = {{ in = 'kafka', topic = 'orders', fields = ['/id', 'header:source'] }}
        effects = {{ in = 'kafka', topic = 'orders', committed = 'billing', fields = ['key', 'header:source'] }}
        [[require]]
        invariant = 'no-duplicate-effects'
        effects = {{ in = 'kafka', topic = 'orders', fields = ['/id'] }}"
    );
    let faults = [
        "lose-response producer kafka.publish:orders",
        "crash consumer-1 after kafka.poll",
        "rebalance billing when consumer-2 calls kafka.commit",
    ];
    let result = run_project(&text, &faults);
    // Only an idempotent producer's retry is written once.
    assert_eq!(list_verdicts(&result), [true, mode != "plain"]);
    assert_eq!(list_consumed(&result), (1..=6).collect());
    let trace = result.trace.unwrap();
    let has_event = |text: &str| trace.events.iter().any(|event| event.text.contains(text));
    assert!(has_event("gives group billing's partitions to consumer-1, consumer-2"));
    // A static member's successor takes its place at once.
    assert_eq!(has_event("evicts consumer-1"), strategy != "static");
}

fn transform_exactly_once(Client { command, transformer_count, .. }: &Client) {
    let text = format!(
        "services.kafka.topics = ['orders', 'invoices']
        programs.invoicer = {{ run = '{command} transform', replicas = {transformer_count} }}
        clients.producer.run = 'sleep 10 && {command} produce transactional none'
        [[require]]
        invariant = 'stores-agree'
        first = {{ in = 'kafka', topic = 'orders' }}
        second = {{ in = 'kafka', topic = 'invoices' }}
        [[require]]
        invariant = 'no-duplicate-effects'
        effects = {{ in = 'kafka', topic = 'invoices', fields = ['key'] }}"
    );
    let [first, second] =
        if *transformer_count == 1 { ["invoicer"; 2] } else { ["invoicer-1", "invoicer-2"] };
    let faults = [
        format!("crash {first} after kafka.send-offsets"),
        format!("rebalance invoicing when {second} calls kafka.send-offsets#2"),
        format!("crash {second} after kafka.commit-transaction"),
    ];
    assert_eq!(
        list_verdicts(&run_project(&text, &faults.each_ref().map(String::as_str))),
        [true, true]
    );
}

/// The mock has no transaction markers and returns aborted records, so the script uses no transactions.
fn compare_with_mock() {
    let mut command = Command::new("sh");
    command
        .args(["-c", &format!("{SCRIPT} mock")])
        .current_dir(get_repository_path(CLIENT_DIRECTORY));
    let mock = std::thread::spawn(move || command.output().unwrap());
    let text = format!(
        "services.kafka.partitions = 4
        clients.script.run = '{SCRIPT} 2>/dev/null'
        [[require]]
        invariant = 'no-rows'
        rows = {{ in = 'kafka', topic = 'unused' }}"
    );
    let (output, expected) = (run_project(&text, &[]).trace.unwrap().output, mock.join().unwrap());
    assert!(expected.status.success() && output.len() > 200, "{expected:?}");
    let actual = output.iter().filter(|line| line.node == "script").map(|line| line.text.as_str());
    let (actual, expected): (Vec<_>, Vec<_>) =
        (actual.collect(), str::from_utf8(&expected.stdout).unwrap().lines().collect());
    actual.iter().zip(&expected).for_each(|(actual, expected)| assert_eq!(actual, expected));
    assert_eq!(actual.len(), expected.len());
}
