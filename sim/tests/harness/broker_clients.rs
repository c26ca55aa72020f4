//! Effects of producer and consumer settings.

use crashpoint::{Acks, AutoCommit, Broker, ConsumerSettings, Error, ProducerSettings, Reset};

use crate::*;

trait NodeFn: AsyncFn(Cx, Broker) -> Result + Copy + Send + Sync + 'static {}
impl<F: AsyncFn(Cx, Broker) -> Result + Copy + Send + Sync + 'static> NodeFn for F {}

/// Runs `writer` without restarts. Returns the values that a consumer reads from the topic after
/// ten minutes.
fn read_topic_with(
    settings: ConsumerSettings,
    retention: Duration,
    fault_specs: &[&str],
    writer: impl NodeFn,
) -> Vec<i64> {
    let scenario = build_db_scenario(move |world, db| {
        let kafka = world.broker("kafka", &["topic"]);
        world.partitions(kafka, "topic", 1);
        world.retention(kafka, "topic", retention);
        let writer = world.worker("writer", async move |cx| writer(cx, kafka).await);
        world.never_restart(writer);
        world.worker("reader", async move |cx| {
            insert_intent(cx, db, 0).await?;
            cx.sleep(600 * SECOND).await;
            let mut records = cx.consumer(kafka, "group", "topic").with(settings);
            loop {
                insert_effect(cx, db, records.next().await?.value).await?;
            }
        });
    });
    let run = run_scenario(&scenario, fault_specs);
    assert_eq!(run.reason, None);
    let parse_value = |text: &str| {
        text.strip_prefix("INSERT INTO effects VALUES (")?.strip_suffix(')')?.parse().ok()
    };
    run.events.iter().filter_map(|event| parse_value(&event.text)).collect()
}

fn read_topic(fault_specs: &[&str], writer: impl NodeFn) -> Vec<i64> {
    read_topic_with(ConsumerSettings::default(), DAY, fault_specs, writer)
}

/// Buffers 1 and 2, and flushes.
fn build_sender(settings: ProducerSettings) -> impl NodeFn {
    async move |cx: Cx, kafka: Broker| {
        let producer = cx.producer(kafka).with(settings);
        producer.send("topic", 0, &1);
        producer.send("topic", 0, &2);
        producer.flush().await;
        Ok(())
    }
}

fn build_default_sender() -> impl NodeFn {
    build_sender(ProducerSettings::default())
}

/// Publishes 1 and 2, runs `member` in the reader's consumer group, and publishes 3.
fn build_group_member(
    settings: ConsumerSettings,
    member: impl AsyncFn(Cx, &mut crashpoint::Consumer) -> Result + Copy + Send + Sync + 'static,
) -> impl NodeFn {
    async move |cx: Cx, kafka: Broker| {
        build_default_sender()(cx, kafka).await?;
        let mut records = cx.consumer(kafka, "group", "topic").with(settings);
        member(cx, &mut records).await?;
        cx.producer(kafka).publish("topic", 0, &3).await
    }
}

#[test]
fn crash_discards_producer_buffer() {
    let lingering_writer = async |cx: Cx, kafka: Broker| {
        let producer =
            cx.producer(kafka).with(ProducerSettings { linger: SECOND, ..ProducerSettings::JAVA });
        producer.send("topic", 0, &1);
        cx.producer(kafka).publish("topic", 0, &2).await?;
        producer.flush().await;
        Ok(())
    };
    assert_eq!(read_topic(&[], lingering_writer), [2, 1]);
    assert_eq!(read_topic(&["crash writer after kafka.publish"], lingering_writer), [2]);
}

#[test]
fn acknowledged_record_can_be_lost_only_below_acks_all() {
    let read_with_acks = |acks| {
        read_topic(
            &["crash kafka when writer calls kafka.publish#2"],
            async move |cx: Cx, kafka: Broker| {
                let producer = cx
                    .producer(kafka)
                    .with(ProducerSettings { acks, ..ProducerSettings::default() });
                producer.publish("topic", 0, &1).await?;
                cx.sleep(SECOND / 100).await;
                producer.publish("topic", 0, &2).await
            },
        )
    };
    assert_eq!(
        [Acks::None, Acks::Leader, Acks::All].map(read_with_acks),
        [vec![], vec![], vec![1]]
    );
}

