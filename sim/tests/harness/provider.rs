//! External provider semantics: idempotency keys, lookups and webhooks.

use crashpoint::{
    Action, Decision, Effect, Error, Provider, ProviderClient, ProviderSettings, Verdict,
};

use crate::*;

fn build_payout(amount: i64) -> Action {
    Action::new(Effect::Payout, 7).amount(amount)
}

/// Runs `script` once as a client. A failed assertion in it is a violation.
fn build_bank_scenario(
    settings: ProviderSettings,
    script: impl AsyncFn(Cx, ProviderClient) -> Result + Copy + Send + Sync + 'static,
) -> Scenario {
    build_db_scenario(move |world, db| {
        let bank = world.provider("bank", settings);
        world.total("paid", bank.amounts(Effect::Payout));
        world.client("shop", async move |cx| {
            script(cx, cx.provider(bank)).await.unwrap();
            insert_effect(cx, db, 1).await
        });
    })
}

/// Asserts that the script completes, and returns the sum of the payouts in the ledger.
#[track_caller]
fn sum_payouts(scenario: &Scenario, faults: &[&str]) -> f64 {
    let run = run_scenario(scenario, faults);
    assert_eq!(run.verdict, Verdict::Holds, "{:?} {:?}", run.violations, run.reason);
    get_measure(&run, "paid").value
}

fn get_status_code<T>(result: Result<T>) -> Option<u16> {
    if let Err(Error::Status { code, .. }) = result { Some(code) } else { None }
}

#[test]
fn each_call_without_key_has_effect() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |_, bank| {
        bank.perform(build_payout(5)).await?;
        bank.perform(build_payout(5)).await.map(drop)
    });
    assert_eq!(sum_payouts(&scenario, &[]), 10.0);
}

#[test]
fn keyed_retry_gets_stored_response_unless_keys_are_unsupported() {
    let script = async |_, bank: ProviderClient| {
        let _ = bank.perform_keyed("k", build_payout(5)).await;
        assert_eq!(bank.perform_keyed("k", build_payout(5)).await?, Decision::Done);
        Ok(())
    };
    let lost = ["lose-response shop bank.payout"];
    assert_eq!(sum_payouts(&build_bank_scenario(ProviderSettings::default(), script), &lost), 5.0);
    let no_keys = ProviderSettings { keys: None, ..ProviderSettings::default() };
    assert_eq!(sum_payouts(&build_bank_scenario(no_keys, script), &lost), 10.0);
}

#[test]
fn status_500_is_unknown_outcome_and_is_stored_under_key() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |cx, bank| {
        assert_eq!(get_status_code(bank.perform_keyed("k", build_payout(5)).await), Some(500));
        cx.sleep(HOUR).await;
        assert_eq!(get_status_code(bank.perform_keyed("k", build_payout(5)).await), Some(500));
        Ok(())
    });
    assert_eq!(sum_payouts(&scenario, &["crash bank when shop calls bank.payout"]), 0.0);
    assert_eq!(sum_payouts(&scenario, &["crash bank after shop calls bank.payout"]), 5.0);
}

#[test]
fn crash_during_retry_preserves_stored_response() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |cx, bank| {
        bank.perform_keyed("k", build_payout(5)).await?;
        assert_eq!(get_status_code(bank.perform_keyed("k", build_payout(5)).await), Some(500));
        cx.sleep(HOUR).await;
        assert_eq!(bank.perform_keyed("k", build_payout(5)).await?, Decision::Done);
        Ok(())
    });
    for phase in ["when", "after"] {
        assert_eq!(
            sum_payouts(&scenario, &[&format!("crash bank {phase} shop calls bank.payout#2")]),
            5.0
        );
    }
}

#[test]
fn crash_fails_concurrent_calls_with_500() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |cx, bank| {
        let first = cx.spawn(bank.perform_keyed("k", build_payout(5)));
        cx.sleep(SECOND / 100).await;
        assert_eq!(get_status_code(bank.look_up(Effect::Payout, 7).await), Some(500));
        assert_eq!(get_status_code(first.await), Some(500));
        cx.sleep(HOUR).await;
        assert_eq!(get_status_code(bank.perform_keyed("k", build_payout(5)).await), Some(500));
        Ok(())
    });
    assert_eq!(sum_payouts(&scenario, &["crash bank when shop calls bank.look-up"]), 0.0);
}

