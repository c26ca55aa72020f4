//! The scenarios that are timed.

use std::time::Duration;

use crashpoint::{Scenario, World, no_duplicate_effects, no_ghost_events, no_lost_intents};

use crate::workload::{EMPTY_CALLS, PAYMENT_INTERVAL, POLL_INTERVAL, Payment, Workload};

const SHOP: &str = "
    CREATE TABLE payments (id bigint PRIMARY KEY, amount bigint NOT NULL);
    CREATE TABLE outbox (id bigserial PRIMARY KEY, payment bigint, amount bigint, sent boolean DEFAULT false);
    CREATE INDEX ON outbox (id) WHERE NOT sent";
const STATS: &str = "
    CREATE TABLE inbox (payment bigint PRIMARY KEY);
    CREATE TABLE revenue (payment bigint, amount bigint)";

/// `outbox/polling` with the peers' workload.
pub fn build_default_outbox(workload: Workload) -> Scenario {
    build_outbox(workload, false)
}

/// With `is_plain`, the relay is a loop with a sleep instead of `every`.
pub fn build_outbox(Workload { intents, stalls, .. }: Workload, is_plain: bool) -> Scenario {
    let scenario = Scenario::new("outbox", move |world| {
        let (shop, stats) = (world.database("shop", SHOP), world.database("stats", STATS));
        let kafka = world.broker("kafka", &["payments"]);
        let api = world.server("api", async move |cx, Payment { id, amount }| {
            let tx = cx.db(shop).begin().await?;
            let record = "INSERT INTO payments VALUES ($1, $2) ON CONFLICT DO NOTHING";
            if tx.execute(record, &[&id, &amount]).await? == 1 {
                tx.execute("INSERT INTO outbox (payment, amount) VALUES ($1, $2)", &[&id, &amount])
                    .await?;
            }
            tx.commit().await
        });
        world.worker("relay", async move |cx| {
            let round = async || {
                let unsent =
                    "SELECT id, payment, amount FROM outbox WHERE NOT sent ORDER BY id LIMIT 100";
                for row in cx.db(shop).query(unsent, &[]).await? {
                    let payment = Payment { id: row.get("payment"), amount: row.get("amount") };
                    cx.producer(kafka).publish("payments", payment.id, &payment).await?;
                    let id: i64 = row.get("id");
                    cx.db(shop)
                        .execute("UPDATE outbox SET sent = true WHERE id = $1", &[&id])
                        .await?;
                }
                Ok(())
            };
            if !is_plain {
                return cx.every(POLL_INTERVAL, round).await;
            }
            loop {
                round().await?;
                cx.sleep(POLL_INTERVAL).await;
            }
        });
        world.worker("reporting", async move |cx| {
            let mut payments = cx.consumer(kafka, "reporting", "payments");
            loop {
                let record = payments.next().await?;
                let (tx, Payment { id, amount }) = (cx.db(stats).begin().await?, record.value);
                if tx
                    .execute("INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING", &[&id])
                    .await?
                    == 1
                {
                    tx.execute("INSERT INTO revenue VALUES ($1, $2)", &[&id, &amount]).await?;
                }
                tx.commit().await?;
                payments.commit(&record).await?;
            }
        });
        world.client("customer", async move |cx| {
            for payment in (1..=intents).map(Payment::from_id) {
                cx.spawn(cx.call(api, payment));
                cx.sleep(PAYMENT_INTERVAL).await;
            }
            Ok(())
        });
        let ledger = shop.rows("SELECT id, amount FROM payments");
        let revenue = stats.rows("SELECT payment, amount FROM revenue");
        world.require(no_lost_intents(ledger.clone(), revenue.clone()));
        world.require(no_ghost_events(ledger, revenue.clone()));
        world.require(no_duplicate_effects(revenue));
    });
    scenario.longest_stall(Duration::from_secs(stalls[stalls.len() - 1]))
}

pub fn build_empty_calls() -> Scenario {
    Scenario::new("empty", |world| {
        let api = world.server("api", async |_, (): ()| Ok(()));
        world.client("customer", async move |cx| {
            for _ in 0..EMPTY_CALLS {
                cx.call(api, ()).await?;
            }
            cx.note("done");
            Ok(())
        });
        world.require(crashpoint::sometimes_noted("done"));
    })
    .portable()
}

/// A loop that polls every 100 ms for a row that is inserted after three days.
pub fn build_long_wait() -> Scenario {
    Scenario::new("wait", |world| {
        let shop = declare_job_worker(world);
        world.client("customer", async move |cx| {
            cx.sleep(Duration::from_secs(3 * 86_400)).await;
            cx.db(shop).execute(ADD_JOB, &[&1_i64]).await.map(drop)
        });
    })
    .portable()
}

/// Adds 30 jobs through tokio-postgres, or through the harness's own client.
pub fn build_thirty_jobs(uses_wire_protocol: bool) -> Scenario {
    Scenario::new("jobs", move |world| {
        let shop = declare_job_worker(world);
        world.client("customer", async move |cx| {
            for id in 0..30_i64 {
                match uses_wire_protocol {
                    true => cx.pool(shop).get().await?.execute(ADD_JOB, &[&id]).await?,
                    false => cx.db(shop).execute(ADD_JOB, &[&id]).await?,
                };
            }
            Ok(())
        });
    })
    .portable()
}

const ADD_JOB: &str = "INSERT INTO jobs VALUES ($1)";

fn declare_job_worker(world: &mut World) -> crashpoint::Database {
    let shop = world
        .database("shop", "CREATE TABLE jobs (id bigint PRIMARY KEY, done boolean DEFAULT false)");
    world.worker("worker", async move |cx| {
        let finish = "UPDATE jobs SET done = true WHERE NOT done";
        cx.every(POLL_INTERVAL, async || cx.db(shop).execute(finish, &[]).await.map(drop)).await
    });
    world.require(no_lost_intents(
        shop.rows("SELECT id FROM jobs"),
        shop.rows("SELECT id FROM jobs WHERE done"),
    ));
    shop
}
