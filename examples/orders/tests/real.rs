//! The same service against a real PostgreSQL server, with an in-memory queue as the broker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::DerefMut;

use axum::http::{Request, StatusCode};
use orders::broker::{Publisher, Subscriber};
use orders::{Error, api, consumer, relay};
use tokio_postgres::{Client, Config, NoTls};
use tower_service::Service;

async fn connect(config: &Config) -> Client {
    let (client, connection) = config.connect(NoTls).await.expect("the server can be reached");
    tokio::spawn(connection);
    client
}

#[derive(Clone)]
struct Pool(Config);

impl api::Pool for Pool {
    async fn get(&self) -> Result<impl DerefMut<Target = Client> + Send, Error> {
        Ok(Box::new(connect(&self.0).await))
    }
}

/// An in-memory topic that delivers every event twice.
#[derive(Default)]
struct Topic(RefCell<VecDeque<String>>);

impl Publisher for Topic {
    async fn publish(&self, _: &str, payload: &str) -> Result<(), Error> {
        self.0.borrow_mut().extend([payload.to_owned(), payload.to_owned()]);
        Ok(())
    }
}

impl Subscriber for Topic {
    async fn next(&mut self) -> Result<Option<String>, Error> {
        Ok(self.0.get_mut().front().cloned())
    }

    async fn commit(&mut self) -> Result<(), Error> {
        Ok(self.0.get_mut().pop_front().map(drop).ok_or("nothing has been read")?)
    }
}

#[tokio::test]
#[ignore = "needs a PostgreSQL server"]
async fn every_order_is_sold_once() -> Result<(), Error> {
    let address = std::env::var("CRASHPOINT_POSTGRES").expect("run this under .ci/postgres");
    let mut config: Config = address.parse()?;
    connect(&config).await.batch_execute("CREATE DATABASE orders").await?;
    let mut client = connect(config.dbname("orders")).await;
    client.batch_execute(&crashpoint::migrations("migrations")?).await?;

    let (mut router, mut statuses) = (api::router(Pool(config)), Vec::new());
    for (id, cents) in [(1, 500), (1, 500), (2, 250), (3, -1)] {
        let request = Request::post("/orders").header("content-type", "application/json");
        let request = request.body(format!(r#"{{"id": {id}, "cents": {cents}}}"#))?;
        statuses.push(router.call(request).await?.status() == StatusCode::CREATED);
    }
    assert_eq!(statuses, [true, true, true, false]);

    let mut topic = Topic::default();
    relay::drain(&client, &topic).await?;
    consumer::run(&mut client, &mut topic).await?;
    let sales = client.query("SELECT order_id, cents FROM sales ORDER BY 1", &[]).await?;
    let sales: Vec<(i64, i64)> = sales.iter().map(|row| (row.get(0), row.get(1))).collect();
    assert_eq!(sales, [(1, 500), (2, 250)]);
    assert!(client.query("SELECT * FROM outbox", &[]).await?.is_empty());
    Ok(())
}
