//! The stores, the workload and the invariants that the event designs share.

use std::time::Duration;

use crashpoint::{
    Broker, Cx, Database, Db, Invariant, Result, Row, Rows, Scenario, Server, World,
    acked_means_done, in_order, no_duplicate_effects, no_ghost_events, no_lost_intents,
};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

pub(super) const TOPIC: &str = "payments";

pub(super) const SHOP: &str = "
    CREATE TABLE payments (id bigint PRIMARY KEY, amount bigint NOT NULL);
    CREATE TABLE outbox (
        id bigserial PRIMARY KEY,
        payment bigint NOT NULL,
        amount bigint NOT NULL,
        sent boolean NOT NULL DEFAULT false
    );
    CREATE INDEX ON outbox (id) WHERE NOT sent;";

const STATS: &str = "
    CREATE TABLE inbox (payment bigint PRIMARY KEY);
    CREATE TABLE revenue (payment bigint NOT NULL, amount bigint NOT NULL);";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Payment {
    pub id: i64,
    pub amount: i64,
}

impl Payment {
    /// Reads a payment from an outbox row.
    pub fn from_row(row: &Row) -> Self {
        Self { id: row.get("payment"), amount: row.get("amount") }
    }

    /// The record key. Each account makes two consecutive payments.
    pub fn account(self) -> i64 {
        (self.id + 1) / 2
    }

    /// Inserts the payment into the ledger, and returns whether it is new.
    pub async fn record(self, shop: &Db) -> Result<bool> {
        let insert = "INSERT INTO payments VALUES ($1, $2) ON CONFLICT DO NOTHING";
        Ok(shop.execute(insert, &[&self.id, &self.amount]).await? == 1)
    }

    #[track_caller]
    pub fn publish(self, cx: Cx, kafka: Broker) -> impl Future<Output = Result> {
        cx.producer(kafka).publish(TOPIC, self.account(), &self)
    }
}

/// One payment of the workload. Its id is its 1-based index.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Purchase {
    amount: i64,
    after_ms: u64,
}

pub(super) type Api = Server<Payment, ()>;

#[derive(Clone, Copy)]
pub(super) struct Services {
    pub shop: Database,
    pub kafka: Broker,
    pub stats: Database,
}

impl Services {
    pub fn in_order(self) -> Invariant {
        let ledger = self.shop.rows("SELECT (id + 1) / 2 AS account, id FROM payments");
        let revenue = self.stats.rows("SELECT (payment + 1) / 2 AS account, payment FROM revenue");
        in_order(ledger.called("payment"), revenue.called("payment"))
    }
}

/// The parts of the shared setup that a design can override.
#[derive(Clone, Copy)]
pub(super) struct Setup {
    /// SQL appended to each schema.
    pub shop: &'static str,
    pub stats: &'static str,
    /// The query for processed payments, and the invariant that compares them with the ledger.
    pub processed: &'static str,
    pub invariant: fn(Rows, Rows) -> Invariant,
}

const REVENUE: &str = "SELECT payment, amount FROM revenue";

pub(super) const DEFAULT: Setup =
    Setup { shop: "", stats: "", processed: REVENUE, invariant: no_lost_intents };

impl Setup {
    /// A scenario with a broker. `design` declares the nodes, and returns the API.
    pub fn scenario(
        self,
        name: &str,
        design: impl Fn(&mut World, Services) -> Api + Send + Sync + 'static,
    ) -> Scenario {
        self.without_broker(name, move |world, shop, stats| {
            let kafka = world.broker("kafka", &[TOPIC]);
            design(world, Services { shop, kafka, stats })
        })
    }

    pub fn without_broker(
        self,
        name: &str,
        design: impl Fn(&mut World, Database, Database) -> Api + Send + Sync + 'static,
    ) -> Scenario {
        let schemas = ([SHOP, self.shop].concat(), [STATS, self.stats].concat());
        build_with_customers(name, move |world| {
            let shop = world.database("shop", &schemas.0);
            let stats = world.database("stats", &schemas.1);
            let api = design(world, shop, stats);

            let ledger = shop.rows("SELECT id, amount FROM payments").called("payment");
            let revenue = stats.rows(REVENUE).called("payment");
            world.total("ledger", ledger.clone());
            world.total("revenue", revenue.clone());
            world.require((self.invariant)(
                ledger.clone(),
                stats.rows(self.processed).called("payment"),
            ));
            world.require(no_ghost_events(ledger, revenue.clone()));
            world.require(no_duplicate_effects(revenue));
            require_stored(world, api, shop.rows("SELECT id FROM payments"))
        })
    }
}

/// Requires every payment that `api` acknowledges to be in `stored`.
pub(super) fn require_stored(world: &mut World, api: Api, stored: Rows) -> Api {
    let accepted = world.answers(api, &["id"], |payment: Payment, ()| Some(payment.id));
    world.require(acked_means_done(accepted.called("payment"), stored).named("ok-means-stored"));
    api
}

/// Builds a scenario with the payment workload. `design` declares the rest, and returns the API.
pub(super) fn build_with_customers(
    name: &str,
    design: impl Fn(&mut World) -> Api + Send + Sync + 'static,
) -> Scenario {
    let base = vec![Purchase { amount: 500, after_ms: 0 }, Purchase { amount: 250, after_ms: 20 }];
    Scenario::with_workload(name, base, generate_purchases, move |world, purchases| {
        let (api, purchases) = (design(world), purchases.clone());
        world.client("customer", async move |cx| {
            for (id, Purchase { amount, after_ms }) in (1..).zip(purchases) {
                cx.sleep(Duration::from_millis(after_ms)).await;
                cx.spawn(cx.call(api, Payment { id, amount }));
            }
            Ok(())
        });
    })
}

fn generate_purchases() -> impl Strategy<Value = Vec<Purchase>> {
    let delay = prop_oneof![3 => 0..10u64, 2 => 0..300u64, 1 => 0..70_000u64];
    prop::collection::vec(
        (1..1_000i64, delay).prop_map(|(amount, after_ms)| Purchase { amount, after_ms }),
        1..=5,
    )
}
