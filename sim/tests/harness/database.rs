//! The database client API. SQL semantics are tested against PostgreSQL in `tests/postgres`.

use std::time::SystemTime;

use crashpoint::{Error, Json, Verdict};

use crate::*;

/// Runs `main` as a client of a database with `schema`. A failed assertion in `main` is a
/// violation.
pub fn build_client_scenario(
    schema: &str,
    configure: fn(&mut World, Database),
    main: impl AsyncFn(Cx, Database) -> Result + Copy + Send + Sync + 'static,
) -> Scenario {
    let schema = format!("{schema}; CREATE TABLE finished ()");
    let scenario = Scenario::new("test", move |world| {
        let db = world.database("db", &schema);
        configure(world, db);
        world.client("client", async move |cx| {
            main(cx, db).await.unwrap();
            cx.db(db).execute("INSERT INTO finished DEFAULT VALUES", &[]).await
        });
        world.require(crashpoint::eventually("finished", move |state| {
            state.query(db, "SELECT 1 FROM finished").pop().map(drop).ok_or_else(String::new)
        }));
    });
    scenario.portable()
}

#[track_caller]
pub fn assert_run_holds(scenario: &Scenario, faults: &[&str]) -> Run {
    let run = run_scenario(scenario, faults);
    assert_eq!(run.verdict, Verdict::Holds, "{:?} {:?}", run.reason, run.violations);
    run
}

pub fn get_sqlstate<T>(result: Result<T>) -> &'static str {
    match result {
        Err(Error::Sql { code, .. }) => code,
        _ => "no SQL error",
    }
}

#[test]
fn rust_values_round_trip() {
    let schema = "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (n int, sum numeric(5, 2), tags text[], raw bytea, doc jsonb,
                  at timestamptz, wait interval, id uuid, mood mood, nothing bool)";
    let scenario = build_client_scenario(
        schema,
        |_, _| {},
        async |cx, db| {
            let (tags, raw, id, now) =
                (vec!["a b".to_owned()], vec![0u8, 255], uuid::Uuid::from_u128(7), cx.now());
            let insert =
                "INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) RETURNING *";
            let row = cx
                .db(db)
                .query_one(
                    insert,
                    &[
                        &7i64,
                        &"1.005",
                        &tags,
                        &raw,
                        &Json((1, "x")),
                        &now,
                        &HOUR,
                        &id,
                        &"ok",
                        &None::<bool>,
                    ],
                )
                .await?;
            assert_eq!(
                (row.get::<i32>("n"), row.get::<String>("sum"), row.get::<String>("mood")),
                (7, "1.01".into(), "ok".into())
            );
            assert_eq!(
                (
                    row.get::<Vec<String>>("tags"),
                    row.get::<Vec<u8>>("raw"),
                    row.get::<uuid::Uuid>("id")
                ),
                (tags, raw, id)
            );
            assert_eq!(
                (row.get::<Json<(i32, String)>>("doc").0, row.get::<SystemTime>("at")),
                ((1, "x".into()), now)
            );
            assert_eq!((row.get::<Duration>("wait"), row.get::<Option<bool>>(9)), (HOUR, None));
            assert_eq!(
                cx.db(db).execute("SELECT 1 FROM t WHERE n = ANY($1)", &[&vec![6, 7]]).await,
                Ok(1)
            );
            assert_eq!(
                get_sqlstate(cx.db(db).execute("UPDATE t SET n = $1", &[&i64::MAX]).await),
                "22003"
            );
            Ok(())
        },
    );
    assert_run_holds(&scenario, &[]);
}

