//! Rows that never change during a run do not count as checked.

use crashpoint::{
    Invariant, Rows, State, Step, Verdict, acked_means_done, all_or_nothing, always,
    balanced_compensations, eventually, loss_allowed, makes_progress, no_ghost_events,
    no_stale_overwrite, stores_agree,
};

use crate::invariants::run_sql_script;
use crate::*;

const SCHEMA: &str = "
    CREATE TABLE a (id int); CREATE TABLE b (id int); CREATE TABLE other (id int);
    CREATE TABLE errors (id int); INSERT INTO a VALUES (0); INSERT INTO b VALUES (0)";

const UNRELATED: &str = "INSERT INTO other VALUES (1)";
const WORKLOAD: &str = "WITH a AS (INSERT INTO a VALUES (1)) INSERT INTO b VALUES (1)";

fn get_verdict(
    statement: &str,
    build: impl Fn(Database) -> Invariant + Send + Sync + 'static,
) -> Verdict {
    run_sql_script(SCHEMA, vec![statement.to_owned()], build).verdict
}

fn select_ids(db: Database, table: &str) -> Rows {
    db.rows(&format!("SELECT id FROM {table}"))
}

#[test]
fn builtin_invariants_on_fixtures_only_are_inconclusive() {
    let constructors: [fn(Rows, Rows) -> Invariant; 9] = [
        no_lost_intents,
        loss_allowed,
        no_ghost_events,
        makes_progress,
        acked_means_done,
        stores_agree,
        |a, _| no_duplicate_effects(a),
        |a, b| all_or_nothing([("a", a), ("b", b)]),
        |a, b| balanced_compensations(a, [Step::irreversible("b", b)]),
    ];
    for (index, constructor) in constructors.into_iter().enumerate() {
        let build = move |db| constructor(select_ids(db, "a"), select_ids(db, "b"));
        assert_eq!(get_verdict(UNRELATED, build), Verdict::Inconclusive, "{index}");
        assert_eq!(get_verdict(WORKLOAD, build), Verdict::Holds, "{index}");
    }
}

#[test]
fn fixture_revisions_are_checked_only_against_later_write() {
    let build = |db: Database| {
        no_stale_overwrite(db.rows("SELECT 0, id FROM a UNION ALL SELECT 0, id - 1 FROM b"))
    };
    assert_eq!(get_verdict(UNRELATED, build), Verdict::Inconclusive);
    assert_eq!(get_verdict("UPDATE a SET id = 1", build), Verdict::Holds);
}

#[test]
fn fixture_intent_requires_effect() {
    let build = |db| no_lost_intents(select_ids(db, "a"), select_ids(db, "other"));
    assert_eq!(get_verdict("INSERT INTO other VALUES (0)", build), Verdict::Holds);
    assert_eq!(get_verdict("SELECT 1", build), Verdict::Violated);
}

#[test]
fn closure_is_checked_if_tables_change_or_have_no_fixtures() {
    let build_check = |db, table: &'static str| {
        move |state: &State<'_>| {
            let rows = state.query(db, &format!("SELECT id FROM {table} WHERE id < 0"));
            if rows.is_empty() { Ok(()) } else { Err("an id is negative".to_owned()) }
        }
    };
    for (statement, table, expected) in [
        (UNRELATED, "a", Verdict::Inconclusive),
        ("UPDATE a SET id = id", "a", Verdict::Inconclusive),
        (WORKLOAD, "a", Verdict::Holds),
        (UNRELATED, "errors", Verdict::Holds),
        ("SELECT 1", "errors", Verdict::Inconclusive),
    ] {
        let verdicts = [
            get_verdict(statement, move |db| always("test", build_check(db, table))),
            get_verdict(statement, move |db| eventually("test", build_check(db, table))),
        ];
        assert_eq!(verdicts, [expected; 2], "{statement} with {table}");
    }
}
