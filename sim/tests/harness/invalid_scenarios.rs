//! An invalid scenario is inconclusive with a reason. It never passes, reports a violation or
//! hangs.

use std::sync::OnceLock;

use crashpoint::{always, eventually};

use crate::*;

#[test]
fn panic_in_invariant_or_strategy_is_inconclusive() {
    let scenarios = [
        build_one_intent_scenario(|world, _| {
            world.require(always("early", |_| panic!("test panic")))
        }),
        build_one_intent_scenario(|world, _| {
            world.require(eventually("late", |_| panic!("test panic")))
        }),
    ];
    for scenario in scenarios {
        assert_inconclusive(&check_base_run(&scenario), "invalid_scenarios.rs");
    }
    let strategy = || -> std::ops::Range<i64> { panic!("test panic") };
    let scenario = Scenario::with_workload("slip", 0, strategy, |_, _| {}).portable();
    assert_inconclusive(&scenario.check(&Budget::default()).unwrap(), "test panic");
    assert!(scenario.run_seed(0).reason.unwrap().contains("test panic"));
}

#[test]
fn context_from_other_run_is_inconclusive() {
    static FIRST: OnceLock<Cx> = OnceLock::new();
    let scenario = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            insert_intent(*FIRST.get_or_init(|| cx), db, 1).await
        });
    });
    assert_inconclusive(&check_base_run(&scenario), "from another run");
}

#[test]
fn service_from_other_scenario_is_inconclusive() {
    static FOREIGN: OnceLock<Database> = OnceLock::new();
    check_base_run(
        &Scenario::new("other", |world| _ = FOREIGN.set(world.database("foreign", ""))).portable(),
    );
    let scenario = build_one_intent_scenario(|world, _| {
        world.client("stray", async |cx| {
            cx.db(*FOREIGN.get().unwrap()).execute("SELECT 1", &[]).await
        });
    });
    assert_inconclusive(&check_base_run(&scenario), "`foreign`");
}

#[test]
fn snapshot_query_or_unsupported_deadline_is_inconclusive() {
    let snapshot = build_one_intent_scenario(|world, db| {
        let settled =
            "SELECT id FROM intents WHERE id < txid_snapshot_xmin(txid_current_snapshot())";
        world.require(no_duplicate_effects(db.rows(settled)));
    });
    assert_inconclusive(&check_base_run(&snapshot), "cannot read a snapshot");
    let deadline = build_one_intent_scenario(|world, db| {
        world.require(no_duplicate_effects(db.rows("SELECT id FROM intents")).within(HOUR));
    });
    assert_inconclusive(&check_base_run(&deadline), "takes no deadline");
}

#[test]
fn query_on_missing_table_is_inconclusive() {
    let scenarios = [
        build_one_intent_scenario(|world, db| {
            world.require(no_duplicate_effects(db.rows("SELECT id FROM efects")))
        }),
        build_one_intent_scenario(|world, db| {
            world.require(always("read", move |state| {
                state
                    .query(db, "SELECT id FROM efects")
                    .pop()
                    .map_or(Ok(()), |_| Err(String::new()))
            }))
        }),
        build_one_intent_scenario(|world, db| {
            world.client("reader", async move |cx| {
                Ok(cx.db(db).query("SELECT id FROM efects", &[]).await.is_ok())
            });
        }),
    ];
    for scenario in scenarios {
        assert_inconclusive(&check_base_run(&scenario), "efects");
    }
}

#[test]
#[cfg(madsim)]
fn thread_or_socket_in_portable_scenario_is_inconclusive() {
    let threaded = build_one_intent_scenario(|world, db| {
        world.worker("worker", async move |cx| {
            let (done, result) = tokio::sync::oneshot::channel();
            std::thread::spawn(move || {
                std::thread::sleep(SECOND);
                done.send(1)
            });
            insert_effect(cx, db, result.await.unwrap()).await
        });
    });
    let listening = build_one_intent_scenario(|world, _| {
        world.client("listener", async |_| {
            Ok(tokio::net::TcpListener::bind("127.0.0.1:0").await.is_ok())
        });
    });
    for scenario in [threaded, listening] {
        assert_inconclusive(&check_base_run(&scenario), "real timer, socket or thread");
    }
}

#[test]
#[cfg(madsim)]
fn system_time_in_portable_scenario_is_inconclusive() {
    let scenario = build_db_scenario(|world, db| {
        let today = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / DAY.as_secs();
        world.client("customer", async move |cx| insert_intent(cx, db, today() as i64).await);
    });
    assert_inconclusive(&check_base_run(&scenario), "the system's clock");
}
