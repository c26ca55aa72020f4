//! Migration directories, and schemas that come from files.

use std::sync::{Arc, OnceLock};

use crashpoint::{Mistake, Scenario, always, migrations};

use crate::{assert_inconclusive, check_base_run};

fn load_files(files: &[(&str, &str)]) -> Result<String, Mistake> {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    migrations(directory.path())
}

/// Creates the space-separated files `names`, each with `header`, and lists those that are loaded.
fn list_loaded(names: &str, header: &str) -> Result<String, Mistake> {
    let texts: Vec<_> = names.split(' ').map(|name| format!("{header}\nLOADED {name}")).collect();
    let files: Vec<_> = names.split(' ').zip(texts.iter().map(String::as_str)).collect();
    let script = load_files(&files)?;
    Ok(script.lines().filter_map(|line| line.strip_prefix("LOADED ")).collect::<Vec<_>>().join(" "))
}

/// Asserts that `query` returns the row `expected` in a database with `schema`.
fn assert_row(schema: String, query: &'static str, expected: &str) {
    let row = Arc::new(OnceLock::new());
    let shared = Arc::clone(&row);
    let scenario = Scenario::new("test", move |world| {
        let (db, row) = (world.database("db", &schema), Arc::clone(&shared));
        world.client("client", async move |cx| {
            let result = cx.db(db).query_one(query, &[]).await?;
            row.get_or_init(|| format!("{result:?}"));
            Ok(())
        });
        world.require(always("anything", |_| Ok(())));
    });
    let run = scenario.portable().run(&[]).unwrap();
    assert_eq!(row.get().map(String::as_str), Some(expected), "{:?}", run.reason);
}

#[test]
fn each_layout_is_selected_and_ordered_like_its_tool() {
    for (names, expected) in [
        // sqlx, goose and golang-migrate
        (
            "10_c.sql 2_b.up.sql 2_b.down.sql 1_a.sql old/3_x.sql old/V1__x.sql seed.sql mod.rs .4_x.sql",
            "1_a.sql 2_b.up.sql 10_c.sql",
        ),
        // refinery
        ("V10__c.sql U2__b.sql sub/V1__a.sql mod.rs", "sub/V1__a.sql U2__b.sql V10__c.sql"),
        ("U1__a.sql", "U1__a.sql"),
        // Flyway
        (
            "V2.1__c.sql V2__b.sql U2__b.sql V10__d.sql R__a.sql afterMigrate.sql beforeMigrate.sql notes.sql",
            "beforeMigrate.sql V2__b.sql V2.1__c.sql V10__d.sql R__a.sql afterMigrate.sql",
        ),
        ("V1__a.sql V2__b.sql B2__all.sql V3__c.sql", "B2__all.sql V3__c.sql"),
        // diesel
        (
            "2017-08-31-230457_b/up.sql 20140924113530_a/up.sql 20140924113530_a/down.sql seed.sql",
            "20140924113530_a/up.sql 2017-08-31-230457_b/up.sql",
        ),
        ("2_a/up.sql 10_b/up.sql 2_a/extra.sql", "10_b/up.sql 2_a/up.sql"),
        // Prisma
        (
            "20240101_b/migration.sql 0_init/migration.sql 0_init/down.sql migration_lock.toml",
            "0_init/migration.sql 20240101_b/migration.sql",
        ),
        // No tool
        ("seed.sql tables/10_b.sql tables/2_a.sql", "tables/2_a.sql tables/10_b.sql seed.sql"),
    ] {
        assert_eq!(list_loaded(names, "").unwrap(), expected);
    }
    assert_eq!(list_loaded("2_a.sql 10_b.sql", "-- migrate:up").unwrap(), "10_b.sql 2_a.sql");
}

