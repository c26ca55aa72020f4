//! Random interleavings of transactions, run on the server and then on the model.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use crashpoint::reports::SqlStep;
use crashpoint::run_sql;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::live::Server;
use crate::{format_differences, format_transcript};

/// If the server made a nondeterministic choice, such as the order of two woken waiters, one of
/// this many seeds must reproduce it.
const MAX_SEEDS: u64 = 400;

const CONNECTIONS: [&str; 3] = ["a", "b", "c"];

/// `K` and `J` are keys, and `N` is a small number.
const STATEMENTS: &[(u32, &str)] = &[
    (4, "SELECT * FROM t ORDER BY id"),
    (3, "SELECT v FROM t WHERE id = K"),
    (2, "SELECT count(*), sum(v) FROM t WHERE v > N"),
    (2, "SELECT c.id, t.v FROM c JOIN t ON t.id = c.t"),
    (5, "SELECT id, v FROM t WHERE id = K FOR LOCK WAITPOLICY"),
    (2, "SELECT id, v FROM t WHERE v > N ORDER BY id FOR LOCK WAITPOLICY"),
    (2, "SELECT id FROM t WHERE v < N ORDER BY v, id LIMIT 1 FOR LOCK WAITPOLICY"),
    (
        1,
        "SELECT c.id, t.v FROM c JOIN t ON t.id = c.t WHERE t.v > N ORDER BY c.id FOR LOCK OF t WAITPOLICY",
    ),
    (6, "UPDATE t SET v = v + 1 WHERE id = K RETURNING v"),
    (3, "UPDATE t SET v = v - N WHERE id = K AND v >= 1"),
    (3, "UPDATE t SET v = N WHERE v = K RETURNING id"),
    (1, "UPDATE t SET v = v + 1"),
    (2, "UPDATE t SET u = J WHERE id = K"),
    (1, "UPDATE t SET id = J WHERE id = K"),
    (1, "UPDATE t SET v = (SELECT sum(v) FROM t) WHERE id = K RETURNING v"),
    (1, "UPDATE t SET v = t.v + c.n FROM c WHERE c.id = K AND t.id = c.t RETURNING t.v"),
    (
        2,
        "UPDATE t SET v = 9 WHERE id = (SELECT id FROM t WHERE v < 9 ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id",
    ),
    (3, "DELETE FROM t WHERE id = K RETURNING v"),
    (1, "DELETE FROM t WHERE v > N"),
    (3, "INSERT INTO t VALUES (K, N, NULL)"),
    (1, "INSERT INTO t VALUES (K, N, J), (J + 1, N, NULL)"),
    (3, "INSERT INTO t VALUES (K, N, J) ON CONFLICT DO NOTHING RETURNING id"),
    (
        3,
        "INSERT INTO t VALUES (K, N, NULL) ON CONFLICT (id) DO UPDATE SET v = t.v + excluded.v RETURNING v",
    ),
    (
        1,
        "INSERT INTO t VALUES (K, N, NULL) ON CONFLICT (id) DO UPDATE SET u = J WHERE t.v < excluded.v",
    ),
    (3, "INSERT INTO c (t, n) VALUES (K, N) RETURNING id"),
    (1, "INSERT INTO c (t, n) SELECT id, v FROM t WHERE v > N ORDER BY id RETURNING id"),
    (1, "UPDATE c SET t = J WHERE id = K"),
    (2, "UPDATE c SET n = n + 1 WHERE t = K"),
    (1, "DELETE FROM c WHERE t = K"),
    (
        1,
        "WITH gone AS (DELETE FROM c WHERE id = K RETURNING t, n) INSERT INTO c (t, n) SELECT J, n FROM gone RETURNING id",
    ),
    (2, "SELECT ADVISORY(N % 2)"),
];

