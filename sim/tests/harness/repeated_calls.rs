//! A call that repeats gets faults in the rounds in which its failure can matter.

use crashpoint::FaultKind;

use crate::*;

#[test]
fn commit_of_a_late_claim_gets_faults_after_many_heartbeats() {
    let scenario = build_db_scenario(|world, db| {
        let queue = world.database(
            "queue",
            "CREATE TABLE jobs (at timestamptz DEFAULT now()); INSERT INTO jobs VALUES (DEFAULT);
             CREATE TABLE workers (seen_at timestamptz); INSERT INTO workers VALUES (NULL)",
        );
        world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
        world.worker("worker", async move |cx| {
            let claim = "DELETE FROM jobs WHERE at < now() - interval '10 minutes'";
            loop {
                let tx = cx.db(queue).begin().await?;
                tx.execute("UPDATE workers SET seen_at = now()", &[]).await?;
                let row_count = tx.execute(claim, &[]).await?;
                // This assumes that a commit which failed has rolled back.
                if tx.commit().await.is_ok() && row_count > 0 {
                    insert_effect(cx, db, 1).await?;
                }
                cx.sleep(5 * SECOND).await;
            }
        });
    });
    let budget = Budget::default().faults(1).seeds(0).only([FaultKind::LoseResponse]);
    let faults = scenario.check(&budget).unwrap().failure.unwrap().faults;
    assert!(faults[0].starts_with("lose-response worker queue.commit"), "{faults:?}");
}

#[test]
fn round_in_which_work_becomes_due_gets_faults_before_its_call() {
    for is_declared_loop in [false, true] {
        let scenario = build_db_scenario(move |world, db| {
            world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
            world.worker("reminder", async move |cx| {
                let job = format!(
                    "{INSERT_MISSING_EFFECTS} AND now() - at BETWEEN interval '150 minutes' AND interval '210 minutes'"
                );
                let round = async || execute_sql(cx, db, &job).await.or(Ok(()));
                if is_declared_loop {
                    return cx.every(HOUR, round).await;
                }
                loop {
                    round().await?;
                    cx.sleep(HOUR).await;
                }
            });
        });
        let budget = Budget::default().faults(1).seeds(0).only([FaultKind::LoseRequest]);
        let faults = get_faults(scenario.check(&budget).unwrap());
        assert!(faults[0].starts_with("lose-request reminder db.insert:effects#"), "{faults:?}");
    }
}

#[test]
fn repeats_that_precede_due_work_get_faults() {
    let scenario = build_one_intent_scenario(|world, db| {
        let flags = world.database("flags", "CREATE TABLE paused (id bigint)");
        world.worker("reminder", async move |cx| {
            let job = format!(
                "{INSERT_MISSING_EFFECTS} AND now() - at BETWEEN interval '210 minutes' AND interval '270 minutes'"
            );
            loop {
                cx.sleep(HOUR).await;
                _ = execute_sql(cx, flags, "SELECT 1").await;
                if execute_sql(cx, flags, "SELECT id FROM paused").await.is_ok() {
                    cx.sleep(SECOND).await;
                    while execute_sql(cx, db, &job).await.is_err() {}
                }
            }
        });
    });
    let budget = Budget::default().faults(1).seeds(0).only([FaultKind::LoseRequest]);
    let faults = get_faults(scenario.check(&budget).unwrap());
    assert_eq!(faults, ["lose-request reminder flags.unchanged#2"]);
}

#[test]
fn repeated_write_that_precedes_due_work_loses_its_response() {
    let scenario = build_one_intent_scenario(|world, db| {
        let state = world
            .database("state", "CREATE TABLE mark (round bigint); INSERT INTO mark VALUES (0)");
        world.worker("reminder", async move |cx| {
            loop {
                cx.sleep(60 * SECOND).await;
                let advance = "UPDATE mark SET round = round + 1 RETURNING round";
                if cx.db(state).query_one(advance, &[]).await?.get::<i64>("round") == 30 {
                    while execute_sql(cx, db, INSERT_MISSING_EFFECTS).await.is_err() {}
                }
            }
        });
    });
    let budget = Budget::default().faults(1).seeds(0).only([FaultKind::LoseResponse]);
    assert_eq!(
        get_faults(scenario.check(&budget).unwrap()),
        ["lose-response reminder state.unchanged"]
    );
}