#[test]
fn retries_reorder_and_duplicate_unless_producer_is_idempotent() {
    let (lost_request, lost_response) =
        (["lose-request writer kafka.publish"], ["lose-response writer kafka.publish"]);
    assert_eq!(read_topic(&lost_request, build_sender(ProducerSettings::LIBRDKAFKA)), [2, 1]);
    assert_eq!(read_topic(&lost_response, build_sender(ProducerSettings::LIBRDKAFKA)), [1, 2, 1]);
    let single_in_flight = ProducerSettings { in_flight: 1, ..ProducerSettings::LIBRDKAFKA };
    assert_eq!(read_topic(&lost_request, build_sender(single_in_flight)), [1, 2]);
    assert_eq!(read_topic(&lost_request, build_sender(ProducerSettings::JAVA)), [1, 2]);
    assert_eq!(read_topic(&lost_response, build_sender(ProducerSettings::JAVA)), [1, 2]);
}

#[test]
fn pause_preserves_order_on_one_connection() {
    let paused = ["pause writer before kafka.publish for 1s"];
    assert_eq!(read_topic(&paused, build_sender(ProducerSettings::LIBRDKAFKA)), [1, 2]);
}

#[test]
fn idempotence_does_not_cover_application_resend() {
    let resending_writer = async |cx: Cx, kafka: Broker| {
        let producer = cx.producer(kafka).with(ProducerSettings::JAVA);
        producer.publish("topic", 0, &1).await?;
        producer.publish("topic", 0, &1).await
    };
    assert_eq!(read_topic(&[], resending_writer), [1, 1]);
}

#[test]
fn transaction_fences_older_producers_and_hides_aborted_records() {
    let competing_producers = async |cx: Cx, kafka: Broker| {
        let old = cx.producer(kafka).transactional("id").await?;
        old.publish("topic", 0, &1).await?;
        let new = cx.producer(kafka).transactional("id").await?;
        if old.commit().await == Err(Error::Fenced) {
            new.publish("topic", 0, &2).await?;
        }
        new.commit().await?;
        new.publish("topic", 0, &3).await?;
        new.abort().await
    };
    assert_eq!(read_topic(&[], competing_producers), [2]);
    let uncommitted = ConsumerSettings { read_committed: false, ..ConsumerSettings::default() };
    assert_eq!(read_topic_with(uncommitted, DAY, &[], competing_producers), [1, 2, 3]);
}

#[test]
fn retention_advances_log_start() {
    let spaced_writer = async |cx: Cx, kafka: Broker| {
        cx.producer(kafka).publish("topic", 0, &1).await?;
        cx.sleep(590 * SECOND).await;
        cx.producer(kafka).publish("topic", 0, &2).await
    };
    assert_eq!(read_topic_with(ConsumerSettings::default(), 60 * SECOND, &[], spaced_writer), [2]);
}

#[test]
fn reset_policy_applies_without_committed_offset() {
    let latest = ConsumerSettings { reset: Reset::Latest, ..ConsumerSettings::default() };
    assert_eq!(read_topic(&[], build_default_sender()), [1, 2]);
    assert_eq!(read_topic_with(latest, DAY, &[], build_default_sender()), [0; 0]);
}

#[test]
fn committed_offset_can_move_backwards() {
    let rewinding_member = build_group_member(ConsumerSettings::default(), async |_, records| {
        let (first, second) = (records.next::<i64>().await?, records.next::<i64>().await?);
        records.commit(&second).await?;
        records.commit(&first).await
    });
    assert_eq!(read_topic(&[], rewinding_member), [2, 3]);
}

