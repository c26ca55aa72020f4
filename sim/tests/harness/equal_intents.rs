//! Equal rows are separate intents, unless their source repeats one intent.

use crashpoint::{
    Action, Effect, Invariant, Rows, Verdict, acked_means_done, all_or_nothing, in_order,
    loss_allowed, makes_progress, no_ghost_events,
};

use crate::invariants::run_sql_script;
use crate::*;

const SCHEMA: &str = "
    CREATE TABLE intents (id bigserial PRIMARY KEY, account text, is_ready boolean DEFAULT true);
    CREATE TABLE effects (account text);
    CREATE TABLE inbox (account text UNIQUE);
    CREATE TABLE leases (id bigint);
    CREATE TABLE keyed (account text PRIMARY KEY)";

const INTENT: &str = "INSERT INTO intents (account) VALUES ('ann')";
const EFFECT: &str = "INSERT INTO effects VALUES ('ann')";
const CLEAR: &str = "DELETE FROM intents";
const INTENTS: &str = "SELECT account FROM intents";
const EFFECTS: &str = "SELECT account FROM effects";

type Constructor = fn(Rows, Rows) -> Invariant;

const DELIVERY_INVARIANTS: [Constructor; 3] = [no_lost_intents, makes_progress, acked_means_done];

fn run_script(script: &[&str], queries: [&'static str; 2], build: Constructor) -> Run {
    let script = script.iter().map(|sql| sql.to_string()).collect();
    run_sql_script(SCHEMA, script, move |db| build(db.rows(queries[0]), db.rows(queries[1])))
}

#[track_caller]
fn assert_delivery_verdict(script: &[&str], queries: [&'static str; 2], expected: Verdict) {
    for build in DELIVERY_INVARIANTS {
        let run = run_script(script, queries, build);
        assert_eq!(run.verdict, expected, "{queries:?}: {:?} {:?}", run.reason, run.violations);
        if let Some(reason) = run.reason {
            assert!(reason.contains("add the column that identifies them"), "{reason}");
        }
    }
}

#[test]
fn coexisting_equal_rows_each_need_an_effect() {
    for intents in [INTENTS, "SELECT account FROM intents WHERE id NOT IN (SELECT id FROM leases)"]
    {
        let queries = [intents, EFFECTS];
        assert_delivery_verdict(&[INTENT, INTENT, EFFECT, EFFECT], queries, Verdict::Holds);
        assert_delivery_verdict(&[INTENT, INTENT, EFFECT], queries, Verdict::Violated);
        assert_delivery_verdict(&[INTENT, INTENT, EFFECT, CLEAR], queries, Verdict::Violated);
    }
    let run = run_script(&[INTENT, INTENT, EFFECT], [INTENTS, EFFECTS], no_lost_intents);
    let message = &run.violations[0].message;
    assert!(message.contains("2 times") && message.ends_with("only 1 effect in db"), "{message}");
}

#[test]
fn removing_one_of_two_equal_effects_loses_an_intent() {
    let script = [INTENT, INTENT, EFFECT, EFFECT, "DELETE FROM effects", EFFECT];
    let get_verdict = |build| run_script(&script, [INTENTS, EFFECTS], build).verdict;
    assert_eq!(get_verdict(no_lost_intents), Verdict::Violated);
    assert_eq!(get_verdict(makes_progress), Verdict::Holds);
}

#[test]
fn deduplicated_effect_set_is_inconclusive() {
    let script = [INTENT, INTENT, EFFECT, EFFECT, "INSERT INTO inbox VALUES ('ann')"];
    for effects in [
        "SELECT account FROM inbox",
        "SELECT DISTINCT account FROM effects",
        "SELECT account FROM effects GROUP BY account",
        "SELECT account FROM effects UNION SELECT account FROM inbox",
        "WITH credited AS (SELECT * FROM inbox) SELECT account FROM credited",
    ] {
        assert_delivery_verdict(&script, [INTENTS, effects], Verdict::Inconclusive);
        assert_delivery_verdict(&[INTENT, INTENT], [INTENTS, effects], Verdict::Violated);
    }
}

#[test]
fn consecutive_equal_rows_are_inconclusive_unless_each_has_an_effect() {
    for intents in [INTENTS, "SELECT account FROM intents LEFT JOIN leases USING (id)"] {
        let mut script = vec![INTENT, EFFECT, CLEAR, INTENT, CLEAR];
        assert_delivery_verdict(&script, [intents, EFFECTS], Verdict::Inconclusive);
        script.push(EFFECT);
        assert_delivery_verdict(&script, [intents, EFFECTS], Verdict::Holds);
    }
}

#[test]
fn reinserted_key_is_one_intent() {
    let insert = "INSERT INTO keyed VALUES ('ann')";
    let script = [insert, EFFECT, "DELETE FROM keyed", insert];
    assert_delivery_verdict(&script, ["SELECT account FROM keyed", EFFECTS], Verdict::Holds);
}

#[test]
fn row_reentering_filtered_query_is_one_intent() {
    let [hide, show] =
        ["UPDATE intents SET is_ready = false", "UPDATE intents SET is_ready = true"];
    for intents in [
        "SELECT account FROM intents WHERE is_ready",
        "SELECT account FROM intents WHERE is_ready ORDER BY id LIMIT 5",
        "SELECT account FROM intents LEFT JOIN leases USING (id) WHERE is_ready",
    ] {
        let queries = [intents, EFFECTS];
        assert_delivery_verdict(&[INTENT, hide, show, hide, show, EFFECT], queries, Verdict::Holds);
        assert_delivery_verdict(&[INTENT, hide, INTENT, EFFECT], queries, Verdict::Inconclusive);
    }
    let unleased = "SELECT account FROM intents WHERE id NOT IN (SELECT id FROM leases)";
    let script = [INTENT, "INSERT INTO leases VALUES (1)", "DELETE FROM leases", EFFECT];
    assert_delivery_verdict(&script, [unleased, EFFECTS], Verdict::Holds);
}

#[test]
fn declared_duplicates_are_one_intent() {
    let script = [INTENT, INTENT, EFFECT, CLEAR, INTENT];
    let distinct = "SELECT DISTINCT account FROM intents";
    assert_delivery_verdict(&script, [distinct, EFFECTS], Verdict::Holds);
    let build: Constructor = |intents, effects| no_lost_intents(intents.with_duplicates(), effects);
    assert_eq!(run_script(&script, [INTENTS, EFFECTS], build).verdict, Verdict::Holds);
}

#[test]
fn removed_equal_rows_each_need_an_effect() {
    let build: Constructor = |outbox, effects| acked_means_done(outbox.removed(), effects);
    let get_verdict =
        |delete| run_script(&[INTENT, INTENT, EFFECT, delete], [INTENTS, EFFECTS], build).verdict;
    assert_eq!(get_verdict("DELETE FROM intents WHERE id = 1"), Verdict::Holds);
    assert_eq!(get_verdict(CLEAR), Verdict::Violated);
}

#[test]
fn messages_and_responses_repeat_one_intent_and_ledger_entries_are_ambiguous() {
    let get_verdict = |source_index: usize| {
        let scenario = Scenario::new("test", move |world| {
            let db = world.database("db", SCHEMA);
            let (kafka, queue) = (world.broker("kafka", &["t"]), world.queue("queue"));
            let bank = world.provider("bank", Default::default());
            let api = world.server("api", async |_, _: String| Ok(()));
            world.client("client", async move |cx| {
                for _ in 0..2 {
                    cx.producer(kafka).publish("t", "ann", &1).await?;
                    cx.queue(queue).send(&"ann").await?;
                    cx.call(api, "ann".to_owned()).await?;
                    cx.provider(bank).perform(Action::new(Effect::Charge, "ann")).await?;
                }
                cx.db(db).execute(EFFECT, &[]).await
            });
            let sources = [
                kafka.keys("t"),
                queue.messages(&[]),
                world.answers(api, &[], |account, ()| Some(account)),
                bank.references(Effect::Charge),
            ];
            world.require(no_lost_intents(sources[source_index].clone(), db.rows(EFFECTS)));
        });
        run_scenario(&scenario.portable(), &[]).verdict
    };
    assert_eq!([0, 1, 2].map(get_verdict), [Verdict::Holds; 3]);
    assert_eq!(get_verdict(3), Verdict::Inconclusive);
}

#[test]
fn each_equal_intent_has_separate_deadline() {
    let build: Constructor =
        |intents, effects| no_lost_intents(intents, effects).within(2 * HOUR + SECOND);
    let get_verdict = |script: &[&str]| run_script(script, [INTENTS, EFFECTS], build).verdict;
    let wait = "SELECT 1";
    assert_eq!(get_verdict(&[INTENT, INTENT, EFFECT, EFFECT]), Verdict::Holds);
    assert_eq!(get_verdict(&[INTENT, INTENT, EFFECT, wait, EFFECT]), Verdict::Violated);
    let consecutive = [INTENT, EFFECT, CLEAR, INTENT, wait, wait, EFFECT];
    assert_eq!(get_verdict(&consecutive), Verdict::Inconclusive);
}

#[test]
fn allowed_loss_counts_each_equal_intent_and_never_becomes_consistent() {
    let run = run_script(&[INTENT, INTENT, INTENT, EFFECT], [INTENTS, EFFECTS], loss_allowed);
    assert_eq!(run.verdict, Verdict::Holds);
    assert_eq!(get_measure(&run, "loss allowed").text, "2");
    assert_eq!(get_measure(&run, "peak backlog").text, "3");
    assert!(get_measure(&run, "time to consistency").endless);
}

#[test]
fn time_to_consistency_is_finite_only_without_loss() {
    for build in [no_lost_intents, loss_allowed, crashpoint::stores_agree] {
        let is_endless = |script: &[&str]| {
            get_measure(&run_script(script, [INTENTS, EFFECTS], build), "time to consistency")
                .endless
        };
        assert!(is_endless(&[INTENT]));
        assert!(is_endless(&[INTENT, EFFECT, "INSERT INTO intents (account) VALUES ('bob')"]));
        assert!(!is_endless(&[INTENT, EFFECT]));
    }
}

#[test]
fn repeated_effect_is_not_ghost_event() {
    let run = run_script(&[INTENT, EFFECT, EFFECT], [INTENTS, EFFECTS], no_ghost_events);
    assert_eq!(run.verdict, Verdict::Holds);
}

#[test]
fn unequal_counts_in_all_or_nothing_are_inconclusive_without_id() {
    let build: Constructor = |debits, credits| all_or_nothing([("a", debits), ("b", credits)]);
    let get_verdict = |script: &[&str], other| run_script(script, [INTENTS, other], build).verdict;
    assert_eq!(get_verdict(&[INTENT, INTENT, EFFECT, EFFECT], EFFECTS), Verdict::Holds);
    assert_eq!(get_verdict(&[INTENT, INTENT, EFFECT], EFFECTS), Verdict::Inconclusive);
    assert_eq!(get_verdict(&[INTENT, EFFECT, EFFECT], EFFECTS), Verdict::Inconclusive);
    let script = [INTENT, INTENT, "INSERT INTO keyed VALUES ('ann')"];
    assert_eq!(get_verdict(&script, "SELECT account FROM keyed"), Verdict::Holds);
}

#[test]
fn out_of_order_equal_intent_is_inconclusive() {
    let get_verdict = |intents: &str, effects: &str| {
        let build_inserts = |table: &str, accounts: &str| {
            let insert = |account| format!("INSERT INTO {table} (account) VALUES ('{account}')");
            accounts.chars().map(insert).collect::<Vec<_>>()
        };
        let script =
            [build_inserts("intents", intents), build_inserts("effects", effects)].concat();
        let script: Vec<_> = script.iter().map(String::as_str).collect();
        let queries = ["SELECT 0, account FROM intents", "SELECT 0, account FROM effects"];
        run_script(&script, queries, in_order).verdict
    };
    for effects in ["aba", "aaba", "abab", "ab"] {
        assert_eq!(get_verdict("aba", effects), Verdict::Holds, "{effects}");
    }
    assert_eq!(get_verdict("aba", "aab"), Verdict::Inconclusive);
    assert_eq!(get_verdict("aab", "aba"), Verdict::Inconclusive);
    assert_eq!(get_verdict("aba", "baa"), Verdict::Violated);
}
