//! Node crashes, restarts and memory.

use std::cell::Cell;
use std::sync::atomic::{AtomicI64, Ordering};

use crashpoint::{Budget, Scenario, Server, Verdict};

use crate::*;

/// Inserts the effect when it is dropped.
struct Flush(Cx, Database);

impl Drop for Flush {
    fn drop(&mut self) {
        self.0.spawn(insert_effect(self.0, self.1, 1));
    }
}

#[test]
fn crash_discards_writes_from_destructors() {
    let scenario = build_db_scenario(|world, db| {
        let api = world.server("api", async move |cx, (): ()| {
            let _flush = Flush(cx, db);
            insert_intent(cx, db, 1).await
        });
        world.client("customer", async move |cx| cx.call(api, ()).await);
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
    assert_eq!(
        list_violations(&run_scenario(&scenario, &["crash api after db.insert"])),
        ["no-lost-intents"]
    );
    let paused = ["pause api before db.insert for 1m", "crash api when customer calls api.call#2"];
    assert!(scenario.run(&parse_faults(&paused)).is_err(), "there is no second call");
}

#[test]
fn crashed_node_keeps_locks_until_database_detects_crash() {
    let scenario = build_db_scenario(|world, db| {
        world.worker("writer", async move |cx| {
            let tx = cx.db(db).begin().await?;
            tx.execute("INSERT INTO intents VALUES (1)", &[]).await?;
            tx.execute("INSERT INTO effects VALUES (1)", &[]).await?;
            tx.commit().await
        });
    });
    let run = run_scenario(&scenario, &["crash writer before db.commit"]);
    assert_eq!(
        (
            find_event_times(&run, "restarts"),
            find_event_times(&run, "rolls back"),
            find_event_times(&run, "COMMIT => ok")
        ),
        (vec![1], vec![10], vec![10])
    );
}

#[test]
fn captured_state_is_cleared_by_crash_and_not_shared_by_replicas() {
    let scenario = |replicas| {
        build_db_scenario(move |world, db| {
            let seen = Cell::new(false);
            let api = world.server("api", async move |cx, (): ()| {
                if seen.replace(true) { Ok(()) } else { insert_effect(cx, db, 1).await }
            });
            world.replicas(api, replicas);
            world.client("customer", async move |cx| {
                let _ = cx.call(api, ()).await;
                cx.sleep(5 * SECOND).await;
                cx.call(api, ()).await
            });
        })
    };
    assert_eq!(run_scenario(&scenario(1), &[]).verdict, Verdict::Holds);
    assert_eq!(
        list_violations(&run_scenario(&scenario(1), &["crash api after db.insert"])),
        ["no-duplicate-effects"]
    );
    let shared = run_scenario(&scenario(2), &[]);
    assert_eq!(
        (
            find_event_times(&shared, "api-1 Call: INSERT"),
            find_event_times(&shared, "api-2 Call: INSERT")
        ),
        (vec![0], vec![5])
    );
}

#[test]
fn worker_restarts_with_backoff_after_error_and_client_does_not() {
    let scenario = |restarts: bool| {
        build_db_scenario(move |world, db| {
            world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
            let worker = world.worker("sweeper", async move |cx| {
                cx.every(SECOND, async || {
                    cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.map(drop)
                })
                .await
            });
            if !restarts {
                world.never_restart(worker);
            }
        })
    };
    let outage = ["outage db when sweeper calls db.insert:effects#2 for 10s"];
    assert_eq!(
        find_event_times(&run_scenario(&scenario(true), &outage), "restarts"),
        [2, 4, 8, 16]
    );
    assert_eq!(
        find_event_times(
            &run_scenario(&scenario(true), &["lose-request customer db.insert"]),
            "customer Lost"
        ),
        [0]
    );
    assert_eq!(
        list_violations(&run_scenario(&scenario(false), &["crash sweeper before db.insert"])),
        ["no-lost-intents"]
    );
}

#[test]
fn crash_cancels_spawned_tasks() {
    let scenario = build_db_scenario(|world, db| {
        let api = world.server("api", async move |cx, (): ()| {
            cx.spawn(async move {
                cx.sleep(HOUR).await;
                insert_effect(cx, db, 1).await
            });
            insert_intent(cx, db, 1).await
        });
        world.client("customer", async move |cx| cx.call(api, ()).await);
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
    assert_eq!(
        list_violations(&run_scenario(&scenario, &["crash api after customer calls api.call"])),
        ["no-lost-intents"]
    );
}

#[test]
fn panic_is_violation_with_source_line_and_is_shrunk() {
    let line = line!() + 3;
    let scenario = build_db_scenario(|world, db| {
        world.worker("careless", async move |cx| {
            cx.db(db).execute("SELECT 1", &[]).await.expect("the database is always there");
            Ok(())
        });
    });
    let failure = scenario.check(&Budget::default().faults(0).seeds(200)).unwrap().failure.unwrap();
    assert_eq!((list_violations(&failure), failure.faults.len()), (vec!["no-panics"], 1));
    let message = &failure.violations[0].message;
    assert!(
        message.contains(&format!("node_lifecycle.rs:{line}: the database is always there")),
        "{message}"
    );
}

#[test]
fn global_counter_is_detected_as_nondeterministic() {
    static COUNTER: AtomicI64 = AtomicI64::new(0);
    let scenario = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            insert_intent(cx, db, COUNTER.fetch_add(1, Ordering::Relaxed)).await
        })
    });
    assert_inconclusive(&scenario.check(&Budget::default()).unwrap(), "not deterministic");
}