#[test]
fn retry_during_first_call_gets_409() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |cx, bank| {
        let first = cx.timeout(SECOND / 100, bank.perform_keyed("k", build_payout(5))).await;
        assert_eq!(first, Err(Error::TimedOut));
        assert_eq!(get_status_code(bank.perform_keyed("k", build_payout(5)).await), Some(409));
        Ok(())
    });
    assert_eq!(sum_payouts(&scenario, &[]), 5.0);
}

#[test]
fn key_reuse_with_different_parameters_is_rejected() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |_, bank| {
        bank.perform_keyed("k", build_payout(5)).await?;
        assert_eq!(get_status_code(bank.perform_keyed("k", build_payout(6)).await), Some(400));
        Ok(())
    });
    assert_eq!(sum_payouts(&scenario, &[]), 5.0);
}

#[test]
fn key_expires_after_24_hours() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |cx, bank| {
        for delay in [23 * HOUR, HOUR, HOUR] {
            bank.perform_keyed("k", build_payout(5)).await?;
            cx.sleep(delay).await;
        }
        Ok(())
    });
    assert_eq!(sum_payouts(&scenario, &[]), 10.0);
}

#[test]
fn declined_action_has_no_effect() {
    let settings = ProviderSettings { declines: |action| action.amount > 9, ..Default::default() };
    let scenario = build_bank_scenario(settings, async |_, bank| {
        assert_eq!(bank.perform_keyed("k", build_payout(10)).await?, Decision::Declined);
        assert_eq!(bank.perform_keyed("k", build_payout(10)).await?, Decision::Declined);
        assert_eq!(bank.perform(build_payout(9)).await?, Decision::Done);
        Ok(())
    });
    assert_eq!(sum_payouts(&scenario, &[]), 9.0);
}

#[test]
fn refunds_cannot_exceed_charge() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |_, bank| {
        let perform = |effect, amount| bank.perform(Action::new(effect, 7).amount(amount));
        assert_eq!(perform(Effect::Refund, 1).await?, Decision::Declined);
        perform(Effect::Charge, 40).await?;
        assert_eq!(perform(Effect::Refund, 20).await?, Decision::Done);
        assert_eq!(perform(Effect::Refund, 21).await?, Decision::Declined);
        assert_eq!(perform(Effect::Refund, 20).await?, Decision::Done);
        Ok(())
    });
    assert_eq!(sum_payouts(&scenario, &[]), 0.0);
}

#[test]
fn lookup_lags_write_and_wakes_parked_poll() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |cx, bank| {
        bank.perform(build_payout(5)).await?;
        let found = cx.every(SECOND, async || match &bank.look_up(Effect::Payout, 7).await?[..] {
            [] => Ok(()),
            entries => Err(Error::other(entries[0].amount)),
        });
        assert_eq!(found.await, Err(Error::other(5)));
        assert_eq!(bank.look_up(Effect::Charge, 7).await?, []);
        Ok(())
    });
    assert_eq!(sum_payouts(&scenario, &[]), 5.0);
    assert_eq!(find_event_times(&run_scenario(&scenario, &[]), "=> 1 line"), [3_600]);
    assert_eq!(
        find_event_times(&run_scenario(&scenario.longest_stall(90 * SECOND), &[]), "=> 1 line"),
        [90]
    );
}

#[test]
fn provider_call_is_never_duplicated() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |_, bank| {
        bank.perform(build_payout(5)).await.map(drop)
    });
    let points: Vec<_> = scenario.points(&[]).unwrap().iter().map(Fault::to_string).collect();
    assert!(points.contains(&"lose-response shop bank.payout".to_owned()));
    assert!(!points.iter().any(|point| point.starts_with("duplicate")));
}

/// Two charges, whose webhooks each insert an effect.
fn build_webhook_scenario() -> Scenario {
    Scenario::new("test", |world| {
        let db = world.database("db", "CREATE TABLE effects (id bigint)");
        let bank: Provider = world.provider("bank", ProviderSettings::default());
        let webhook = world.server("api.charged", async move |cx, entry: Action| {
            insert_effect(cx, db, entry.reference.parse().unwrap()).await
        });
        world.webhook(bank, webhook);
        world.client("shop", async move |cx| {
            cx.provider(bank).perform(Action::new(Effect::Charge, 1)).await?;
            cx.provider(bank).perform(Action::new(Effect::Charge, 2)).await
        });
        let effects = db.rows("SELECT id FROM effects");
        world.require(no_lost_intents(bank.references(Effect::Charge), effects.clone()));
        world.require(no_duplicate_effects(effects));
    })
    .portable()
}

