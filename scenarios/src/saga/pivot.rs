//! A saga whose steps have external effects: an e-mail, a charge, a shipment.
//!
//! Their compensations are not rollbacks. An e-mail is followed by an apology, a refund keeps a
//! fee, and a shipment has no compensation. The step order therefore matters: every step that can
//! be declined comes first, and irreversible steps come after that pivot and are only retried.

use std::time::Duration;

use crashpoint::{
    Action, Cx, Decision, Effect, Error, FaultKind, Provider, ProviderSettings, Result, Scenario,
    Step, World, all_or_nothing, balanced_compensations, no_duplicate_effects,
    reverse_compensation, sometimes, sometimes_noted,
};

use super::orchestrator::STEP_TIMEOUT;
use super::participant::{Answer, Claim, Routes, Store, Undo};
use super::setting::{Api, Order, OrderStatus, Orders, PRICE, SAGA_DEADLINE, scenario};

/// A request can land one stall after its 500, and be visible to look-ups one stall after that.
const SETTLEMENT_DELAY: Duration = Duration::from_secs(5 * 60);
const FINAL_REFUNDS: &str = "a refund that fails later is settled outside the saga";
const FEE: i64 = 2;
const THANKS: &str = "Thank you for your order";
const APOLOGY: &str = "Sorry: your order is cancelled";
const RECONCILE_NOTE: &str = "a 500 is settled by a look-up";

/// `done` counts the applied steps. `attempt` increases only after a definite failure.
const PROGRESS: &str = "
    ALTER TABLE orders ADD done bigint NOT NULL DEFAULT 0, ADD attempt bigint NOT NULL DEFAULT 1;";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Task {
    Thank,
    Charge,
    Reserve,
    Ship,
}

/// The steps in order, each with the task whose compensation it uses: its own, in a correct saga.
pub(super) type Plan = [(Task, Task); 4];

pub(super) fn build_from_plan(plan: Plan) -> Scenario {
    scenario("saga/yours", PROGRESS, move |world, orders| declare(world, orders, plan).0)
        .assume_no(FaultKind::Reverse, FINAL_REFUNDS)
}

pub(super) fn designs() -> Vec<Scenario> {
    use Task::{Charge, Reserve, Ship, Thank};
    vec![
        // The card can be declined after the irreversible shipment.
        scenario("saga/ship-before-charge", PROGRESS, |world, orders| {
            declare(world, orders, [Thank, Reserve, Ship, Charge].map(|task| (task, task))).0
        })
        .described("A step that cannot be undone comes before one that can fail.")
        .breaks("balanced-compensations"),
        scenario("saga/pivot", PROGRESS, |world, orders| {
            let (api, provider) =
                declare(world, orders, [Thank, Charge, Reserve, Ship].map(|task| (task, task)));
            orders.require_terminal_states(world);
            world.require(sometimes_noted(RECONCILE_NOTE));
            world.require(sometimes("a charge is refunded", move |state| {
                state.ledger(provider).iter().any(|entry| entry.effect == Effect::Refund)
            }));
            api
        })
        .assume_no(FaultKind::Reverse, FINAL_REFUNDS)
        .described(
            "Shipping comes last and is only retried; outside calls are keyed and reconciled.",
        ),
    ]
}

#[derive(Clone, Copy)]
struct Saga {
    tasks: Plan,
    orders: Orders,
    stock: Routes,
    provider: Provider,
}

/// The progress columns of an order's row.
#[derive(Clone, Copy)]
struct Progress {
    state: &'static str,
    done: i64,
    attempt: i64,
}

impl Saga {
    async fn drive(self, cx: Cx, order: &Order, mut prior: Progress) -> Result {
        while matches!(prior.state, "doing" | "undoing") {
            let Progress { state, done, attempt } = prior;
            let undoing = state == "undoing";
            let task =
                if undoing { self.tasks[done as usize - 1].1 } else { self.tasks[done as usize].0 };
            let (state, done, attempt) =
                match self.run_task(cx, order, task, undoing, attempt).await? {
                    None => (state, done, attempt + 1),
                    Some(_) if undoing => (state, done - 1, 1),
                    Some(Decision::Done) => (state, done + 1, 1),
                    Some(Decision::Declined) => ("undoing", done, 1),
                };
            let state = match (state, done as usize) {
                ("undoing", 0) => "cancelled",
                ("doing", done) if done == self.tasks.len() => "confirmed",
                _ => state,
            };
            let update = "UPDATE orders SET state = $5, done = $6, attempt = $7
                          WHERE id = $1 AND state = $2 AND done = $3 AND attempt = $4";
            let (orders, id) = (cx.db(self.orders.0), order.id);
            if orders
                .execute(
                    update,
                    &[&id, &prior.state, &prior.done, &prior.attempt, &state, &done, &attempt],
                )
                .await?
                == 0
            {
                break;
            }
            prior = Progress { state, done, attempt };
        }
        Ok(())
    }

