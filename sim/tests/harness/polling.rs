//! Parking a loop and skipping its idle rounds hide no behavior.

use std::sync::{Arc, Mutex};

use crashpoint::{FaultKind, Verdict};

use crate::*;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[test]
fn parked_loop_wakes_when_indexed_row_becomes_due() {
    let scenario = build_db_scenario(|world, db| {
        let jobs = world.database(
            "jobs",
            "CREATE TABLE jobs (id bigint, due timestamptz); CREATE INDEX ON jobs (due)",
        );
        world.client("customer", async move |cx| {
            insert_intent(cx, db, 1).await?;
            cx.db(jobs)
                .execute("INSERT INTO jobs VALUES (1, now() + interval '2 hours')", &[])
                .await
        });
        world.worker("runner", async move |cx| {
            let round = async || match cx
                .db(jobs)
                .query_opt("DELETE FROM jobs WHERE due <= now() RETURNING id", &[])
                .await?
            {
                Some(job) => insert_effect(cx, db, job.get(0)).await,
                None => Ok(()),
            };
            cx.every(POLL_INTERVAL, round).await
        });
    });
    assert_eq!(find_event_times(&run_scenario(&scenario, &[]), "INSERT INTO effects"), [7_200]);
}

#[test]
fn parked_loop_wakes_when_node_memory_changes() {
    let scenario = build_db_scenario(|world, db| {
        let buffer = Arc::new(Mutex::new(Vec::new()));
        let handler_buffer = Arc::clone(&buffer);
        let api = world.server("api", async move |_, id: i64| {
            handler_buffer.lock().unwrap().push(id);
            Ok(())
        });
        world.background(api, async move |cx| {
            let flush = async || {
                let next = buffer.lock().unwrap().pop();
                if let Some(id) = next { insert_effect(cx, db, id).await } else { Ok(()) }
            };
            cx.every(POLL_INTERVAL, flush).await
        });
        world.client("customer", async move |cx| {
            insert_intent(cx, db, 1).await?;
            cx.sleep(HOUR).await;
            cx.call(api, 1).await
        });
    });
    assert_eq!(find_event_times(&run_scenario(&scenario, &[]), "INSERT INTO effects"), [3_600]);
}

#[test]
fn parked_loop_wakes_when_skipped_row_is_unlocked() {
    let scenario = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            insert_intent(cx, db, 1).await?;
            let tx = cx.db(db).begin().await?;
            tx.execute("SELECT 1 FROM intents FOR UPDATE", &[]).await?;
            cx.sleep(HOUR).await;
            tx.rollback().await
        });
        let sweep = "INSERT INTO effects SELECT id FROM intents WHERE id NOT IN (SELECT id FROM effects) FOR UPDATE SKIP LOCKED";
        world.worker("poller", async move |cx| {
            cx.sleep(SECOND).await;
            cx.every(POLL_INTERVAL, async || cx.db(db).execute(sweep, &[]).await.map(drop)).await
        });
    });
    assert_eq!(find_event_times(&run_scenario(&scenario, &[]), "SKIP LOCKED => 1 row"), [3_600]);
}

#[test]
fn round_with_stale_snapshot_is_not_parked() {
    let scenario = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            cx.sleep(SECOND).await;
            insert_intent(cx, db, 1).await
        });
        world.worker("sweeper", async move |cx| {
            let round = async || {
                let tx = cx.db(db).begin().await?;
                for sql in [
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
                    "SELECT 1",
                    INSERT_MISSING_EFFECTS,
                ] {
                    tx.execute(sql, &[]).await?;
                }
                cx.timeout(HOUR, tx.commit()).await
            };
            cx.every(POLL_INTERVAL, round).await
        });
    });
    assert_eq!(
        run_scenario(&scenario, &["delay sweeper db.insert for 5s"]).verdict,
        Verdict::Holds
    );
}