#[test]
fn webhook_is_delivered_at_least_once() {
    let check = build_webhook_scenario()
        .check(&Budget::default().invariant("no-lost-intents").seeds(500))
        .unwrap();
    assert_eq!(check.verdict, Verdict::Holds);
    let lost =
        run_scenario(&build_webhook_scenario(), &["lose-response bank-webhooks api.charged"]);
    assert_eq!(
        (list_violations(&lost), find_event_times(&lost, "VALUES (1)")),
        (vec!["no-duplicate-effects"], vec![0, 60])
    );
    assert_eq!(get_measure(&lost, "peak backlog").value, 1.0);
    assert!(lost.measures.iter().all(|measure| measure.name != "failed requests"));
}

#[test]
fn webhooks_can_be_reordered() {
    let late = run_scenario(&build_webhook_scenario(), &["delay bank-webhooks api.charged for 1s"]);
    assert_eq!(
        (find_event_times(&late, "VALUES (1)"), find_event_times(&late, "VALUES (2)")),
        (vec![1], vec![0])
    );
}

#[test]
fn slow_response_keeps_key_in_use_and_search_tries_each_duration() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |cx, bank| {
        if cx.timeout(15 * SECOND, bank.perform_keyed("k", build_payout(5))).await.is_err() {
            assert_eq!(get_status_code(bank.perform_keyed("k", build_payout(5)).await), Some(409));
            cx.sleep(10 * SECOND).await;
            assert_eq!(bank.perform_keyed("k", build_payout(5)).await?, Decision::Done);
            bank.perform(build_payout(1)).await?;
        }
        Ok(())
    });
    let slow = "delay shop after bank.payout for 20s";
    assert!(scenario.points(&[]).unwrap().contains(&slow.parse().unwrap()));
    assert_eq!(sum_payouts(&scenario, &[slow]), 6.0);
}

#[test]
fn crash_returns_500_only_for_calls_in_progress() {
    let scenario = build_bank_scenario(ProviderSettings::default(), async |cx, bank| {
        let in_transit = cx.spawn(bank.perform(build_payout(1)));
        let in_progress = cx.spawn(bank.perform(build_payout(2)));
        assert_eq!(
            [get_status_code(in_transit.await), get_status_code(in_progress.await)],
            [None, Some(500)]
        );
        Ok(())
    });
    assert_eq!(sum_payouts(&scenario, &["crash bank when shop calls bank.payout#2"]), 0.0);
}

#[test]
fn action_is_rolled_forward_after_its_500() {
    let scenario = build_bank_scenario(
        ProviderSettings { lag: SECOND, ..Default::default() },
        async |cx, bank| {
            assert_eq!(get_status_code(bank.perform_keyed("k", build_payout(5)).await), Some(500));
            cx.sleep(10 * SECOND).await;
            assert_eq!(bank.look_up(Effect::Payout, 7).await?, []);
            cx.sleep(HOUR).await;
            assert_eq!(get_status_code(bank.perform_keyed("k", build_payout(5)).await), Some(500));
            Ok(())
        },
    );
    assert_eq!(
        sum_payouts(&scenario, &["http-error shop bank.payout with 500 landing 40s later"]),
        5.0
    );
}

#[test]
fn reversed_payout_leaves_the_ledger_and_lookups() {
    let scenario = build_bank_scenario(
        ProviderSettings { lag: SECOND, ..Default::default() },
        async |cx, bank| {
            assert_eq!(bank.perform(build_payout(5)).await?, Decision::Done);
            for expected_count in [1, 0] {
                cx.sleep(40 * SECOND).await;
                assert_eq!(bank.look_up(Effect::Payout, 7).await?.len(), expected_count);
            }
            Ok(())
        },
    );
    assert_eq!(sum_payouts(&scenario, &["reverse shop bank.payout 1m later"]), 0.0);
    let points = build_webhook_scenario().points(&[]).unwrap();
    assert!(
        !points.iter().any(|point| point.to_string().starts_with("reverse")),
        "a charge is final"
    );
}

#[test]
fn explicit_lag_is_not_limited_by_the_longest_stall() {
    let scenario = build_bank_scenario(
        ProviderSettings { lag: HOUR, ..Default::default() },
        async |cx, bank| {
            bank.perform(build_payout(5)).await?;
            cx.sleep(HOUR / 2).await;
            assert_eq!(bank.look_up(Effect::Payout, 7).await?, []);
            Ok(())
        },
    );
    assert_eq!(sum_payouts(&scenario.longest_stall(60 * SECOND), &[]), 5.0);
}
