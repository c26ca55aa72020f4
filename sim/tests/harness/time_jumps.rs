//! Leases, watchdogs and countdowns get the verdict that they would get in exact time.

use std::cell::Cell;
use std::time::{SystemTime, UNIX_EPOCH};

use crashpoint::{FaultKind, makes_progress};

use crate::*;

#[test]
fn loop_that_writes_finds_its_lease_renewed() {
    // The lease is renewed every 200 s, so the job is first slower and then faster.
    for period in [HOUR, 120 * SECOND] {
        let scenario = build_db_scenario(move |world, db| {
            let leases = world.database(
                "leases",
                "CREATE TABLE lease (expires timestamptz, last_run timestamptz);
                 INSERT INTO lease VALUES (NULL, NULL)",
            );
            world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
            let leader = world.worker("leader", async move |cx| {
                let renew = "UPDATE lease SET expires = now() + interval '10 minutes'";
                cx.every(200 * SECOND, async || execute_sql(cx, leases, renew).await).await
            });
            world.background(leader, async move |cx| {
                let run_job =
                    format!("{INSERT_MISSING_EFFECTS} AND at < now() - interval '30 days'");
                let check_lease = "SELECT 1 FROM lease WHERE expires > now()";
                loop {
                    cx.sleep(period).await;
                    if cx.db(leases).query_opt(check_lease, &[]).await?.is_some() {
                        execute_sql(cx, db, &run_job).await?;
                        execute_sql(cx, leases, "UPDATE lease SET last_run = now()").await?;
                    }
                }
            });
        });
        assert_holds(&check_base_run(&scenario));
    }
}

#[test]
fn retry_after_a_countdown_of_rounds_is_found() {
    let scenario = build_db_scenario(|world, db| {
        let queue =
            world.database("queue", "CREATE TABLE jobs (id bigint); INSERT INTO jobs VALUES (1)");
        world.worker("sender", async move |cx| {
            let countdown = Cell::new(0_u32);
            let round = async || {
                let is_retry_due = countdown.replace(countdown.get().saturating_sub(1)) == 1;
                let has_job = cx.db(queue).execute("DELETE FROM jobs", &[]).await? == 1;
                if (has_job || is_retry_due) && insert_effect(cx, db, 1).await.is_err() {
                    countdown.set(60);
                }
                Ok(())
            };
            cx.every(SECOND, round).await
        });
    });
    let budget = Budget::default().faults(1).seeds(0).only([FaultKind::LoseResponse]);
    let check = scenario.check(&budget.invariant("no-duplicate-effects")).unwrap();
    assert_eq!(get_faults(check), ["lose-response sender db.insert:effects"]);
}

#[test]
fn deadline_is_met_by_loop_that_sleeps_before_it_writes() {
    for work_duration in [2 * SECOND, 300 * SECOND] {
        let scenario = build_db_scenario(move |world, db| {
            world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
            world.worker("scheduler", async move |cx| {
                let select = "SELECT at FROM intents WHERE id NOT IN (SELECT id FROM effects)";
                loop {
                    for row in cx.db(db).query(select, &[]).await? {
                        if cx.now() >= row.get::<SystemTime>("at") + 3 * DAY {
                            cx.sleep(work_duration).await;
                            insert_effect(cx, db, 1).await?;
                        }
                    }
                    cx.sleep(10 * SECOND).await;
                }
            });
            let [intents, effects] =
                ["SELECT id FROM intents", "SELECT id FROM effects"].map(|sql| db.rows(sql));
            world.require(makes_progress(intents, effects).within(3 * DAY + 600 * SECOND));
        });
        assert_holds(&check_base_run(&scenario));
    }
}

#[test]
fn jump_does_not_make_a_watchdog_panic() {
    assert_holds(&check_base_run(&build_one_intent_scenario(|world, db| {
        world.worker("worker", async move |cx| {
            let last_tick = Cell::new(cx.now());
            let work = cx.every(5 * SECOND, async || {
                last_tick.set(cx.now());
                execute_sql(cx, db, INSERT_MISSING_EFFECTS).await
            });
            let watch = cx.every(30 * SECOND, async || {
                assert!(cx.now() < last_tick.get() + 300 * SECOND, "the main loop has stalled");
                Ok(())
            });
            cx.race(work, watch).await
        });
    })));
}

/// A poller that executes `sql` in every `interval`th round. With a `deadline`, the intent must take effect within that.
fn build_counting_poller(sql: String, interval: u32, deadline: Option<Duration>) -> Scenario {
    build_db_scenario(move |world, db| {
        world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
        let sql = sql.clone();
        world.worker("poller", async move |cx| {
            for round in 0_u32.. {
                execute_sql(cx, db, if round % interval == 0 { &sql } else { "SELECT 1" }).await?;
                cx.sleep(10 * SECOND).await;
            }
            Ok(())
        });
        if let Some(deadline) = deadline {
            let [intents, effects] =
                ["SELECT id FROM intents", "SELECT id FROM effects"].map(|sql| db.rows(sql));
            world.require(makes_progress(intents, effects).within(deadline));
        }
    })
}

