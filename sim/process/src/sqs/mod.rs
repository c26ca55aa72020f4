//! The JSON protocol of SQS, in front of the model of a queue.

mod encoding;
mod management;
pub mod protocol;
pub mod rows;
pub mod service;
#[cfg(test)]
mod tests;
