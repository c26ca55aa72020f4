//! Consume, transform and produce: each payment becomes one fee in another topic.
//!
//! A transaction makes the output atomic. Unless the input's offset is in the same transaction, the two
//! are a dual write.

use std::time::Duration;

use crashpoint::{
    Consumer, Producer, Record, Result, Scenario, no_duplicate_effects, no_ghost_events,
    no_lost_intents,
};

use crate::payments::setting::{Payment, TOPIC};

const FEES: &str = "fees";

pub(super) fn designs() -> Vec<Scenario> {
    vec![
        build_scenario("consumer/offset-after-output", commit_offset_afterwards)
            .described(
                "Consume, transform, produce: the offset is committed after the transaction.",
            )
            .breaks("no-duplicate-effects"),
        build_scenario("consumer/offset-with-output", commit_offset_atomically)
            .described("Consume, transform, produce: the offset is in the transaction."),
    ]
}

async fn commit_offset_afterwards(
    producer: &Producer,
    payments: &Consumer,
    record: &Record<Payment>,
) -> Result {
    producer.commit().await?;
    // The fee is visible, and the payment can still be delivered again.
    payments.commit(record).await
}

async fn commit_offset_atomically(
    producer: &Producer,
    payments: &Consumer,
    record: &Record<Payment>,
) -> Result {
    producer.send_offsets(payments, [record]).await?;
    producer.commit().await
}

fn build_scenario(
    name: &str,
    commit: impl AsyncFn(&Producer, &Consumer, &Record<Payment>) -> Result
    + Copy
    + Send
    + Sync
    + 'static,
) -> Scenario {
    Scenario::with_workload(
        name,
        2,
        || 1..=5i64,
        move |world, &payment_count| {
            let kafka = world.broker("kafka", &[TOPIC, FEES]);
            world.client("customer", async move |cx| {
                for id in 1..=payment_count {
                    cx.sleep(Duration::from_millis(20)).await;
                    cx.producer(kafka).publish(TOPIC, id, &Payment { id, amount: 500 }).await?;
                }
                Ok(())
            });
            // After an error a replica exits. Its successor aborts the open transaction, and resumes at the
            // committed offset.
            let billing = world.worker("billing", async move |cx| {
                let producer = cx.producer(kafka).transactional(cx.name()).await?;
                let mut payments = cx.consumer(kafka, "billing", TOPIC);
                loop {
                    let record = payments.next::<Payment>().await?;
                    let Payment { id, amount } = record.value;
                    producer.publish(FEES, id, &Payment { id, amount: amount / 100 }).await?;
                    commit(&producer, &payments, &record).await?;
                }
            });
            world.replicas(billing, 2);

            let [payments, fees] = [TOPIC, FEES].map(|topic| kafka.keys(topic).called("payment"));
            world.require(no_lost_intents(payments.clone(), fees.clone()));
            world.require(no_ghost_events(payments, fees.clone()));
            world.require(no_duplicate_effects(fees));
        },
    )
}