#[test]
fn deadline_that_only_every_nth_round_checks_is_seen() {
    let purge = format!(
        "WITH purged AS (DELETE FROM effects WHERE (SELECT min(at) FROM intents) < now() - interval '3 days')
         {INSERT_MISSING_EFFECTS} AND at > now() - interval '1 day'"
    );
    let failure = check_base_run(&build_counting_poller(purge, 720, None)).failure;
    assert_eq!(list_violations(&failure.unwrap()), ["no-lost-intents"]);
}

#[test]
fn counting_loop_misses_only_a_deadline_that_it_would_miss_in_exact_time() {
    let sql = format!("{INSERT_MISSING_EFFECTS} AND at < now() - interval '48 hours'");
    let is_violated = |deadline| {
        check_base_run(&build_counting_poller(sql.clone(), 6, Some(deadline))).failure.is_some()
    };
    assert_eq!([2 * DAY + 300 * SECOND, 2 * DAY - HOUR].map(is_violated), [false, true]);
}

#[test]
fn cron_job_runs_after_the_first_day() {
    // Daily jobs and a weekly one, each of which acts on the rows that became 30 days old since its last run.
    for (job_minute, period_days, tick_seconds) in [(137, 1, 60), (138, 1, 10), (120, 7, 60)] {
        let scenario = build_db_scenario(move |world, db| {
            world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
            world.worker("cron", async move |cx| {
                let job = format!(
"{INSERT_MISSING_EFFECTS} AND at < now() - interval '30 days' AND at > now() - interval '{} days'", 30 + period_days);
                loop {
                    let seconds = cx.now().duration_since(UNIX_EPOCH).unwrap().as_secs();
                    if seconds % (period_days * 86_400) / tick_seconds == job_minute * 60 / tick_seconds {
                        execute_sql(cx, db, &job).await?;
                    }
                    cx.sleep(Duration::from_secs(tick_seconds - seconds % tick_seconds)).await;
                }
            });
        });
        assert_holds(&check_base_run(&scenario));
    }
}

#[test]
fn weekly_and_monthly_cron_jobs_run_at_any_minute() {
    // The scheduler also has a job that runs every `other_period` seconds.
    for (job_minute, tick_seconds, other_period) in
        [(6 * 1_440 + 150, 10, 3_600), (2 * 1_440 + 137, 30, 30), (30 * 1_440 + 137, 60, 86_400)]
    {
        let scenario = build_db_scenario(move |world, db| {
            world.client("customer", async move |cx| insert_effect(cx, db, 1).await);
            world.worker("cron", async move |cx| {
                let started_at = cx.now().duration_since(UNIX_EPOCH).unwrap().as_secs();
                loop {
                    let seconds =
                        cx.now().duration_since(UNIX_EPOCH).unwrap().as_secs() - started_at;
                    if seconds % other_period < tick_seconds {
                        execute_sql(cx, db, "DELETE FROM intents").await?;
                    }
                    if seconds / tick_seconds == job_minute * 60 / tick_seconds {
                        insert_effect(cx, db, 1).await?;
                    }
                    cx.sleep(Duration::from_secs(tick_seconds - seconds % tick_seconds)).await;
                }
            });
        });
        let budget = Budget::default().faults(0).seeds(0).invariant("no-duplicate-effects");
        assert!(scenario.check(&budget).unwrap().failure.is_some(), "minute {job_minute}");
    }
}

#[test]
fn work_with_a_grace_time_is_not_reported_as_lost() {
    assert_holds(&check_base_run(&build_one_intent_scenario(|world, db| {
        world.worker("scheduler", async move |cx| {
            let job = format!(
                "{INSERT_MISSING_EFFECTS} AND now() - at BETWEEN interval '4340 minutes' AND interval '4345 minutes'"
            );
            cx.every(10 * SECOND, async || execute_sql(cx, db, &job).await).await
        });
    })));
}

#[test]
fn retry_limit_is_exhausted_by_outage_that_starts_at_its_call() {
    let scenario = build_one_intent_scenario(|world, db| {
        world.worker("worker", async move |cx| {
            cx.sleep(SECOND).await;
            for attempt in 0..15 {
                if execute_sql(cx, db, INSERT_MISSING_EFFECTS).await.is_ok() {
                    break;
                }
                cx.sleep(SECOND * (1 << (attempt % 5))).await;
                for _ in 0..if attempt % 5 == 4 { 900 } else { 0 } {
                    cx.sleep(SECOND).await;
                }
            }
            std::future::pending().await
        });
    });
    let budget = Budget::default().faults(1).seeds(0).only([FaultKind::Outage]);
    let faults = get_faults(scenario.check(&budget).unwrap());
    assert!(faults[0].starts_with("outage db when worker calls"), "{faults:?}");
}

