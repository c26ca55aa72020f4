//! Ordering invariants on multi-row commits and on messages.

use crashpoint::{Acks, ProducerSettings, Verdict, in_order, no_stale_overwrite};

use crate::*;

/// Commits `intents`, then publishes `values` under one key with `Acks::Leader`, so that they
/// become durable together.
fn check_published(
    intents: &'static [&str],
    values: &'static [f64],
    checks_revisions: bool,
) -> Verdict {
    let scenario = Scenario::new("test", move |world| {
        let (db, kafka) = (
            world.database("db", "CREATE TABLE t (key int, n int)"),
            world.broker("kafka", &["t"]),
        );
        world.client("client", async move |cx| {
            for rows in intents {
                cx.db(db).execute(&format!("INSERT INTO t VALUES {rows}"), &[]).await?;
            }
            let producer = cx
                .producer(kafka)
                .with(ProducerSettings { acks: Acks::Leader, ..Default::default() });
            for value in values {
                producer.publish("t", 1, &(1, value)).await?;
            }
            Ok(())
        });
        let records = kafka.fields("t", &["key", "n"]);
        world.require(if checks_revisions {
            no_stale_overwrite(records)
        } else {
            in_order(db.rows("SELECT * FROM t"), records)
        });
    });
    check_base_run(&scenario.portable()).verdict
}

#[test]
fn records_made_durable_together_keep_log_order() {
    assert_eq!(check_published(&["(1, 1)", "(1, 2)"], &[1.0, 2.0], false), Verdict::Holds);
    assert_eq!(check_published(&["(1, 1)", "(1, 2)"], &[2.0, 1.0], false), Verdict::Violated);
}

#[test]
fn intents_in_one_commit_are_inconclusive() {
    assert_eq!(check_published(&["(1, 1), (1, 2)"], &[2.0, 1.0], false), Verdict::Inconclusive);
}

#[test]
fn message_revisions_are_ordered_numerically() {
    assert_eq!(check_published(&[], &[1.5, 2.0, 9.5, 10.5], true), Verdict::Holds);
    assert_eq!(check_published(&[], &[10.5, 9.5], true), Verdict::Violated);
}