#[test]
fn unsupported_directory_is_rejected() {
    for (names, expected) in [
        ("V1__a.sql V2__b.rs", "V2__b.rs is a migration written in code"),
        ("U1__a.rs", "U1__a.rs is a migration written in code"),
        ("1_a.sql 2_b.go", "2_b.go is a migration written in code"),
        ("1_a.sql 2_b/up.sql", "1_a.sql and 2_b/up.sql follow the layouts of different"),
        ("1_a.sql V2__b.sql", "1_a.sql and V2__b.sql follow the layouts of different"),
        ("01_a.sql 1_b.sql", "01_a.sql and 1_b.sql have the same version"),
        ("V1__a.sql V1.0__b.sql", "have the same version"),
        ("V1__a.sql U1__a.sql U2__b.sql", "U2__b.sql has no V migration of its version"),
        ("V1__a.sql V2_b.sql", "V2_b.sql resembles a migration"),
        ("V1__a.sql afterEachMigrate.sql", "afterEachMigrate.sql is a Flyway callback"),
        ("README.md", "has no .sql migrations"),
    ] {
        let error = list_loaded(names, "").unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(migrations("missing").unwrap_err().to_string().contains("cannot read missing"));
}

#[test]
fn up_sections_run_and_down_sections_do_not() {
    let schema = load_files(&[
        ("1_a.sql", "\u{feff}CREATE TABLE t (a int) -- no semicolon\r\n"),
        ("2_b.sql", "-- +goose Up\nALTER TABLE t ADD b int;\n-- +goose Down\nDROP TABLE t;"),
        (
            "3_c.sql",
            "-- migrate:up\nALTER TABLE t ADD c int\n--migrate:down transaction:false\nDROP TABLE t;
             \n-- migrate:up\nINSERT INTO t VALUES (1, 2, 3)\n-- migrate:down\nDROP TABLE t;",
        ),
    ]);
    assert_row(schema.unwrap(), "SELECT * FROM t", "{a: 1, b: 2, c: 3}");
}

#[test]
fn dump_session_state_does_not_leak_to_next_file_or_run() {
    let dump = "\\restrict key\nSELECT pg_catalog.set_config('search_path', '', false);
                CREATE TABLE public.t (a int);\nSELECT pg_advisory_lock(1);
                SET default_transaction_read_only = on;\n\\unrestrict key\n";
    let query = "SELECT count(*), pg_try_advisory_xact_lock(1) AS free FROM t";
    assert_row(dump.to_owned(), query, "{count: 0, free: true}");
    let schema = load_files(&[("1_dump.sql", dump), ("2_row.sql", "INSERT INTO t VALUES (1)")]);
    assert_row(schema.unwrap(), query, "{count: 1, free: true}");
}

#[test]
fn schema_error_names_file_and_line() {
    for (text, expected) in [
        ("-- A comment.\n\nALTER TABLE t ADD a int", "at 2_b.sql:3, column \"a\""),
        ("SELECT 1;\nSELECT\n'open;\n", "at 2_b.sql:3, the SQL cannot be read"),
        ("SELECT 1;\n/* open\n\n", "at 2_b.sql:2, the SQL cannot be read"),
        ("SELECT 1; SELECT\n  U&'\\00';", "Line: 2, Column"),
        ("SELECT 1;\nCREATE TABLE u (\n  a int,,\n);", "Line: 3, Column: 9"),
        ("SELECT 1;\nCREATE TABLE u (a int", "at 2_b.sql:2, the SQL is wrong"),
        (
            "-- migrate:up\n-- migrate:down\nit's\n-- migrate:up\nDROP TABLE u",
            "at 2_b.sql:5, relation",
        ),
        ("\nCOPY t FROM stdin;\n1\n\\.", "at 2_b.sql:2, the database model does not support COPY"),
        ("\nBEGIN;", "a transaction, which begins at 2_b.sql:2"),
    ] {
        let files = [
            ("1_a.sql", "\n\nCREATE TABLE t (a int);"),
            ("2_b.sql", text),
            ("3_c.sql", "SELECT 'c'"),
        ];
        let schema = load_files(&files).unwrap();
        let scenario = Scenario::new("test", move |world| {
            world.database("db", &schema);
            world.require(always("anything", |_| Ok(())));
        });
        assert_inconclusive(&check_base_run(&scenario.portable()), expected);
    }
}