#[test]
fn only_timer_auto_commit_commits_stored_in_progress_record() {
    let read_after_restart = |auto_commit, auto_store| {
        let settings = ConsumerSettings { auto_commit, auto_store, ..ConsumerSettings::default() };
        read_topic(
            &["crash writer before kafka.publish#3"],
            build_group_member(settings, async |cx, records| {
                records.next::<i64>().await?;
                cx.sleep(6 * SECOND).await;
                Ok(())
            }),
        )
    };
    assert_eq!(read_after_restart(AutoCommit::AtPoll, true), [1, 2]);
    assert_eq!(read_after_restart(AutoCommit::OnTimer, true), [2]);
    assert_eq!(read_after_restart(AutoCommit::OnTimer, false), [1, 2]);
}

#[test]
fn java_auto_commit_happens_at_later_poll() {
    let read_after_restart = |max_poll_records| {
        let settings =
            ConsumerSettings { reset: Reset::Earliest, max_poll_records, ..ConsumerSettings::JAVA };
        let polling_member = build_group_member(settings, async |cx, records| {
            records.next::<i64>().await?;
            cx.sleep(6 * SECOND).await;
            records.next::<i64>().await?;
            cx.sleep(SECOND).await;
            Ok(())
        });
        read_topic(&["crash writer before kafka.publish#3"], polling_member)
    };
    assert_eq!(read_after_restart(1), [2]);
    // The second record came with the first, so there is no second poll.
    assert_eq!(read_after_restart(500), [1, 2]);
}

#[test]
fn cancelled_publish_is_still_retried() {
    let timed_out_writer = async |cx: Cx, kafka: Broker| {
        let producer = cx.producer(kafka).with(ProducerSettings::LIBRDKAFKA);
        let _ = cx.timeout(SECOND, producer.publish("topic", 0, &1)).await;
        Ok(())
    };
    assert_eq!(
        read_topic(&["outage kafka when writer calls kafka.publish for 7s"], timed_out_writer),
        [1]
    );
}

#[test]
fn transactional_producer_stays_idempotent_and_cannot_abort_ambiguous_commit() {
    let retrying_committer = async |cx: Cx, kafka: Broker| {
        let producer = cx
            .producer(kafka)
            .transactional("id")
            .await?
            .with(ProducerSettings { retries: 1, ..ProducerSettings::LIBRDKAFKA });
        producer.publish("topic", 0, &1).await?;
        if producer.commit().await.is_err() && producer.abort().await.is_err() {
            assert!(producer.publish("topic", 0, &9).await.is_err());
            producer.commit().await?;
            producer.publish("topic", 0, &2).await?;
        }
        producer.commit().await
    };
    assert_eq!(read_topic(&["lose-response writer kafka.publish"], retrying_committer), [1]);
    let lost = [
        "lose-response writer kafka.commit-transaction",
        "lose-request writer kafka.commit-transaction#2",
    ];
    assert_eq!(
        [read_topic(&lost[..1], retrying_committer), read_topic(&lost, retrying_committer)],
        [vec![1], vec![1, 2]]
    );
}

/// Intents 1 and 2 are fixture rows, which `relay` must publish as record keys.
fn build_relay_scenario(relay: impl NodeFn) -> Scenario {
    let scenario = Scenario::new("test", move |world| {
        let db = world.database("db", "CREATE TABLE t (id bigint); INSERT INTO t VALUES (1), (2)");
        let kafka = world.broker("kafka", &["topic"]);
        world.worker("relay", async move |cx| relay(cx, kafka).await);
        world.require(no_lost_intents(db.rows("SELECT id FROM t"), kafka.keys("topic")));
    });
    scenario.portable()
}

#[test]
fn search_tries_outage_longer_than_message_timeout() {
    for (seconds, stall) in [(300, "6m40s"), (90, "2m")] {
        let scenario = build_relay_scenario(async move |cx: Cx, kafka: Broker| {
            let producer = cx.producer(kafka).with(ProducerSettings {
                retry_for: seconds * SECOND,
                ..ProducerSettings::LIBRDKAFKA
            });
            (1..=2).for_each(|id| _ = producer.send("topic", id, &id));
            producer.flush().await;
            Ok(())
        });
        let check =
            scenario.check(&Budget::default().only([crashpoint::FaultKind::Outage])).unwrap();
        assert_eq!(
            check.failure.unwrap().faults,
            [format!("outage kafka when relay calls kafka.publish for {stall}")]
        );
    }
}

