//! Tests of the library through its public API.

mod broker;
mod broker_clients;
mod broker_groups;
mod change_stream;
mod custom_service;
mod database;
mod endless_loops;
mod equal_intents;
mod faults;
mod fixtures;
#[cfg(feature = "http")]
mod http;
mod incremental_queries;
mod invalid_scenarios;
mod invariants;
#[cfg(madsim)]
mod isolation;
mod jobs;
mod librdkafka;
mod limits;
mod matrix;
mod migrations;
mod node_lifecycle;
mod operations;
mod order;
mod polling;
#[cfg(feature = "postgres")]
mod pool;
mod provider;
mod queue;
mod quiescence;
mod reduction;
mod repeated_calls;
mod run_report;
mod sagas;
mod search;
mod shards;
mod stalls;
mod termination;
mod testing;
mod time_jumps;
mod unsound_scenarios;
mod values;

use std::time::Duration;

use crashpoint::reports::{Check, Measure, Run};
use crashpoint::{
    Budget, Cx, Database, Fault, Result, Scenario, World, no_duplicate_effects, no_lost_intents,
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3_600);
const DAY: Duration = Duration::from_secs(86_400);

/// A portable scenario with a database `db`, in which each intent must have exactly one effect.
fn build_db_scenario(declare: impl Fn(&mut World, Database) + Send + Sync + 'static) -> Scenario {
    build_isolated_db_scenario(declare).portable()
}

fn build_isolated_db_scenario(
    declare: impl Fn(&mut World, Database) + Send + Sync + 'static,
) -> Scenario {
    Scenario::new("test", move |world| {
        let schema = "CREATE TABLE intents (id bigint PRIMARY KEY, at timestamptz DEFAULT now());
                      CREATE TABLE effects (id bigint)";
        let db = world.database("db", schema);
        declare(world, db);
        world.require(no_lost_intents(
            db.rows("SELECT id FROM intents"),
            db.rows("SELECT id FROM effects"),
        ));
        world.require(no_duplicate_effects(db.rows("SELECT id FROM effects")));
    })
}

fn build_one_intent_scenario(declare: fn(&mut World, Database)) -> Scenario {
    build_db_scenario(move |world, db| {
        world.client("customer", async move |cx| insert_intent(cx, db, 1).await);
        declare(world, db);
    })
}

async fn insert_intent(cx: Cx, db: Database, id: i64) -> Result {
    cx.db(db)
        .execute("INSERT INTO intents VALUES ($1) ON CONFLICT DO NOTHING", &[&id])
        .await
        .map(drop)
}

async fn insert_effect(cx: Cx, db: Database, id: i64) -> Result {
    cx.db(db).execute("INSERT INTO effects VALUES ($1)", &[&id]).await.map(drop)
}

/// Inserts an effect for each intent that has none.
const INSERT_MISSING_EFFECTS: &str =
    "INSERT INTO effects SELECT id FROM intents WHERE id NOT IN (SELECT id FROM effects)";

fn parse_faults(fault_specs: &[&str]) -> Vec<Fault> {
    fault_specs.iter().map(|text| text.parse().unwrap()).collect()
}

fn run_scenario(scenario: &Scenario, fault_specs: &[&str]) -> Run {
    scenario.run(&parse_faults(fault_specs)).unwrap()
}

/// Checks only the base run.
async fn execute_sql(cx: Cx, db: Database, sql: &str) -> Result {
    cx.db(db).execute(sql, &[]).await.map(drop)
}

fn check_base_run(scenario: &Scenario) -> Check {
    scenario.check(&Budget::default().faults(0).seeds(0)).unwrap()
}

#[track_caller]
fn get_measure<'a>(run: &'a Run, name: &str) -> &'a Measure {
    run.measures.iter().find(|measure| measure.name == name).expect(name)
}

fn list_violations(run: &Run) -> Vec<&str> {
    run.violations.iter().map(|violation| violation.invariant.as_str()).collect()
}

/// Returns the times, in whole seconds, of the events whose formatted text contains `text`.
fn find_event_times(run: &Run, text: &str) -> Vec<u64> {
    let format_event = |event: &crashpoint::reports::Event| {
        format!(
            "{} {:?}: {} => {}",
            event.node,
            event.kind,
            event.text,
            event.result.clone().unwrap_or_default()
        )
    };
    run.events
        .iter()
        .filter(|event| format_event(event).contains(text))
        .map(|event| event.at_us / 1_000_000)
        .collect()
}

#[track_caller]
fn assert_inconclusive(check: &Check, cause: &str) {
    assert_eq!(
        check.verdict,
        crashpoint::Verdict::Inconclusive,
        "{:?}",
        check.failure.as_ref().map(|f| &f.violations)
    );
    assert!(check.reason.as_ref().unwrap().contains(cause), "{:?}", check.reason);
}

/// Runs a search that is small enough for a test: every single fault, and 100 seeds.
fn check_with_small_budget(scenario: &Scenario) -> Check {
    scenario.check(&Budget::default().faults(1).seeds(100)).unwrap()
}

#[track_caller]
fn assert_holds(check: &Check) {
    assert_eq!(
        check.verdict,
        crashpoint::Verdict::Holds,
        "{}",
        crashpoint::reports::text::check(check, &str::to_owned)
    );
}

/// Returns the faults of the minimal failure.
#[track_caller]
fn get_faults(check: Check) -> Vec<String> {
    check.failure.unwrap_or_else(|| panic!("{}: {:?}", check.verdict, check.reason)).faults
}
