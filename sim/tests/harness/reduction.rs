//! Parking and skipping idle rounds change no verdict: generated polling protocols are searched
//! with and without those reductions.

use std::cell::Cell;

use crashpoint::{FaultKind, Verdict};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::*;

/// The condition under which a loop executes its action.
#[derive(Clone, Copy, Debug)]
enum Condition {
    Always,
    AfterRounds(u32),
    AfterFailures(u32),
    BySqlClock(Duration),
    ByNodeClock(Duration),
}

#[derive(Clone, Copy, Debug)]
struct Loop {
    uses_every: bool,
    period: Duration,
    condition: Condition,
    action: &'static str,
}

const ACTIONS: [&str; 4] = [
    INSERT_MISSING_EFFECTS,
    "UPDATE beats SET at = now()",
    "DELETE FROM effects WHERE id IN (SELECT id FROM effects GROUP BY id HAVING count(*) > 1)",
    "INSERT INTO effects SELECT 1 WHERE (SELECT count(*) FROM effects) = 1",
];

fn generate_loop() -> impl Strategy<Value = Loop> {
    let (count, age) = (select(&[3, 20, 200][..]), select(vec![45 * SECOND, HOUR / 2, 2 * DAY]));
    let condition = prop_oneof![
        Just(Condition::Always),
        count.clone().prop_map(Condition::AfterRounds),
        count.prop_map(Condition::AfterFailures),
        age.clone().prop_map(Condition::BySqlClock),
        age.prop_map(Condition::ByNodeClock),
    ];
    (any::<bool>(), select(vec![SECOND, 7 * SECOND, HOUR]), condition, select(&ACTIONS[..]))
        .prop_map(|(uses_every, period, condition, action)| Loop {
            uses_every,
            period,
            condition,
            action,
        })
}

async fn run_loop(
    cx: Cx,
    db: Database,
    Loop { uses_every, period, condition, action }: Loop,
) -> Result {
    let (round_count, failure_count) = (Cell::new(0), Cell::new(0));
    let start = matches!(condition, Condition::ByNodeClock(_)).then(|| cx.now());
    let round = async || {
        let poll = match condition {
            Condition::BySqlClock(age) => format!(
                "SELECT 1 FROM intents WHERE at < now() - interval '{} seconds'",
                age.as_secs()
            ),
            _ => "SELECT 1 FROM intents".to_owned(),
        };
        round_count.set(round_count.get() + 1);
        let Ok(rows) = cx.db(db).query(&poll, &[]).await else {
            failure_count.set(failure_count.get() + 1);
            return Ok(());
        };
        let is_due = match condition {
            Condition::Always | Condition::BySqlClock(_) => !rows.is_empty(),
            Condition::AfterRounds(count) => round_count.get() >= count,
            Condition::AfterFailures(count) => failure_count.get() >= count,
            Condition::ByNodeClock(age) => Some(cx.now() - age) >= start,
        };
        if is_due { cx.db(db).execute(action, &[]).await.map(drop) } else { Ok(()) }
    };
    if uses_every {
        return cx.every(period, round).await;
    }
    loop {
        round().await?;
        cx.sleep(period).await;
    }
}

fn build_scenario(loops: Vec<Loop>) -> Scenario {
    let scenario = Scenario::new("generated", move |world| {
        let schema = "CREATE TABLE intents (id bigint PRIMARY KEY, at timestamptz DEFAULT now());
                      CREATE TABLE effects (id bigint); CREATE TABLE beats (at timestamptz);
                      INSERT INTO beats VALUES (now())";
        let db = world.database("db", schema);
        world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
        for (index, spec) in loops.iter().copied().enumerate() {
            world.worker(&format!("loop{index}"), async move |cx| run_loop(cx, db, spec).await);
        }
        let effects = db.rows("SELECT id FROM effects");
        world.require(no_lost_intents(db.rows("SELECT id FROM intents"), effects.clone()));
        world.require(no_duplicate_effects(effects));
    });
    scenario.portable()
}

fn compare_searches(protocol_count: u32, budget: Budget) {
    let config = Config {
        cases: protocol_count,
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let kinds = subsequence(
        vec![FaultKind::Crash, FaultKind::LoseResponse, FaultKind::Outage, FaultKind::Pause],
        1,
    );
    let protocols = (generate_loop(), generate_loop(), kinds);
    let verdicts = std::cell::RefCell::new(Vec::new());
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::XorShift, &[7; 16]));
    let result = runner.run(&protocols, |(sweeper, other, kinds)| {
        let scenario =
            build_scenario(vec![Loop { action: INSERT_MISSING_EFFECTS, ..sweeper }, other]);
        let budget = budget.clone().only(kinds);
        let [reduced, unreduced] =
            [budget.clone(), budget.unreduced()].map(|budget| scenario.check(&budget).unwrap());
        prop_assert_eq!((reduced.verdict, reduced.reason), (unreduced.verdict, unreduced.reason));
        verdicts.borrow_mut().push(reduced.verdict);
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error}"));
    assert!(
        [Verdict::Holds, Verdict::Violated]
            .iter()
            .all(|verdict| verdicts.borrow().contains(verdict))
    );
}

#[test]
fn shortcuts_preserve_verdict() {
    compare_searches(8, Budget::default().faults(0).seeds(4));
}

#[test]
#[ignore = "takes minutes: `.ci/deep` runs it"]
fn shortcuts_preserve_verdict_of_many_protocols() {
    compare_searches(150, Budget::default().faults(1).seeds(20));
}
