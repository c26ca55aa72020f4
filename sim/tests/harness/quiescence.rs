//! Quiescence detection causes no premature pass, premature violation or vacuous pass.

use std::time::Duration;

use crashpoint::{Budget, Scenario, Verdict, World, always, sometimes, sometimes_noted};

use crate::*;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

fn add_intent_client(world: &mut World, db: Database) {
    world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
}

fn add_plain_poller(world: &mut World, db: Database, period: Duration, sql: &'static str) {
    world.worker("poller", async move |cx| {
        loop {
            cx.sleep(period).await;
            cx.db(db).execute(sql, &[]).await?;
        }
    });
}

fn add_delayed_effect(world: &mut World, db: Database, delay: Duration) {
    world.client("retrier", async move |cx| {
        cx.sleep(delay).await;
        insert_effect(cx, db, 1).await
    });
}

#[test]
fn duplicate_after_long_timer_is_detected() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        world.worker("poller", async move |cx| {
            cx.every(POLL_INTERVAL, async || {
                cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.map(drop)
            })
            .await
        });
        add_delayed_effect(world, db, 3 * DAY);
    });
    let run = run_scenario(&scenario, &[]);
    assert_eq!(list_violations(&run), ["no-duplicate-effects"]);
    assert!(check_base_run(&scenario).calls < 10, "the idle loop is parked");
}

#[test]
fn long_timer_is_awaited_beside_endless_loop() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        add_plain_poller(world, db, SECOND, INSERT_MISSING_EFFECTS);
        add_delayed_effect(world, db, 5 * HOUR);
    });
    assert_eq!(list_violations(&run_scenario(&scenario, &[])), ["no-duplicate-effects"]);
}

#[test]
fn long_sleep_is_distinguished_from_short_sleeps_on_same_line() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        add_plain_poller(world, db, POLL_INTERVAL, INSERT_MISSING_EFFECTS);
        world.client("retrier", async move |cx| {
            for delay in [SECOND, SECOND, SECOND, SECOND, HOUR] {
                cx.sleep(delay).await;
            }
            insert_effect(cx, db, 1).await
        });
    });
    assert_eq!(list_violations(&run_scenario(&scenario, &[])), ["no-duplicate-effects"]);
}

#[test]
fn slow_sweeper_is_not_false_positive() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        add_plain_poller(world, db, 6 * HOUR, INSERT_MISSING_EFFECTS);
    });
    let check = scenario.check(&Budget::default().seeds(50)).unwrap();
    assert_eq!((check.verdict, check.quiet_horizon.as_deref()), (Verdict::Holds, Some("5years")));
}

#[test]
fn round_counting_loop_gets_extended_horizon_before_violation() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        world.worker("sweeper", async move |cx| {
            for _ in 0..10 * 3_600 {
                cx.sleep(SECOND).await;
            }
            cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.map(drop)
        });
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
}

#[test]
fn loop_that_never_delivers_is_eventually_violation() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        add_plain_poller(world, db, 10 * SECOND, "SELECT 1 FROM intents");
    });
    let run = run_scenario(&scenario, &[]);
    assert_eq!(list_violations(&run), ["no-lost-intents"]);
    assert_eq!(run.quiet_for.as_deref(), Some("5years"));
}

const DUPLICATE_AFTER_40_DAYS: &str = "INSERT INTO effects SELECT id FROM intents
    WHERE (SELECT count(*) FROM effects) < CASE WHEN at < now() - interval '40 days' THEN 2 ELSE 1 END";

#[test]
fn parked_loop_wakes_when_now_comparison_changes() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        world.worker("poller", async move |cx| {
            cx.every(POLL_INTERVAL, async || {
                cx.db(db).execute(DUPLICATE_AFTER_40_DAYS, &[]).await.map(drop)
            })
            .await
        });
    });
    let run = run_scenario(&scenario, &[]);
    assert_eq!(list_violations(&run), ["no-duplicate-effects"]);
    assert_eq!(
        find_event_times(&run, "INSERT INTO effects").iter().filter(|at| **at > 1).min(),
        Some(&(40 * 86_400))
    );
    assert!(check_base_run(&scenario).calls < 30);
}

#[test]
fn plain_loop_runs_until_now_comparison_changes() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        add_plain_poller(world, db, 600 * SECOND, DUPLICATE_AFTER_40_DAYS);
    });
    assert_eq!(list_violations(&run_scenario(&scenario, &[])), ["no-duplicate-effects"]);
}

#[test]
fn round_reading_clock_is_never_parked() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        world.worker("poller", async move |cx| {
            let due = cx.now() + 2 * HOUR;
            cx.every(SECOND, async || {
                if cx.now() > due {
                    cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.map(drop)
                } else {
                    Ok(())
                }
            })
            .await
        });
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
}

#[test]
fn repeated_idle_polls_are_one_late_fault_point_and_are_not_counted() {
    let scenario = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            cx.sleep(60 * SECOND).await;
            insert_intent(cx, db, 1).await
        });
        add_plain_poller(world, db, POLL_INTERVAL, INSERT_MISSING_EFFECTS);
    });
    let points: Vec<_> = scenario
        .points(&[])
        .unwrap()
        .iter()
        .map(Fault::to_string)
        .filter(|f| f.starts_with("lose-request poller"))
        .collect();
    assert_eq!(
        points,
        ["insert:effects", "insert:effects#2", "insert:effects#3", "idle:insert"]
            .map(|call| format!("lose-request poller db.{call}"))
    );
    assert_eq!(
        find_event_times(
            &run_scenario(&scenario, &["crash poller after db.insert:effects#2"]),
            "Fault"
        ),
        [60]
    );
}

