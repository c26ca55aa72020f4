//! Each invariant is violated by exactly the condition that it specifies.

use crashpoint::{
    Invariant, Verdict, all_or_nothing, always, eventually, in_order, loss_allowed, makes_progress,
    no_ghost_events, no_stale_overwrite, stores_agree,
};

use crate::*;

const SCHEMA: &str = "CREATE TABLE a (id int); CREATE TABLE b (id int); CREATE TABLE c (id int)";

/// Runs `script` with one hour between statements. `Err` has the violation message or the reason
/// for an inconclusive verdict.
fn check_script(
    script: &'static [&str],
    invariant: impl Fn(Database) -> Invariant + Send + Sync + 'static,
) -> Result<(), String> {
    check_script_with_schema(SCHEMA, script.iter().map(|sql| sql.to_string()).collect(), invariant)
}

pub fn check_script_with_schema(
    schema: &'static str,
    script: Vec<String>,
    invariant: impl Fn(Database) -> Invariant + Send + Sync + 'static,
) -> Result<(), String> {
    let run = run_sql_script(schema, script, invariant);
    let strip_locations = |text: &str| {
        text.split(' ').filter(|word| !word.contains(".rs:")).collect::<Vec<_>>().join(" ")
    };
    match run.verdict {
        Verdict::Holds => Ok(()),
        Verdict::Violated => Err(strip_locations(&run.violations[0].message)),
        Verdict::Inconclusive => Err(run.reason.unwrap()),
    }
}

pub fn run_sql_script(
    schema: &'static str,
    script: Vec<String>,
    invariant: impl Fn(Database) -> Invariant + Send + Sync + 'static,
) -> Run {
    let scenario = Scenario::new("test", move |world| {
        let (db, script) = (world.database("db", schema), script.clone());
        world.client("client", async move |cx| {
            for sql in &script {
                cx.db(db).execute(sql, &[]).await?;
                cx.sleep(HOUR).await;
            }
            Ok(())
        });
        world.require(invariant(db));
    });
    run_scenario(&scenario.portable(), &[])
}

const INSERT_A: &str = "INSERT INTO a VALUES (1)";
const INSERT_B: &str = "INSERT INTO b VALUES (1)";
const INSERT_C: &str = "INSERT INTO c VALUES (1)";

fn select_ids(db: Database, table: &str) -> crashpoint::Rows {
    db.rows(&format!("SELECT id FROM {table}")).called("order")
}

#[track_caller]
pub fn assert_fails(result: Result<(), String>, expected: &str) {
    assert!(result.as_ref().is_err_and(|message| message.contains(expected)), "{result:?}");
}

#[test]
fn lost_intent_is_detected_after_intent_or_effect_is_deleted() {
    let no_loss = |db| no_lost_intents(select_ids(db, "a"), select_ids(db, "b"));
    assert_eq!(check_script(&[INSERT_A, INSERT_B], no_loss), Ok(()));
    assert_eq!(
        check_script(&[INSERT_A, INSERT_B, "DELETE FROM a", "DELETE FROM b"], no_loss),
        Ok(())
    );
    assert_fails(
        check_script(&[INSERT_A], no_loss),
        "order 1 was committed to db at and never took effect",
    );
    assert_fails(check_script(&[INSERT_A, "DELETE FROM a"], no_loss), "never took effect");
    assert_fails(check_script(&[INSERT_A, INSERT_B, "DELETE FROM b"], no_loss), "was removed");
}

