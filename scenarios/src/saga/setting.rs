//! The stores, the workload and the invariants that the sagas share.

use std::time::Duration;

use crashpoint::{
    Database, Db, Result, Row, Rows, Scenario, Server, Step, World, acked_means_done,
    all_or_nothing, balanced_compensations, makes_progress, reverse_compensation, sometimes,
};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};

use super::participant::{Claim, Store};

const ORDERS: &str = "
    CREATE TABLE orders (id bigint PRIMARY KEY, item text NOT NULL, card text NOT NULL, state text NOT NULL);
    CREATE INDEX ON orders (id) WHERE state NOT IN ('confirmed', 'cancelled');";

/// Every order is for one item, at this price.
pub(super) const PRICE: i64 = 40;

/// The deadline, from its first step, for an order to be confirmed or fully compensated.
pub(super) const SAGA_DEADLINE: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Order {
    pub id: i64,
    pub item: String,
    pub card: String,
}

impl Order {
    pub fn of(row: &Row) -> Self {
        Self { id: row.get("id"), item: row.get("item"), card: row.get("card") }
    }

    /// Inserts the order with `state`, and returns whether it is new.
    pub async fn insert(&self, orders: &Db, state: &str) -> Result<bool> {
        let insert = "INSERT INTO orders VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        Ok(orders.execute(insert, &[&self.id, &self.item, &self.card, &state]).await? == 1)
    }
}

/// Changes an order's state to `to`, and returns whether it was `from`. An update from an earlier
/// attempt can arrive at any time, and the first one to execute wins.
#[track_caller]
pub(super) fn advance(
    orders: &Db,
    id: i64,
    from: &str,
    to: &str,
) -> impl Future<Output = Result<bool>> + use<> {
    let update = "UPDATE orders SET state = $3 WHERE id = $1 AND state = $2";
    let call = orders.execute(update, &[&id, &from, &to]);
    async { Ok(call.await? == 1) }
}

/// The order status in the response to the customer.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum OrderStatus {
    Processing,
    Confirmed,
    Cancelled,
}

pub(super) type Api = Server<Order, OrderStatus>;

/// One order of the workload. Its id is its 1-based index.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Input {
    in_stock: bool,
    can_pay: bool,
    after_ms: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Orders(pub Database);

impl Orders {
    pub fn all(self) -> Rows {
        self.0.rows("SELECT id FROM orders").called("order")
    }

    pub fn confirmed(self) -> Rows {
        self.0.rows("SELECT id FROM orders WHERE state = 'confirmed'").called("order")
    }

    pub fn cancelled(self) -> Rows {
        self.0.rows("SELECT id FROM orders WHERE state = 'cancelled'").called("order")
    }

    /// The first step of every saga.
    pub fn draft(self) -> Step {
        Step::new("draft", self.all(), self.cancelled())
    }

    /// Requires the search to reach both terminal states of an order.
    pub fn require_terminal_states(self, world: &mut World) {
        for (name, query) in [
            ("an order is confirmed", "SELECT 1 FROM orders WHERE state = 'confirmed'"),
            ("an order is cancelled", "SELECT 1 FROM orders WHERE state = 'cancelled'"),
        ] {
            world.require(sometimes(name, move |state| !state.query(self.0, query).is_empty()));
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shop {
    pub orders: Orders,
    pub stock: Store,
    pub payments: Store,
}

impl Shop {
    /// `extra_sql` is appended to the schemas of stock and payments.
    pub fn declare(world: &mut World, orders: Orders, extra_sql: &str) -> Self {
        let (stock, payments) = (Store::stock(world, extra_sql), Store::payments(world, extra_sql));
        world.require(all_or_nothing([
            ("a confirmation", orders.confirmed()),
            ("a reservation", stock.uncompensated()),
            ("a charge", payments.uncompensated()),
        ]));
        world.require(stock.conserved("item"));
        world.total("payment entries", payments.0.rows("SELECT amount FROM entries"));
        Self { orders, stock, payments }
    }

    pub fn require_compensations(self, world: &mut World) {
        let steps = [self.stock.step("reserve"), self.payments.step("charge")];
        let balanced = balanced_compensations(self.orders.confirmed(), steps.clone());
        world.require(balanced.within(SAGA_DEADLINE));
        world.require(reverse_compensation([self.orders.draft()].into_iter().chain(steps)));
    }
}

/// Builds a saga scenario. `extra_sql` is appended to the orders schema. `design` declares the node
/// `orders` and the other services, and returns the route that customers call.
pub(super) fn scenario(
    name: &str,
    extra_sql: &str,
    design: impl Fn(&mut World, Orders) -> Api + Send + Sync + 'static,
) -> Scenario {
    let spec = |in_stock, can_pay| Input { in_stock, can_pay, after_ms: 5 };
    let base = vec![spec(true, true), spec(true, false), spec(false, true)];
    let schema = [ORDERS, extra_sql].concat();
    Scenario::with_workload(name, base, generate_inputs, move |world, inputs| {
        let orders = Orders(world.database("orders-db", &schema));
        let (api, inputs) = (design(world, orders), inputs.clone());
        world.client("customer", async move |cx| {
            for (id, Input { in_stock, can_pay, after_ms }) in (1..).zip(inputs) {
                cx.sleep(Duration::from_millis(after_ms)).await;
                let item = if in_stock { "kettle" } else { "teapot" }.to_owned();
                let card = if can_pay { "visa" } else { "expired" }.to_owned();
                cx.spawn(cx.call(api, Order { id, item, card }));
            }
            Ok(())
        });

        world.require(makes_progress(orders.all(), orders.confirmed().or(orders.cancelled())));
        let status = world.answers(api, &["id", "as"], |order, status| {
            (status != OrderStatus::Cancelled).then_some((order.id, status))
        });
        let stored = orders.0.rows("SELECT id, 'processing' FROM orders");
        let confirmed = orders.0.rows("SELECT id, state FROM orders WHERE state = 'confirmed'");
        world.require(acked_means_done(status.called("order"), stored.or(confirmed)));
    })
}

fn generate_inputs() -> impl Strategy<Value = Vec<Input>> {
    let likely = prop::bool::weighted(0.25).prop_map(|not| !not);
    let delay = prop_oneof![0..10u64, 0..10_000u64];
    let spec = (likely.clone(), likely, delay);
    let spec = spec.prop_map(|(in_stock, can_pay, after_ms)| Input { in_stock, can_pay, after_ms });
    prop::collection::vec(spec, 1..=4)
}

impl Claim {
    pub fn reservation(order: &Order) -> Self {
        Self { order: order.id, from: order.item.clone(), amount: 1 }
    }

    pub fn charge(order: &Order) -> Self {
        Self { order: order.id, from: order.card.clone(), amount: PRICE }
    }
}
