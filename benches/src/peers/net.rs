//! The hosts, and the network interface that each simulator implements.

use std::time::Duration;

use super::stores::{Reply, Request};

pub const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Host {
    Shop,
    Kafka,
    Stats,
    Api,
    Relay,
    Reporting,
    Customer,
}

pub const HOSTS: [Host; 7] =
    [Host::Shop, Host::Kafka, Host::Stats, Host::Api, Host::Relay, Host::Reporting, Host::Customer];

impl Host {
    pub fn address(self) -> std::net::SocketAddr {
        ([192, 168, 0, self as u8 + 1], 1).into()
    }
}

/// The simulator interface that a host uses.
pub trait Net: Clone + Send + Sync + 'static {
    fn bind(host: Host) -> impl Future<Output = Self> + Send;

    /// Returns `None` on timeout.
    fn send(&self, to: Host, request: Request) -> impl Future<Output = Option<Reply>> + Send;

    fn serve<F>(&self, handle: impl Fn(Request) -> F + Send + 'static) -> impl Future + Send
    where
        F: Future<Output = Reply> + Send + 'static;

    fn sleep(duration: Duration) -> impl Future + Send;

    fn run_with_timeout(
        duration: Duration,
        future: impl Future<Output = ()> + Send,
    ) -> impl Future + Send;

    fn spawn(task: impl Future<Output = ()> + Send + 'static);
}