fn statement() -> impl Strategy<Value = String> {
    let templates: Vec<_> =
        STATEMENTS.iter().flat_map(|(weight, sql)| (0..*weight).map(|_| *sql)).collect();
    let key = || select(&[1u8, 1, 1, 2, 2, 3, 4, 4]);
    let lock = select(&["UPDATE", "UPDATE", "NO KEY UPDATE", "SHARE", "KEY SHARE"]);
    let wait_policy = select(&["", "", "SKIP LOCKED", "NOWAIT"]);
    let advisory = select(&[
        "pg_advisory_xact_lock",
        "pg_advisory_xact_lock_shared",
        "pg_try_advisory_xact_lock",
        "pg_try_advisory_lock_shared",
        "pg_advisory_lock",
        "pg_advisory_unlock",
    ]);
    (select(templates), key(), key(), 0..4u8, lock, wait_policy, advisory).prop_map(
        |(template, k, j, n, lock, wait_policy, advisory)| {
            let (k, j, n) = (k.to_string(), j.to_string(), n.to_string());
            let substitute = |piece: &str| {
                let word = piece.trim_end_matches(|c: char| !c.is_alphabetic());
                let placeholders = [
                    ("K", &*k),
                    ("J", &*j),
                    ("N", &*n),
                    ("LOCK", lock),
                    ("WAITPOLICY", wait_policy),
                    ("ADVISORY", advisory),
                ];
                placeholders
                    .iter()
                    .find(|placeholder| placeholder.0 == word)
                    .map_or(piece.to_owned(), |placeholder| piece.replacen(word, placeholder.1, 1))
            };
            template
                .split_inclusive(|c: char| !c.is_alphabetic())
                .map(substitute)
                .collect::<String>()
                .trim()
                .to_owned()
        },
    )
}

/// Generates one transaction block, or a list of autocommit statements.
fn generate_transaction(level: &'static str) -> impl Strategy<Value = Vec<String>> {
    let level = prop_oneof![4 => Just(level), 1 => select(&["read committed", "repeatable read", "serializable"])];
    let part = (statement(), 0..10u8).prop_map(|(sql, choice)| match choice {
        0 | 1 => vec!["SAVEPOINT s".to_owned(), sql, "ROLLBACK TO s".to_owned()],
        2 => vec!["SAVEPOINT s".to_owned(), sql],
        _ => vec![sql],
    });
    let end = prop_oneof![4 => Just("COMMIT"), 1 => Just("ROLLBACK")];
    (
        prop::bool::weighted(0.85),
        level,
        prop::collection::vec(part, 1..5).prop_map(|parts| parts.concat()),
        end,
    )
        .prop_map(|(block, level, statements, end)| {
            let (begin, end) = (format!("BEGIN ISOLATION LEVEL {level}"), end.to_owned());
            if block { [vec![begin], statements, vec![end]].concat() } else { statements }
        })
}

/// Generates steps as (connection, SQL).
fn script() -> impl Strategy<Value = Vec<(&'static str, String)>> {
    let level = select(&["read committed", "read committed", "repeatable read", "serializable"]);
    let connections = level.prop_flat_map(|level| {
        prop::collection::vec(prop::collection::vec(generate_transaction(level), 1..3), 2..=3)
    });
    let action = select(&[
        "",
        "ON DELETE CASCADE ON UPDATE CASCADE",
        "ON DELETE SET NULL ON UPDATE RESTRICT",
        "DEFERRABLE INITIALLY DEFERRED",
    ]);
    (action, connections, prop::collection::vec(0..6usize, 60)).prop_map(
        |(action, connections, schedule)| {
            let setting = [
                "CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL CHECK (v >= 0), u int UNIQUE)"
                    .to_owned(),
                format!(
                    "CREATE TABLE c (id serial PRIMARY KEY, t int REFERENCES t {action}, n int)"
                ),
                "INSERT INTO t VALUES (1, 1, 1), (2, 2, NULL), (3, 3, NULL)".to_owned(),
                "INSERT INTO c (t, n) VALUES (1, 1), (1, 2)".to_owned(),
            ];
            let mut steps: Vec<_> = setting.map(|sql| ("main", sql)).into();
            let mut queues: Vec<_> = connections
                .into_iter()
                .map(|transactions| transactions.concat().into_iter())
                .collect();
            for choice in schedule.into_iter().chain((0..3).cycle().take(90)) {
                let connection = choice % queues.len();
                steps.extend(queues[connection].next().map(|sql| (CONNECTIONS[connection], sql)));
            }
            // Each round unblocks at least one waiting connection.
            for name in CONNECTIONS[..queues.len()].iter().cycle().take(queues.len().pow(2)) {
                steps.extend(
                    ["COMMIT", "SELECT pg_advisory_unlock_all()"]
                        .map(|sql| (*name, sql.to_owned())),
                );
            }
            steps.extend(
                ["t", "c"].map(|table| ("main", format!("SELECT * FROM {table} ORDER BY id"))),
            );
            steps
        },
    )
}