#[test]
fn global_counter_read_after_fault_is_detected_as_nondeterministic() {
    static COUNTER: AtomicI64 = AtomicI64::new(0);
    let scenario = |writes_intent: bool| {
        build_db_scenario(move |world, db| {
            world.client("customer", async move |cx| {
                if cx.db(db).execute("SELECT 1", &[]).await.is_err() {
                    let id = COUNTER.fetch_add(1, Ordering::Relaxed);
                    return if writes_intent { insert_intent(cx, db, id).await } else { insert_effect(cx, db, id).await };
                }
                cx.db(db).execute("WITH intent AS (INSERT INTO intents VALUES (1)) INSERT INTO effects VALUES (1)", &[]).await.map(drop)
            });
        })
    };
    assert_inconclusive(
        &scenario(true).check(&Budget::default()).unwrap(),
        "the same plan gave two different runs",
    );
    assert_inconclusive(&scenario(false).check(&Budget::default()).unwrap(), "not deterministic");
}

#[test]
fn declaration_error_is_reported() {
    let check = |declare: fn(&mut crashpoint::World)| {
        check_base_run(&Scenario::new("slip", declare).portable())
    };
    assert_inconclusive(
        &check(|world| _ = (world.broker("a", &[]), world.worker("a", async |_| Ok(())))),
        "`a` is declared twice",
    );
    assert_inconclusive(
        &check(|world| _ = world.worker("my worker", async |_| Ok(()))),
        "cannot be a name",
    );
    assert_inconclusive(
        &check(|world| _ = world.database("db", "CREATE TABLE t (a int);\nDROP TABLE u")),
        "at line 2, relation \"u\"",
    );
    assert_inconclusive(&check(|_| panic!("no set-up")), "no set-up");
    let unknown_route = check(|world| {
        world.server("stock.reserve", async |_, (): ()| Ok(()));
        world.client("customer", async |cx| {
            cx.call(Server::<(), ()>::named("stock.reserv"), ()).await
        });
    });
    assert_inconclusive(&unknown_route, "Did you mean `stock.reserve`?");
}

#[test]
fn node_that_blocks_thread_is_abandoned() {
    let scenario = build_db_scenario(|world, _| {
        world.worker("stuck", async |_| {
            loop {
                std::thread::park();
            }
        });
    });
    assert_inconclusive(&check_base_run(&scenario), "never awaits");
}

#[test]
fn tracing_events_include_node_and_simulated_time() {
    let log = std::sync::Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt()
        .with_writer(log.clone())
        .with_max_level(tracing::Level::DEBUG)
        .with_ansi(false)
        .without_time();
    let scenario = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            cx.sleep(90 * SECOND).await;
            tracing::info!("ordering");
            insert_intent(cx, db, 1).await
        });
    });
    tracing::subscriber::with_default(subscriber.finish(), || {
        (run_scenario(&scenario, &[]), check_base_run(&scenario))
    });
    std::io::Seek::rewind(&mut &*log).unwrap();
    insta::assert_snapshot!(std::io::read_to_string(&*log).unwrap());
}

#[test]
fn each_server_has_separate_round_robin_over_replicas() {
    let scenario = build_db_scenario(|world, db| {
        world.server("bystander", async |_, ()| Ok(()));
        let inner = world.server("inner", async move |cx, id: i64| insert_intent(cx, db, id).await);
        let outer = world.server("outer", async move |cx, id: i64| cx.call(inner, id).await);
        [inner, outer].into_iter().for_each(|server| world.replicas(server, 2));
        world.client("customer", async move |cx| {
            cx.call(outer, 1).await.and(cx.call(outer, 2).await)
        });
    });
    let run = run_scenario(&scenario, &[]);
    assert_eq!(
        ["inner-1", "inner-2", "outer-1", "outer-2"].map(|name| find_event_times(
            &run,
            &format!("{name} Call")
        )
        .len()),
        [1; 4]
    );
}
