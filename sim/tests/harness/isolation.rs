//! Non-portable scenarios, which run inside madsim.

use std::collections::{BTreeSet, HashMap};
use std::time::{Instant, SystemTime};

use crashpoint::Verdict;

use crate::*;

#[test]
fn hash_map_iteration_and_unbiased_select_replay() {
    let scenario = build_isolated_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            for (id, ()) in (0..6).map(|id| (id, ())).collect::<HashMap<i64, ()>>() {
                let offset = tokio::select! { () = async {} => 0, () = async {} => 100 };
                insert_intent(cx, db, id + offset).await?;
                insert_effect(cx, db, id + offset).await?;
            }
            Ok(())
        });
    });
    let failure = scenario.check(&Budget::default()).unwrap().failure.unwrap();
    for _ in 0..10 {
        assert_eq!(scenario.replay(&failure.case.parse().unwrap()).unwrap().run, failure);
    }
    let first_ids: BTreeSet<_> = (0..40)
        .filter_map(|seed| {
            let run = scenario.run_seed(seed);
            assert_eq!(run, scenario.run_seed(seed));
            run.events.into_iter().find(|event| event.result.is_some()).map(|event| event.text)
        })
        .collect();
    assert!(first_ids.len() > 6, "seeds vary both the order and the branch: {first_ids:?}");
}

#[test]
fn system_clock_and_entropy_are_simulated() {
    let scenario = build_isolated_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            let start = Instant::now();
            cx.sleep(DAY).await;
            assert_eq!(start.elapsed().as_secs_f64().round(), 86_400.0);
            let sql_time: SystemTime = cx.db(db).query_one("SELECT now()", &[]).await?.get(0);
            assert!(SystemTime::now().duration_since(sql_time).unwrap() < SECOND / 100);
            let id = uuid::Uuid::new_v4().as_u128() as i64;
            insert_intent(cx, db, id).await?;
            insert_effect(cx, db, id).await
        });
    });
    assert_eq!(check_base_run(&scenario).verdict, Verdict::Holds);
}

fn build_delayed_madsim_write(delay: Duration) -> Scenario {
    build_isolated_db_scenario(move |world, db| {
        let api = world.server("api", async move |cx, (): ()| {
            madsim::task::spawn(async move {
                madsim::time::sleep(delay).await;
                insert_effect(cx, db, 1).await
            });
            insert_intent(cx, db, 1).await
        });
        world.client("customer", async move |cx| cx.call(api, ()).await);
    })
}

#[test]
fn madsim_timers_are_awaited_and_tasks_pause_and_crash_with_node() {
    let find_effect_times = |faults| {
        find_event_times(
            &run_scenario(&build_delayed_madsim_write(3 * DAY), faults),
            "INSERT INTO effects",
        )
    };
    assert_eq!(find_effect_times(&[]), [3 * 86_400]);
    assert_eq!(find_effect_times(&["pause api after db.insert for 4d"]), [4 * 86_400]);
    assert_eq!(find_effect_times(&["crash api after db.insert"]), [0u64; 0]);
}

#[test]
fn loop_on_madsim_clock_reaches_quiescence() {
    let scenario = build_isolated_db_scenario(|world, db| {
        world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
        world.worker("sweeper", async move |cx| {
            loop {
                madsim::time::sleep(SECOND).await;
                cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await?;
            }
        });
    });
    let run = run_scenario(&scenario, &[]);
    assert_eq!((run.verdict, run.quiet_for.is_some()), (Verdict::Holds, true));
}

#[test]
fn round_reading_system_clock_is_not_parked() {
    let scenario = build_isolated_db_scenario(|world, db| {
        world.worker("poller", async move |cx| {
            insert_intent(cx, db, 1).await?;
            insert_effect(cx, db, 1).await?;
            let start = Instant::now();
            cx.every(SECOND, async || {
                let purge = "DELETE FROM effects";
                if start.elapsed() > DAY {
                    cx.db(db).execute(purge, &[]).await.map(drop)
                } else {
                    Ok(())
                }
            })
            .await
        });
    });
    assert_eq!(find_event_times(&check_base_run(&scenario).failure.unwrap(), "DELETE")[0], 86_400);
}

#[test]
fn real_timers_tasks_and_threads_are_inconclusive() {
    let check = |work: fn()| {
        check_base_run(&build_isolated_db_scenario(move |world, _| {
            world.client("client", async move |_| {
                work();
                Ok(())
            })
        }))
    };
    assert_inconclusive(&check(|| drop(tokio::time::sleep(SECOND))), "real timer");
    assert_inconclusive(&check(|| drop(tokio::spawn(async {}))), "tokio::spawn");
    assert_inconclusive(&check(|| drop(std::thread::spawn(|| {}))), "real timer, socket or thread");
}

#[test]
fn portable_scenario_gives_same_runs_inside_madsim() {
    let isolated = build_isolated_db_scenario(|world, db| {
        let kafka = world.broker("kafka", &["topic"]);
        let api = world.server("api", async move |cx, id: i64| {
            insert_intent(cx, db, id).await?;
            cx.timeout(2 * SECOND, cx.producer(kafka).publish("topic", id, &id)).await
        });
        world
            .client("customer", async move |cx| Ok([1, 2, 3].map(|id| cx.spawn(cx.call(api, id)))));
        world.worker("sweeper", async move |cx| {
            cx.every(SECOND, async || {
                cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.map(drop)
            })
            .await
        });
        let consumer = world.worker("consumer", async move |cx| {
            let mut records = cx.consumer(kafka, "group", "topic");
            loop {
                let record = records.next::<i64>().await?;
                records.commit(&record).await?;
            }
        });
        world.replicas(consumer, 2);
    });
    // The number of rounds skipped in a long stall depends on whether a loop can read the clock.
    let isolated = isolated.longest_stall(3 * SECOND);
    let portable = isolated.clone().portable();
    for seed in 0..100 {
        let [isolated_run, portable_run] =
            [&isolated, &portable].map(|scenario| scenario.run_seed(seed));
        isolated_run
            .events
            .iter()
            .zip(&portable_run.events)
            .for_each(|(a, b)| assert_eq!(a, b, "seed {seed}"));
        assert_eq!(
            Run {
                assumptions: portable_run.assumptions.clone(),
                quiet_for: portable_run.quiet_for.clone(),
                ..isolated_run
            },
            portable_run
        );
    }
}