#[test]
#[cfg(madsim)]
fn weekly_job_on_the_system_clock_runs_in_a_loop_that_always_calls() {
    for uses_madsim_timer in [false, true] {
        let scenario = build_isolated_db_scenario(move |world, db| {
            world.client("customer", async move |cx| insert_effect(cx, db, 1).await);
            world.worker("cron", async move |cx| {
                let read_minute =
                    || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() / 60;
                let job_minute = read_minute() + 2 * 1_440 + 137;
                loop {
                    execute_sql(cx, db, "SELECT 1").await?;
                    if read_minute() == job_minute {
                        insert_effect(cx, db, 1).await?;
                    }
                    match uses_madsim_timer {
                        true => madsim::time::sleep(25 * SECOND).await,
                        false => cx.sleep(25 * SECOND).await,
                    }
                }
            });
        });
        let budget = Budget::default().faults(0).seeds(0).invariant("no-duplicate-effects");
        assert!(scenario.check(&budget).unwrap().failure.is_some(), "{uses_madsim_timer}");
    }
}

#[test]
fn work_of_a_declared_loop_that_counts_its_rounds_is_not_reported_as_lost() {
    assert_holds(&check_base_run(&build_one_intent_scenario(|world, db| {
        world.worker("sweeper", async move |cx| {
            let round_count = Cell::new(0);
            let round = async || {
                let is_due = round_count.replace(round_count.get() + 1) % 3_600 == 3_599;
                execute_sql(cx, db, if is_due { INSERT_MISSING_EFFECTS } else { "SELECT 1" }).await
            };
            cx.every(SECOND, round).await
        });
    })));
}

#[test]
fn poll_with_a_limit_on_attempts_gains_no_time_from_jumps() {
    let is_violated = |attempt_count| {
        let scenario = build_db_scenario(move |world, db| {
            world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
            world.worker("poller", async move |cx| {
                let job = format!("{INSERT_MISSING_EFFECTS} AND at < now() - interval '1 hour'");
                for _ in 0..attempt_count {
                    cx.sleep(SECOND).await;
                    execute_sql(cx, db, &job).await?;
                }
                std::future::pending().await
            });
        });
        check_base_run(&scenario).failure.is_some()
    };
    assert_eq!([3_500, 3_700].map(is_violated), [true, false]);
}

#[test]
fn throttled_batch_job_reaches_only_a_timeout_that_it_would_reach_in_exact_time() {
    let is_violated = |timeout| {
        let scenario = build_db_scenario(move |world, db| {
            let archive = world.database("archive", "CREATE TABLE pages (id bigint)");
            world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
            world.worker("exporter", async move |cx| {
                let export = async {
                    for page in 0..1_500_i64 {
                        cx.db(archive).execute("INSERT INTO pages VALUES ($1)", &[&page]).await?;
                        cx.sleep(SECOND).await;
                    }
                    insert_effect(cx, db, 1).await
                };
                _ = cx.timeout(timeout, export).await;
                std::future::pending().await
            });
        });
        check_base_run(&scenario).failure.is_some()
    };
    assert_eq!([1_400 * SECOND, 2 * HOUR].map(is_violated), [true, false]);
}

#[test]
fn duplicate_that_recurs_for_ever_is_confirmed() {
    let scenario = build_db_scenario(|world, db| {
        let leases = world.database("leases", "CREATE TABLE lease (at timestamptz DEFAULT now())");
        world.worker("owner", async move |cx| {
            let renew = "INSERT INTO lease VALUES (DEFAULT)";
            cx.every(100 * SECOND, async || execute_sql(cx, leases, renew).await).await
        });
        world.worker("reaper", async move |cx| {
            let reap = "DELETE FROM lease WHERE at < now() - interval '30 seconds'";
            loop {
                cx.sleep(7 * SECOND).await;
                if cx.db(leases).execute(reap, &[]).await? > 0 {
                    insert_effect(cx, db, 1).await?;
                }
            }
        });
    });
    let failure = check_base_run(&scenario).failure;
    assert_eq!(list_violations(&failure.unwrap()), ["no-duplicate-effects"]);
}

#[test]
fn batch_job_meets_its_own_deadline() {
    assert_holds(&check_base_run(&build_one_intent_scenario(|world, db| {
        let archive = world.database("archive", "CREATE TABLE pages (id bigint)");
        world.client("exporter", async move |cx| {
            let deadline = cx.now() + 2 * HOUR;
            for page in 0..1_500_i64 {
                cx.db(archive).execute("INSERT INTO pages VALUES ($1)", &[&page]).await?;
                cx.sleep(SECOND).await;
                if cx.now() > deadline {
                    return Ok(());
                }
            }
            execute_sql(cx, db, INSERT_MISSING_EFFECTS).await
        });
    })));
}
