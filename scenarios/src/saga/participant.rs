//! The stock and payments services. Each debits a balance for an order, and can credit it back.
//!
//! `outcomes` has one row for each order, which makes both operations idempotent. `entries` is
//! append-only: a compensation adds an entry, and keeps the original one.

use crashpoint::{Database, Db, Invariant, Result, Rows, Server, Step, World, conserved};
use serde::{Deserialize, Serialize};

/// The tables of a participant. `balance_before` is read only by the compensation variant
/// `Undo::RestoresOldValue`.
const SCHEMA: &str = "
    CREATE TABLE balances (name text PRIMARY KEY, amount bigint NOT NULL CHECK (amount >= 0));
    CREATE TABLE outcomes (order_id bigint PRIMARY KEY, outcome text NOT NULL);
    CREATE TABLE entries (
        order_id bigint NOT NULL, name text NOT NULL, amount bigint NOT NULL, balance_before bigint
    );";

/// The compensation variant: the correct one, or one with a bug.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Undo {
    /// Is idempotent, leaves a tombstone, and credits the current balance.
    Correct,
    /// Records nothing if the action has not executed yet.
    LeavesNoTombstone,
    /// Credits the balance again on each retry.
    IsNotIdempotent,
    /// Writes back the balance from before the action.
    RestoresOldValue,
}

/// The request of an action or of its compensation.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    /// The order id, which is also the idempotency key.
    pub order: i64,
    /// The name of the balance: an item or a card.
    pub from: String,
    /// The amount to debit.
    pub amount: i64,
}

/// The response to an action. It is final: a retry gets the same response until the action is
/// compensated.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Answer {
    Done,
    Declined,
}

/// Debits the amount if the balance is sufficient and the order has no outcome yet.
pub(super) async fn act(tx: &Db, claim: &Claim) -> Result<Answer> {
    if !insert_outcome(tx, claim.order, "done").await? {
        let done = "SELECT 1 FROM outcomes WHERE order_id = $1 AND outcome = 'done'";
        let done = tx.query_opt(done, &[&claim.order]).await?;
        return Ok(done.map_or(Answer::Declined, |_| Answer::Done));
    }
    if debit(tx, claim, claim.amount).await? {
        return Ok(Answer::Done);
    }
    // A decline is also final. Otherwise a delayed duplicate of this request could succeed.
    let decline = "UPDATE outcomes SET outcome = 'declined' WHERE order_id = $1";
    tx.execute(decline, &[&claim.order]).await.map(|_| Answer::Declined)
}

pub(super) async fn undo(tx: &Db, claim: &Claim, variant: Undo) -> Result {
    // Without this tombstone, an in-flight action would execute after its compensation.
    if variant != Undo::LeavesNoTombstone && insert_outcome(tx, claim.order, "undone").await? {
        return Ok(());
    }
    let claim_undo = match variant {
        // The outcome is not updated, so a retry reads "done" again.
        Undo::IsNotIdempotent => "SELECT 1 FROM outcomes WHERE order_id = $1 AND outcome = 'done'",
        _ => "UPDATE outcomes SET outcome = 'undone' WHERE order_id = $1 AND outcome = 'done'",
    };
    if tx.execute(claim_undo, &[&claim.order]).await? == 1 {
        debit(tx, claim, -claim.amount).await?;
        if variant == Undo::RestoresOldValue {
            // This overwrites the changes of other orders. A compensation is not a rollback.
            let restore = "UPDATE balances SET amount = balance_before FROM entries
                           WHERE entries.name = balances.name AND order_id = $1 AND entries.amount > 0";
            tx.execute(restore, &[&claim.order]).await?;
        }
    }
    Ok(())
}

/// Inserts `outcome` unless the order has one. Returns whether it was inserted.
async fn insert_outcome(tx: &Db, order: i64, outcome: &str) -> Result<bool> {
    let insert = "INSERT INTO outcomes VALUES ($1, $2) ON CONFLICT DO NOTHING";
    Ok(tx.execute(insert, &[&order, &outcome]).await? == 1)
}

/// Debits `amount`. Returns whether the balance was sufficient.
async fn debit(tx: &Db, claim: &Claim, amount: i64) -> Result<bool> {
    let debit = "WITH taken AS (UPDATE balances SET amount = amount - $3 WHERE name = $2 AND amount >= $3 RETURNING amount)
                INSERT INTO entries SELECT $1, $2, $3, amount + $3 FROM taken";
    Ok(tx.execute(debit, &[&claim.order, &claim.from, &amount]).await? == 1)
}

#[derive(Clone, Copy)]
pub(super) struct Store(pub Database);

/// The RPC routes of a participant.
#[derive(Clone, Copy)]
pub(super) struct Routes {
    pub act: Server<Claim, Answer>,
    pub undo: Server<Claim, ()>,
}

impl Store {
    pub fn stock(world: &mut World, extra_sql: &str) -> Self {
        let items = "INSERT INTO balances VALUES ('kettle', 2), ('teapot', 0);";
        Self(world.database("stock-db", &[SCHEMA, items, extra_sql].concat()))
    }

    pub fn payments(world: &mut World, extra_sql: &str) -> Self {
        let cards = "INSERT INTO balances VALUES ('visa', 1000), ('expired', 0);";
        Self(world.database("payments-db", &[SCHEMA, cards, extra_sql].concat()))
    }

    /// Declares a route for each of its two operations.
    pub fn serve(self, world: &mut World, routes: [&str; 2], variant: Undo) -> Routes {
        Routes {
            act: world.server(routes[0], async move |cx, claim| {
                let tx = cx.db(self.0).begin().await?;
                let answer = act(&tx, &claim).await?;
                tx.commit().await.map(|()| answer)
            }),
            undo: world.server(routes[1], async move |cx, claim| {
                let tx = cx.db(self.0).begin().await?;
                undo(&tx, &claim, variant).await?;
                tx.commit().await
            }),
        }
    }

    pub fn step(self, name: &'static str) -> Step {
        Step::new(
            name,
            self.0.rows("SELECT order_id, amount FROM entries WHERE amount > 0"),
            self.0.rows("SELECT order_id, amount FROM entries WHERE amount < 0"),
        )
    }

    /// The orders whose entries have a nonzero sum.
    pub fn uncompensated(self) -> Rows {
        self.0.rows("SELECT order_id FROM entries GROUP BY order_id HAVING sum(amount) <> 0")
    }

    /// The invariant that each balance plus its entries is constant.
    pub fn conserved(self, noun: &'static str) -> Invariant {
        conserved([
            self.0.rows("SELECT name, amount FROM balances").called(noun),
            self.0.rows("SELECT name, amount FROM entries"),
        ])
    }
}
