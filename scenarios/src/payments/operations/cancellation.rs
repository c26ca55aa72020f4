//! When its caller disconnects, a server drops the handler at its current await point.
//!
//! A `BEGIN` that is sent as a statement is then never followed by its `COMMIT` or `ROLLBACK`. The
//! connection returns to the pool inside the transaction, and the next write on it is acknowledged
//! and never committed. A guard whose destructor rolls back covers every await.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use crashpoint::{Connection, Cx, Database, Db, Result, Scenario};

use crate::payments::setting::{Payment, require_stored};

const SCHEMA: &str = "
    CREATE TABLE payments (id bigint PRIMARY KEY, amount bigint NOT NULL);
    CREATE TABLE profiles (revision bigint NOT NULL);
    INSERT INTO profiles VALUES (0)";
const EDIT: &str = "UPDATE profiles SET revision = revision + 1";

pub(super) fn designs() -> Vec<Scenario> {
    vec![
        build_scenario("cancellation/manual-begin", edit_with_statements)
            .described("A dropped handler returns its connection to the pool inside a transaction.")
            .breaks("ok-means-stored"),
        build_scenario("cancellation/transaction-guard", edit_with_guard)
            .described("The transaction is a guard, whose destructor rolls it back."),
    ]
}

async fn edit_with_statements(connection: &Db) -> Result {
    connection.execute("BEGIN", &[]).await?;
    // If the handler is dropped here, nothing ends the transaction.
    connection.execute(EDIT, &[]).await?;
    connection.execute("COMMIT", &[]).await.map(drop)
}

async fn edit_with_guard(connection: &Db) -> Result {
    let tx = connection.begin().await?;
    tx.execute(EDIT, &[]).await?;
    tx.commit().await
}

/// The idle connections of one node.
#[derive(Clone, Default)]
struct Pool(Rc<RefCell<Vec<Connection>>>);

/// Returns its connection to the pool when it is dropped.
struct Lease(Pool, Option<Connection>);

impl Pool {
    /// Runs `work` on a connection, which is closed if the work fails.
    async fn run(&self, cx: Cx, shop: Database, work: impl AsyncFn(&Db) -> Result) -> Result {
        let idle = self.0.borrow_mut().pop();
        let mut lease = Lease(self.clone(), None);
        let result = work(lease.1.insert(idle.unwrap_or_else(|| cx.db(shop).connect()))).await;
        lease.1.take_if(|_| result.is_err());
        result
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.0.borrow_mut().extend(self.1.take());
    }
}

fn build_scenario(
    name: &str,
    edit: impl AsyncFn(&Db) -> Result + Copy + Send + Sync + 'static,
) -> Scenario {
    Scenario::new(name, move |world| {
        let (shop, pool) = (world.database("shop", SCHEMA), Pool::default());
        let edit_pool = pool.clone();
        let edit =
            world.server("api.edit", async move |cx, ()| edit_pool.run(cx, shop, edit).await);
        let pay = world.server("api.pay", async move |cx, payment: Payment| {
            pool.run(cx, shop, async |connection| payment.record(connection).await.map(drop)).await
        });
        world.client("customer", async move |cx| {
            let _ = cx.call(edit, ()).await;
            cx.sleep(Duration::from_secs(5)).await;
            cx.call(pay, Payment { id: 1, amount: 500 }).await
        });
        require_stored(world, pay, shop.rows("SELECT id FROM payments"));
    })
}
