//! Real `tokio_postgres` clients under faults.

use std::future::poll_fn;

use crashpoint::{Error, Verdict};
use tokio_postgres::{AsyncMessage, NoTls};

use crate::*;

const INSERT_INTENT: &str = "INSERT INTO intents VALUES ($1) ON CONFLICT DO NOTHING";

/// An API that inserts an intent in a transaction, and a sweeper. `uses_pool` selects
/// `tokio_postgres` clients instead of the built-in client.
fn build_sweeper_scenario(uses_pool: bool) -> Scenario {
    build_db_scenario(move |world, db| {
        let api = world.server("api", async move |cx, id: i64| {
            if uses_pool {
                let mut client = cx.pool(db).get().await?;
                let tx = client.transaction().await?;
                tx.execute(INSERT_INTENT, &[&id]).await?;
                return Ok(tx.commit().await?);
            }
            let tx = cx.db(db).begin().await?;
            tx.execute(INSERT_INTENT, &[&id]).await?;
            tx.commit().await
        });
        world.worker("sweeper", async move |cx| {
            cx.every(SECOND / 10, async || match uses_pool {
                true => Ok(cx
                    .pool(db)
                    .get()
                    .await?
                    .execute(INSERT_MISSING_EFFECTS, &[])
                    .await
                    .map(drop)?),
                false => cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await.map(drop),
            })
            .await
        });
        world.client("customer", async move |cx| {
            for id in [1, 2] {
                let _ = cx.call(api, id).await;
                cx.sleep(DAY).await;
            }
            Ok(())
        });
    })
}

#[test]
fn pooled_client_has_same_fault_points_and_idle_loop_is_parked() {
    let [pooled, builtin] = [true, false].map(|uses_pool| {
        let points = build_sweeper_scenario(uses_pool).points(&[]).unwrap();
        // Only a real client keeps its connection open between statements.
        let needs_connection =
            |fault: &String| fault.starts_with("reset") || fault.contains("unnoticed");
        points
            .iter()
            .map(Fault::to_string)
            .filter(|fault| !needs_connection(fault))
            .collect::<std::collections::BTreeSet<_>>()
    });
    assert_eq!(pooled, builtin);
    let base = run_scenario(&build_sweeper_scenario(true), &[]);
    assert_eq!((base.verdict, base.quiet_for), (Verdict::Holds, None));
    assert!(base.events.len() < 40, "{}", base.events.len());
}

#[test]
fn fault_closes_client_and_pool_reconnects() {
    let lost = run_scenario(&build_sweeper_scenario(true), &["lose-response api db.commit"]);
    assert_eq!(find_event_times(&lost, "error: no answer from the database"), [0]);
    assert_eq!(
        (lost.verdict, find_event_times(&lost, "COMMIT => ok")),
        (Verdict::Holds, vec![0, 86_400])
    );
}

#[test]
fn crashed_node_transaction_rolls_back_after_server_detects_crash() {
    let crashed = run_scenario(&build_sweeper_scenario(true), &["crash api before db.commit"]);
    assert_eq!(find_event_times(&crashed, "rolls back the open transaction of api"), [10]);
}

#[test]
fn connect_fails_during_outage() {
    let scenario = build_db_scenario(|world, db| {
        world.client("client", async move |cx| {
            assert!(insert_intent(cx, db, 1).await.is_err());
            assert!(matches!(cx.pool(db).get().await, Err(Error::NoAnswer("db"))));
            cx.sleep(HOUR).await;
            cx.pool(db).get().await?.execute("INSERT INTO effects VALUES (1)", &[]).await?;
            Ok(())
        });
    });
    assert_eq!(
        run_scenario(&scenario, &["outage db when client calls db.insert"]).verdict,
        Verdict::Holds
    );
}

#[test]
fn tasks_sharing_client_have_separate_fault_points() {
    let scenario = build_db_scenario(|world, db| {
        world.client("client", async move |cx| {
            let client = std::rc::Rc::new(cx.pool(db).connect().await?);
            for delay in [SECOND, HOUR] {
                let client = client.clone();
                cx.spawn(async move {
                    cx.sleep(delay).await;
                    client.execute("SELECT 1 FROM intents", &[]).await
                });
            }
            Ok(())
        });
    });
    assert!(
        scenario
            .points(&[])
            .unwrap()
            .contains(&parse_faults(&["lose-request client db.select:intents#2"])[0])
    );
}

#[test]
fn unsupported_sql_stops_check_and_cannot_be_caught() {
    for (sql, cause) in
        [("SELECT * FROM intent", "intents"), ("LOCK TABLE intents", "does not support")]
    {
        let scenario = build_db_scenario(move |world, db| {
            world.client("client", async move |cx| {
                Ok(cx.pool(db).get().await?.execute(sql, &[]).await.ok())
            });
        });
        assert_inconclusive(&check_base_run(&scenario), cause);
    }
}

