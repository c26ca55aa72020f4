//! HTTP/1.1: its messages, the model of an outside API, and the rows that requests produce.

pub mod message;
pub mod reader;
pub mod tls;
