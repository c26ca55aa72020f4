//! A cleanup job that bounds the size of the outbox.
//!
//! A row's age does not imply that it was sent: after an outage longer than the age limit, the job
//! deletes the unsent backlog.

use std::time::Duration;

use crashpoint::{Cx, Db, Result, Scenario, World, sometimes_noted};

use crate::payments::setting::{Api, DEFAULT, Services, Setup};
use crate::payments::{relay, reporting};

const EXPIRING: Setup = Setup {
    shop: "ALTER TABLE outbox ADD expires timestamptz NOT NULL DEFAULT now() + interval '20 seconds';",
    ..DEFAULT
};
const RETAINED_NOTE: &str = "an old row is spared because it is unsent";

pub(super) fn designs() -> Vec<Scenario> {
    vec![
        EXPIRING
            .scenario("outbox/cleanup-by-age", |world, services| declare(world, services, by_age))
            .described("Old rows are deleted, sent or not.")
            .breaks("no-lost-intents"),
        EXPIRING
            .scenario("outbox/cleanup-sent", |world, services| {
                world.require(sometimes_noted(RETAINED_NOTE));
                declare(world, services, delete_sent)
            })
            .described("Only rows with a confirmed transfer are deleted."),
    ]
}

async fn by_age(_: Cx, shop: Db) -> Result {
    shop.execute("DELETE FROM outbox WHERE expires < now()", &[]).await.map(drop)
}

async fn delete_sent(cx: Cx, shop: Db) -> Result {
    let sweep = "
        WITH swept AS (DELETE FROM outbox WHERE expires < now() AND sent)
        SELECT id FROM outbox WHERE expires < now() AND NOT sent";
    if shop.execute(sweep, &[]).await? > 0 {
        cx.note(RETAINED_NOTE);
    }
    Ok(())
}

fn declare(
    world: &mut World,
    services: Services,
    sweep: impl AsyncFn(Cx, Db) -> Result + 'static,
) -> Api {
    world.worker("janitor", async move |cx| {
        cx.every(Duration::from_secs(10), async || sweep(cx, cx.db(services.shop)).await).await
    });
    reporting::declare_with_inbox(world, services);
    relay::outbox(world, services)
}
