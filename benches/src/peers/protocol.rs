//! What each host runs, on either simulator.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use super::nemesis::{Command, Fault, RESTART_DELAY, World};
use super::net::{Host, Net};
use super::stores::{Reply, Request, Table};
use crate::workload::{PAYMENT_INTERVAL, POLL_INTERVAL, Payment};

/// Kafka's `fetch.max.wait.ms`.
const LONG_POLL: Duration = Duration::from_millis(500);

#[derive(Clone)]
struct Node<N> {
    host: Host,
    net: N,
    world: Arc<World>,
}

pub async fn run<N: Net>(host: Host, world: Arc<World>) {
    let node = Node { host, net: N::bind(host).await, world };
    match host {
        Host::Customer => node.run_customer().await,
        Host::Relay | Host::Reporting => loop {
            if host == Host::Relay {
                node.run_relay().await
            } else {
                node.run_reporting().await
            };
            N::sleep(RESTART_DELAY).await;
        },
        _ => _ = node.net.clone().serve(move |request| node.clone().handle(request)).await,
    }
}

impl<N: Net> Node<N> {
    async fn run_customer(self) {
        for payment in (1..=self.world.workload.intents).map(Payment::from_id) {
            let node = self.clone();
            N::spawn(async move {
                node.call(Host::Api, Request::Pay(payment)).await;
                node.world.state().requests -= 1;
            });
            N::sleep(PAYMENT_INTERVAL).await;
        }
        pending().await
    }

    async fn handle(self, request: Request) -> Reply {
        if let Request::Pay(payment) = request {
            return self.handle_payment(payment).await.unwrap_or(Reply::Conflict);
        }
        if self.host == Host::Kafka && self.world.state().stores.is_idle(request) {
            N::run_with_timeout(LONG_POLL, self.world.published.notified()).await;
        }
        let reply = self.world.state().stores.apply(request);
        if let Request::Publish(_) = request {
            self.world.published.notify_waiters();
        }
        reply
    }

    async fn handle_payment(&self, payment: Payment) -> Option<Reply> {
        if self.world.workload.dual_write {
            self.write(Host::Shop, Table::Payments, None, payment).await?;
            return self.call(Host::Kafka, Request::Publish(payment)).await;
        }
        self.write(Host::Shop, Table::Payments, Some(Table::Outbox), payment).await
    }

    async fn run_relay(&self) -> Option<()> {
        loop {
            for (row, payment) in self.fetch_rows(Host::Shop, Request::Unsent).await? {
                self.call(Host::Kafka, Request::Publish(payment)).await?;
                self.call(Host::Shop, Request::MarkSent(row)).await?;
            }
            N::sleep(POLL_INTERVAL).await;
        }
    }

    async fn run_reporting(&self) -> Option<()> {
        let mut position = None;
        loop {
            for (offset, payment) in self.fetch_rows(Host::Kafka, Request::Poll(position)).await? {
                self.write(Host::Stats, Table::Inbox, Some(Table::Revenue), payment).await?;
                self.call(Host::Kafka, Request::CommitOffset(offset + 1)).await?;
                position = Some(offset + 1);
            }
        }
    }

    /// One transaction, which writes to `then` only if the row is new in `first`.
    async fn write(
        &self,
        to: Host,
        first: Table,
        then: Option<Table>,
        row: Payment,
    ) -> Option<Reply> {
        let Reply::Begun(tx) = self.call(to, Request::Begin).await? else { return None };
        if let (Reply::Done, Some(then)) =
            (self.call(to, Request::Insert(tx, first, row)).await?, then)
        {
            self.call(to, Request::Insert(tx, then, row)).await?;
        }
        self.call(to, Request::Commit(tx)).await
    }

    async fn fetch_rows(&self, to: Host, request: Request) -> Option<Vec<(usize, Payment)>> {
        if let Reply::Rows(rows) = self.call(to, request).await? { Some(rows) } else { None }
    }

    async fn call(&self, to: Host, request: Request) -> Option<Reply> {
        let (from, send) = (self.host, || self.net.send(to, request));
        let crash = |host| {
            self.world.schedule_fault(Command::Kill(host), RESTART_DELAY, Command::Restart(host))
        };
        match self.world.sample_fault(request) {
            None => {}
            Some(Fault::CrashBefore | Fault::CrashAfter) if from == Host::Customer => crash(to),
            Some(Fault::CrashCallee) => crash(to),
            Some(fault @ (Fault::CrashBefore | Fault::CrashAfter)) => {
                if let Fault::CrashAfter = fault {
                    send().await;
                }
                crash(from);
                return pending().await;
            }
            Some(Fault::LoseRequest) => return None,
            Some(Fault::LoseResponse) => return send().await.and(None),
            Some(Fault::Stall(duration)) => _ = N::sleep(duration).await,
            Some(Fault::Partition(duration)) => self.world.schedule_fault(
                Command::Partition(from, to),
                duration,
                Command::Heal(from, to),
            ),
            Some(Fault::Duplicate) => _ = send().await,
        }
        send().await
    }
}
