//! The node `orders`. An order's row stores its next step, so any incarnation can resume it.

use std::time::Duration;

use crashpoint::{Cx, Result, Server, World};

use super::participant::{Answer, Claim, Routes};
use super::setting::{Api, Order, OrderStatus, Orders, advance};

pub(super) const STEP_TIMEOUT: Duration = Duration::from_secs(15);
pub(super) const RESUME_NOTE: &str = "a saga that was interrupted is taken up again";

/// The bug that an orchestrator variant has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bug {
    None,
    ConfirmsEarly,
    SkipsTimedOut,
    SkipsRetry,
    CompensatesForward,
}

#[derive(Clone, Copy)]
pub(super) struct Orchestrator {
    pub orders: Orders,
    pub stock: Routes,
    pub payments: Routes,
    pub bug: Bug,
}

impl Orchestrator {
    pub fn declare(self, world: &mut World) -> Api {
        let api = world.server("orders.place", async move |cx, order: Order| {
            order.insert(&cx.db(self.orders.0), "reserving").await?;
            // The card is not yet charged, and may be declined.
            Ok(if self.bug == Bug::ConfirmsEarly {
                OrderStatus::Confirmed
            } else {
                OrderStatus::Processing
            })
        });
        self.drive_open_orders(world, api, "reserving");
        api
    }

    /// Polls and advances open orders. `first` is the initial state of an order.
    pub fn drive_open_orders(self, world: &mut World, api: Api, first: &'static str) {
        let open = "SELECT * FROM orders WHERE state NOT IN ('confirmed', 'cancelled') ORDER BY id";
        world.background(api, async move |cx| {
            cx.every(Duration::from_secs(1), async || {
                for row in cx.db(self.orders.0).query(open, &[]).await.unwrap_or_default() {
                    let state = row.get::<String>("state");
                    // After an error the order keeps its state, and the next round retries it.
                    if self.drive(cx, &Order::of(&row), &state).await == Ok(true) && state != first
                    {
                        cx.note(RESUME_NOTE);
                    }
                }
                Ok(())
            })
            .await
        });
    }

    /// Returns whether the order reached a terminal state.
    async fn drive(self, cx: Cx, order: &Order, mut state: &str) -> Result<bool> {
        while let Some(next) = self.step(cx, order, state).await? {
            if !advance(&cx.db(self.orders.0), order.id, state, next).await? {
                return Ok(false);
            }
            state = next;
        }
        Ok(matches!(state, "confirmed" | "cancelled"))
    }

    /// Executes the action for `state`, and returns the next state.
    pub async fn step(self, cx: Cx, order: &Order, state: &str) -> Result<Option<&'static str>> {
        let Self { stock, payments, bug, .. } = self;
        let act = async |route, claim, [done, declined, unknown]: [&'static str; 3]| {
            match cx.timeout(STEP_TIMEOUT, cx.call(route, claim)).await {
                Ok(Answer::Done) => done,
                Ok(Answer::Declined) => declined,
                // A timeout is not a rejection: the step may have executed.
                Err(_) if bug == Bug::SkipsTimedOut => declined,
                Err(_) => unknown,
            }
        };
        let undo = async |route: Server<Claim, ()>, claim| {
            match cx.timeout(STEP_TIMEOUT, cx.call(route, claim)).await {
                // The compensation is never retried.
                Err(_) if bug == Bug::SkipsRetry => cx.note("a failed compensation is logged"),
                result => return result,
            }
            Ok(())
        };
        let (reservation, charge) = (|| Claim::reservation(order), || Claim::charge(order));
        Ok(Some(match state {
            "reserving" => {
                act(stock.act, reservation(), ["charging", "cancelled", "releasing"]).await
            }
            "charging" => {
                act(payments.act, charge(), ["confirmed", "releasing", "refunding"]).await
            }
            "refunding" => {
                if bug == Bug::CompensatesForward {
                    // The item is released while the customer's charge is not yet refunded.
                    undo(stock.undo, reservation()).await?;
                }
                undo(payments.undo, charge()).await.map(|()| "releasing")?
            }
            "releasing" => undo(stock.undo, reservation()).await.map(|()| "cancelled")?,
            _ => return Ok(None),
        }))
    }
}