#[test]
fn loop_wakes_when_sibling_loop_changes_memory() {
    // Both loops then have the same source location.
    async fn poll_forever(cx: Cx, round: impl AsyncFn() -> Result) -> Result {
        cx.every(SECOND, round).await
    }
    let scenario = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            cx.sleep(HOUR).await;
            insert_intent(cx, db, 1).await
        });
        let pending_count = Arc::new(Mutex::new(0));
        let shared_count = Arc::clone(&pending_count);
        let node = world.worker("node", async move |cx| {
            let read_count = async || {
                cx.db(db)
                    .execute("SELECT 1 FROM intents", &[])
                    .await
                    .map(|rows| *shared_count.lock().unwrap() = rows)
            };
            poll_forever(cx, read_count).await
        });
        world.background(node, async move |cx| {
            let process_pending = async || {
                if *pending_count.lock().unwrap() > 0 {
                    cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.map(drop)
                } else {
                    Ok(())
                }
            };
            poll_forever(cx, process_pending).await
        });
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
}

#[test]
fn parked_loop_wakes_for_handler_write_after_pause() {
    let scenario = build_db_scenario(|world, db| {
        let buffer = Arc::new(Mutex::new(Vec::new()));
        let handler_buffer = Arc::clone(&buffer);
        let api = world.server("api", async move |_, id: i64| {
            handler_buffer.lock().unwrap().push(id);
            Ok(())
        });
        world.background(api, async move |cx| {
            let flush = async || {
                let ids = std::mem::take(&mut *buffer.lock().unwrap());
                for id in ids {
                    insert_effect(cx, db, id).await?;
                }
                Ok(())
            };
            cx.every(POLL_INTERVAL, flush).await
        });
        world.background(api, async move |cx| {
            cx.every(SECOND, async || cx.db(db).query("SELECT 1 FROM intents", &[]).await.map(drop))
                .await
        });
        world.client("customer", async move |cx| {
            cx.sleep(2 * SECOND).await;
            insert_intent(cx, db, 1).await?;
            cx.sleep(3 * SECOND).await;
            cx.call(api, 1).await
        });
    });
    let check = scenario.check(&Budget::default().seeds(0).only([FaultKind::Pause])).unwrap();
    assert_eq!(check.verdict, Verdict::Holds, "{:?}", check.failure.map(|run| run.faults));
}

#[test]
fn repeated_read_during_new_work_is_fault_point() {
    let scenario = build_db_scenario(|world, db| {
        let risk = world.database("risk", "CREATE TABLE blocked (id bigint)");
        world.client("customer", async move |cx| {
            for id in [1, 2] {
                insert_intent(cx, db, id).await?;
                cx.sleep(HOUR).await;
                cx.db(risk).query("SELECT id FROM blocked", &[]).await?;
            }
            Ok(())
        });
    });
    assert!(
        scenario
            .points(&[])
            .unwrap()
            .contains(&"lose-request customer risk.select:blocked#2".parse().unwrap())
    );
}

#[test]
fn repeated_idle_rounds_are_not_fault_points_but_consecutive_reads_are() {
    let scenario = build_db_scenario(|world, db| {
        let api = world.server("api", async |_, ()| Ok(()));
        world.client("poller", async move |cx| {
            for _ in 0..2 {
                cx.db(db).query("SELECT 2", &[]).await?;
            }
            for _ in 0..10 {
                cx.sleep(SECOND).await;
                cx.db(db).query("SELECT 1 FROM intents", &[]).await?;
                cx.call(api, ()).await?;
            }
            Ok(())
        });
    });
    let points = scenario
        .points(&[])
        .unwrap()
        .into_iter()
        .filter(|fault| fault.kind() == FaultKind::LoseRequest);
    let calls =
        ["db.select", "db.select#2", "db.select:intents", "api.call", "db.select:intents#2"];
    assert_eq!(
        Vec::from_iter(points.map(|fault| fault.to_string())),
        calls.map(|call| format!("lose-request poller {call}"))
    );
}
