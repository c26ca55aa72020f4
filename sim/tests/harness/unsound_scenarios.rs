//! A scenario whose verdict would be meaningless is inconclusive, and a similar correct one is not.

use std::cell::RefCell;
use std::rc::Rc;

use crashpoint::{FaultKind, eventually};

use crate::*;

/// A mailer that records each mail in a mock, which `check` reads.
fn build_mock(is_client: bool, check: fn(&[i64], usize) -> bool) -> Scenario {
    let scenario = Scenario::new("test", move |world| {
        let db =
            world.database("db", "CREATE TABLE mails (id bigint, is_sent boolean DEFAULT false)");
        let mock = Rc::new(RefCell::new(Vec::new()));
        let mailer = Rc::clone(&mock);
        world.client("customer", async move |cx| {
            cx.db(db).execute("INSERT INTO mails VALUES (1), (2)", &[]).await
        });
        let send = async move |cx: Cx| {
            cx.every(SECOND, async || {
                for row in cx.db(db).query("SELECT id FROM mails WHERE NOT is_sent", &[]).await? {
                    mailer.borrow_mut().push(row.get(0));
                    cx.db(db)
                        .execute(
                            "UPDATE mails SET is_sent = true WHERE id = $1",
                            &[&row.get::<i64>(0)],
                        )
                        .await?;
                }
                Ok(())
            })
            .await
        };
        if is_client {
            world.client("mailer", send)
        } else {
            _ = world.worker("mailer", send)
        }
        world.require(eventually("mails", move |state| {
            let sent_count = state.query(db, "SELECT id FROM mails WHERE is_sent").len();
            check(&mock.borrow(), sent_count).then_some(()).ok_or_else(String::new)
        }));
    });
    scenario.portable()
}

#[test]
fn mock_replaced_by_restart_is_inconclusive() {
    let at_most_once: fn(&[i64], usize) -> bool = |mails, _| mails.len() <= 2;
    let at_least_once: fn(&[i64], usize) -> bool = |mails, sent_count| mails.len() >= sent_count;
    for check in [at_most_once, at_least_once] {
        let scenario = build_mock(false, check);
        assert_inconclusive(&check_with_small_budget(&scenario), "`mails` reads memory");
        let crashed = run_scenario(&scenario, &["crash mailer before db.update:mails"]);
        assert!(crashed.reason.unwrap().contains("World::service"));
        assert_holds(&check_base_run(&scenario));
    }
}

#[test]
fn invariant_may_read_client_memory() {
    let check =
        check_with_small_budget(&build_mock(true, |mails, sent_count| mails.len() >= sent_count));
    assert_holds(&check);
    assert!(
        check
            .assumptions
            .iter()
            .any(|text| text.contains("no invariant's closure reads the memory"))
    );
}

#[cfg(madsim)]
#[test]
fn instant_in_portable_scenario_is_inconclusive() {
    let after_fault = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            let start = std::time::Instant::now();
            let _ = insert_effect(cx, db, 1).await;
            if start.elapsed() > 20 * SECOND { insert_effect(cx, db, 1).await } else { Ok(()) }
        });
    });
    let in_idle_loop = build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            let start = std::time::Instant::now();
            cx.every(SECOND, async || {
                if start.elapsed() > DAY { insert_effect(cx, db, 1).await } else { Ok(()) }
            })
            .await
        });
    });
    for scenario in [after_fault, in_idle_loop] {
        assert_inconclusive(
            &check_with_small_budget(&scenario.assume_no(FaultKind::Crash, "test")),
            "Look for `Instant`",
        );
    }
}

#[cfg(feature = "http")]
#[test]
fn http_request_to_other_service_names_remedy() {
    let scenario = build_db_scenario(|world, _| {
        world.client("customer", async |cx| cx.http().get("http://db/rows").await)
    });
    assert_inconclusive(
        &check_base_run(&scenario),
        "`db` is a service, and takes no HTTP requests",
    );
}