#[test]
fn invariant_reads_only_committed_rows() {
    let scenario = build_db_scenario(|world, db| {
        world.client("client", async move |cx| {
            let tx = cx.db(db).begin().await?;
            tx.execute("INSERT INTO intents VALUES (2)", &[]).await?;
            drop(tx);
            let tx = cx.db(db).begin().await?;
            for sql in [
                "INSERT INTO intents VALUES (1)",
                "INSERT INTO effects VALUES (1), (1)",
                "DELETE FROM effects",
                "INSERT INTO effects VALUES (1)",
            ] {
                tx.execute(sql, &[]).await?;
            }
            tx.commit().await
        });
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
}

#[test]
fn effect_without_intent_is_ghost_event() {
    let no_ghosts = |db| no_ghost_events(select_ids(db, "a"), select_ids(db, "b"));
    assert_eq!(check_script(&[INSERT_B, INSERT_A], no_ghosts), Ok(()));
    assert_fails(
        check_script(&[INSERT_B, "DELETE FROM b"], no_ghosts),
        "order 1 reached db at and was never committed to db",
    );
}

#[test]
fn deleted_duplicate_is_still_violation() {
    let no_duplicates = |db| no_duplicate_effects(select_ids(db, "a"));
    assert_eq!(check_script(&[INSERT_A, "UPDATE a SET id = 1"], no_duplicates), Ok(()));
    assert_fails(
        check_script(&[INSERT_A, INSERT_A, "DELETE FROM a"], no_duplicates),
        "order 1 took effect in db at and again",
    );
}

#[test]
fn join_and_group_queries_are_tracked() {
    let no_duplicates =
        |db: Database| no_duplicate_effects(db.rows("SELECT a.id FROM a JOIN b USING (id)"));
    assert_eq!(check_script(&[INSERT_A, INSERT_C, INSERT_B], no_duplicates), Ok(()));
    assert_fails(check_script(&[INSERT_B, INSERT_A, INSERT_B], no_duplicates), "and again");
}

#[test]
fn all_or_nothing_requires_every_part_or_none() {
    let atomic =
        |db| all_or_nothing([("a charge", select_ids(db, "a")), ("a parcel", select_ids(db, "b"))]);
    assert_eq!(
        (
            check_script(&[INSERT_A, INSERT_B], atomic),
            check_script(&[INSERT_A, "DELETE FROM a"], atomic)
        ),
        (Ok(()), Ok(()))
    );
    assert_fails(check_script(&[INSERT_B], atomic), "and lacks a charge");
}

#[test]
fn late_effect_violates_deadline() {
    let within =
        |limit| move |db| no_lost_intents(select_ids(db, "a"), select_ids(db, "b")).within(limit);
    assert_eq!(check_script(&[INSERT_A, INSERT_C, INSERT_B], within(3 * HOUR)), Ok(()));
    assert_fails(
        check_script(&[INSERT_A, INSERT_C, INSERT_B], within(HOUR)),
        "never took effect within 1h",
    );
}

#[test]
fn closures_support_always_eventually_and_deadline() {
    let equal = |db| {
        move |state: &crashpoint::State<'_>| match ["a", "b"]
            .map(|table| state.query(db, &format!("SELECT * FROM {table}")).len())
        {
            [a, b] if a == b => Ok(()),
            [a, b] => Err(format!("{a} against {b}")),
        }
    };
    assert_fails(
        check_script(&[INSERT_A, INSERT_B], move |db| always("equal", equal(db))),
        "1 against 0",
    );
    assert_eq!(
        check_script(&[INSERT_A, INSERT_B], move |db| eventually("equal", equal(db))),
        Ok(())
    );
    assert_fails(
        check_script(&[INSERT_A, INSERT_B, INSERT_B], move |db| eventually("equal", equal(db))),
        "1 against 2",
    );
    assert_eq!(
        check_script(&[INSERT_A, INSERT_B], move |db| eventually("equal", equal(db))
            .within(2 * HOUR)),
        Ok(())
    );
    assert_fails(
        check_script(&[INSERT_A, INSERT_C, INSERT_C, INSERT_B], move |db| {
            eventually("equal", equal(db)).within(2 * HOUR)
        }),
        "1 against 0",
    );
}

#[test]
fn run_reports_every_violated_invariant() {
    let scenario = build_db_scenario(|world, db| {
        world.client("client", async move |cx| {
            insert_effect(cx, db, 1).await?;
            insert_effect(cx, db, 1).await?;
            insert_intent(cx, db, 2).await
        });
    });
    assert_eq!(
        list_violations(&run_scenario(&scenario, &[])),
        ["no-lost-intents", "no-duplicate-effects"]
    );
}

#[test]
fn invalid_invariant_is_rejected() {
    assert_fails(
        check_script(&[INSERT_A, INSERT_B], |db| {
            no_lost_intents(select_ids(db, "a"), db.rows("SELECT id::text FROM b"))
        }),
        "could equal",
    );
    assert_fails(
        check_script(&[INSERT_A], |db| no_duplicate_effects(select_ids(db, "aa"))),
        "the nearest is \"a\"",
    );
    assert_fails(
        check_script(&[INSERT_A], |db| no_duplicate_effects(db.rows("DELETE FROM a RETURNING id"))),
        "plain SELECT",
    );
    assert_fails(
        check_script(&[INSERT_A], |db| {
            always("first", move |state| {
                state.query(db, "SELECT nope FROM a")[0]
                    .get::<bool>(0)
                    .then_some(())
                    .ok_or_else(String::new)
            })
        }),
        "\"nope\"",
    );
    assert_fails(
        check_script(&[INSERT_A], |db| no_duplicate_effects(db.rows("SELECT now() FROM a"))),
        "`within`",
    );
    assert_fails(check_script(&[INSERT_A], |_| always("first", |_| panic!("oops"))), "panicked at");
}

#[test]
fn topic_records_compare_with_table_rows() {
    let scenario = |amount: f64| {
        let declare = move |world: &mut World| {
            let db = world.database("db", "CREATE TABLE t (id text, amount numeric(9, 2))");
            let kafka = world.broker("kafka", &["topic"]);
            world.client("client", async move |cx| {
                cx.db(db).execute("INSERT INTO t VALUES ('x', 1.5)", &[]).await?;
                cx.producer(kafka)
                    .publish("topic", "x", &serde_json::json!({ "id": "x", "amount": amount }))
                    .await
            });
            world.require(
                no_lost_intents(db.rows("SELECT id FROM t"), kafka.keys("topic")).named("keys"),
            );
            world.require(no_lost_intents(
                db.rows("SELECT * FROM t"),
                kafka.fields("topic", &["id", "amount"]),
            ));
        };
        Scenario::new("test", declare).portable()
    };
    assert_eq!(run_scenario(&scenario(1.5), &[]).verdict, Verdict::Holds);
    assert_eq!(list_violations(&run_scenario(&scenario(1.25), &[])), ["no-lost-intents"]);
}

const INSERT_A_2: &str = "INSERT INTO a VALUES (2)";
const INSERT_B_2: &str = "INSERT INTO b VALUES (2)";
const INSERT_B_1: &str = "INSERT INTO b VALUES (1)";

#[test]
fn order_is_checked_per_key_by_first_arrival() {
    let keyed = |key: &'static str| {
        move |db: Database| {
            let [a, b] = ["a", "b"].map(|table| db.rows(&format!("SELECT {key}, id FROM {table}")));
            in_order(a, b)
        }
    };
    assert_eq!(
        check_script(&[INSERT_A, INSERT_A_2, INSERT_B_1, INSERT_B_2, INSERT_B_1], keyed("0")),
        Ok(())
    );
    let across_keys = &[
        INSERT_A,
        INSERT_A_2,
        "INSERT INTO a VALUES (3)",
        INSERT_B_2,
        INSERT_B_1,
        "INSERT INTO b VALUES (3)",
    ];
    assert_eq!(check_script(across_keys, keyed("id % 2")), Ok(()));
    assert!(
        check_script(&[INSERT_A, INSERT_A_2, INSERT_B_2, INSERT_B_1], keyed("0"))
            .unwrap_err()
            .contains("before")
    );
}

#[test]
fn revision_must_not_decrease_across_delete() {
    let monotonic = |db: Database| no_stale_overwrite(db.rows("SELECT 0, id FROM a"));
    assert_eq!(check_script(&[INSERT_A, "UPDATE a SET id = 2"], monotonic), Ok(()));
    assert!(
        check_script(&[INSERT_A_2, "UPDATE a SET id = 1", "UPDATE a SET id = 2"], monotonic)
            .is_err()
    );
    assert!(check_script(&[INSERT_A_2, "DELETE FROM a", INSERT_A], monotonic).is_err());
}

#[test]
fn agreement_progress_and_allowed_loss_are_checked_at_quiescence() {
    let bind_tables = |invariant: fn(crashpoint::Rows, crashpoint::Rows) -> Invariant| {
        move |db: Database| invariant(db.rows("SELECT id FROM a"), db.rows("SELECT id FROM b"))
    };
    let list_holding = |script| {
        [stores_agree, makes_progress, loss_allowed]
            .map(|constructor| check_script(script, bind_tables(constructor)).is_ok())
    };
    assert_eq!(list_holding(&[INSERT_A, INSERT_B_1]), [true, true, true]);
    assert_eq!(list_holding(&[INSERT_A, INSERT_B_1, INSERT_B_1]), [false, true, true]);
    assert_eq!(list_holding(&[INSERT_A, "DELETE FROM a"]), [true, false, true]);
}

#[test]
fn rows_on_unchecked_side_only_are_inconclusive() {
    for invariant in [no_lost_intents, makes_progress] {
        assert_fails(
            check_script(&[INSERT_B], move |db| {
                invariant(select_ids(db, "a"), select_ids(db, "b"))
            }),
            "anything to check",
        );
    }
    assert_fails(
        check_script(&[INSERT_A], |db| no_ghost_events(select_ids(db, "a"), select_ids(db, "b"))),
        "anything to check",
    );
    assert_fails(
        check_script(&[INSERT_A], |db| all_or_nothing([("a", select_ids(db, "a"))])),
        "anything to check",
    );
}

#[test]
fn violation_names_side_and_missing_rows() {
    let agree = |db| stores_agree(select_ids(db, "a"), select_ids(db, "b"));
    assert_fails(check_script(&[INSERT_A], agree), "never reached db");
    assert_fails(check_script(&[INSERT_B], agree), "never reached db");
    assert_fails(
        check_script(&[INSERT_A, INSERT_B, "DELETE FROM a"], agree),
        "was replaced or removed",
    );
    assert_fails(check_script(&[INSERT_A, INSERT_B, INSERT_B], agree), "more often");
    let parts = |db| all_or_nothing([("one", select_ids(db, "a")), ("other", select_ids(db, "b"))]);
    assert_fails(check_script(&[INSERT_B], parts), "has other (in db, at and lacks one");

    let script = ["INSERT INTO a VALUES (1), (2), (3)", INSERT_B].map(String::from);
    let run = run_sql_script(SCHEMA, script.into(), agree);
    assert!(run.violations[0].observed.ends_with("(1 more row differs)"));
    assert!(get_measure(&run, "time to consistency").endless);
    let run = run_sql_script(SCHEMA, [INSERT_A, INSERT_B].map(String::from).into(), agree);
    assert_eq!(get_measure(&run, "time to consistency").text, "1h1ms");
}

#[test]
fn allowed_loss_never_violates_deadline() {
    assert_eq!(
        check_script(&[INSERT_A, INSERT_C, INSERT_B], |db| loss_allowed(
            select_ids(db, "a"),
            select_ids(db, "b")
        )
        .within(SECOND)),
        Ok(())
    );
}

#[test]
fn closure_false_at_start_or_until_last_commit_is_violated() {
    let check = |db, table: &'static str, expected_count| {
        move |state: &crashpoint::State<'_>| match state
            .query(db, &format!("SELECT 1 FROM {table}"))
            .len()
        {
            rows if rows == expected_count => Ok(()),
            rows => Err(format!("{rows} rows")),
        }
    };
    assert_fails(check_script(&[INSERT_A], move |db| always("one", check(db, "a", 1))), "0 rows");
    assert_fails(
        check_script(&[INSERT_C, INSERT_C, INSERT_A], move |db| {
            eventually("one", check(db, "a", 1)).within(HOUR)
        }),
        "0 rows",
    );
}