#[test]
fn polled_connection_receives_notifications() {
    let scenario = build_db_scenario(|world, db| {
        world.worker("listener", async move |cx| {
            let mut config = tokio_postgres::Config::new();
            let (client, mut connection) =
                config.user("x").connect_raw(cx.pool(db).stream(), NoTls).await?;
            let listener = cx.spawn(async move {
                while let Some(message) = poll_fn(|context| connection.poll_message(context)).await
                {
                    if let AsyncMessage::Notification(notification) = message? {
                        insert_effect(cx, db, notification.payload().parse().unwrap()).await?;
                    }
                }
                Ok(())
            });
            client.batch_execute("LISTEN news").await?;
            client.execute("SELECT 1", &[]).await?;
            listener.await
        });
        world.client("client", async move |cx| {
            cx.sleep(SECOND).await;
            insert_intent(cx, db, 7).await?;
            cx.db(db).execute("NOTIFY news, '7'", &[]).await
        });
    });
    assert_eq!(run_scenario(&scenario, &[]).verdict, Verdict::Holds);
    assert_eq!(
        list_violations(&run_scenario(&scenario, &["crash listener after db.listen for 1m"])),
        ["no-lost-intents"]
    );
}

/// Production code that sleeps, times out and spawns through madsim-tokio.
#[cfg(madsim)]
#[test]
fn madsim_tokio_code_is_simulated_and_crashes_with_node() {
    use madsim_tokio as tokio;

    async fn insert_after_delay(client: tokio_postgres::Client) {
        tokio::time::sleep(3 * DAY).await;
        let insert = client.execute("INSERT INTO effects VALUES (1)", &[]);
        if tokio::time::timeout(5 * SECOND, insert).await.is_err() {
            client.execute("INSERT INTO effects VALUES (1)", &[]).await.ok();
        }
    }

    let scenario = build_isolated_db_scenario(|world, db| {
        let api = world.server("api", async move |cx, (): ()| {
            tokio::spawn(insert_after_delay(cx.pool(db).connect().await?));
            insert_intent(cx, db, 1).await
        });
        world.client("customer", async move |cx| cx.call(api, ()).await);
    });
    assert_eq!(
        find_event_times(&run_scenario(&scenario, &[]), "INSERT INTO effects"),
        [3 * 86_400]
    );
    assert_eq!(
        list_violations(&run_scenario(&scenario, &["crash api after db.insert"])),
        ["no-lost-intents"]
    );
    assert_eq!(
        list_violations(&run_scenario(&scenario, &["delay api db.insert:effects for 6s"])),
        ["no-duplicate-effects"]
    );
}

/// Returns whether `script` completes without an error or a failed assertion.
fn script_completes(
    faults: &[&str],
    script: impl AsyncFn(Cx, Database) -> Result + Copy + Send + Sync + 'static,
) -> bool {
    let scenario = build_db_scenario(move |world, db| {
        world.client("client", async move |cx| {
            script(cx, db).await?;
            insert_effect(cx, db, 1).await
        });
    });
    run_scenario(&scenario, faults).verdict == Verdict::Holds
}

#[test]
fn response_does_not_wait_for_later_pipelined_statement() {
    assert!(script_completes(&[], async |cx, db| {
        let (shared, holder) = (cx.pool(db).connect().await?, cx.pool(db).connect().await?);
        holder.batch_execute("SELECT pg_advisory_lock(1)").await?;
        let first = async {
            shared.batch_execute("SELECT 1").await?;
            holder.batch_execute("SELECT pg_advisory_unlock(1)").await
        };
        let (first, second) =
            tokio::join!(biased; first, shared.batch_execute("SELECT pg_advisory_lock(1)"));
        Ok(first.and(second)?)
    }));
}

#[test]
fn ping_detects_database_crash() {
    assert!(script_completes(&["crash db when client calls db.delete"], async |cx, db| {
        let (one, other) = (cx.pool(db).connect().await?, cx.pool(db).connect().await?);
        one.batch_execute("").await?;
        other.check_connection().await?;
        let _ = cx.db(db).execute("DELETE FROM intents", &[]).await;
        cx.sleep(HOUR).await;
        assert!(one.batch_execute("").await.is_err() && other.check_connection().await.is_err());
        Ok(())
    }));
}

#[test]
fn rejected_parameter_aborts_transaction() {
    assert!(script_completes(&[], async |cx, db| {
        let mut client = cx.pool(db).get().await?;
        let tx = client.transaction().await?;
        tx.execute(INSERT_INTENT, &[&2_i64]).await?;
        assert!(tx.execute("SELECT $1::text", &[&"\0"]).await.is_err());
        assert_eq!(tx.execute("SELECT 1", &[]).await.unwrap_err().code().unwrap().code(), "25P02");
        Ok(tx.commit().await?)
    }));
}

#[test]
fn connect_during_partition_fails_after_timeout() {
    assert!(script_completes(
        &["partition client and db when client calls db.select for 50s"],
        async |cx, db| {
            let start_time = cx.now();
            let _ = cx.timeout(SECOND, cx.db(db).query("SELECT 1", &[])).await;
            assert!(cx.pool(db).connect().await.is_err());
            assert_eq!(cx.now(), start_time + 31 * SECOND);
            cx.sleep(HOUR).await;
            Ok(())
        }
    ));
}
