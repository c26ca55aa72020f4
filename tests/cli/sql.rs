use serde_json::json;

use crate::runner::CliRunner;

const RACE_SCRIPT: &str = "CREATE TABLE jobs (id int PRIMARY KEY, owner text);
INSERT INTO jobs VALUES (1, NULL), (2, '-- not a name')
-- Two workers claim the same job.

BEGIN -- a
UPDATE jobs SET owner = 'a' WHERE owner IS NULL RETURNING id -- a
UPDATE jobs SET owner = 'b' WHERE owner IS NULL RETURNING id -- b, which must wait
COMMIT; -- a
INSERT INTO jobs VALUES (1) -- b
SELECT * FROM jobs ORDER BY id
";

#[test]
fn steps_are_in_script_order_with_waits_and_errors() {
    let cli = CliRunner::new();
    cli.write_file("race.sql", RACE_SCRIPT);
    let (code, script) = cli.run_json("sql race.sql");
    let select_fields = |step: &serde_json::Value| {
        json!(["connection", "waited", "rows", "count", "error"].map(|field| step[field].clone()))
    };
    let steps: Vec<_> = script["steps"].as_array().unwrap().iter().map(select_fields).collect();
    assert_eq!(code, 0);
    assert_eq!(
        steps[3..],
        [
            json!(["a", false, [["1"]], 1, null]),
            json!(["b", true, [], 0, null]),
            json!(["a", false, [], 0, null]),
            json!(["b", false, [], 0, "23505"]),
            json!(["main", false, [["1", "a"], ["2", "-- not a name"]], 2, null]),
        ]
    );
}

#[test]
fn bom_crlf_and_whitespace_do_not_change_result() {
    let cli = CliRunner::new();
    cli.write_file("clean.sql", RACE_SCRIPT);
    cli.write_file(
        "saved.sql",
        format!("\u{feff}{}", RACE_SCRIPT.replace("; -- a", " ;\t--A ").replace('\n', "\r\n")),
    );
    assert_eq!(cli.run_json("sql saved.sql"), cli.run_json("sql clean.sql"));
}

#[test]
fn unsupported_or_invalid_sql_exits_2_with_line_number() {
    let cli = CliRunner::new();
    let table = "CREATE TABLE t (id int PRIMARY KEY)\n";
    for (script, expected) in [
        ("SELECT rank() OVER () FROM t".to_owned(), "line 2: the database model does not support window functions"),
        ("SELECT * FROM t TABLESAMPLE SYSTEM (5)".to_owned(), "TABLESAMPLE"),
        ("SELEC 1".to_owned(), "line 2: the SQL is wrong"),
        ("SELECT 'open".to_owned(), "line 2: the SQL cannot be read"),
        ("BEGIN -- a\nINSERT INTO t VALUES (1) -- a\nINSERT INTO t VALUES (1) -- b\nSELECT 1 -- b".to_owned(), "line 5: connection b is still waiting"),
        (format!("SELECT {}1{}", "(".repeat(10_000), ")".repeat(10_000)), "nested more than"),
        (format!("SELECT 1{}", " + 1".repeat(100_000)), "words and symbols"),
        ("SELECT generate_series(1, 10000000000)".to_owned(), "more than"),
    ] {
        cli.write_file("script.sql", table.to_owned() + &script);
        let error = cli.expect_error("sql script.sql");
        assert!(error.contains(expected), "{error}");
    }
}

/// Runs `script`, and returns `field` of each step.
fn collect_field(script: &str, field: &str) -> serde_json::Value {
    let cli = CliRunner::new();
    cli.write_file("script.sql", script);
    let (_, result) = cli.run_json("sql script.sql");
    result["steps"].as_array().unwrap().iter().map(|step| step[field].clone()).collect()
}

#[test]
fn statements_end_at_semicolons_or_at_complete_lines() {
    for (script, expected) in [
        ("SELECT 1,\n  2; SELECT 3;SELECT\n4", &["SELECT 1, 2", "SELECT 3", "SELECT 4"][..]),
        ("SELECT 1\nSELECT 2;\nSELECT 3", &["SELECT 1", "SELECT 2", "SELECT 3"]),
        ("SELECT 1\nUNION\nSELECT 2;", &["SELECT 1 UNION SELECT 2"]),
        ("SELECT\n(SELECT 1);", &["SELECT (SELECT 1)"]),
        ("BEGIN\nSELECT 1\nWHERE true;", &["BEGIN", "SELECT 1 WHERE true"]),
        ("SELECT 1\rSELECT 2 -- a\rSELECT 3", &["SELECT 1", "SELECT 2", "SELECT 3"]),
        ("/* a; /* b */\n*/ SELECT 1 -- one; two\n+ 2;", &["SELECT 1 + 2"]),
        (
            "SELECT $x$;\n$$ -- a$x$, E'\\';', 1 \";\";",
            &["SELECT $x$;\n$$ -- a$x$, E'\\';', 1 \";\""],
        ),
        (
            "CREATE FUNCTION f() RETURNS int\nSET search_path = ''\nAS 'SELECT 1';",
            &["CREATE FUNCTION f() RETURNS int SET search_path = '' AS 'SELECT 1'"],
        ),
        (
            "CREATE TABLE t (a int)\nSET lock_timeout = 1;\nCREATE RULE r AS ON DELETE TO t DO (SELECT 1; SELECT 2)",
            &[
                "CREATE TABLE t (a int)",
                "SET lock_timeout = 1",
                "CREATE RULE r AS ON DELETE TO t DO (SELECT 1; SELECT 2)",
            ],
        ),
        ("CREATE VIEW v AS\nSELECT 1;", &["CREATE VIEW v AS SELECT 1"]),
        (
            "CREATE TABLE t\n(a int);\nINSERT INTO t\nSELECT 1;\nUPDATE t\nSET a = 2;",
            &["CREATE TABLE t (a int)", "INSERT INTO t SELECT 1", "UPDATE t SET a = 2"],
        ),
        (
            "CREATE FUNCTION f() RETURNS int\nBEGIN ATOMIC\nSELECT CASE WHEN true THEN 1 END;\nEND;",
            &["CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; END"],
        ),
    ] {
        assert_eq!(collect_field(script, "sql"), json!(expected), "{script}");
    }
}

