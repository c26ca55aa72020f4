//! madsim's RPC, nodes and seed runner.

use std::sync::Mutex;
use std::time::Duration;

use madsim::net::{Endpoint, NetSim, rpc};
use madsim::runtime::{Builder, Handle};
use madsim::time::{Instant, sleep, timeout};

use super::nemesis::{Command, World};
use super::net::{HOSTS, Host, Net, TIMEOUT};
use super::protocol;
use super::stores::{Reply, Request};
use super::totals::Totals;
use crate::workload::{POLL_INTERVAL, Workload};

/// The seed runner takes a plain function, and returns only the last result.
static SHARED: Mutex<Option<(Workload, Totals)>> = Mutex::new(None);

impl rpc::Request for Request {
    type Response = Reply;
    const ID: u64 = 1;
}

impl Net for Endpoint {
    async fn bind(host: Host) -> Self {
        Endpoint::bind(host.address()).await.unwrap()
    }

    async fn send(&self, to: Host, request: Request) -> Option<Reply> {
        self.call_timeout(to.address(), request, TIMEOUT).await.ok()
    }

    fn serve<F>(&self, handle: impl Fn(Request) -> F + Send + 'static) -> impl Future + Send
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        self.add_rpc_handler(handle);
        std::future::pending::<()>()
    }

    fn sleep(duration: Duration) -> impl Future + Send {
        sleep(duration)
    }

    fn run_with_timeout(
        duration: Duration,
        future: impl Future<Output = ()> + Send,
    ) -> impl Future + Send {
        timeout(duration, future)
    }

    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        madsim::task::spawn(task);
    }
}

fn build_runner(seeds: u64) -> Builder {
    let mut config = madsim::Config::default();
    config.net.send_latency = Duration::from_micros(100)..Duration::from_millis(2);
    Builder { seed: 0, count: seeds, jobs: 1, config, ..Builder::from_env() }
}

pub fn run_seeds(workload: Workload, seeds: u64) -> Totals {
    *SHARED.lock().unwrap() = Some((workload, Totals::default()));
    build_runner(seeds).run(|| async {
        let (workload, before) = SHARED.lock().unwrap().unwrap();
        let totals = before + run(workload).await;
        *SHARED.lock().unwrap() = Some((workload, totals));
        totals
    })
}

async fn run(workload: Workload) -> Totals {
    let (handle, net) = (Handle::current(), NetSim::current());
    let world = World::new(workload, handle.seed());
    let nodes = HOSTS.map(|host| {
        let world = world.clone();
        let main = move || protocol::run::<Endpoint>(host, world.clone());
        handle.create_node().ip(host.address().ip()).init(main).build().id()
    });
    let id = |host| nodes[host as usize];
    loop {
        let start = Instant::now();
        _ = timeout(POLL_INTERVAL, world.command_added.notified()).await;
        for command in world.take_due(start.elapsed()) {
            match command {
                Command::Kill(host) => handle.kill(id(host)),
                Command::Restart(host) => handle.restart(id(host)),
                Command::Partition(from, to) => net.clog_link(id(from), id(to)),
                Command::Heal(from, to) => net.unclog_link(id(from), id(to)),
            }
        }
        if let Some(totals) = world.get_totals() {
            return totals;
        }
    }
}

/// Executes runs of [`EMPTY_CALLS`](crate::workload::EMPTY_CALLS) calls to a no-op handler.
pub fn run_empty_calls(seeds: u64) {
    build_runner(seeds).run(|| async {
        let node = |host: Host| Handle::current().create_node().ip(host.address().ip()).build();
        node(Host::Api).spawn(async {
            <Endpoint as Net>::bind(Host::Api).await.serve(|_| async { Reply::Done }).await;
        });
        let client = node(Host::Customer).spawn(async {
            let net = <Endpoint as Net>::bind(Host::Customer).await;
            sleep(POLL_INTERVAL).await;
            for _ in 0..crate::workload::EMPTY_CALLS {
                net.call(Host::Api.address(), Request::Begin).await.unwrap();
            }
        });
        client.await.unwrap();
    });
}
