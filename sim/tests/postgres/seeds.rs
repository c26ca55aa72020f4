//! Seeds try each plan that PostgreSQL can choose.

use std::collections::BTreeSet;

use crashpoint::run_sql;

const SETUP: &str = "CREATE TABLE jobs (id int PRIMARY KEY, taken bool DEFAULT false)
                     INSERT INTO jobs VALUES (1), (2), (3), (4)\n";
const NEXT_JOB: &str =
    "SELECT id FROM jobs WHERE NOT taken ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";

fn count_last_rows(script: &str, seed: Option<u64>) -> u64 {
    let steps = run_sql(&format!("{SETUP}{script}"), seed).unwrap().steps;
    assert!(steps.iter().all(|step| step.error.is_none()), "{steps:?}");
    steps.last().unwrap().count
}

fn collect_seeded_counts(script: &str) -> BTreeSet<u64> {
    (0..40).map(|seed| count_last_rows(script, Some(seed))).collect()
}

#[test]
fn a_joined_subquery_runs_once_or_for_each_outer_row() {
    for clause in [
        format!("WHERE id IN ({NEXT_JOB})"),
        format!("FROM ({NEXT_JOB}) q WHERE q.id = jobs.id"),
        format!("WHERE EXISTS (SELECT FROM ({NEXT_JOB}) q WHERE q.id = jobs.id)"),
        format!("WHERE id IN (SELECT id FROM ({NEXT_JOB}) q)"),
    ] {
        let claim = format!("UPDATE jobs SET taken = true {clause}");
        let counts = collect_seeded_counts(&claim);
        assert_eq!(count_last_rows(&claim, None), 1, "{claim}");
        assert!(
            counts.contains(&1) && counts.iter().any(|count| *count > 1),
            "{claim}: {counts:?}"
        );
    }
}

#[test]
fn a_subquery_that_is_not_joined_runs_once_under_every_seed() {
    for claim in [
        format!("UPDATE jobs SET taken = true WHERE id = ({NEXT_JOB})"),
        format!("UPDATE jobs SET taken = true WHERE id = ANY (ARRAY({NEXT_JOB}))"),
        format!("WITH q AS ({NEXT_JOB}) UPDATE jobs SET taken = true FROM q WHERE q.id = jobs.id"),
        format!(
            "WITH q AS ({NEXT_JOB}) UPDATE jobs SET taken = true WHERE id IN (SELECT id FROM q)"
        ),
    ] {
        assert_eq!(collect_seeded_counts(&claim), [1].into(), "{claim}");
    }
}

#[test]
fn the_plan_does_not_depend_on_time_or_transaction_ids() {
    let claim = format!("UPDATE jobs SET taken = true WHERE id IN ({NEXT_JOB})");
    let delayed = format!("SELECT pg_sleep(3), txid_current()\n{claim}");
    for seed in (0..20).map(Some) {
        assert_eq!(count_last_rows(&claim, seed), count_last_rows(&delayed, seed));
    }
}

#[test]
fn a_volatile_condition_runs_after_an_index_or_a_join_or_before_them() {
    for query in [
        "SELECT id FROM jobs WHERE pg_try_advisory_lock(id) ORDER BY id LIMIT 1",
        "SELECT id FROM jobs JOIN (VALUES (2)) v (n) ON n = id WHERE pg_try_advisory_lock(id)",
    ] {
        let script = format!(
            "{query} -- a\nSELECT FROM generate_series(1, 4) n WHERE pg_try_advisory_lock(n)"
        );
        assert_eq!(collect_seeded_counts(&script), [0, 3].into(), "{query}");
    }
}