#[test]
fn pg_dump_output_runs() {
    let dump = "--\n-- Name: t; Type: TABLE\n--\n\\restrict 1a\n\nSET statement_timeout = 0;
        SELECT pg_catalog.set_config('search_path', '', false);
        CREATE TABLE public.t (\n    a integer\n);\nINSERT INTO public.t VALUES (7);
        \\unrestrict 1a\nSELECT a FROM public.t;";
    assert_eq!(collect_field(dump, "rows"), json!([[], [[""]], [], [], [["7"]]]));
}

#[test]
fn prose_comments_are_not_connection_names() {
    for comments in
        [["a new row", "undo it", "should be zero"], ["note: add one", "", "0"], ["", "", "zero"]]
    {
        let [insert, rollback, count] = comments;
        let script = format!(
            "CREATE TABLE t (a int);\nBEGIN;\nROLLBACK; -- {rollback}\nINSERT INTO t VALUES (1); -- {insert}
             BEGIN;\nDELETE FROM t;\nROLLBACK; -- {rollback}\nSELECT count(*) - 1 FROM t; -- {count}"
        );
        assert_eq!(collect_field(&script, "connection"), json!(["main"; 8].to_vec()), "{script}");
        assert_eq!(collect_field(&script, "rows")[7], json!([["0"]]), "{script}");
    }
}

#[test]
fn connection_names_are_recognized() {
    for (script, expected) in [
        ("SELECT 1 -- alice\nSELECT 2 -- worker-2", &["alice", "worker-2"][..]),
        ("BEGIN; -- alice\nSELECT 1; -- bob\nCOMMIT; -- alice", &["alice", "bob", "alice"]),
        ("BEGIN; SELECT 1; -- T1\nSELECT\n2; -- T2. Returns 2", &["T1", "T1", "T2"]),
        ("SELECT 1; -- @setup\nSELECT 2; -- Setup", &["setup", "setup"]),
    ] {
        assert_eq!(collect_field(script, "connection"), json!(expected), "{script}");
    }
}

#[test]
fn malformed_or_ambiguous_script_reports_line_and_fix() {
    let cli = CliRunner::new();
    for (script, expected) in [
        (
            "BEGIN;\nINSERT INTO t VALUES (1);\nROLLBACK; -- undo\nSELECT * FROM t;",
            ["line 4: the comment `-- undo` could be", "`-- @undo` for a connection"],
        ),
        (
            "BEGIN -- a\nINSERT INTO t VALUES (1) -- a new row\nSELECT * FROM t",
            ["line 3: the comment `-- a new row` could be", "`/* a new row */` for prose"],
        ),
        (
            "BEGIN; -- a\nSELECT * -- a\nFROM t;",
            ["line 3: the connection name `a` is inside", "Move it"],
        ),
        (
            "COPY t FROM stdin;\nit's\n\\.",
            ["line 2: the database model does not support COPY", "--inserts"],
        ),
        (
            "\\i other.sql",
            ["line 2: the database model does not support the psql command `\\i`", "Remove it"],
        ),
        (
            "SELECT 1;\nSELECT $a$ 1;\n\n",
            ["line 3: the SQL cannot be read", "$a$ on this line is never closed"],
        ),
        ("GRANT ALL ON t TO x\nSELEC 1", ["line 3: the SQL is wrong", "SELEC"]),
        ("SELECT a,\nb FROM t\nSELECT 1", ["line 2: the SQL is wrong", "end it with a semicolon"]),
        ("SELECT a,\nb FROM t\nSELECT 1;", ["Line: 4, Column: 1", "Lines 2 to 4 were read as one"]),
    ] {
        cli.write_file("script.sql", format!("CREATE TABLE t (a int);\n{script}"));
        let error = cli.expect_error("sql script.sql");
        assert!(expected.iter().all(|part| error.contains(part)), "{error}");
    }
}
