//! The database's change stream.

use crate::database::{assert_run_holds, build_client_scenario, get_sqlstate};
use crate::*;

const SCHEMA: &str = "CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE other (id int)";

#[test]
fn change_stream_yields_whole_transactions_in_commit_order() {
    let scenario = build_client_scenario(
        SCHEMA,
        |world, db| world.change_stream(db, "slot", &["t"]),
        async |cx, db| {
            let slow_tx = cx.db(db).begin().await?;
            slow_tx.execute("INSERT INTO t VALUES (1, 'a')", &[]).await?;
            cx.db(db).execute("INSERT INTO other VALUES (1)", &[]).await?;
            cx.db(db).execute("INSERT INTO t VALUES (2, 'b')", &[]).await?;
            for sql in [
                "SAVEPOINT s",
                "INSERT INTO t VALUES (3, 'c')",
                "ROLLBACK TO s",
                "UPDATE t SET note = 'z' WHERE id = 1",
                "DELETE FROM t WHERE id = 2",
            ] {
                slow_tx.execute(sql, &[]).await?;
            }
            slow_tx.commit().await?;
            let mut stream = cx.db(db).changes("slot", 0);
            let (first, second) = (stream.next().await?, stream.next().await?);
            let formatted: Vec<_> = first
                .changes
                .iter()
                .chain(&second.changes)
                .map(|change| format!("{:?} {:?}", change.old, change.new))
                .collect();
            assert_eq!(
                formatted,
                [
                    "None Some({id: 2, note: 'b'})",
                    "None Some({id: 1, note: 'a'})",
                    "None Some({id: 1, note: 'z'})",
                    "Some({id: 2, note: NULL}) None"
                ]
            );
            assert!(
                first.position < second.position
                    && first.changes[0].position > second.changes[0].position
            );
            assert_eq!(get_sqlstate(cx.db(db).changes("slot", 0).next().await), "55006");
            Ok(())
        },
    );
    assert_run_holds(&scenario, &[]);
}

#[test]
fn stream_resumes_at_max_of_requested_and_confirmed_position_unless_server_crashed() {
    let scenario = build_client_scenario(
        SCHEMA,
        |world, db| world.change_stream(db, "slot", &["t"]),
        async |cx, db| {
            let mut positions = Vec::new();
            let mut stream = cx.db(db).changes("slot", 0);
            for id in 1..=3 {
                cx.db(db).execute("INSERT INTO t VALUES ($1)", &[&id]).await?;
                positions.push(stream.next().await?.position);
            }
            stream.confirm(positions[0]).await?;
            stream.confirm(0).await?;
            drop(stream);
            let crashed = cx.db(db).execute("SELECT 1", &[]).await.is_err();
            for (requested, next) in [(0, if crashed { 0 } else { 1 }), (positions[1], 2)] {
                cx.sleep(HOUR).await;
                assert_eq!(
                    cx.db(db).changes("slot", requested).next().await?.position,
                    positions[next]
                );
            }
            Ok(())
        },
    );
    assert_run_holds(&scenario, &[]);
    assert_run_holds(&scenario, &["crash db when client calls db.select"]);
}

#[test]
fn streamed_table_without_key_rejects_updates() {
    let scenario = build_client_scenario(
        SCHEMA,
        |world, db| world.change_stream(db, "slot", &["other"]),
        async |cx, db| {
            cx.db(db).execute("INSERT INTO other VALUES (1)", &[]).await?;
            assert_eq!(get_sqlstate(cx.db(db).execute("DELETE FROM other", &[]).await), "55000");
            Ok(())
        },
    );
    assert_run_holds(&scenario, &[]);
}
