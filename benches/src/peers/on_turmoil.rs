//! turmoil's hosts, over UDP.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use turmoil::net::UdpSocket;

use super::nemesis::{Command, World};
use super::net::{HOSTS, Host, Net, TIMEOUT};
use super::protocol;
use super::stores::{Reply, Request};
use super::totals::Totals;
use crate::workload::Workload;

/// Ten times the default tick, which makes turmoil several times faster.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone)]
struct Udp(Arc<UdpSocket>);

impl Net for Udp {
    async fn bind(host: Host) -> Self {
        Self(Arc::new(UdpSocket::bind(("0.0.0.0", host.address().port())).await.unwrap()))
    }

    async fn send(&self, to: Host, request: Request) -> Option<Reply> {
        let (socket, mut bytes) = (UdpSocket::bind(("0.0.0.0", 0)).await.ok()?, [0; 512]);
        socket.send_to(&postcard::to_allocvec(&request).unwrap(), to.address()).await.ok()?;
        let (size, _) = timeout(TIMEOUT, socket.recv_from(&mut bytes)).await.ok()?.ok()?;
        Some(postcard::from_bytes(&bytes[..size]).unwrap())
    }

    fn serve<F>(&self, handle: impl Fn(Request) -> F + Send + 'static) -> impl Future + Send
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let (socket, mut bytes) = (self.0.clone(), [0; 64]);
        async move {
            while let Ok((size, from)) = socket.recv_from(&mut bytes).await {
                let (socket, reply) =
                    (socket.clone(), handle(postcard::from_bytes(&bytes[..size]).unwrap()));
                tokio::spawn(async move {
                    socket.send_to(&postcard::to_allocvec(&reply.await).unwrap(), from).await
                });
            }
        }
    }

    fn sleep(size: Duration) -> impl Future + Send {
        sleep(size)
    }

    fn run_with_timeout(
        duration: Duration,
        future: impl Future<Output = ()> + Send,
    ) -> impl Future + Send {
        timeout(duration, future)
    }

    fn spawn(task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(task);
    }
}

pub fn run_seeds(workload: Workload, seeds: u64) -> Totals {
    (0..seeds).map(|seed| run(workload, seed)).fold(Totals::default(), |sum, totals| sum + totals)
}

fn run(workload: Workload, seed: u64) -> Totals {
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .tick_duration(TICK)
        .max_message_latency(Duration::from_millis(2))
        .simulation_duration(Duration::from_secs(3_600))
        .build();
    let (world, ip) = (World::new(workload, seed), |host: Host| host.address().ip());
    for host in HOSTS {
        let world = world.clone();
        sim.host(ip(host), move || {
            let main = protocol::run::<Udp>(host, world.clone());
            async {
                main.await;
                Ok(())
            }
        });
    }
    loop {
        sim.step().unwrap();
        for command in world.take_due(TICK) {
            match command {
                Command::Kill(host) => sim.crash(ip(host)),
                Command::Restart(host) => sim.bounce(ip(host)),
                Command::Partition(from, to) => sim.partition(ip(from), ip(to)),
                Command::Heal(from, to) => sim.repair(ip(from), ip(to)),
            }
        }
        if let Some(totals) = world.get_totals() {
            return totals;
        }
    }
}
