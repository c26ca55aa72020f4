//! Extended-protocol messages that share a `Sync`, sent as bytes to the model and to a server.

use std::sync::{Arc, Mutex};

use crashpoint::{Scenario, Verdict, no_duplicate_effects};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_postgres::{Config, NoTls};

const SCHEMA: &str =
    "CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t DEFERRABLE INITIALLY DEFERRED)";

/// The messages, then the expected SQLSTATEs and transaction statuses, then the committed ids.
/// A number inserts that id, and other text that names no message is a statement to execute.
const CASES: [(&[&str], &str, &str); 15] = [
    (&["1", "Sync"], "I", "1"),
    (&["1", "2", "Sync"], "I", "1,2"),
    (&["1", "1", "2", "Sync"], "23505 I", ""),
    (&["1", "Sync", "2", "1", "Sync"], "I 23505 I", "1"),
    (&["1", "Flush", "SELECT 1 / 0", "Sync"], "22012 I", ""),
    (&["1", "Flush", "Sync"], "I", "1"),
    (&["1", "BindMissing", "Sync"], "26000 I", ""),
    (&["INSERT INTO t VALUES (1, 2)", "2", "Sync"], "I", "1,2"),
    (&["INSERT INTO t VALUES (1, 3)", "2", "Sync"], "23503 I", ""),
    (&["1", "COMMIT", "2", "1", "Sync"], "23505 I", "1"),
    (&["1", "BEGIN", "2", "Sync", "ROLLBACK", "Sync"], "T I", ""),
    (&["BEGIN", "1", "1", "Sync", "COMMIT", "Sync"], "23505 E I", ""),
    (&["1", "SAVEPOINT s", "Sync"], "25P01 I", ""),
    (&["1", "Query SELECT 1 / 0"], "22012 I", ""),
    (&["CREATE INDEX CONCURRENTLY ON t (parent)", "1", "Sync"], "I", "1"),
];

fn encode_message(kind: u8, body: &str) -> Vec<u8> {
    [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body.as_bytes()].concat()
}

fn encode_step(step: &str) -> Vec<Vec<u8>> {
    let encode_execution = |sql: &str| {
        let parse = encode_message(b'P', &format!("\0{sql}\0\0\0"));
        vec![parse, encode_message(b'B', &"\0".repeat(8)), encode_message(b'E', &"\0".repeat(5))]
    };
    match (step, step.strip_prefix("Query ")) {
        (_, Some(sql)) => vec![encode_message(b'Q', &format!("{sql}\0"))],
        ("Sync", _) => vec![encode_message(b'S', "")],
        ("Flush", _) => vec![encode_message(b'H', "")],
        ("ClosePortal", _) => vec![encode_message(b'C', "P\0")],
        ("BindMissing", _) => vec![encode_message(b'B', &format!("\0missing{}", "\0".repeat(7)))],
        _ if step.parse::<u8>().is_ok() => {
            encode_execution(&format!("INSERT INTO t VALUES ({step})"))
        }
        _ => encode_execution(step),
    }
}

/// Sends `steps`, and returns the SQLSTATEs, transaction statuses and row values of the responses.
/// `pause` runs after each message.
async fn exchange_messages<Pause: Future>(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    steps: &[&str],
    pause: impl Fn() -> Pause,
) -> String {
    let messages: Vec<_> = steps.iter().flat_map(|step| encode_step(step)).collect();
    for message in &messages {
        stream.write_all(message).await.unwrap();
        pause().await;
    }
    let mut pending_count = messages.iter().filter(|message| b"SQ".contains(&message[0])).count();
    let mut responses = Vec::new();
    while pending_count > 0 {
        let kind = stream.read_u8().await.unwrap();
        let mut body = vec![0; stream.read_u32().await.unwrap() as usize - 4];
        stream.read_exact(&mut body).await.unwrap();
        let value = match kind {
            b'E' => body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"C")),
            b'D' => Some(&body[6..]),
            b'Z' => Some(&body[..]),
            _ => None,
        };
        responses.extend(value.map(|value| String::from_utf8_lossy(value).into_owned()));
        pending_count -= usize::from(kind == b'Z');
    }
    responses.join(" ")
}

async fn check_cases<Pause: Future>(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    config: &Config,
    pause: impl Fn() -> Pause,
) {
    drop(config.connect_raw(&mut stream, NoTls).await.unwrap());
    let take_ids = "Query WITH gone AS (DELETE FROM t RETURNING id) \
                    SELECT coalesce(string_agg(id::text, ',' ORDER BY id), '') FROM gone";
    for (steps, expected_responses, expected_ids) in CASES {
        let responses = exchange_messages(&mut stream, steps, &pause).await;
        let ids = exchange_messages(&mut stream, &[take_ids], &pause).await;
        assert_eq!(
            (&*responses, ids),
            (expected_responses, format!("{expected_ids} I")),
            "{steps:?}"
        );
    }
}

fn create_config() -> Config {
    Config::new().user("test").clone()
}

#[test]
fn the_model_commits_at_sync() {
    for is_fragmented in [false, true] {
        let is_finished = Arc::new(Mutex::new(false));
        let shared = Arc::clone(&is_finished);
        let scenario = Scenario::new("pipeline", move |world| {
            let (db, is_finished) = (world.database("db", SCHEMA), Arc::clone(&shared));
            world.client("client", async move |cx| {
                let pause = move || async move {
                    if is_fragmented {
                        cx.sleep(std::time::Duration::from_millis(50)).await;
                    }
                };
                check_cases(cx.pool(db).stream(), &create_config(), pause).await;
                *is_finished.lock().unwrap() = true;
                Ok(())
            });
            world.require(crashpoint::always("anything", |_| Ok(())));
        });
        let run = scenario.portable().run(&[]).unwrap();
        assert!(*is_finished.lock().unwrap(), "{:?} {:?}", run.reason, run.violations);
    }
}

#[test]
fn only_a_pipeline_has_fault_points_for_its_transaction() {
    for (steps, has_commit) in [
        (&["1", "Sync"][..], false),
        (&["1", "ClosePortal", "Sync"], false),
        (&["1", "2", "Sync"], true),
    ] {
        let scenario = Scenario::new("pipeline", move |world| {
            let db = world.database("db", SCHEMA);
            world.client("client", async move |cx| {
                let mut stream = cx.pool(db).stream();
                drop(create_config().connect_raw(&mut stream, NoTls).await?);
                let pause = move || cx.sleep(std::time::Duration::from_millis(50));
                exchange_messages(&mut stream, steps, pause).await;
                Ok(())
            });
            world.require(no_duplicate_effects(db.rows("SELECT id FROM t")));
        })
        .portable();
        let run = scenario.run(&[]).unwrap();
        assert_eq!(run.verdict, Verdict::Holds);
        let points = scenario.points(&[]).unwrap();
        let has_point = |call: &str| points.iter().any(|point| point.to_string().contains(call));
        assert!(has_point("db.insert"), "{points:?}");
        assert_eq!([has_point("db.begin"), has_point("db.commit")], [has_commit; 2], "{steps:?}");
    }
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn the_server_commits_at_sync() {
    let mut config = crate::live::config();
    crate::live::connect(&config).await.batch_execute("CREATE DATABASE pipeline").await.unwrap();
    crate::live::connect(config.dbname("pipeline")).await.batch_execute(SCHEMA).await.unwrap();
    let stream = tokio::net::TcpStream::connect(("127.0.0.1", config.get_ports()[0])).await;
    check_cases(stream.unwrap(), &config, async || {}).await;
}
