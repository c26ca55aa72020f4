//! Sharded searches and merging their results.

use crashpoint::{FaultKind, Verdict, merge, sometimes_noted};

use crate::search::{build_loss_budget, build_retry_scenario};
use crate::*;

fn check_shards(scenario: &Scenario, budget: &Budget) -> Vec<Check> {
    (1..=3).map(|index| scenario.check(&budget.clone().shard(index, 3)).unwrap()).collect()
}

/// The client records a note on each retry, and the sweeper polls forever.
fn build_noting_scenario() -> Scenario {
    build_db_scenario(|world, db| {
        world.client("customer", async move |cx| {
            while insert_intent(cx, db, 1).await.is_err() {
                cx.note("a retry");
            }
            Ok(())
        });
        world.worker("sweeper", async move |cx| {
            loop {
                cx.sleep(HOUR).await;
                cx.db(db).execute(INSERT_MISSING_EFFECTS, &[]).await?;
            }
        });
        world.require(sometimes_noted("a retry"));
    })
}

#[test]
fn merged_shards_equal_unsharded_search() {
    let budget = Budget::default().seeds(70);
    let unsharded = build_noting_scenario().check(&budget).unwrap();
    assert_eq!(
        unsharded.invariants,
        ["sometimes \"a retry\"", "no-lost-intents", "no-duplicate-effects"]
    );
    assert!(unsharded.calls > unsharded.runs && unsharded.quiet_horizon.is_some());
    assert!(
        unsharded.measures.iter().any(|measure| measure.name == "a retry" && measure.value > 1.0)
    );

    let shards = check_shards(&build_noting_scenario(), &budget);
    assert_eq!((shards[2].verdict, shards[2].invariants.len()), (Verdict::Holds, 2));
    let merged = merge(shards).unwrap().remove(0);
    // Each shard executes the base run.
    assert_eq!(
        Check {
            calls: merged.calls - 2 * check_base_run(&build_noting_scenario()).calls,
            ..merged
        },
        unsharded
    );
}

#[test]
fn single_shard_is_never_vacuous_and_missing_shard_resets_depth() {
    let mut shards = check_shards(
        &build_retry_scenario(2),
        &Budget::default().faults(1).seeds(0).only([FaultKind::LoseRequest]),
    );
    assert_eq!((shards[2].injected, shards[2].verdict), (0, Verdict::Holds));
    shards.pop();
    let merged = merge(shards).unwrap().remove(0);
    assert_inconclusive(&merged, "no result for: 3");
    assert_eq!(merged.exhausted_faults, Some(0));
}

#[test]
fn shards_find_same_failure_as_unsharded_search() {
    let budget = build_loss_budget().faults(2).seeds(0);
    let unsharded = build_retry_scenario(2).check(&budget).unwrap();
    assert_eq!(
        merge(check_shards(&build_retry_scenario(2), &budget)).unwrap()[0].failure,
        Some(unsharded.failure.unwrap())
    );
}

#[test]
fn merge_keeps_violations_and_rejects_different_invariants() {
    let check_shard = |scenario: Scenario, index, count| {
        scenario.check(&build_loss_budget().seeds(0).shard(index, count)).unwrap()
    };
    let (fixed, broken) =
        (check_shard(build_retry_scenario(2), 1, 1), check_shard(build_retry_scenario(1), 1, 1));
    for both in [[fixed.clone(), broken.clone()], [broken, fixed]] {
        assert_eq!(crashpoint::merge(both.into()).unwrap()[0].verdict, Verdict::Violated);
    }
    let extra_invariant =
        build_db_scenario(|world, _| world.require(crashpoint::sometimes_noted("more")));
    assert!(
        crashpoint::merge(vec![
            check_shard(build_db_scenario(|_, _| {}), 1, 2),
            check_shard(extra_invariant, 2, 2)
        ])
        .is_err()
    );
}

#[test]
#[should_panic(expected = "A shard has no verdict")]
fn asserting_on_shard_panics() {
    build_retry_scenario(9).assert_holds_for(&build_loss_budget().shard(1, 1));
}
