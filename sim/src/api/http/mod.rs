//! HTTP between nodes, with a user's `tower::Service` as the server.

mod api;
mod client;
mod provider;
mod server;
pub(crate) mod text;

pub use api::Api;
pub use client::HttpClient;
pub use server::HttpServer;
