//! A relay that reads the outbox from the change stream.
//!
//! The slot's confirmed position replaces the `sent` column, and the same rule applies: it may
//! advance only after the broker's acknowledgment.

use crashpoint::{Broker, Commit, Cx, Result, Scenario, World, sometimes_noted};

use crate::payments::setting::{Api, DEFAULT, Payment, Services};
use crate::payments::{relay, reporting};

pub(super) fn designs() -> Vec<Scenario> {
    vec![build_cdc(), build_confirm_early()]
}

fn build_cdc() -> Scenario {
    DEFAULT
        .scenario("outbox/cdc", |world, services| {
            world.worker("relay", async move |cx| {
                let mut stream = cx.db(services.shop).changes("relay", 0);
                loop {
                    let commit = stream.next().await?;
                    publish(cx, services.kafka, &commit).await?;
                    stream.confirm(commit.position).await?;
                }
            });
            world.require(sometimes_noted(reporting::DUPLICATE_NOTE));
            declare_common(world, services)
        })
        .described("The relay reads the change stream, and confirms after the broker's ack.")
}

fn build_confirm_early() -> Scenario {
    DEFAULT
        .scenario("outbox/cdc-confirm-early", |world, services| {
            world.worker("relay", async move |cx| {
                let mut stream = cx.db(services.shop).changes("relay", 0);
                loop {
                    let commit = stream.next().await?;
                    stream.confirm(commit.position).await?;
                    // The slot has advanced past this commit, which now exists only in memory.
                    publish(cx, services.kafka, &commit).await?;
                }
            });
            declare_common(world, services)
        })
        .described("The slot is confirmed before the publish.")
        .breaks("no-lost-intents")
}

fn declare_common(world: &mut World, services: Services) -> Api {
    world.change_stream(services.shop, "relay", &["outbox"]);
    reporting::declare_with_inbox(world, services);
    relay::declare_api(world, services.shop)
}

async fn publish(cx: Cx, kafka: Broker, commit: &Commit) -> Result {
    for row in commit.changes.iter().filter_map(|change| change.new.as_ref()) {
        Payment::from_row(row).publish(cx, kafka).await?;
    }
    Ok(())
}
