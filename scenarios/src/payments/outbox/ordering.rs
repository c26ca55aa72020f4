//! Keeping one account's events in order.
//!
//! The API numbers an account's events under its row lock, so versions increase in commit order.
//! That order is preserved only if each version is sent after the previous one is acknowledged. A
//! second relay violates that condition, and so does a second in-flight send.

use crashpoint::{ProducerSettings, Scenario, World, sometimes};

use crate::payments::relay::{POLL_INTERVAL, UNSENT, mark_sent};
use crate::payments::reporting;
use crate::payments::setting::{Api, DEFAULT, Payment, Services, Setup, TOPIC};

const VERSIONED: Setup = Setup {
    shop: "
        CREATE TABLE accounts (id bigint PRIMARY KEY, version bigint NOT NULL);
        ALTER TABLE outbox ADD account bigint NOT NULL, ADD version bigint NOT NULL;",
    ..DEFAULT
};

const STAGE: &str = "
    WITH account AS (
        INSERT INTO accounts VALUES ($3, 1)
        ON CONFLICT (id) DO UPDATE SET version = accounts.version + 1 RETURNING *
    )
    INSERT INTO outbox (payment, amount, account, version) SELECT $1, $2, id, version FROM account";

/// Skips a locked row, and so may claim that row's successor.
const CLAIM_ANY: &str =
    "SELECT * FROM outbox WHERE NOT sent ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";
const CLAIM_HEAD: &str = "
    SELECT * FROM outbox o WHERE NOT sent AND NOT EXISTS (
        SELECT FROM outbox e WHERE e.account = o.account AND e.version < o.version AND NOT e.sent
    ) ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";

pub(super) fn designs() -> Vec<Scenario> {
    vec![
        build_scenario("outbox/competing-relays", |world, services| {
            add_two_relays(world, services, CLAIM_ANY)
        })
        .described("Two relays with `SKIP LOCKED` share one key's events.")
        .breaks("in-order"),
        build_scenario("outbox/pipelined-retries", declare_pipelined)
            .described("Several sends in flight, retried without idempotence.")
            .breaks("in-order"),
        build_scenario("outbox/ordered-relays", |world, services| {
            add_two_relays(world, services, CLAIM_HEAD);
            let queued = "SELECT FROM outbox WHERE NOT sent GROUP BY account HAVING count(*) > 1";
            world.require(sometimes("an event waits for the one before it", move |state| {
                !state.query(services.shop, queued).is_empty()
            }));
            world.require(crashpoint::sometimes_noted(reporting::DUPLICATE_NOTE));
        })
        .described("Two relays, which claim only the first unsent version of a key."),
    ]
}

fn build_scenario(name: &str, relay: fn(&mut World, Services)) -> Scenario {
    VERSIONED.scenario(name, move |world, services| {
        relay(world, services);
        reporting::declare_with_inbox(world, services);
        world.require(services.in_order());
        declare_api(world, services)
    })
}

fn declare_api(world: &mut World, services: Services) -> Api {
    world.server("api", async move |cx, payment: Payment| {
        let tx = cx.db(services.shop).begin().await?;
        if payment.record(&tx).await? {
            tx.execute(STAGE, &[&payment.id, &payment.amount, &payment.account()]).await?;
        }
        tx.commit().await
    })
}

fn add_two_relays(world: &mut World, Services { shop, kafka, .. }: Services, claim: &'static str) {
    let relay = world.worker("relay", async move |cx| {
        cx.every(POLL_INTERVAL, async || {
            let tx = cx.db(shop).begin().await?;
            if let Some(row) = tx.query_opt(claim, &[]).await? {
                Payment::from_row(&row).publish(cx, kafka).await?;
                mark_sent(&tx, row.get("id")).await?;
            }
            tx.commit().await
        })
        .await
    });
    world.replicas(relay, 2);
}

fn declare_pipelined(world: &mut World, Services { shop, kafka, .. }: Services) {
    world.worker("relay", async move |cx| {
        // These settings retry a record while later ones are in flight, and are not idempotent.
        let producer = cx.producer(kafka).with(ProducerSettings::LIBRDKAFKA);
        cx.every(POLL_INTERVAL, async || {
            let rows = cx.db(shop).query(UNSENT, &[]).await?;
            let send = |payment: Payment| producer.send(TOPIC, payment.account(), &payment);
            let acknowledgments: Vec<_> = rows.iter().map(Payment::from_row).map(send).collect();
            for (row, acknowledgment) in rows.iter().zip(acknowledgments) {
                acknowledgment.await?;
                mark_sent(&cx.db(shop), row.get("id")).await?;
            }
            Ok(())
        })
        .await
    });
}
