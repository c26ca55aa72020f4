//! The fields of a run report other than its event list.

use crate::*;

#[test]
fn report_marks_events_added_and_removed_by_fault() {
    let scenario = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            cx.db(db).execute("SELECT 1", &[]).await?;
            if insert_intent(cx, db, 1).await.is_err() {
                cx.db(db).execute("SELECT 2", &[]).await?;
                return insert_intent(cx, db, 1).await;
            }
            cx.db(db).execute("SELECT 1", &[]).await?;
            insert_effect(cx, db, 1).await
        });
    });
    let run = run_scenario(&scenario, &["lose-request customer db.insert"]);
    let is_novel = Vec::from_iter(run.events.iter().map(|event| event.novel));
    assert_eq!(is_novel, [false, true, true, true, true, false], "{}", run.story());
    let missing = Vec::from_iter(run.missing.iter().map(|event| event.text.as_str()));
    assert_eq!(missing, ["INSERT INTO effects VALUES (1)"]);
}

#[test]
fn pause_before_call_is_located_after_previous_call_of_same_task() {
    let scenario = build_one_intent_scenario(|world, db| {
        world.worker("worker", async move |cx| {
            cx.db(db).execute("SELECT 1", &[]).await?;
            cx.spawn(async move { cx.db(db).execute("DELETE FROM effects", &[]).await }).await?;
            insert_effect(cx, db, 1).await
        });
    });
    let run = run_scenario(&scenario, &["pause worker before db.insert"]);
    assert_eq!(run.places[0].after.as_ref().unwrap().point, "db.select");
}

#[test]
fn declared_invariant_is_reported_first() {
    let scenario = build_one_intent_scenario(|world, db| {
        world.client("twice", async move |cx| {
            insert_effect(cx, db, 2).await.and(insert_effect(cx, db, 2).await)
        });
    });
    assert_eq!(
        list_violations(&run_scenario(&scenario.breaks("no-duplicate-effects"), &[])),
        ["no-duplicate-effects", "no-lost-intents"]
    );
}

#[test]
fn injection_points_are_before_and_after_each_call() {
    let scenario = build_one_intent_scenario(|_, _| {});
    let (_, points) =
        scenario.inspect_case(&scenario.run(&[]).unwrap().case.parse().unwrap()).unwrap();
    let phases = Vec::from_iter(points.iter().map(|point| (point.point.as_str(), point.after)));
    assert_eq!(phases, [("db.insert:intents", false), ("db.insert:intents", true)]);
}

fn list_slice(run: &Run) -> Vec<String> {
    let slice = run.events.iter().filter(|event| event.notable);
    slice
        .map(|event| {
            format!("{}: {} {}", event.node, event.text, event.result.as_deref().unwrap_or("-"))
        })
        .collect()
}

#[test]
fn slice_has_lock_holder_and_ignored_error_of_aborted_commit() {
    let scenario = build_one_intent_scenario(|world, db| {
        world.client("holder", async move |cx| {
            (0..20).for_each(|_| cx.note("unrelated"));
            let transaction = cx.db(db).begin().await?;
            transaction.execute("SELECT pg_advisory_xact_lock(7)", &[]).await?;
            cx.sleep(Duration::from_secs(9)).await;
            transaction.commit().await
        });
        world.client("writer", async move |cx| {
            cx.sleep(Duration::from_secs(1)).await;
            let transaction = cx.db(db).begin().await?;
            transaction.execute("SET LOCAL lock_timeout = '2s'", &[]).await?;
            transaction.execute("INSERT INTO effects VALUES (1)", &[]).await?;
            let _ = transaction.execute("SELECT pg_advisory_xact_lock(7)", &[]).await;
            transaction.commit().await
        });
    });
    let slice = list_slice(&run_scenario(&scenario, &[]));
    for expected in [
        "holder: SELECT pg_advisory",
        "db: makes writer wait",
        "lock timeout",
        "writer: COMMIT rolled back",
    ] {
        assert!(slice.iter().any(|line| line.contains(expected)), "{expected}: {slice:#?}");
    }
    assert!(!slice.iter().any(|line| line.contains("unrelated")), "{slice:#?}");
}

/// Returns the violation of two stores that must agree, of which one executes `statements`.
fn find_disagreement(
    statements: &'static [&str],
    deadline: Option<Duration>,
) -> crashpoint::reports::Violation {
    let scenario = Scenario::new("totals", move |world| {
        let schema =
            "CREATE TABLE totals (id int, total int); INSERT INTO totals VALUES (1, 1), (2, 1)";
        let [ledger, cache] = ["ledger", "cache"].map(|name| world.database(name, schema));
        world.client("writer", async move |cx| {
            for statement in statements {
                cx.db(ledger).execute(statement, &[]).await?;
            }
            Ok(())
        });
        let [first, second] =
            [ledger, cache].map(|db| db.rows("SELECT * FROM totals").called("account"));
        let invariant = crashpoint::stores_agree(first, second);
        world.require(deadline.into_iter().fold(invariant, crashpoint::Invariant::within));
    });
    run_scenario(&scenario, &[]).violations.remove(0)
}

#[test]
fn message_gives_values_that_differ() {
    const UPDATE: &str = "UPDATE totals SET total = 2 WHERE id = 1";
    let violation = find_disagreement(&[UPDATE, "INSERT INTO totals VALUES (3, 3)"], None);
    assert!(violation.message.ends_with(": total is 1 in cache and 2 in ledger"), "{violation:?}");
    assert_eq!(violation.observed, "total is 1 in cache and 2 in ledger (1 more row differs)");

    let repair = &[UPDATE, "UPDATE totals SET total = 1 WHERE id = 1"];
    let late = find_disagreement(repair, Some(Duration::from_micros(1)));
    assert!(late.message.contains(": total is "), "{late:?}");

    // With several rows of one id, no row stands in place of another.
    let ambiguous = find_disagreement(&[UPDATE, "INSERT INTO totals VALUES (1, 3)"], None);
    assert!(!ambiguous.message.contains("total is"), "{ambiguous:?}");
}