#[test]
fn unsupported_or_invalid_sql_stops_check_and_cannot_be_caught() {
    let get_reason = |sql: &'static str| {
        let scenario = build_db_scenario(move |world, db| {
            world.client("client", async move |cx| {
                let _ = cx.db(db).execute(sql, &[&1]).await;
                insert_intent(cx, db, 1).await
            });
        });
        let check = check_base_run(&scenario);
        assert_inconclusive(&check, "database.rs:");
        check.reason.unwrap()
    };
    assert!(
        get_reason("SELECT row_number() OVER () FROM intents WHERE id = $1")
            .contains("window functions")
    );
    assert!(
        get_reason("SELECT 1 FROM intnts WHERE id = $1").contains("the nearest is \"intents\"")
    );
    assert!(
        get_reason("SELECT 1 FROM intents WHERE id = $1 AND at = $2")
            .contains("takes 2 parameters and was given 1")
    );
    assert!(
        get_reason("SELECT 1 FROM intents WHERE at = $1")
            .contains("$1 is of type timestamp with time zone")
    );
    assert!(get_reason("SELECT pg_advisory_lock($1)").contains("Db::connect"));
    assert!(get_reason("SELECT $1; SELECT 2").contains("one statement"));
}

const AUDIT_SCHEMA: &str = "CREATE TABLE t (id int); CREATE TABLE untouched (address inet);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NEW; END $$;
    CREATE TRIGGER audit_t AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION audit();
    CREATE VIEW big AS SELECT id FROM t WHERE id > 1";

#[test]
fn unsupported_object_stops_check_only_when_used_and_can_be_waived() {
    let insert =
        async |cx: Cx, db| cx.db(db).execute("INSERT INTO t VALUES (1), (2)", &[]).await.map(drop);
    let update = async |cx: Cx, db| {
        cx.db(db).execute("UPDATE t SET id = (SELECT max(id) FROM big)", &[]).await.map(drop)
    };
    assert_run_holds(&build_client_scenario(AUDIT_SCHEMA, |_, _| {}, insert), &[]);
    assert_inconclusive(
        &check_base_run(&build_client_scenario(AUDIT_SCHEMA, |_, _| {}, update)),
        "the trigger \"audit_t\"",
    );
    assert_inconclusive(
        &check_base_run(&build_client_scenario(
            AUDIT_SCHEMA,
            |world, db| world.waive(db, "audit_t"),
            update,
        )),
        "the view \"big\"",
    );
    assert_inconclusive(
        &check_base_run(&build_client_scenario(
            AUDIT_SCHEMA,
            |world, db| world.waive(db, "audit-t"),
            update,
        )),
        "Did you mean `audit_t`?",
    );
    let waived = build_client_scenario(
        AUDIT_SCHEMA,
        |world, db| ["audit_t", "big"].iter().for_each(|object| world.waive(db, object)),
        update,
    );
    assert!(
        assert_run_holds(&waived, &[])
            .assumptions
            .contains(&"db: \"audit_t\" is waived, and changes no result".to_owned())
    );
}

#[test]
fn commit_outcome_is_success_failure_or_unknown() {
    let schema = "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (p int REFERENCES p DEFERRABLE INITIALLY DEFERRED)";
    let scenario = build_client_scenario(
        schema,
        |_, _| {},
        async |cx, db| {
            let tx = cx.db(db).begin().await?;
            tx.execute("INSERT INTO c VALUES (1)", &[]).await?;
            assert_eq!(get_sqlstate(tx.commit().await), "23503");
            let tx = cx.db(db).begin().await?;
            tx.execute("INSERT INTO p VALUES (1)", &[]).await?;
            let is_acknowledged = tx.commit().await.is_ok();
            cx.note(if is_acknowledged { "done" } else { "unknown" });
            cx.db(db).execute("SELECT 'kept' FROM p", &[]).await.map(drop)
        },
    );
    let get_outcome = |faults| {
        let run = assert_run_holds(&scenario, faults);
        (
            run.measures.last().unwrap().name.clone(),
            !find_event_times(&run, "=> ('kept')").is_empty(),
        )
    };
    assert_eq!(get_outcome(&[]), ("done".into(), true));
    assert_eq!(get_outcome(&["lose-request client db.commit#2"]), ("unknown".into(), false));
    assert_eq!(get_outcome(&["lose-response client db.commit#2"]), ("unknown".into(), true));
}

