//! One run, inside a worker.

mod amqp_session;
mod broker_setup;
mod brokers;
mod caller;
mod checkers;
mod databases;
mod driver;
mod environment;
mod error;
mod http_session;
mod kafka_session;
mod listeners;
mod machine;
mod network;
mod output;
mod output_notice;
mod postgres_server;
mod postgres_session;
mod postgres_setup;
mod process;
mod redis_server;
mod redis_session;
mod redis_setup;
mod replica;
mod requests;
mod server_process;
mod service;
mod session;
mod snapshots;
mod sqs_session;
mod tunnels;

pub use broker_setup::prepare_brokers;
pub use environment::Environment;
pub use error::Error;
pub use snapshots::RunExecutor;