#[test]
fn idempotent_producer_does_not_order_across_partitions() {
    let scenario = build_relay_scenario(async |cx: Cx, kafka: Broker| {
        let producer = cx.producer(kafka).with(ProducerSettings::JAVA);
        producer.send("topic", 1, &1);
        producer.send("topic", 2, &2).await
    });
    let run = run_scenario(&scenario, &["lose-request relay kafka.publish"]);
    let delivered = run.events.iter().filter(|event| event.result.is_some());
    assert_eq!(
        Vec::from_iter(delivered.map(|event| &event.text)),
        ["publish 2 to topic", "publish 1 to topic"]
    );
}

#[test]
fn keyless_records_are_distributed_and_seeds_vary_key_partitions() {
    let share_partition = |keys: [Option<i64>; 2], seed: Option<u64>| {
        let scenario = build_relay_scenario(async move |cx: Cx, kafka: Broker| {
            let producer = cx.producer(kafka);
            keys.iter().for_each(|key| _ = producer.send("topic", key, &0));
            Ok(())
        });
        let scenario = crashpoint::FaultKind::ALL
            .iter()
            .fold(scenario, |it, kind| it.assume_no(*kind, "no need"));
        let run = seed.map_or_else(|| run_scenario(&scenario, &[]), |seed| scenario.run_seed(seed));
        !find_event_times(&run, "offset 1").is_empty()
    };
    let count_seeds = |keys| (0..20).filter(|seed| share_partition(keys, Some(*seed))).count();
    assert!(!share_partition([None; 2], None) && share_partition([Some(1), Some(3)], None));
    assert!(
        [[None; 2], [Some(1), Some(3)]].iter().all(|keys| (1..20).contains(&count_seeds(*keys)))
    );
    assert_eq!(count_seeds([Some(1); 2]), 20);
}

#[test]
fn idle_java_consumer_commits_start_offset_and_record_exposes_key() {
    let scenario = build_db_scenario(|world, db| {
        let kafka = world.broker("kafka", &["topic"]);
        world.client("customer", async move |cx| {
            cx.sleep(60 * SECOND).await;
            insert_intent(cx, db, 7).await?;
            cx.producer(kafka).publish("topic", 7, &()).await
        });
        world.worker("reader", async move |cx| {
            let mut records = cx.consumer(kafka, "group", "topic").with(ConsumerSettings::JAVA);
            loop {
                insert_effect(cx, db, records.next::<()>().await?.key()?).await?;
            }
        });
    });
    assert_eq!(
        run_scenario(&scenario, &["crash reader before db.insert"]).verdict,
        crashpoint::Verdict::Holds
    );
}

#[test]
fn rebalance_completes_without_simultaneous_polls() {
    let scenario = build_db_scenario(|world, db| {
        let kafka = world.broker("kafka", &["topic"]);
        world.client("customer", async move |cx| {
            cx.sleep(60 * SECOND).await;
            insert_intent(cx, db, 1).await?;
            cx.producer(kafka).publish("topic", 1, &1).await
        });
        for (name, start) in [("early", 0), ("late", 2)] {
            world.worker(name, async move |cx| {
                cx.sleep(start * SECOND).await;
                let mut records = cx.consumer(kafka, "group", "topic");
                loop {
                    match cx.timeout(SECOND / 10, records.next()).await {
                        Ok(record) => insert_effect(cx, db, record.value)
                            .await
                            .and(records.commit(&record).await)?,
                        Err(_) => cx.sleep(5 * SECOND).await,
                    }
                }
            });
        }
    });
    let run = run_scenario(&scenario, &[]);
    assert!(
        run.reason.is_none()
            && matches!(find_event_times(&run, "INSERT INTO effects")[..], [60..=66])
    );
}