#[test]
fn faults_at_due_work_fire_beside_a_loop_of_the_same_period() {
    let scenario = build_one_intent_scenario(|world, db| {
        let poll = async move |cx: Cx, sql: String| loop {
            cx.sleep(60 * SECOND).await;
            execute_sql(cx, db, "SELECT 2").await?;
            execute_sql(cx, db, &sql).await?;
        };
        let job =
            move || format!("{INSERT_MISSING_EFFECTS} AND at < now() - interval '30 minutes'");
        let worker = world.worker("reminder", async move |cx| poll(cx, job()).await);
        world.background(worker, async move |cx| poll(cx, "SELECT 1".to_owned()).await);
    });
    let budget = Budget::default().faults(2).seeds(0).only([FaultKind::LoseRequest]);
    assert_holds(&scenario.check(&budget).unwrap());
}

#[test]
fn idle_poll_fails_once_its_rows_are_old() {
    let scenario = build_one_intent_scenario(|world, db| {
        world.worker("sender", async move |cx| {
            cx.sleep(SECOND).await;
            while execute_sql(cx, db, INSERT_MISSING_EFFECTS).await.is_err() {}
            std::future::pending().await
        });
        world.worker("collector", async move |cx| {
            let collect = "DELETE FROM effects WHERE (SELECT min(at) FROM intents) < now() - interval '30 days'";
            // An idle round reads no clock, so the loop is parked. Only the second shard has rows.
            let round = async || {
                for shard in 0..2_i64 {
                    let select = "SELECT id FROM intents WHERE id = $1";
                    if cx.db(db).query(select, &[&shard]).await.is_err() && shard == 1 {
                        execute_sql(cx, db, collect).await?;
                    }
                }
                Ok(())
            };
            cx.every(600 * SECOND, round).await
        });
    });
    let budget = Budget::default().faults(1).seeds(0).only([FaultKind::LoseRequest]);
    let fault = "lose-request collector db.idle:select#2";
    assert_eq!(get_faults(scenario.check(&budget).unwrap()), [fault]);
    assert!(scenario.points(&[]).unwrap().contains(&fault.parse().unwrap()));
}

#[test]
fn repeat_that_fails_open_gets_a_fault_where_no_effect_is_due() {
    let scenario = build_db_scenario(|world, db| {
        let state = world.database("state", "CREATE TABLE due (at timestamptz); INSERT INTO due VALUES (now() + interval '2 hours')");
        world.client("customer", async move |cx| insert_effect(cx, db, 1).await);
        world.worker("mailer", async move |cx| {
            loop {
                let is_suppressed = execute_sql(cx, db, "SELECT id FROM intents").await.is_ok();
                let claim = "DELETE FROM due WHERE at < now()";
                if cx.db(state).execute(claim, &[]).await? == 1 && !is_suppressed {
                    insert_effect(cx, db, 1).await?;
                }
                cx.sleep(600 * SECOND).await;
            }
        });
    });
    let budget = Budget::default().faults(1).seeds(0).only([FaultKind::LoseRequest]);
    let check = scenario.check(&budget.invariant("no-duplicate-effects")).unwrap();
    assert_eq!(get_faults(check), ["lose-request mailer db.unchanged"]);
}

#[test]
fn loop_with_a_limit_on_its_rounds_holds_though_it_is_no_idle_poll() {
    let scenario = build_one_intent_scenario(|world, db| {
        world.worker("poller", async move |cx| {
            for _ in 0..40 {
                cx.sleep(SECOND).await;
                execute_sql(cx, db, INSERT_MISSING_EFFECTS).await?;
            }
            std::future::pending().await
        });
    });
    let budget = Budget::default().faults(2).seeds(0).only([FaultKind::LoseRequest]);
    assert_holds(&scenario.check(&budget).unwrap());
}

#[test]
fn pairs_of_faults_fire_where_due_work_follows_the_idle_polls() {
    let scenario = build_one_intent_scenario(|world, db| {
        world.worker("archiver", async move |cx| {
            let job = format!("{INSERT_MISSING_EFFECTS} AND at < now() - interval '18 months'");
            loop {
                execute_sql(cx, db, "SELECT 1").await?;
                execute_sql(cx, db, &job).await?;
                cx.sleep(DAY).await;
            }
        });
    });
    let budget = Budget::default().faults(2).seeds(0).only([FaultKind::LoseRequest]);
    assert_holds(&scenario.check(&budget).unwrap());
}
