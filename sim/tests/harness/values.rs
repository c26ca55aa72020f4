//! Values compare by type, between SQL rows and messages and between messages.

use crashpoint::{Verdict, no_stale_overwrite, stores_agree};
use serde_json::value::RawValue;

use crate::invariants::run_sql_script;
use crate::*;

const UUID: &str = r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#;
const UPPERCASE_UUID: &str = r#""A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11""#;

async fn publish_json(cx: Cx, kafka: crashpoint::Broker, topic: &str, json: &str) -> Result {
    let message = RawValue::from_string(format!(r#"{{"id": 1, "v": {json}}}"#))?;
    cx.producer(kafka).publish(topic, 1, &message).await.map(drop)
}

fn scenario_holds(scenario: Scenario) -> bool {
    let run = run_scenario(&scenario.portable(), &[]);
    assert_eq!(run.reason, None);
    run.verdict == Verdict::Holds
}

fn is_equal_to_column(
    column_type: &'static str,
    literal: &'static str,
    json: &'static str,
) -> bool {
    scenario_holds(Scenario::new("test", move |world| {
        let schema =
            format!("CREATE TYPE size AS ENUM ('1', 'big'); CREATE TABLE t (v {column_type})");
        let (db, kafka) = (world.database("db", &schema), world.broker("kafka", &["t"]));
        world.client("client", async move |cx| {
            publish_json(cx, kafka, "t", json).await?;
            cx.db(db).execute(&format!("INSERT INTO t VALUES ({literal})"), &[]).await
        });
        world.require(stores_agree(db.rows("SELECT v FROM t"), kafka.fields("t", &["v"])));
    }))
}

fn are_equal_messages(first: &'static str, second: &'static str) -> bool {
    scenario_holds(Scenario::new("test", move |world| {
        let kafka = world.broker("kafka", &["a", "b"]);
        world.client("client", async move |cx| {
            publish_json(cx, kafka, "a", first).await?;
            publish_json(cx, kafka, "b", second).await
        });
        world.require(stores_agree(kafka.fields("a", &["v"]), kafka.fields("b", &["v"])));
    }))
}

#[test]
fn message_is_parsed_as_column_type() {
    let noon = "'2024-01-31 12:00:00.5'";
    let system_time = r#"{"secs_since_epoch": 1706702400, "nanos_since_epoch": 500000000}"#;
    let uuid = "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'";
    let cases: &[(_, _, &[_], &[_])] = &[
        ("bigint", "1", &["1", "1.0", r#""1""#], &["2", "1.5", r#""one""#, "true", "null"]),
        ("bigint", "-9007199254740993", &["-9007199254740993"], &["-9007199254740992"]),
        ("bigint", "NULL", &["null"], &["0", r#""null""#]),
        ("numeric(10,2)", "5.50", &["5.5", "55e-1", r#""5.50""#, r#""5.5""#], &["5.499"]),
        ("float8", "0.1", &["0.1", "0.10000000000000001", r#""0.10""#], &["0.11"]),
        ("float8", "1e20", &["1e20", "100000000000000000000"], &["1e21"]),
        ("boolean", "true", &["true", r#""true""#], &["false", r#""false""#]),
        (
            "timestamptz",
            noon,
            &[r#""2024-01-31T12:00:00.500Z""#, r#""2024-01-31T17:30:00.5+05:30""#, system_time],
            &[r#""2024-01-31T12:00:00Z""#, r#""2024-01-31T12:00:00.5+01:00""#],
        ),
        (
            "timestamp",
            noon,
            &[r#""2024-01-31T12:00:00.500000000""#, r#""2024-01-31T11:00:00.5-01:00""#],
            &[r#""2024-01-31""#],
        ),
        (
            "date",
            "'2024-01-31'",
            &[r#""2024-01-31""#, r#""2024-01-31T00:00:00Z""#],
            &[r#""2024-01-31T01:00:00Z""#],
        ),
        ("interval", "'90 minutes'", &[r#""01:30:00""#], &[r#""1 hour""#]),
        ("uuid", uuid, &[UUID, UPPERCASE_UUID], &[r#""a0eebc99""#]),
        ("bytea", r"'\x01ff'", &["[1, 255]", r#""\\x01FF""#, r#""Af8=""#], &["[1]", "[1, 511]"]),
        ("numeric[]", "'{1.50,NULL}'", &["[1.5, null]", r#"["1.5", null]"#], &["[null, 1.5]"]),
        ("text[]", "'{007}'", &[r#"["007"]"#], &[r#"["7"]"#]),
        ("size", "'big'", &[r#""big""#], &[r#""BIG""#]),
        ("jsonb", r#"'{"a": [1.0], "b": 2}'"#, &[r#"{"b":2,"a":[1]}"#], &[r#"{"a":[1]}"#]),
        ("json", r#"'{"b":2, "a": 1.0}'"#, &[r#"{"a":1,"b":2}"#], &[r#"{"a":2,"b":2}"#]),
        ("text", "'007'", &[r#""007""#], &[r#""7""#, "7"]),
        ("text", "'7'", &["7", "7.0", r#""7""#], &[r#""007""#, r#""7.0""#]),
        ("text", "'5.50'", &["5.50", "5.5", r#""5.50""#], &[r#""5.5""#]),
        ("text", uuid, &[UUID], &[UPPERCASE_UUID]),
        ("text", "'true'", &["true"], &["false"]),
        ("text", r#"'{"b":2,"a":1}'"#, &[r#"{"a":1,"b":2}"#], &[r#"{"a":1}"#]),
    ];
    for (column_type, literal, equal, different) in cases {
        for (values, expected) in [(equal, true), (different, false)] {
            for json in *values {
                let is_equal = is_equal_to_column(column_type, literal, json);
                assert_eq!(is_equal, expected, "{column_type} {literal} and {json}");
            }
        }
    }
}

#[test]
fn messages_compare_by_inferred_type() {
    let midnight = r#""2024-01-31T00:00:00Z""#;
    for (first, second, expected) in [
        ("5.5", r#""5.50""#, true),
        ("1", r#""1""#, true),
        (r#"{"a": {"b": 1.0}, "c": 2}"#, r#"{"c":2,"a":{"b":1}}"#, true),
        (UUID, UPPERCASE_UUID, true),
        (midnight, r#""2024-01-31T01:00:00.000+01:00""#, true),
        (midnight, r#""2024-01-31T00:00:00.000000001Z""#, false),
        (r#""007""#, r#""7""#, false),
        (r#""1.10""#, r#""1.1""#, false),
        (r#""1e3""#, "1000", false),
        (r#""a""#, r#""A""#, false),
        ("[1, 2]", "[2, 1]", false),
    ] {
        assert_eq!(are_equal_messages(first, second), expected, "{first} and {second}");
        assert_eq!(are_equal_messages(second, first), expected, "{second} and {first}");
    }
}

fn run_revisions(revisions: &[&str], query: &'static str) -> Run {
    let upsert = |revision: &&str| {
        format!(
            r#"INSERT INTO docs VALUES (1, '{{"v": {revision}}}') ON CONFLICT (id) DO UPDATE SET body = excluded.body"#
        )
    };
    let schema = "CREATE TABLE docs (id bigint PRIMARY KEY, body jsonb)";
    run_sql_script(schema, revisions.iter().map(upsert).collect(), move |db| {
        no_stale_overwrite(db.rows(query))
    })
}

const TEXT_REVISIONS: &str = "SELECT id, body->>'v' FROM docs";

#[test]
fn text_revision_is_ordered_by_parsed_value() {
    for (older, newer) in [
        ("9", "10"),
        ("-2", "-1"),
        ("9.5", "10.25"),
        (r#""009""#, r#""10""#),
        (r#""v9""#, r#""v10""#),
        (r#""1.9.3""#, r#""1.10.0""#),
        (r#""2024-01-31T12:00:00+02:00""#, r#""2024-01-31T11:00:00Z""#),
        (r#""2024-01-31T12:00:00Z""#, r#""2024-01-31T12:00:00.5Z""#),
        (r#""2024-01-31 12:00:00.25+00""#, r#""2024-01-31 12:00:00.5+00""#),
        (r#""01ARZ3NDEKTSV4RRFFQ69G5FAV""#, r#""01BX5ZZKBKACTAV9WEVGEMMVRZ""#),
        (r#""0f""#, r#""10""#),
    ] {
        for query in [TEXT_REVISIONS, "SELECT id, body->'v' FROM docs"] {
            let verdicts = [[older, newer], [newer, older]]
                .map(|revisions| run_revisions(&revisions, query).verdict);
            assert_eq!(verdicts, [Verdict::Holds, Verdict::Violated], "{older}, {newer}: {query}");
        }
    }
}

#[test]
fn text_revisions_without_evident_order_are_inconclusive() {
    for revisions in [
        [r#""draft""#, r#""final""#],
        [r#""1.9""#, r#""1.10""#],
        [r#""31/01/2024""#, r#""01/02/2024""#],
        ["9", r#""latest""#],
    ] {
        let reason = run_revisions(&revisions, TEXT_REVISIONS).reason.unwrap();
        assert!(reason.contains("no evident order. Make the second column a number"), "{reason}");
    }
}

#[test]
fn json_array_is_ordered_by_elements_and_object_is_unordered() {
    let get_verdict =
        |revisions: [&str; 2]| run_revisions(&revisions, "SELECT id, body->'v' FROM docs").verdict;
    assert_eq!(get_verdict([r#"[1, "9"]"#, r#"[1, "10"]"#]), Verdict::Holds);
    assert_eq!(get_verdict(["[2]", "[1, 5]"]), Verdict::Violated);
    assert_eq!(get_verdict([r#"{"a": 1}"#, r#"{"a": 2}"#]), Verdict::Inconclusive);
}

#[test]
fn null_is_not_revision() {
    let get_verdict = |revisions: &[&str]| run_revisions(revisions, TEXT_REVISIONS).verdict;
    assert_eq!(get_verdict(&["null", "1", "2"]), Verdict::Holds);
    assert_eq!(get_verdict(&["2", "null", "1"]), Verdict::Violated);
}