    /// Executes or compensates `task`. Returns `None` if this attempt failed with no effect.
    async fn run_task(
        self,
        cx: Cx,
        order: &Order,
        task: Task,
        undoing: bool,
        attempt: i64,
    ) -> Result<Option<Decision>> {
        let (effect, amount) = match (task, undoing) {
            (Task::Thank, false) => (Effect::Email(THANKS.into()), 0),
            (Task::Thank, true) => (Effect::Email(APOLOGY.into()), 0),
            (Task::Charge, false) => (Effect::Charge, PRICE),
            (Task::Charge, true) => (Effect::Refund, PRICE - FEE),
            (Task::Ship, false) => (Effect::Shipment, 0),
            (Task::Ship, true) => return Ok(Some(Decision::Done)),
            (Task::Reserve, false) => {
                let call = cx.call(self.stock.act, Claim::reservation(order));
                let done = cx.timeout(STEP_TIMEOUT, call).await? == Answer::Done;
                return Ok(Some(if done { Decision::Done } else { Decision::Declined }));
            }
            (Task::Reserve, true) => {
                let call = cx.call(self.stock.undo, Claim::reservation(order));
                return cx.timeout(STEP_TIMEOUT, call).await.map(|()| Some(Decision::Done));
            }
        };
        let key = format!("{}/{}{task:?}/{attempt}", order.id, if undoing { "Undo" } else { "" });
        let card = if amount > 0 { &order.card } else { "" };
        let action = Action::new(effect.clone(), order.id).amount(amount).to(card);
        match cx.provider(self.provider).perform_keyed(key, action).await {
            Err(Error::Status { code: 500, .. }) => {
                // This key now always gets the 500. After the delay, a lookup gives the outcome.
                cx.sleep(SETTLEMENT_DELAY).await;
                let entries = cx.provider(self.provider).look_up(effect, order.id).await?;
                cx.note(RECONCILE_NOTE);
                Ok(entries.first().map(|_| Decision::Done))
            }
            decision => decision.map(Some),
        }
    }
}

fn declare(world: &mut World, orders: Orders, tasks: Plan) -> (Api, Provider) {
    let declines = |action: &Action| action.to == "expired";
    let settings = ProviderSettings { declines, ..ProviderSettings::default() };
    let (provider, inventory) = (world.provider("outside", settings), Store::stock(world, ""));
    let stock = inventory.serve(world, ["stock.reserve", "stock.release"], Undo::Correct);
    let saga = Saga { tasks, orders, stock, provider };

    let api = world.server("orders.place", async move |cx, order: Order| {
        order.insert(&cx.db(orders.0), "doing").await.map(|_| OrderStatus::Processing)
    });
    world.background(api, async move |cx| {
        let open = "SELECT * FROM orders WHERE state NOT IN ('confirmed', 'cancelled') ORDER BY id";
        cx.every(Duration::from_secs(1), async || {
            for row in cx.db(orders.0).query(open, &[]).await.unwrap_or_default() {
                let state = if row.get::<String>("state") == "doing" { "doing" } else { "undoing" };
                let progress =
                    Progress { state, done: row.get("done"), attempt: row.get("attempt") };
                // After an error the order keeps its state, and the next round retries it.
                let _ = saga.drive(cx, &Order::of(&row), progress).await;
            }
            Ok(())
        })
        .await
    });

    let mail = |subject: &str| provider.references(Effect::Email(subject.into()));
    let (charged, shipped) =
        (provider.references(Effect::Charge), provider.references(Effect::Shipment));
    let steps = tasks.map(|(task, _)| match task {
        Task::Thank => Step::new("thank", mail(THANKS), mail(APOLOGY)),
        Task::Charge => {
            Step::new("charge", provider.amounts(Effect::Charge), provider.amounts(Effect::Refund))
                .fee(FEE)
        }
        Task::Reserve => inventory.step("reserve"),
        Task::Ship => Step::irreversible("ship", shipped.clone()),
    });
    world.require(balanced_compensations(orders.confirmed(), steps.clone()).within(SAGA_DEADLINE));
    world.require(reverse_compensation([orders.draft()].into_iter().chain(steps)));
    world.require(all_or_nothing([
        ("a confirmation", orders.confirmed()),
        ("a reservation", inventory.uncompensated()),
        ("a shipment", shipped.clone()),
    ]));
    world.require(no_duplicate_effects(charged.called("the charge for order")));
    world.require(no_duplicate_effects(shipped.called("the shipment of order")));
    world.require(inventory.conserved("item"));
    (api, provider)
}
