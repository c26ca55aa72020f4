//! A model of RabbitMQ, behind AMQP 0-9-1.

mod arguments;
pub mod broker;
mod connection;
mod dead_letter;
mod declarations;
mod exception;
mod host;
mod messaging;
pub mod protocol;
mod queue;
mod routing;
pub mod rows;
#[cfg(test)]
mod tests;
