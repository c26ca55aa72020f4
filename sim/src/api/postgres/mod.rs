//! Real `tokio_postgres` clients, connected over an in-memory stream to the database model.

mod catalogs;
mod origin;
mod pool;
mod session;

pub use pool::{Pool, Pooled};
