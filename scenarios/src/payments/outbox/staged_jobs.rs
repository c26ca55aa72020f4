//! The outbox with a queue in place of a broker.
//!
//! A job is enqueued again if marking it fails, and delivered again if deleting it fails, so the
//! job itself must be idempotent.

use crashpoint::{Scenario, sometimes_noted};

use crate::payments::setting::DEFAULT;
use crate::payments::{relay, reporting};

const REDELIVERY_NOTE: &str = "a job is delivered again";

pub(super) fn design() -> Scenario {
    DEFAULT
        .without_broker("outbox/staged-jobs", |world, shop, stats| {
            let jobs = world.queue("jobs");
            relay::declare_poller(world, shop, async move |cx, row, payment| {
                cx.queue(jobs).send(&payment).await?;
                relay::mark_sent(&cx.db(shop), row).await
            });
            world.worker("reporting", async move |cx| {
                loop {
                    let job = cx.queue(jobs).receive().await?;
                    if job.deliveries > 1 {
                        cx.note(REDELIVERY_NOTE);
                    }
                    reporting::apply_once(cx, stats, job.value).await?;
                    cx.queue(jobs).delete(&job).await?;
                }
            });
            world.require(sometimes_noted(REDELIVERY_NOTE));
            world.require(sometimes_noted(reporting::DUPLICATE_NOTE));
            relay::declare_api(world, shop)
        })
        .described("Jobs staged in the transaction and drained to a queue; each is idempotent.")
}