#[test]
fn poll_with_time_dependent_result_is_fault_point() {
    let scenario = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        add_plain_poller(world, db, 600 * SECOND, DUPLICATE_AFTER_40_DAYS);
    });
    let run = run_scenario(&scenario, &["lose-response poller db.insert:effects#3"]);
    assert_eq!(find_event_times(&run, "Fault")[0] / 86_400, 40);
}

#[test]
fn empty_scenario_is_inconclusive() {
    let check = |scenario: Scenario| scenario.check(&Budget::default().seeds(20)).unwrap();
    assert_inconclusive(
        &check(Scenario::new("nothing", |_| {}).portable()),
        "No invariant was checked",
    );
    assert_inconclusive(
        &check(build_db_scenario(|_, _| {})),
        "`no-lost-intents` had nothing to check",
    );
    assert_eq!(run_scenario(&build_db_scenario(|_, _| {}), &[]).verdict, Verdict::Inconclusive);
    let vacuous = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        add_plain_poller(world, db, HOUR, INSERT_MISSING_EFFECTS);
        world.require(always("blind", |_| Ok(())));
    });
    assert_inconclusive(&check_base_run(&vacuous), "`blind` had nothing to check");
}

#[test]
fn unmet_sometimes_is_inconclusive_only_for_full_search() {
    let scenario = |row_count: usize| {
        build_db_scenario(move |world, db| {
            add_intent_client(world, db);
            world.worker("sweeper", async move |cx| {
                cx.note("started");
                cx.every(SECOND, async || {
                    cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.map(drop)
                })
                .await
            });
            world.require(sometimes_noted("started"));
            world.require(sometimes("enough", move |state| {
                state.query(db, "SELECT 1 FROM effects").len() == row_count
            }));
        })
    };
    let budget = Budget::default().seeds(20);
    assert_eq!(scenario(1).check(&budget).unwrap().verdict, Verdict::Holds);
    assert_inconclusive(
        &scenario(2).check(&budget).unwrap(),
        "No run met the condition \"enough\"",
    );
    assert_eq!(
        scenario(2).check(&budget.clone().only([crashpoint::FaultKind::Crash])).unwrap().verdict,
        Verdict::Holds
    );
    assert_eq!(run_scenario(&scenario(2), &[]).verdict, Verdict::Holds);
    assert_eq!(crashpoint::matrix(&[scenario(2)], &budget).unwrap().designs[0].surprise, None);
}

#[test]
fn sql_deadline_is_awaited_for_any_polling_style() {
    const DUPLICATE_BY_EPOCH: &str = "INSERT INTO effects SELECT id FROM intents
        WHERE (SELECT count(*) FROM effects) < CASE WHEN extract(epoch FROM now() - at) > 7200 THEN 2 ELSE 1 END AND $1";
    let random_parameter = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        world.worker("poller", async move |cx| {
            loop {
                cx.sleep(SECOND).await;
                cx.db(db)
                    .execute(
                        &DUPLICATE_BY_EPOCH.replace("$1", "$1::text <> ''"),
                        &[&cx.random().to_string()],
                    )
                    .await?;
            }
        });
    });
    let with_faster_loop = build_db_scenario(|world, db| {
        add_intent_client(world, db);
        let poller = world.worker("poller", async move |cx| {
            cx.every(60 * SECOND, async || {
                cx.db(db).execute(DUPLICATE_BY_EPOCH, &[&true]).await.map(drop)
            })
            .await
        });
        world.background(poller, async move |cx| {
            loop {
                cx.sleep(POLL_INTERVAL).await;
            }
        });
    });
    for scenario in [random_parameter, with_faster_loop] {
        assert_eq!(list_violations(&run_scenario(&scenario, &[])), ["no-duplicate-effects"]);
    }
}

#[test]
fn unreachable_or_unpredictable_deadline_does_not_extend_run() {
    for sql in [
        "SELECT 1 FROM intents WHERE now() > '9999-12-31'",
        "SELECT 1 FROM intents WHERE date_trunc('day', now()) < at",
    ] {
        let scenario = build_db_scenario(move |world, db| {
            add_intent_client(world, db);
            add_plain_poller(world, db, HOUR, INSERT_MISSING_EFFECTS);
            world.worker("parked", async move |cx| {
                cx.every(HOUR, async || cx.db(db).execute(sql, &[]).await.map(drop)).await
            });
        });
        assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds, "{sql}");
    }
}

#[test]
fn longer_quiet_horizon_detects_late_violation() {
    let scenario = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            insert_intent(cx, db, 1).await?;
            insert_effect(cx, db, 1).await?;
            for _ in 0..3_600 {
                cx.sleep(SECOND).await;
            }
            insert_effect(cx, db, 1).await
        });
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
    assert_eq!(
        list_violations(&run_scenario(&scenario.quiet_horizon(2 * HOUR), &[])),
        ["no-duplicate-effects"]
    );
}