#[test]
fn order_and_revision_invariants_require_second_column_and_allow_ties() {
    assert_fails(
        check_script(&[INSERT_A], |db| in_order(select_ids(db, "a"), select_ids(db, "b"))),
        "at least one more column",
    );
    assert_fails(
        check_script(&[INSERT_A], |db| no_stale_overwrite(select_ids(db, "a"))),
        "at least one more column",
    );

    let keyed = |db: Database, table| db.rows(&format!("SELECT 0, id FROM {table}"));
    assert_eq!(
        check_script(&[INSERT_A, "DELETE FROM a", INSERT_A], move |db| no_stale_overwrite(keyed(
            db, "a"
        ))),
        Ok(())
    );
    let ordered = move |db| in_order(keyed(db, "a"), keyed(db, "b"));
    assert_eq!(
        check_script(
            &[INSERT_A, "INSERT INTO a VALUES (2)", "INSERT INTO b VALUES (1), (2)"],
            ordered
        ),
        Ok(())
    );
    assert_eq!(
        check_script(
            &["INSERT INTO a VALUES (2)", INSERT_A, "INSERT INTO b VALUES (1), (2)"],
            ordered
        ),
        Ok(())
    );
    // Effects may be committed before their intents.
    let swapped = &["INSERT INTO b VALUES (2)", INSERT_B, INSERT_A, "INSERT INTO a VALUES (2)"];
    assert_fails(check_script(swapped, ordered), "was committed before");
    assert_fails(
        check_script(
            &["INSERT INTO a VALUES (2)", INSERT_A, INSERT_B, "INSERT INTO b VALUES (2)"],
            ordered,
        ),
        "was committed before",
    );
}

