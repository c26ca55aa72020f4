//! Late violations are found and late work is awaited for every form of loop, and no clock jump
//! causes a violation.

use std::cell::Cell;
use std::time::UNIX_EPOCH;

use crashpoint::{Verdict, always, makes_progress};

use crate::*;

const MINUTE: Duration = Duration::from_secs(60);

/// One intent that gets its effect at once. `declare` adds the nodes under test.
fn build_settled(declare: impl Fn(&mut World, Database) + Send + Sync + 'static) -> Scenario {
    build_isolated_db_scenario(move |world, db| {
        world.client("customer", async move |cx| {
            let insert = "WITH i AS (INSERT INTO intents VALUES (1) RETURNING id) INSERT INTO effects SELECT id FROM i";
            cx.db(db).execute(insert, &[]).await
        });
        declare(world, db);
    })
}

async fn run_loop(
    cx: Cx,
    uses_every: bool,
    period: Duration,
    round: impl AsyncFn() -> Result,
) -> Result {
    if uses_every {
        return cx.every(period, round).await;
    }
    loop {
        round().await?;
        cx.sleep(period).await;
    }
}

fn add_poller(world: &mut World, db: Database) {
    world.worker("poller", async move |cx| {
        run_loop(cx, false, SECOND, async || cx.db(db).execute("SELECT 1", &[]).await.map(drop))
            .await
    });
}

/// The second at which the base run deletes the effect.
#[track_caller]
fn find_deletion_time(scenario: &Scenario) -> u64 {
    let failure = check_base_run(scenario).failure.expect("the purge is harmful");
    let deletion = failure
        .events
        .iter()
        .find(|event| event.text.contains("DELETE") && event.result.as_deref() == Some("1 row"));
    deletion.unwrap().at_us / 1_000_000
}

#[test]
fn purge_is_found_at_exact_time_in_any_sql_form() {
    for (condition, due) in [
        ("at < (SELECT now() - interval '1 day')", 86_400),
        (
            "at < (WITH limits AS (SELECT now() - interval '30 days' AS t) SELECT t FROM limits)",
            30 * 86_400,
        ),
        ("at::date < current_date", 86_400),
        ("extract(hour FROM now()) = 2 AND extract(minute FROM now()) = 17", 8_220),
    ] {
        for uses_every in [true, false] {
            let scenario = build_settled(move |world, db| {
                add_poller(world, db);
                let purge = format!(
                    "DELETE FROM effects WHERE id IN (SELECT id FROM intents WHERE {condition})"
                );
                world.worker("janitor", async move |cx| {
                    run_loop(cx, uses_every, 10 * SECOND, async || {
                        cx.db(db).execute(&purge, &[]).await.map(drop)
                    })
                    .await
                });
            });
            let time = find_deletion_time(&scenario.portable());
            assert!((due..=due + 11).contains(&time), "{condition}: {time}");
        }
    }
}

#[test]
fn deadline_at_end_of_clock_jump_causes_no_violation() {
    for seconds in 86_395..86_405 {
        let scenario = build_db_scenario(move |world, db| {
            world.client("customer", async move |cx| {
                insert_intent(cx, db, 1).await?;
                let due = cx.now() + seconds * SECOND;
                while cx.now() < due {
                    cx.sleep(SECOND).await;
                }
                insert_effect(cx, db, 1).await
            });
        });
        let check = scenario
            .check(&Budget::default().seeds(0).only([crashpoint::FaultKind::Skew]).faults(1))
            .unwrap();
        // With wrongly limited jumps, a run would stop while the loop still polls.
        assert!(check.verdict == Verdict::Holds && check.quiet_horizon.is_none(), "{seconds}");
        assert_eq!(
            find_event_times(&run_scenario(&scenario, &[]), "INTO effects"),
            [u64::from(seconds)]
        );
    }
}

#[test]
fn purge_by_parameter_is_found_behind_replicas() {
    let scenario = build_settled(|world, db| {
        let api = world.server("api", async move |cx, ()| {
            let purge = "DELETE FROM effects WHERE id IN (SELECT id FROM intents WHERE at < $1)";
            cx.db(db).execute(purge, &[&(cx.now() - DAY)]).await
        });
        world.replicas(api, 10);
        add_poller(world, db);
        world.worker("cron", async move |cx| {
            run_loop(cx, false, HOUR, async || cx.call(api, ()).await.map(drop)).await
        });
    });
    assert_eq!(find_deletion_time(&scenario.portable()) / 3_600, 24);
}