#[test]
fn broken_connection_fails_rest_of_transaction() {
    let scenario = build_client_scenario(
        "CREATE TABLE t (id int)",
        |_, _| {},
        async |cx, db| {
            let tx = cx.db(db).begin().await?;
            let _ = tx.execute("INSERT INTO t VALUES (1)", &[]).await;
            assert_eq!(tx.commit().await, Err(Error::NoAnswer("db")));
            cx.sleep(HOUR).await;
            assert_eq!(cx.db(db).execute("SELECT 1 FROM t", &[]).await, Ok(0));
            Ok(())
        },
    );
    assert_run_holds(&scenario, &["lose-response client db.insert:t"]);
}

#[test]
fn timed_out_statement_precedes_next_statement_on_connection() {
    let scenario = build_client_scenario(
        "CREATE TABLE t (id int)",
        |_, _| {},
        async |cx, db| {
            let tx = cx.db(db).begin().await?;
            assert_eq!(
                cx.timeout(SECOND, tx.execute("INSERT INTO t VALUES (1)", &[])).await,
                Err(Error::TimedOut)
            );
            assert_eq!(tx.execute("SELECT 1 FROM t", &[]).await, Ok(1));
            Ok(())
        },
    );
    assert_run_holds(&scenario, &["delay client db.insert:t for 5s"]);
}

#[test]
fn deadlock_aborts_first_waiter_after_one_second() {
    let scenario = build_client_scenario(
        "CREATE TABLE t (id int); INSERT INTO t VALUES (1), (2)",
        |_, _| {},
        async |cx, db| {
            let lock_both = move |first: i32, delay| async move {
                let tx = cx.db(db).begin().await?;
                tx.execute("SELECT 1 FROM t WHERE id = $1 FOR UPDATE", &[&first]).await?;
                cx.sleep(delay).await;
                tx.execute("SELECT 1 FROM t WHERE id <> $1 FOR UPDATE", &[&first]).await
            };
            let (early, late) =
                (cx.spawn(lock_both(1, SECOND / 10)), cx.spawn(lock_both(2, SECOND / 5)));
            assert_eq!((get_sqlstate(early.await), late.await), ("40P01", Ok(1)));
            Ok(())
        },
    );
    assert_eq!(find_event_times(&assert_run_holds(&scenario, &[]), "deadlock"), [1]);
}

#[test]
fn prepared_transaction_keeps_locks_across_database_crash() {
    let scenario = build_client_scenario(
        "CREATE TABLE t (id int); INSERT INTO t VALUES (1)",
        |_, _| {},
        async |cx, db| {
            let tx = cx.db(db).begin().await?;
            tx.execute("UPDATE t SET id = 2", &[]).await?;
            let _ = tx.prepare("it's mine").await;
            cx.sleep(HOUR).await;
            assert_eq!(
                get_sqlstate(cx.db(db).execute("SELECT 1 FROM t FOR UPDATE NOWAIT", &[]).await),
                "55P03"
            );
            assert_eq!(
                cx.db(db)
                    .query_one("SELECT gid FROM pg_prepared_xacts", &[])
                    .await?
                    .get::<String>(0),
                "it's mine"
            );
            cx.db(db).execute("COMMIT PREPARED 'it''s mine'", &[]).await?;
            assert_eq!(
                cx.db(db).query_one("SELECT id FROM t FOR UPDATE NOWAIT", &[]).await?.get::<i32>(0),
                2
            );
            Ok(())
        },
    );
    assert_run_holds(&scenario, &["crash db after client calls db.prepare"]);
}

#[test]
fn notifications_are_deduplicated_and_sent_to_listeners_at_commit() {
    let scenario = build_client_scenario(
        "",
        |_, _| {},
        async |cx, db| {
            let mut listener = cx.db(db).connect();
            cx.db(db).execute("NOTIFY jobs, 'too early'", &[]).await?;
            listener.execute("LISTEN jobs", &[]).await?;
            for (payloads, commit) in [(["rolled back"; 3], false), (["a", "a", "b"], true)] {
                let tx = cx.db(db).begin().await?;
                for payload in payloads {
                    tx.execute(
                        "SELECT pg_notify('jobs', $1), pg_notify('other', 'x')",
                        &[&payload],
                    )
                    .await?;
                }
                assert_eq!(cx.timeout(SECOND, listener.notification()).await, Err(Error::TimedOut));
                if commit { tx.commit().await? } else { tx.rollback().await? }
            }
            assert_eq!(
                [listener.notification().await?.payload, listener.notification().await?.payload],
                ["a", "b"]
            );
            assert_eq!(cx.timeout(SECOND, listener.notification()).await, Err(Error::TimedOut));
            Ok(())
        },
    );
    assert_run_holds(&scenario, &[]);
}

