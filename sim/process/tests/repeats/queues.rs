//! Real clients of Redis, RabbitMQ and SQS produce and consume through faults.

use std::process::Command;

use crashpoint_engine::RunResult;
use libtest_mimic::Trial;

use crate::repeat::{
    get_repository_path, list_consumed, list_verdicts, load_target, make_trial, repeat_run,
};

const CLIENT_DIRECTORY: &str = "tests/programs/queue_clients";
const REDIS: &str = "env.REDIS_URL = 'redis://redis'\nservices.redis.type = 'redis'";
const STREAM: &str = "{ in = 'redis', command = 'XRANGE orders - +', fields = ['/body/id'] }";

pub fn list_trials() -> impl Iterator<Item = Trial> {
    let tests: [(&str, fn()); 8] = [
        ("amqplib", || consume_from_rabbitmq("node amqplib.js")),
        ("lapin", || consume_from_rabbitmq("lapin/target/debug/lapin-client")),
        ("boto3", consume_from_sqs),
        ("ioredis", consume_from_stream),
        ("redis_persistence", crash_redis),
        ("redis_matches_direct_connection", compare_with_direct_connection),
        ("redis_closes_connections", close_redis_connections),
        ("rabbitmq_setup", consume_what_setup_published),
    ];
    tests.into_iter().map(|(name, test)| make_trial(format!("queues::{name}"), test))
}

fn run_project(text: &str, faults: &[&str]) -> RunResult {
    repeat_run(
        &load_target(&get_repository_path(CLIENT_DIRECTORY), text, &Default::default()),
        faults,
        None,
    )
}

/// Requires that each message of the queue `orders` on `host` is acknowledged.
fn require_acknowledged(host: &str) -> String {
    format!(
        "[[require]]
        invariant = 'no-lost-intents'
        intents = {{ in = '{host}', queue = 'orders', fields = ['/id'] }}
        effects = {{ in = '{host}', queue = 'orders', acknowledged = true, fields = ['/id'] }}"
    )
}

fn declare_programs(command: &str) -> String {
    format!(
        "programs.consumer = {{ run = '{command} consume', replicas = 2 }}\nclients.producer.run = 'sleep 5 && {command} produce'"
    )
}

fn consume_from_rabbitmq(command: &str) {
    let service = "env.AMQP_URL = 'amqp://rabbit'\nservices.rabbit.type = 'rabbitmq'";
    let text = [service, &declare_programs(command), &require_acknowledged("rabbit")].join("\n");
    let result = run_project(
        &text,
        &["crash consumer-1 before rabbit.ack", "crash rabbit after consumer-2 calls rabbit.ack"],
    );
    assert_eq!((list_verdicts(&result), list_consumed(&result)), (vec![true], (1..=3).collect()));
    assert!(result.trace.unwrap().events.iter().any(|event| event.text.contains("redelivered")));
}

fn consume_what_setup_published() {
    let programs = "env.AMQP_URL = 'amqp://rabbit'
        services.rabbit = { type = 'rabbitmq', setup = 'node amqplib.js produce' }
        programs.consumer.run = 'node amqplib.js consume'
        clients.idle.run = 'true'";
    let result = run_project(&[programs, &require_acknowledged("rabbit")].join("\n"), &[]);
    assert_eq!((list_verdicts(&result), list_consumed(&result)), (vec![true], (1..=3).collect()));
}

fn consume_from_sqs() {
    let service =
        "env.SQS_URL = 'http://sqs'\nservices.sqs = { type = 'sqs', queues = ['orders'] }";
    let text =
        [service, &declare_programs(".venv/bin/python sqs.py"), &require_acknowledged("sqs")]
            .join("\n");
    let result = run_project(
        &text,
        &["lose-request producer sqs.send:orders#2", "crash consumer-1 after sqs.receive"],
    );
    assert_eq!((list_verdicts(&result), list_consumed(&result)), (vec![true], (1..=3).collect()));
}

fn consume_from_stream() {
    let requirement =
        format!("[[require]]\ninvariant = 'no-duplicate-effects'\neffects = {STREAM}");
    let text = [REDIS, &declare_programs("node ioredis.js"), &requirement].join("\n");
    let result = run_project(
        &text,
        &["lose-response producer redis.xadd:orders", "crash consumer-1 before redis.xack"],
    );
    // The producer resends the command whose reply it lost.
    assert_eq!((list_verdicts(&result), list_consumed(&result)), (vec![false], (1..=3).collect()));
}

fn crash_redis() {
    for (config, is_kept) in [("{}", true), ("{ appendonly = 'no', save = '' }", false)] {
        let text = format!(
            "{REDIS}
            services.redis.config = {config}
            clients.producer.run = 'node ioredis.js produce'
            [[require]]
            invariant = 'stores-agree'
            first = {STREAM}
            second = [{STREAM}, {{ in = 'redis', command = 'XRANGE orders - +', fields = ['/body/id'], removed = true }}]"
        );
        assert_eq!(
            list_verdicts(&run_project(
                &text,
                &["crash redis when producer calls redis.xadd:orders#3"]
            )),
            [is_kept]
        );
    }
}

/// The server kills a blocked client, and later closes the idle connection that reads its state.
fn close_redis_connections() {
    let text = format!(
        "{REDIS}
        services.redis.config.timeout = '20'
        clients.blocked.run = 'redis-cli -h redis blpop jobs 0 || echo consumed 1'
        clients.killer.run = 'sleep 5; redis-cli -h redis client kill user default; sleep 60'"
    );
    let requirement = "services.mail.type = 'http'\n[[require]]\ninvariant = 'no-duplicate-effects'\neffects = { in = 'mail', requests = 'POST /' }";
    assert_eq!(list_consumed(&run_project(&[&text, requirement].join("\n"), &[])), [1].into());
}

/// The script uses scripts, transactions, pipelines, blocking reads, streams and pub/sub.
fn compare_with_direct_connection() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("socket");
    let mut server = Command::new("redis-server")
        .args(["--port", "0", "--loglevel", "warning", "--logfile", "log", "--unixsocket"])
        .arg(&socket)
        .current_dir(&directory)
        .spawn()
        .unwrap();
    while !socket.exists() && server.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    let commands = [2, 3].map(|version| format!(".venv/bin/python redis_script.py {version}"));
    let outputs = commands.each_ref().map(|command| {
        Command::new("sh")
            .args(["-c", command])
            .env("REDIS_URL", format!("unix://{}", socket.display()))
            .current_dir(get_repository_path(CLIENT_DIRECTORY))
            .output()
    });
    server.kill().and_then(|()| server.wait()).unwrap();
    for (command, output) in commands.iter().zip(outputs) {
        let expected = String::from_utf8(output.unwrap().stdout).unwrap();
        let text = format!(
            "{REDIS}\nclients.script.run = '{command}'\n[[require]]\ninvariant = 'no-duplicate-effects'\neffects = {STREAM}"
        );
        let actual = run_project(&text, &[]).trace.unwrap().output;
        let actual =
            actual.iter().filter(|line| line.node == "script").map(|line| line.text.as_str());
        assert!(expected.lines().count() > 50, "{expected}");
        assert_eq!(Vec::from_iter(actual), Vec::from_iter(expected.lines()));
    }
}
