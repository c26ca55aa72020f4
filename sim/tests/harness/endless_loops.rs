//! A run with an endless loop continues until every loop has observed every state change.

use std::cell::RefCell;
use std::rc::Rc;

use crashpoint::Verdict;

use crate::*;

const INSERT_LATE_DUPLICATE: &str = "INSERT INTO effects SELECT id FROM intents
    WHERE at < now() - interval '5 hours' AND (SELECT count(*) FROM effects) < 2";

/// Adds a worker whose empty loop prevents quiescence.
fn add_ticker(world: &mut World) {
    world.worker("ticker", async |cx| {
        loop {
            cx.sleep(SECOND / 4).await;
        }
    });
}

#[test]
fn slow_sweeper_runs_after_now_comparison_changes() {
    let scenario = build_one_intent_scenario(|world, db| {
        add_ticker(world);
        world.worker("sweeper", async move |cx| {
            loop {
                cx.sleep(HOUR * 9 / 10).await;
                for statement in [
                    INSERT_MISSING_EFFECTS,
                    INSERT_MISSING_EFFECTS,
                    INSERT_MISSING_EFFECTS,
                    INSERT_LATE_DUPLICATE,
                ] {
                    cx.sleep(SECOND).await;
                    cx.db(db).execute(statement, &[]).await?;
                }
            }
        });
    });
    assert_eq!(list_violations(&run_scenario(&scenario, &[])), ["no-duplicate-effects"]);
}

#[test]
fn loop_runs_after_late_request_that_changes_only_memory() {
    for delay in [299, 999, 3_600].map(|seconds| seconds * SECOND) {
        let scenario = build_db_scenario(move |world, db| {
            let buffer = Rc::new(RefCell::new(Vec::new()));
            let handler_buffer = Rc::clone(&buffer);
            let api = world.server("api", async move |_, id| {
                handler_buffer.borrow_mut().push(id);
                Ok(())
            });
            world.background(api, async move |cx| {
                loop {
                    cx.sleep(7 * SECOND).await;
                    for id in buffer.take() {
                        insert_effect(cx, db, id).await?;
                    }
                }
            });
            add_ticker(world);
            world.client("customer", async move |cx| {
                cx.call(api, 1).await?;
                cx.sleep(delay + 7 * SECOND).await;
                cx.call(api, 1).await
            });
        });
        assert_eq!(
            list_violations(&run_scenario(&scenario, &[])),
            ["no-duplicate-effects"],
            "{delay:?}"
        );
    }
}

#[test]
fn standby_runs_after_lock_release() {
    let scenario = build_db_scenario(|world, db| {
        world.client("leader", async move |cx| {
            let connection = cx.db(db).connect();
            connection.query("SELECT pg_advisory_lock(1)", &[]).await?;
            insert_intent(cx, db, 1).await?;
            cx.sleep(3 * DAY + SECOND).await;
            Ok(())
        });
        world.worker("standby", async move |cx| {
            let connection = cx.db(db).connect();
            loop {
                cx.sleep(60 * SECOND).await;
                if connection.query_one("SELECT pg_try_advisory_lock(1)", &[]).await?.get(0) {
                    return insert_effect(cx, db, 1).await;
                }
            }
        });
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
}

#[test]
fn message_is_redelivered_after_long_lease_expires() {
    // The message may have been requeued several times, and its consumer may poll with a short
    // timeout.
    for requeue_count in [0, 3] {
        let scenario = build_db_scenario(move |world, db| {
            let queue = world.queue("queue");
            world.visibility_timeout(queue, 900 * SECOND);
            world.client("customer", async move |cx| cx.queue(queue).send(&1).await);
            add_ticker(world);
            world.worker("worker", async move |cx| {
                loop {
                    match cx.timeout(SECOND / 10, cx.queue(queue).receive::<i64>()).await {
                        Ok(early) if early.deliveries <= requeue_count => {
                            cx.queue(queue).extend(&early, SECOND).await?
                        }
                        Ok(message) => {
                            insert_effect(cx, db, message.value).await?;
                            cx.queue(queue).delete(&message).await?;
                        }
                        Err(_) => cx.sleep(3 * SECOND).await,
                    }
                }
            });
        });
        assert_eq!(
            list_violations(&run_scenario(&scenario, &["crash worker before queue.delete"])),
            ["no-duplicate-effects"]
        );
    }
}

#[test]
fn redelivery_continues_after_now_comparison_changes_and_unused_limit_does_not_extend_run() {
    let scenario = build_one_intent_scenario(|world, db| {
        let queue = world.queue("queue");
        world.visibility_timeout(queue, 1_111 * SECOND);
        let unused = world.queue("unused");
        world.delivery_limit(unused, 3);
        add_ticker(world);
        world.worker("worker", async move |cx| {
            insert_effect(cx, db, 1).await?;
            cx.queue(queue).send(&1).await?;
            loop {
                let message = cx.queue(queue).receive::<i64>().await?;
                if cx.db(db).execute(INSERT_LATE_DUPLICATE, &[]).await? == 1 {
                    cx.queue(queue).delete(&message).await?;
                }
            }
        });
    });
    let run = run_scenario(&scenario, &[]);
    assert_eq!((list_violations(&run), &run.reason), (vec!["no-duplicate-effects"], &None));
}

#[test]
fn loop_runs_after_last_timer_from_same_source_line() {
    let scenario = build_db_scenario(|world, db| {
        add_ticker(world);
        world.worker("worker", async move |cx| {
            let buffer = Rc::new(RefCell::new(Vec::new()));
            for (id, start) in [(1, 0), (2, 1), (1, 1_200)] {
                let buffer = Rc::clone(&buffer);
                cx.spawn(async move {
                    cx.sleep(start * SECOND).await;
                    cx.sleep(HOUR).await;
                    buffer.borrow_mut().push(id);
                });
            }
            loop {
                cx.sleep(7 * SECOND).await;
                for id in buffer.take() {
                    insert_effect(cx, db, id).await?;
                }
            }
        });
    });
    assert_eq!(list_violations(&run_scenario(&scenario, &[])), ["no-duplicate-effects"]);
}

#[test]
fn slow_loop_gets_1000_rounds_and_single_clock_read_is_not_awaited() {
    let run_with = |duplicate_round: u32| {
        let run = run_scenario(
            &build_db_scenario(move |world, db| {
                world.client("customer", async move |cx| {
                    insert_effect(cx, db, 1).await?;
                    cx.db(db).query("SELECT now() > '2030-01-01'", &[]).await?;
                    for _ in 0..duplicate_round {
                        cx.sleep(HOUR).await;
                    }
                    insert_effect(cx, db, 1).await
                });
            }),
            &[],
        );
        (run.verdict, run.quiet_for.is_some())
    };
    assert_eq!(
        [run_with(900), run_with(1_100)],
        [(Verdict::Violated, false), (Verdict::Holds, true)]
    );
}