#[test]
fn closure_is_violated_only_if_slow_loop_never_satisfies_it() {
    let get_verdict = |round_count: u32, expected_count: usize| {
        let scenario = Scenario::new("test", move |world| {
            let db = world.database("db", SCHEMA);
            world.worker("counter", async move |cx| {
                for round in 0.. {
                    if round == round_count {
                        cx.db(db).execute(INSERT_A, &[]).await?;
                    }
                    cx.sleep(10 * SECOND).await;
                }
                Ok(())
            });
            let count =
                move |state: &crashpoint::State<'_>| state.query(db, "SELECT 1 FROM a").len();
            world.require(eventually("there", move |state| {
                if count(state) == expected_count { Ok(()) } else { Err("no".into()) }
            }));
        });
        run_scenario(&scenario.portable(), &[]).verdict
    };
    assert_eq!([get_verdict(5_000, 1), get_verdict(0, 2)], [Verdict::Holds, Verdict::Violated]);
}

#[test]
fn ledger_and_responses_of_two_servers_are_read_once() {
    use crashpoint::{Action, Effect};
    let scenario = Scenario::new("test", |world| {
        let bank = world.provider("bank", Default::default());
        let servers = ["one", "other"].map(|name| {
            world.server(name, async move |cx, id: i64| {
                cx.provider(bank).perform(Action::new(Effect::Charge, id)).await.map(drop)
            })
        });
        world.client("customer", async move |cx| {
            for (server, id) in [0, 0, 0, 1].into_iter().zip(1..) {
                cx.call(servers[server], id).await?;
            }
            Ok(())
        });
        let [one, other] = servers.map(|server| world.answers(server, &[], |id, ()| Some(id)));
        world.require(stores_agree(one.or(other), bank.references(Effect::Charge)));
        world.require(eventually("four", move |state| {
            if state.ledger(bank).len() == 4 { Ok(()) } else { Err("no".into()) }
        }));
    });
    assert_eq!(run_scenario(&scenario.portable(), &[]).verdict, Verdict::Holds);
}

#[test]
fn rows_compare_by_value_and_move_within_union_is_not_new_row() {
    assert_eq!(
        check_script(&[INSERT_A], |db| stores_agree(
            select_ids(db, "a"),
            db.rows("SELECT id * 1.00 FROM a")
        )),
        Ok(())
    );
    let archived = &[
        INSERT_A,
        "INSERT INTO a VALUES (2)",
        "WITH old AS (DELETE FROM a WHERE id = 1 RETURNING id) INSERT INTO b SELECT id FROM old",
    ];
    let revisions = |db: Database| {
        no_stale_overwrite(db.rows("SELECT 0, id FROM a").or(db.rows("SELECT 0, id FROM b")))
    };
    assert_eq!(check_script(archived, revisions), Ok(()));
}