/// Formats the script that the server ran, which omits the steps of blocked connections.
fn format_script(steps: &[SqlStep]) -> String {
    let mut lines = vec![String::new(); steps.last().map_or(0, |step| step.line)];
    steps
        .iter()
        .for_each(|step| lines[step.line - 1] = format!("{} -- {}", step.sql, step.connection));
    lines.join("\n")
}

/// A wait that a deadlock ends before the next step may be too short to observe on a server.
fn format_observable_steps(steps: &[SqlStep]) -> String {
    let seen = |step: &SqlStep| SqlStep {
        waited: step.waited && step.finished_at != Some(step.line),
        ..step.clone()
    };
    format_transcript(&steps.iter().map(seen).collect::<Vec<_>>())
}

#[test]
#[ignore = "needs a PostgreSQL server"]
fn generated_interleavings_match_the_server() {
    let setting =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (cases, seed) = (setting("SCRIPTS", 400), setting("SEED", 1));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed.into()),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    };
    let (server, seen) =
        (RefCell::new(Server::new()), RefCell::new(BTreeMap::<String, u64>::new()));
    let count = |event: &str| *seen.borrow_mut().entry(event.to_owned()).or_default() += 1;

    let result = TestRunner::new(config).run(&script().prop_map(Script), |Script(steps)| {
        let steps: Vec<_> =
            (1..).zip(&steps).map(|(line, (name, sql))| (line, *name, sql.as_str())).collect();
        let live = server.borrow_mut().run(&steps, Duration::ZERO);
        let (script, expected) = (format_script(&live), format_observable_steps(&live));
        let model =
            |seed| run_sql(&script, seed).map(|script| format_observable_steps(&script.steps));
        count("scripts");
        live.iter()
            .flat_map(|step| [Some("steps"), step.waited.then_some("waits"), step.error.as_deref()])
            .flatten()
            .for_each(count);
        if model(None).as_ref() != Ok(&expected) {
            count("scripts that took a seed");
            let difference = model(None).map_or_else(
                |mistake| mistake.to_string(),
                |model| format_differences(&expected, &model),
            );
            prop_assert!(
                (0..MAX_SEEDS).any(|seed| model(Some(seed)).as_ref() == Ok(&expected)),
                "\n{expected}\n{difference}"
            );
        }
        Ok(())
    });
    println!("{:#?}", seen.borrow());
    result.unwrap_or_else(|failure| panic!("{failure}"));
    for expected_event in ["waits", "40001", "40P01", "23503", "23505", "55P03"] {
        assert!(seen.borrow().contains_key(expected_event), "no script led to {expected_event}");
    }
}

/// Has a short `Debug` output, because the failure message includes the transcript.
#[derive(Clone)]
struct Script(Vec<(&'static str, String)>);

impl std::fmt::Debug for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} steps", self.0.len())
    }
}