#[test]
fn loop_that_counts_rounds_is_found_beside_fast_poller() {
    for (uses_every, round_count) in [(true, 10), (false, 10), (true, 1_000), (false, 1_000)] {
        let scenario = build_settled(move |world, db| {
            add_poller(world, db);
            world.worker("watchdog", async move |cx| {
                let count = Cell::new(0);
                let round = async || {
                    cx.db(db).query("SELECT id FROM intents", &[]).await?;
                    if count.replace(count.get() + 1) == round_count {
                        cx.db(db).execute("DELETE FROM effects", &[]).await?;
                    }
                    Ok(())
                };
                run_loop(cx, uses_every, 10 * MINUTE, round).await
            });
        });
        assert_eq!(find_deletion_time(&scenario.portable()) / 600, round_count);
    }
}

#[test]
fn round_with_cursor_is_not_false_positive() {
    for row_count in [3, 100] {
        let scenario = build_db_scenario(move |world, db| {
            let log = world.database("log", &format!("CREATE TABLE log (id bigint); INSERT INTO log SELECT generate_series(1, {row_count})"));
            world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
            world.worker("relay", async move |cx| {
                let cursor = Cell::new(0_i64);
                let round = async || {
                    let next = "SELECT id FROM log WHERE id > $1 ORDER BY id LIMIT 1";
                    match cx.db(log).query_opt(next, &[&cursor.get()]).await? {
                        Some(row) => cursor.set(row.get(0)),
                        None => _ = cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await?,
                    }
                    Ok(())
                };
                cx.every(SECOND, round).await
            });
        });
        assert_holds(&check_base_run(&scenario));
    }
}

#[test]
fn job_due_later_meets_deadline() {
    for delay in [2 * DAY, 90 * DAY] {
        let build = |margin: Duration| {
            Scenario::new("test", move |world| {
                let db = world
                    .database("db", "CREATE TABLE jobs (id bigint, due timestamptz, done boolean)");
                world.client("customer", async move |cx| {
                    cx.db(db)
                        .execute("INSERT INTO jobs VALUES (1, $1, false)", &[&(cx.now() + delay)])
                        .await
                });
                world.worker("runner", async move |cx| {
                    let finish = "UPDATE jobs SET done = true WHERE NOT done AND due <= $1";
                    cx.every(10 * SECOND, async || {
                        cx.db(db).execute(finish, &[&cx.now()]).await.map(drop)
                    })
                    .await
                });
                let (begun, done) =
                    (db.rows("SELECT id FROM jobs"), db.rows("SELECT id FROM jobs WHERE done"));
                world.require(makes_progress(begun, done).within(delay - MINUTE + margin));
            })
            .portable()
        };
        assert_holds(&check_base_run(&build(2 * MINUTE)));
        assert_eq!(check_base_run(&build(Duration::ZERO)).verdict, Verdict::Violated);
    }
}

const WORKERS: &str =
    "CREATE TABLE workers (name text PRIMARY KEY, seen timestamptz, is_dead boolean DEFAULT false)";

/// Workers write heartbeats and mark workers with expired heartbeats as dead, in one loop or in
/// two.
fn build_heartbeats(has_one_loop: bool, interval: Duration) -> Scenario {
    let scenario = Scenario::new("test", move |world| {
        let db = world.database("db", WORKERS);
        let reap = async move |cx: Cx| {
            let update = "UPDATE workers SET is_dead = true WHERE NOT is_dead AND seen < now() - interval '30 seconds'";
            cx.db(db).execute(update, &[]).await.map(drop)
        };
        let worker = world.worker("worker", async move |cx| {
            let round = async || {
                let beat = "INSERT INTO workers VALUES ($1, now()) ON CONFLICT (name) DO UPDATE SET seen = now()";
                cx.db(db).execute(beat, &[&cx.name()]).await?;
                if has_one_loop { reap(cx).await } else { Ok(()) }
            };
            run_loop(cx, false, interval, round).await
        });
        world.replicas(worker, 2);
        world.worker("reaper", async move |cx| cx.every(SECOND, async || reap(cx).await).await);
        world.require(always("nobody-is-dead", move |state| {
            let dead = state.query(db, "SELECT name FROM workers WHERE is_dead");
            dead.first().map_or(Ok(()), |row| Err(row.get("name")))
        }));
    });
    scenario.portable()
}

#[test]
fn clock_jump_does_not_expire_heartbeat() {
    let check = check_base_run(&build_heartbeats(false, 5 * SECOND));
    assert_holds(&check);
    assert_eq!(check.quiet_horizon.as_deref(), Some("5years"));
    assert!(check.assumptions.iter().any(|text| text.contains("no fault after 16 rounds")));
    assert_holds(&check_base_run(&build_heartbeats(true, 5 * SECOND)));
    assert_eq!(check_base_run(&build_heartbeats(true, 40 * SECOND)).verdict, Verdict::Violated);
}

