//! Runs the same `tokio_postgres` session against the model and against a server.

use std::fmt::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use crashpoint::{Scenario, Verdict, no_duplicate_effects};
use tokio_postgres::types::{FromSql, Type};
use tokio_postgres::{Client, Error, IsolationLevel, SimpleQueryMessage};

const SCHEMA: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE TABLE t (id int PRIMARY KEY, name varchar(5), feels mood, cents bigint CHECK (cents >= 0));";

/// Each is read in binary and as text, and sent back as a parameter.
const VALUES: [&str; 37] = [
    "true",
    "-2::int2",
    "70000",
    "5000000000",
    "1.5::float8",
    "'NaN'::float8",
    "'é€'::text",
    "'a'::varchar(3)",
    "'a'::char(3)",
    "0::numeric",
    "0.00::numeric",
    "10000::numeric",
    "-12345.678::numeric",
    "0.00001200::numeric",
    "1e20::numeric",
    "'1999-12-31'::date",
    "'2024-02-29 01:02:03.456'::timestamp",
    "'1969-01-01 00:00:00+00'::timestamptz",
    "'infinity'::timestamptz",
    "'1 mon 2 days -3 seconds'::interval",
    "'-1 mon -2 days'::interval",
    "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid",
    r"'\x00ff'::bytea",
    r#"'{"b": 1,  "a": []}'::json"#,
    r#"'{"b": 1,  "a": []}'::jsonb"#,
    "'ok'::mood",
    "ARRAY['ok', 'sad']::mood[]",
    "ARRAY[1, NULL]",
    "'{}'::text[]",
    "ARRAY['a b', '']",
    "ARRAY[1.50]",
    "NULL::int",
    "'7'::xid8",
    "(SELECT sum(x) FROM unnest(ARRAY[1::int8, 2]) x)",
    "(SELECT count(*) FROM t)",
    "'x' || 1",
    "1 = 2",
];

/// A value of any type, in its wire encoding.
#[derive(Debug)]
struct RawValue(Option<Vec<u8>>);

type BoxedError = Box<dyn std::error::Error + Sync + Send>;