#[test]
fn session_lock_outlives_transaction_and_ends_with_connection() {
    let scenario = build_client_scenario(
        "CREATE TABLE t (id int)",
        |_, _| {},
        async |cx, db| {
            let is_lock_free = async || {
                Ok::<bool, Error>(
                    cx.db(db).query_one("SELECT pg_try_advisory_xact_lock(1)", &[]).await?.get(0),
                )
            };
            let connection = cx.db(db).connect();
            let tx = connection.begin().await?;
            tx.execute("INSERT INTO t SELECT 1 FROM pg_advisory_lock(1)", &[]).await?;
            drop(tx);
            assert_eq!(
                (connection.execute("SELECT 1 FROM t", &[]).await?, is_lock_free().await?),
                (0, false)
            );
            drop(connection);
            assert!(is_lock_free().await?);
            Ok(())
        },
    );
    assert_run_holds(&scenario, &[]);
}

#[test]
fn seeds_vary_row_order_only_without_order_by() {
    let scenario = |sql: &'static str| {
        build_db_scenario(move |world, db| {
            world.client("client", async move |cx| {
                cx.db(db).execute("WITH i AS (INSERT INTO intents VALUES (1), (2)) INSERT INTO effects VALUES (1), (2)", &[]).await?;
                assert_eq!(cx.db(db).query(sql, &[]).await?[0].get::<i64>(0), 1);
                Ok(())
            });
        })
    };
    let get_verdict =
        |sql| scenario(sql).check(&Budget::default().only([]).seeds(30)).unwrap().verdict;
    assert_eq!(
        (get_verdict("SELECT id FROM intents"), get_verdict("SELECT id FROM intents ORDER BY id")),
        (Verdict::Violated, Verdict::Holds)
    );
}

#[test]
fn blocked_statement_outlives_connection() {
    let scenario = build_client_scenario(
        "CREATE TABLE t (n int); INSERT INTO t VALUES (0)",
        |_, _| {},
        async |cx, db| {
            let holder = cx.db(db).begin().await?;
            holder.execute("SELECT 1 FROM t FOR UPDATE", &[]).await?;
            let connection = cx.db(db).connect();
            assert_eq!(
                cx.timeout(SECOND, connection.execute("UPDATE t SET n = 1", &[])).await,
                Err(Error::TimedOut)
            );
            drop(connection);
            cx.sleep(HOUR).await;
            holder.commit().await?;
            assert_eq!(cx.db(db).query_one("SELECT n FROM t", &[]).await?.get::<i32>(0), 1);
            Ok(())
        },
    );
    assert_run_holds(&scenario, &[]);
}

#[test]
fn invariant_observes_prepared_transactions() {
    fn require_prompt_resolution(world: &mut World, db: Database) {
        let check_none_prepared = move |state: &crashpoint::State<'_>| {
            state
                .query(db, "SELECT gid FROM pg_prepared_xacts")
                .pop()
                .map_or(Ok(()), |row| Err(row.get(0)))
        };
        world.require(crashpoint::eventually("settled", check_none_prepared).within(SECOND));
        world.require(crashpoint::no_ghost_events(
            db.rows("SELECT 'none'"),
            db.rows("SELECT gid FROM pg_prepared_xacts"),
        ));
    }
    let scenario = build_client_scenario(
        "CREATE TABLE t (n int)",
        require_prompt_resolution,
        async |cx, db| {
            cx.db(db).execute("INSERT INTO t VALUES (1)", &[]).await?;
            cx.db(db).begin().await?.prepare("slow").await?;
            cx.sleep(HOUR).await;
            cx.db(db).execute("ROLLBACK PREPARED 'slow'", &[]).await.map(drop)
        },
    );
    assert_eq!(list_violations(&run_scenario(&scenario, &[])), ["settled", "no-ghost-events"]);
}
