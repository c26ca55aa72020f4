//! The clients and operations that a node's code can call.

mod broker;
mod changes;
mod consumer;
mod custom;
mod cx;
mod database;
mod every;
#[cfg(feature = "http")]
mod http;
mod jobs;
mod librdkafka;
mod permit;
#[cfg(feature = "postgres")]
mod postgres;
mod producer;
mod provider;
mod queue;
mod row;
mod server;
mod shared;
mod task;
mod waiting;

pub use broker::Broker;
pub use changes::{Change, ChangeStream, Commit};
pub use consumer::{AutoCommit, Consumer, ConsumerSettings, Offsets, Rebalance, Record};
pub use custom::Custom;
pub use database::{Connection, Database, Db, Notification, Transaction};
pub use jobs::{ControlPlane, Jobs};
#[cfg(feature = "postgres")]
pub use postgres::{Pool, Pooled};
pub use producer::{Partitioner, Producer, ProducerSettings};
pub use provider::{Provider, ProviderClient};
pub use queue::{Leased, Queue, QueueClient};
pub use row::{Column, Row};
pub use server::Server;
pub(crate) use shared::encode;
use shared::lock;
pub use task::Task;

#[cfg(feature = "http")]
pub(crate) use self::http::text as http_text;
#[cfg(feature = "http")]
pub use self::http::{Api, HttpClient, HttpServer};
