//! PostgreSQL's protocol through the proxy, and the observer.

use crate::project::{Project, SHOP, list_output};

const ALL_DONE: &str = r#"
[[require]]
invariant = "makes-progress"
begun = { in = "shop", sql = "SELECT id FROM orders" }
finished = { in = "shop", sql = "SELECT id FROM orders WHERE done" }
"#;

fn make_program(script: &str) -> String {
    format!("[programs.api]\nrun = '''{script}\nexec sleep inf'''\n")
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn copy_pipelines_listen_cancel_and_replication_pass_through() {
    let script = r#"pg_recvlogical -d shop -S changes --create-slot
pg_recvlogical -d shop -S changes --start -f changes.log &
seq 20000 | psql -c 'CREATE TEMP TABLE t (id int)' -c 'COPY t FROM STDIN' -c 'COPY t TO STDOUT' | tail -1
psql -qAt -c 'LISTEN orders' -c '\! sleep 2' -c '' | cut -d' ' -f1-3 &
sleep 1; psql -qc 'NOTIFY orders'; sleep 2
pgbench -n -t1 -M prepared -D id=7 -f pipeline.sql | grep 'actually processed'
timeout -s INT 5 psql -c 'SELECT pg_sleep(3600)' 2>&1 | grep ERROR
grep INSERT changes.log"#;
    let project = Project::new(&[SHOP, ALL_DONE, &make_program(script)]);
    project.write_file("pipeline.sql", "\\startpipeline\nINSERT INTO orders VALUES (:id);\nUPDATE orders SET done = true;\n\\endpipeline\n");
    let run = project.expect_json("run", 0);
    let expected = [
        "20000",
        "Asynchronous notification \"orders\"",
        "number of transactions actually processed: 1/1",
        "ERROR:  canceling statement due to user request",
        "table public.orders: INSERT: id[integer]:7 done[boolean]:false",
    ];
    assert_eq!(list_output(&run), expected);
    assert!(
        run["events"].to_string().contains("INSERT INTO orders VALUES ($1) ['7']"),
        "{}",
        run["events"]
    );
    assert_eq!(run["stores"][0]["edits"][0]["new"], serde_json::json!(["7", "t"]));
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn crashed_server_recovers_what_was_committed() {
    let script = "psql -qc 'INSERT INTO orders VALUES (1, true)' -c BEGIN -c 'INSERT INTO orders VALUES (2)' -c 'UPDATE orders SET done = true' -c COMMIT 2>/dev/null
sleep 30; psql -Atc 'SELECT count(*) FROM orders'";
    let project = Project::new(&[SHOP, ALL_DONE, &make_program(script)]);
    for (fault, expected) in [
        ("crash shop after api calls shop.update", "1"),
        ("crash shop after api calls shop.commit", "2"),
        ("reset api to shop when api calls shop.commit", "1"),
    ] {
        assert_eq!(
            list_output(&project.expect_json(&format!("run --fault '{fault}'"), 0)),
            [expected],
            "{fault}"
        );
    }
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn deleted_row_counts_and_a_table_lock_does_not_stop_the_run() {
    let script = "psql -qc BEGIN -c 'LOCK orders' -c 'SELECT pg_sleep(60)' -c COMMIT >/dev/null &
sleep 1; psql -qc 'CREATE TABLE other (id int)'; wait
psql -qc 'INSERT INTO orders VALUES (1)' -c 'DELETE FROM orders'";
    Project::new(&[SHOP, ALL_DONE, &make_program(script)]).expect(
        "run",
        1,
        &["makes-progress: row 1"],
    );
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn no_rows_has_a_deadline_and_waits_for_its_table() {
    let requirements = r#"
[[require]]
invariant = "no-rows"
name = "eventually-done"
rows = { in = "shop", sql = "SELECT id FROM jobs WHERE NOT done" }

[[require]]
invariant = "no-rows"
name = "done-in-time"
rows = { in = "shop", sql = "SELECT id FROM jobs WHERE NOT done" }
within = "1m"
"#;
    let script =
        "psql -qc 'CREATE TABLE jobs (id int, done bool)' -c 'INSERT INTO jobs VALUES (1, false)'
sleep 61; psql -qc 'UPDATE jobs SET done = true'";
    let run = Project::new(&[SHOP, requirements, &make_program(script)]).expect_json("run", 1);
    assert_eq!(run["violations"].as_array().unwrap().len(), 1);
    assert_eq!(run["violations"][0]["invariant"], "done-in-time");
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn invalid_query_is_inconclusive() {
    let requirement = ALL_DONE.replace("WHERE done", "WHERE dnoe");
    let program = make_program("psql -qc 'INSERT INTO orders VALUES (1)'");
    Project::new(&[SHOP, &requirement, &program]).expect(
        "check",
        3,
        &["column \"dnoe\" does not exist"],
    );
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn commit_is_observed_before_the_call_that_it_unblocks() {
    let requirement = "[[require]]\ninvariant = 'no-stale-overwrite'\nrows = { in = 'shop', sql = 'SELECT done, id FROM orders' }\n";
    let script = "psql -qc 'INSERT INTO orders VALUES (0)'
psql -qc BEGIN -c 'UPDATE orders SET id = 2' -c '\\! sleep 5' -c COMMIT &
sleep 1; psql -qc 'UPDATE orders SET id = 1'";
    Project::new(&[SHOP, requirement, &make_program(script)]).expect(
        "run",
        1,
        &["no-stale-overwrite"],
    );
}