#[test]
fn late_violation_is_found_beside_in_memory_heartbeat() {
    let scenario = build_settled(|world, db| {
        world.worker("node", async move |cx| {
            let seen = Cell::new(cx.now());
            let beat = run_loop(cx, false, 5 * SECOND, async || {
                seen.set(cx.now());
                Ok(())
            });
            let watch = run_loop(cx, false, 7 * SECOND, async || {
                let age = cx.now().duration_since(UNIX_EPOCH).unwrap().as_secs() - 1_704_067_200;
                if cx.now() > seen.get() + MINUTE || age > 3 * 86_400 {
                    cx.db(db).execute("DELETE FROM effects", &[]).await?;
                }
                Ok(())
            });
            cx.race(beat, watch).await
        });
    });
    assert_eq!(find_deletion_time(&scenario.portable()) / 60, 3 * 24 * 60);
}

#[test]
fn rounds_skipped_during_stall_are_audited() {
    let scenario = build_db_scenario(|world, db| {
        world.worker("worker", async move |cx| {
            insert_intent(cx, db, 1).await?;
            insert_effect(cx, db, 1).await
        });
        world.worker("watchdog", async move |cx| {
            let count = Cell::new(0);
            let round = async || {
                let pending = cx
                    .db(db)
                    .query("SELECT id FROM intents EXCEPT SELECT id FROM effects", &[])
                    .await?;
                count.set(count.get() + pending.len());
                if count.get() == 100 {
                    cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.map(drop)
                } else {
                    Ok(())
                }
            };
            cx.every(5 * SECOND, round).await
        });
    });
    let check = scenario
        .check(&Budget::default().faults(1).seeds(0).only([crashpoint::FaultKind::Pause]))
        .unwrap();
    assert_eq!(get_faults(check), ["pause worker before db.insert:effects for 1h"]);
}

#[cfg(madsim)]
#[test]
fn interval_without_calls_terminates_and_reports_horizon() {
    let check = check_base_run(&build_settled(|world, _| {
        world.worker("ticker", async |_| {
            let mut ticks = madsim_tokio::time::interval(SECOND);
            loop {
                ticks.tick().await;
            }
        });
    }));
    assert_holds(&check);
    assert!(check.quiet_horizon.unwrap().starts_with("9h"));
}

#[test]
fn plain_sleep_loop_executes_few_calls() {
    let check = check_base_run(&build_settled(add_poller).portable());
    assert!(check.verdict == Verdict::Holds && check.calls < 15, "{}", check.calls);
    assert!(check.assumptions.iter().any(|text| text.contains("idle for 1,024 rounds")));
}

#[test]
fn quiet_horizon_extends_exact_rounds() {
    let scenario = build_settled(|world, db| {
        world.client("counter", async move |cx| {
            for _ in 0..2_000 {
                cx.sleep(SECOND).await;
            }
            cx.db(db).execute("DELETE FROM effects", &[]).await
        });
    });
    assert_eq!(find_deletion_time(&scenario.portable().quiet_horizon(HOUR)), 2_000);
}

#[test]
fn endless_recurring_job_is_inconclusive() {
    let scenario = build_settled(|world, db| {
        world.worker("daily", async move |cx| {
            let add = "INSERT INTO effects SELECT day FROM (SELECT (extract(epoch FROM now()) / 86400)::bigint AS day) d
                       WHERE day NOT IN (SELECT id FROM effects)";
            cx.every(MINUTE, async || cx.db(db).execute(add, &[]).await.map(drop)).await
        });
    });
    assert_inconclusive(&check_base_run(&scenario.portable()), "does not terminate");
}

#[cfg(madsim)]
#[test]
fn late_violation_is_found_in_loops_on_runtime_timers() {
    use madsim_tokio::time::{interval, sleep};

    for uses_interval in [false, true] {
        let scenario = build_settled(move |world, db| {
            world.worker("janitor", async move |cx| {
                let mut ticks = interval(10 * SECOND);
                loop {
                    let purge =
                        "DELETE FROM effects WHERE id IN (SELECT id FROM intents WHERE at < $1)";
                    cx.db(db).execute(purge, &[&(std::time::SystemTime::now() - 2 * DAY)]).await?;
                    if uses_interval { _ = ticks.tick().await } else { sleep(10 * SECOND).await }
                }
            });
        });
        assert_eq!(find_deletion_time(&scenario) / 60, 2 * 24 * 60, "{uses_interval}");
    }
}
