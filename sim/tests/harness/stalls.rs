//! The search always tries the longest stall, without a declared timeout to exceed.

use crashpoint::{FaultKind, Verdict, acked_means_done};

use crate::*;

fn check_kind(scenario: &Scenario, kind: FaultKind) -> Check {
    scenario.check(&Budget::default().faults(1).seeds(0).only([kind])).unwrap()
}

/// Attempts the effect up to `max_attempts` times, with `backoff` between attempts.
fn build_retrying(max_attempts: u32, backoff: Duration) -> Scenario {
    build_db_scenario(move |world, db| {
        world.client("customer", async move |cx| {
            insert_intent(cx, db, 1).await?;
            for _ in 0..max_attempts {
                if cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.is_ok() {
                    break;
                } else if !backoff.is_zero() {
                    cx.sleep(backoff).await;
                }
            }
            Ok(())
        });
    })
}

#[test]
fn longest_stall_outlasts_bounded_retries() {
    for (max_attempts, backoff) in [(10, 30 * SECOND), (900, SECOND)] {
        let faults =
            get_faults(check_kind(&build_retrying(max_attempts, backoff), FaultKind::Outage));
        assert_eq!(faults, ["outage db when customer calls db.insert:effects for 1h"]);
    }
    assert_holds(&check_kind(
        &build_retrying(10, 30 * SECOND).longest_stall(240 * SECOND),
        FaultKind::Outage,
    ));
}

#[test]
fn retries_without_backoff_survive_longest_stall() {
    assert_holds(&check_kind(&build_retrying(u32::MAX, Duration::ZERO), FaultKind::Outage));
}

#[test]
fn longest_stall_outlasts_delivery_limit() {
    let scenario = Scenario::new("test", |world| {
        let (db, queue) =
            (world.database("db", "CREATE TABLE seen (id bigint)"), world.queue("queue"));
        world.delivery_limit(queue, 50);
        world.client("customer", async move |cx| cx.queue(queue).send(&1).await);
        world.worker("worker", async move |cx| {
            loop {
                let message = cx.queue(queue).receive::<i64>().await?;
                if cx
                    .db(db)
                    .execute("INSERT INTO seen VALUES ($1)", &[&message.value])
                    .await
                    .is_ok()
                {
                    cx.queue(queue).delete(&message).await?;
                }
            }
        });
        world.require(no_lost_intents(queue.messages(&[]), db.rows("SELECT id FROM seen")));
    });
    let faults = get_faults(check_kind(&scenario.portable(), FaultKind::Outage));
    assert_eq!(faults, ["outage db when worker calls db.insert:seen for 1h"]);
}

/// A job must be done within ten minutes, by a worker that holds its row lock meanwhile.
fn build_locking(setting: &'static str) -> Scenario {
    let scenario = Scenario::new("test", move |world| {
        let db = world.database(
            "db",
            "CREATE TABLE jobs (id bigint, done boolean); INSERT INTO jobs VALUES (1, false)",
        );
        world.worker("worker", async move |cx| {
            let tx = cx.db(db).begin().await?;
            tx.execute(setting, &[]).await?;
            tx.execute("UPDATE jobs SET done = true", &[]).await?;
            tx.commit().await
        });
        let done = db.rows("SELECT id FROM jobs WHERE done");
        world.require(acked_means_done(db.rows("SELECT id FROM jobs"), done).within(600 * SECOND));
    });
    scenario.portable()
}

#[test]
fn lost_host_keeps_its_locks_unless_session_times_out() {
    let faults = get_faults(check_kind(&build_locking("SELECT 1"), FaultKind::Crash));
    assert_eq!(faults, ["crash worker after db.update:jobs unnoticed for 1h"]);
    let limited = build_locking("SET LOCAL idle_in_transaction_session_timeout = '1min'");
    assert_holds(&check_kind(&limited, FaultKind::Crash));
    assert_eq!(find_event_times(&run_scenario(&limited, &[&faults[0]]), "COMMIT => ok"), [60]);
    let paused = run_scenario(&limited, &["pause worker before db.commit for 2m"]);
    assert_eq!(
        (
            find_event_times(&paused, "idle in a transaction"),
            find_event_times(&paused, "COMMIT => ok")
        ),
        (vec![60], vec![121])
    );
}

#[test]
fn nested_connections_starve_pool() {
    let run_with = |size| {
        let scenario = build_db_scenario(move |world, db| {
            world.pool_size(db, size);
            let api = world.server("api", async move |cx, id| {
                insert_intent(cx, db, id).await?;
                let tx = cx.db(db).begin().await?;
                insert_effect(cx, db, id).await?;
                tx.commit().await
            });
            world.client("customer", async move |cx| {
                Ok([1, 2].map(|id| cx.spawn(cx.call(api, id))))
            });
        });
        run_scenario(&scenario, &[])
    };
    assert_eq!((run_with(2).verdict, run_with(3).verdict), (Verdict::Violated, Verdict::Holds));
    assert!(run_with(3).assumptions.iter().any(|text| text.contains("two pooled connections")));
}

#[test]
fn default_budget_exhausts_two_faults_only_for_small_scenarios() {
    let get_depth = |call_count, budget: Budget| {
        let scenario = build_db_scenario(move |world, db| {
            world.client("customer", async move |cx| {
                for id in 0..call_count {
                    let _ = insert_effect(cx, db, id).await;
                }
                cx.db(db).execute("INSERT INTO intents SELECT id FROM effects", &[]).await
            });
        });
        let check = scenario.check(&budget.seeds(0)).unwrap();
        assert_holds(&check);
        check.exhausted_faults.unwrap()
    };
    let depths = [
        get_depth(1, Budget::default()),
        get_depth(30, Budget::default()),
        get_depth(1, Budget::default().faults(1)),
    ];
    assert_eq!(depths, [2, 1, 1]);
}