impl FromSql<'_> for RawValue {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, BoxedError> {
        Ok(Self(Some(raw.to_vec())))
    }

    fn from_sql_null(_: &Type) -> Result<Self, BoxedError> {
        Ok(Self(None))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl tokio_postgres::types::ToSql for RawValue {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut bytes::BytesMut,
    ) -> Result<tokio_postgres::types::IsNull, BoxedError> {
        use tokio_postgres::types::IsNull;
        Ok(self.0.as_ref().map_or(IsNull::Yes, |raw| {
            out.extend(raw);
            IsNull::No
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    tokio_postgres::types::to_sql_checked!();
}

fn format_result<T: std::fmt::Debug>(result: Result<T, Error>) -> String {
    match result.as_ref().map_err(Error::as_db_error) {
        Err(Some(error)) => format!("{} {:?}", error.code().code(), error.constraint()),
        _ => format!("{result:?}"),
    }
}

async fn run_simple_query(client: &Client, sql: &str) -> String {
    let message = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => {
            format!("{:?}", (0..row.len()).map(|i| row.get(i)).collect::<Vec<_>>())
        }
        SimpleQueryMessage::CommandComplete(count) => format!("done {count}"),
        _ => "columns".to_owned(),
    };
    format_result(
        client
            .simple_query(sql)
            .await
            .map(|all| all.iter().map(message).collect::<Vec<_>>().join(" ")),
    )
}

async fn run_session(mut client: Client) -> Result<String, Error> {
    let mut transcript = String::new();
    macro_rules! record {
        ($($arguments:tt)+) => { writeln!(transcript, $($arguments)+).unwrap() };
    }
    for value in VALUES {
        let row = client.query_one(&format!("SELECT {value}"), &[]).await?;
        let (ty, raw) = (row.columns()[0].type_().clone(), row.get::<_, RawValue>(0));
        let round_trip = client.query_typed("SELECT $1::text", &[(&raw, ty.clone())]).await?;
        let text = run_simple_query(&client, &format!("SELECT {value}")).await;
        // A binary array contains its element OID, which the server assigns for an enum.
        let hex_bytes = raw.0.as_ref().filter(|_| ty.name() != "_mood").map(hex::encode);
        record!(
            "{value}: {} {hex_bytes:?} {:?} {text}",
            ty.name(),
            round_trip[0].get::<_, Option<&str>>(0)
        );
    }
    let insert = client.prepare("INSERT INTO t VALUES ($1, $2, $3, $4) RETURNING feels").await?;
    record!("{:?}", insert.params().iter().map(|ty| (ty.name(), ty.kind())).collect::<Vec<_>>());
    let add = "INSERT INTO t (id, cents) VALUES ($1, $2)";
    for (id, cents) in [(1, 5i64), (2, 6), (1, 7), (3, -1)] {
        record!("{}", format_result(client.execute(add, &[&id, &cents]).await));
    }
    record!("{}", format_result(client.execute("UPDATE t SET name = $1", &[&"too long"]).await));
    record!(
        "{}",
        format_result(
            client.execute("UPDATE t SET name = $1 WHERE id = ANY($2)", &[&"x", &vec![1, 2]]).await
        )
    );
    record!("{}", format_result(client.execute("", &[]).await));
    record!("{}", format_result(client.execute("SELECT 'x'::int", &[]).await));
    let timestamp = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    record!(
        "{}",
        client.query_one("SELECT $1::timestamptz::text", &[&timestamp]).await?.get::<_, &str>(0)
    );

    for script in [
        "INSERT INTO t (id) VALUES (10); INSERT INTO t (id) VALUES (1)",
        "INSERT INTO t (id) VALUES (11); COMMIT; INSERT INTO t (id) VALUES (12); SELECT 1 / 0",
        "INSERT INTO t (id) VALUES (13); BEGIN; INSERT INTO t (id) VALUES (14)",
        "ROLLBACK; -- no; statement\n SELECT ';', 'é';;",
        "-- nothing",
        "BEGIN; SELECT 1 / 0",
        "SELECT 1",
        "COMMIT",
    ] {
        record!("{script:?}: {}", run_simple_query(&client, script).await);
    }

    let mut tx =
        client.build_transaction().isolation_level(IsolationLevel::Serializable).start().await?;
    let nested = tx.transaction().await?;
    record!("{}", format_result(nested.execute(add, &[&1, &0i64]).await));
    record!("{}", format_result(nested.execute(add, &[&20, &0i64]).await));
    drop(nested);
    tx.execute(add, &[&21, &0i64]).await?;
    let portal = tx.bind("SELECT id FROM t ORDER BY id", &[]).await?;
    for _ in 0..3 {
        record!(
            "{:?}",
            tx.query_portal(&portal, 3).await?.iter().map(|row| row.get(0)).collect::<Vec<i32>>()
        );
    }
    tx.commit().await?;
    client.transaction().await?.execute(add, &[&22, &0i64]).await?;
    let (first, second) =
        tokio::join!(client.execute(add, &[&1, &0i64]), client.execute(add, &[&23, &0i64]));
    record!("{} {}", format_result(first), format_result(second));
    record!("{}", run_simple_query(&client, "SELECT id, name FROM t ORDER BY id").await);
    Ok(transcript)
}

#[test]
fn model_matches_the_recorded_wire_session() {
    let transcript = Arc::new(Mutex::new(String::new()));
    let shared = Arc::clone(&transcript);
    let scenario = Scenario::new("wire", move |world| {
        let (db, transcript) = (world.database("db", SCHEMA), Arc::clone(&shared));
        world.client("client", async move |cx| {
            let output = run_session(cx.pool(db).connect().await?).await.unwrap();
            *transcript.lock().unwrap() = output;
            Ok(())
        });
        world.require(no_duplicate_effects(db.rows("SELECT id FROM t")));
    });
    let run = scenario.portable().run(&[]).unwrap();
    assert_eq!(run.verdict, Verdict::Holds, "{:?} {:?}", run.reason, run.violations);
    let transcript = transcript.lock().unwrap();
    let recorded = include_str!("scripts/wire.answers");
    transcript.lines().zip(recorded.lines()).for_each(|(model, server)| assert_eq!(model, server));
    assert_eq!(transcript.lines().count(), recorded.lines().count());
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn server_matches_the_recorded_wire_session() -> Result<(), Error> {
    let mut config = crate::live::config();
    crate::live::connect(&config).await.batch_execute("CREATE DATABASE wire").await?;
    let client = crate::live::connect(config.dbname("wire")).await;
    client.batch_execute(SCHEMA).await?;
    let (transcript, path) = (run_session(client).await?, "tests/postgres/scripts/wire.answers");
    if std::env::var_os("RECORD").is_some() {
        std::fs::write(path, &transcript).unwrap();
    }
    assert_eq!(transcript, std::fs::read_to_string(path).unwrap());
    Ok(())
}
