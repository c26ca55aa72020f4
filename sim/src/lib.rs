//! Deterministic failure simulation for dual writes, outboxes and sagas.
//!
//! A [`Scenario`] declares a small cluster in ordinary async Rust with real SQL. crashpoint runs it
//! in one deterministic simulation, injects faults between any two of its calls, and checks
//! business invariants. It reports the smallest run that violates an invariant, or an exact
//! statement of what it covered.
//!
//! This scenario commits an order and then publishes it. One crash loses the order:
//!
//! ```
//! use crashpoint::{Budget, Scenario, Verdict, no_lost_intents};
//!
//! let scenario = Scenario::new("orders", |world| {
//!     let shop = world.database("shop", "CREATE TABLE orders (id bigint PRIMARY KEY)");
//!     let kafka = world.broker("kafka", &["orders"]);
//!     let api = world.server("api", async move |cx, id: i64| {
//!         cx.db(shop).execute("INSERT INTO orders VALUES ($1)", &[&id]).await?;
//!         cx.producer(kafka).publish("orders", id, &id).await
//!     });
//!     world.client("customer", async move |cx| cx.call(api, 1).await);
//!     world.require(no_lost_intents(shop.rows("SELECT id FROM orders"), kafka.keys("orders")));
//! })
//! .portable();
//!
//! let failure = scenario.check(&Budget::default())?.failure.unwrap();
//! assert_eq!(failure.faults, ["crash api after shop.insert:orders"]);
//!
//! let replay = scenario.replay(&failure.case.parse()?)?;
//! assert_eq!(replay.run.verdict, Verdict::Violated);
//! assert_eq!(replay.run.fingerprint, failure.fingerprint);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! In a test, end with [`Scenario::assert_holds`]. [`World`] declares services and nodes, [`Cx`]
//! is what a node can call, and [`Invariant`] lists what can be required.

mod api;
mod assertions;
mod backend;
mod error;
mod invariants;
mod run;
mod runtime;
mod scenario;
mod scenario_error;
mod world;

#[cfg(feature = "http")]
pub use api::{Api, HttpClient, HttpServer};
pub use api::{
    AutoCommit, Broker, Change, ChangeStream, Column, Commit, Connection, Consumer,
    ConsumerSettings, ControlPlane, Custom, Database, Db, Jobs, Leased, Notification, Offsets,
    Partitioner, Producer, ProducerSettings, Provider, ProviderClient, Queue, QueueClient,
    Rebalance, Record, Row, Server, Task, Transaction,
};
#[cfg(feature = "postgres")]
pub use api::{Pool, Pooled};
#[doc(inline)]
pub use crashpoint_core::Mistake;
#[doc(inline)]
pub use crashpoint_core::faults::{Fault, FaultKind};
#[doc(inline)]
pub use crashpoint_invariants::{
    Invariant, Rows, Step, acked_means_done, all_or_nothing, balanced_compensations, conserved,
    in_order, loss_allowed, makes_progress, no_duplicate_effects, no_ghost_events, no_lost_intents,
    no_stale_overwrite, reverse_compensation, sometimes_noted, stores_agree,
};
#[doc(inline)]
pub use crashpoint_models::{
    broker::{
        clients::{Reset, TopicPartition},
        cluster::Acks,
    },
    custom::{Service, Timers},
    jobs::{Job, JobSettings, JobStatus},
    provider::{Action, Decision, Effect, ProviderSettings},
};
pub use crashpoint_reports::{self as reports, Verdict};
#[doc(inline)]
pub use crashpoint_search::{Budget, merge};
#[doc(hidden)]
pub use crashpoint_sql::run_sql;
#[doc(inline)]
pub use crashpoint_sql::{FromSql, Json, ToSql, migrations};
pub use error::{Error, Result};
pub use invariants::{State, always, eventually, sometimes};
pub use run::Cx;
pub use scenario::{Scenario, matrix};
pub use world::{Announces, Node, World};

crashpoint_reports::register_sources!();
