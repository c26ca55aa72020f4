//! The service under crashpoint.

use std::ops::DerefMut;
use std::time::Duration;

use crashpoint::{
    Consumer, ConsumerSettings, Producer, ProducerSettings, Record, Scenario, acked_means_done,
    no_duplicate_effects, no_ghost_events, no_lost_intents,
};
use orders::broker::{Publisher, Subscriber};
use orders::{Error, Order, api, consumer, relay};
use proptest::prelude::*;

// The production client settings, unmodified.
const PRODUCER: &str = "bootstrap.servers=kafka:9092\nenable.idempotence=true";
const CONSUMER: &str = "group.id=sales\nenable.auto.commit=false\nauto.offset.reset=earliest";

#[derive(Clone)]
struct Pool(crashpoint::Pool);

impl api::Pool for Pool {
    async fn get(&self) -> Result<impl DerefMut<Target = tokio_postgres::Client> + Send, Error> {
        Ok(self.0.get().await?)
    }
}

struct Sink(Producer);

impl Publisher for Sink {
    async fn publish(&self, key: &str, payload: &str) -> Result<(), Error> {
        Ok(self.0.publish("orders", key, payload).await?)
    }
}

struct Source(Consumer, Option<Record<String>>);

impl Subscriber for Source {
    async fn next(&mut self) -> Result<Option<String>, Error> {
        Ok(Some(self.1.insert(self.0.next().await?).value.clone()))
    }

    async fn commit(&mut self) -> Result<(), Error> {
        Ok(self.0.commit(self.1.as_ref().ok_or("nothing has been read")?).await?)
    }
}

fn build_scenario() -> Scenario {
    let schema = crashpoint::migrations("migrations").unwrap();
    let producer: ProducerSettings = PRODUCER.parse().unwrap();
    let consumer: ConsumerSettings = CONSUMER.parse().unwrap();

    let base = vec![Order { id: 1, cents: 500 }, Order { id: 2, cents: 250 }];
    let order = || (1..5i64).prop_map(|id| Order { id, cents: 100 * id });
    let orders = move || prop::collection::vec(order(), 1..5);
    Scenario::with_workload("orders", base, orders, move |world, orders| {
        let (db, kafka) = (world.database("db", &schema), world.broker("kafka", &["orders"]));

        let api = world.http_server("api", async move |cx| Ok(api::router(Pool(cx.pool(db)))));
        world.worker("relay", async move |cx| {
            let sink = Sink(cx.producer(kafka).with(producer));
            let round = async || Ok(relay::drain(&*cx.pool(db).get().await?, &sink).await?);
            cx.every(Duration::from_millis(100), round).await
        });
        world.worker("sales", async move |cx| {
            let mut events = Source(cx.consumer(kafka, "sales", "orders").with(consumer), None);
            Ok(consumer::run(&mut cx.pool(db).connect().await?, &mut events).await?)
        });
        let orders = orders.clone();
        world.client("customer", async move |cx| {
            for order in orders {
                cx.spawn(async move { cx.http().post("http://api/orders", &order).await });
            }
            Ok(())
        });

        let placed = db.rows("SELECT id, cents FROM orders").called("order");
        let sold = db.rows("SELECT order_id, cents FROM sales").called("order");
        let created = world.http_answers(api, &["id", "cents"], |request, _| {
            serde_json::from_slice::<Order>(request.body()).ok()
        });
        world.require(acked_means_done(created, placed.clone()));
        world.require(no_lost_intents(placed.clone(), sold.clone()));
        world.require(no_ghost_events(placed, sold.clone()));
        world.require(no_duplicate_effects(sold));
    })
    .portable()
}

#[test]
fn every_order_is_sold_once() {
    build_scenario().assert_holds();
}

#[test]
fn relay_crash_after_publish_only_causes_redelivery() {
    let run = build_scenario().assert_survives(&["crash relay after kafka.publish"]);
    assert_eq!(run.quiet_for, None, "the relay's idle loop is parked");
    insta::assert_snapshot!(run.story());
}
