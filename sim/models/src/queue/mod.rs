//! A message queue with the semantics of SQS.

mod messages;
mod service;
mod settings;

pub use messages::{Entry, NewMessage, Queue, ReceiptHandle, Rejection};
pub use service::{QueueService, Reply, Request};
pub use settings::{AttributeError, MAX_VISIBILITY_TIMEOUT, QueueSettings};
