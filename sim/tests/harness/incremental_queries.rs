//! An invariant's query gives the same rows whether it is maintained in parts or run again whole.

use crashpoint::{Verdict, stores_agree};

use crate::*;

const SCHEMA: &str = "
    CREATE TABLE a (id int PRIMARY KEY, k int, v int);
    CREATE TABLE b (id bigint PRIMARY KEY, k bigint, v int);
    CREATE TABLE c (id int PRIMARY KEY, k int, v int);
    CREATE INDEX ON b (k, id);
    INSERT INTO a VALUES (0, 0, 0), (1, NULL, 1);
    INSERT INTO b VALUES (0, 0, 1)";

const QUERIES: [&str; 25] = [
    "SELECT k, sum(v), count(*) FROM a GROUP BY k",
    "SELECT v, max(id) FROM a GROUP BY k, v HAVING count(*) > 1",
    "SELECT k + v, count(*) FROM a GROUP BY 1",
    "SELECT v, count(*) FROM b WHERE 6 / k > 0 AND k = 1 GROUP BY v",
    "SELECT count(*), sum(v) FROM a",
    "SELECT DISTINCT k FROM a",
    "SELECT DISTINCT ON (k) k, id FROM b ORDER BY k DESC, id DESC",
    "SELECT a.id, b.v FROM a JOIN b ON a.k = b.k",
    "SELECT x.id, y.id AS other FROM a x, a y WHERE x.k = y.v",
    "SELECT a.v, b.v AS other FROM a LEFT JOIN b ON a.k = b.k AND a.v = 1",
    "SELECT b.k, count(*) FROM a LEFT JOIN b ON a.k = b.k GROUP BY b.k",
    "SELECT a.id FROM a LEFT JOIN b ON a.v = b.v WHERE a.k = b.k",
    "SELECT a.id, c.v FROM a LEFT JOIN b ON a.v = b.v LEFT JOIN c ON a.k = b.k AND c.k = b.k",
    "SELECT a.id, c.id AS other FROM a LEFT JOIN (b JOIN c ON b.k = c.k) ON a.k = b.k",
    "SELECT a.id, b.id AS other FROM a FULL JOIN b ON a.k = b.k",
    "SELECT a.id, c.v FROM a JOIN b ON a.k = b.k JOIN c ON b.v = c.k",
    "SELECT a.id, b.v FROM a JOIN b ON a.k = b.k OR a.v = b.v",
    "SELECT id FROM a WHERE NOT EXISTS (SELECT FROM b WHERE b.k = a.k)",
    "SELECT id FROM a WHERE k NOT IN (SELECT k FROM b)",
    "SELECT id, (SELECT id FROM b WHERE b.k = a.k ORDER BY id DESC LIMIT 1) AS latest FROM a",
    "SELECT id FROM a WHERE (SELECT sum(v) FROM b WHERE b.k = a.k) BETWEEN 1 AND 3",
    "SELECT a.id, total FROM a JOIN (SELECT k, sum(v) AS total FROM b GROUP BY k) t ON t.k = a.k WHERE total > 0",
    "SELECT a.id FROM a JOIN (SELECT k FROM b ORDER BY id LIMIT 2) t ON t.k = a.k",
    "SELECT k, v FROM a EXCEPT SELECT k, v FROM c",
    "WITH t AS (SELECT k FROM b) SELECT k, count(*) FROM (SELECT k FROM a UNION ALL SELECT k FROM c) u WHERE k IN (SELECT k FROM t) GROUP BY k",
];

/// Returns a write that depends on the bits of `random`.
fn generate_write(random: u64) -> String {
    let choose = |index: u32, count: u64| (random >> (8 * index) & 255) % count;
    let (table, id, value) =
        (["a", "b", "a", "b", "c"][choose(0, 5) as usize], choose(1, 6), choose(2, 3));
    let key = ["0", "1", "2", "NULL"][choose(3, 4) as usize];
    match choose(4, 6) {
        0 => format!("DELETE FROM {table} WHERE id = {id}"),
        1 => format!("UPDATE {table} SET k = {key} WHERE v = {value}"),
        2 => format!("UPDATE {table} SET v = v"),
        _ => format!(
            "INSERT INTO {table} VALUES ({id}, {key}, {value}) ON CONFLICT (id) DO UPDATE SET v = {value}"
        ),
    }
}

#[test]
fn partitioned_result_equals_full_result_after_every_commit() {
    let scenario = Scenario::new("queries", |world| {
        let db = world.database("db", SCHEMA);
        world.client("writer", async move |cx| {
            for _ in 0..15 {
                let transaction = cx.db(db).begin().await?;
                for _ in 0..=cx.random() % 3 {
                    transaction.execute(&generate_write(cx.random()), &[]).await?;
                }
                transaction.commit().await?;
                cx.sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        });
        for query in QUERIES {
            // A query with a limit has no key.
            let whole = db.rows(&format!("SELECT * FROM ({query}) q LIMIT 1000000"));
            world.require(stores_agree(db.rows(query), whole).within(Duration::from_micros(1)));
        }
    });
    let check = scenario.portable().check(&Budget::default().only([]).seeds(100)).unwrap();
    assert_eq!(
        (check.verdict, &check.reason),
        (Verdict::Holds, &None),
        "{:?}",
        check.failure.map(|run| run.violations)
    );
}
