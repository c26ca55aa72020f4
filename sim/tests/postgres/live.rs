//! Runs a script on a real server one step at a time, and detects which steps block.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crashpoint::reports::SqlStep;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

/// The plan determines the row order and the extent of a serializable read, so these options force
/// sequential scans, as in the model without a seed. The short `deadlock_timeout` makes deadlock
/// detection run before the next step is sent.
const OPTIONS: &str = "-c enable_indexscan=off -c enable_bitmapscan=off -c enable_indexonlyscan=off \
                       -c deadlock_timeout=1ms -c timezone=UTC -c jit=off";
const POLL_INTERVAL: Duration = Duration::from_millis(2);

pub struct Server {
    runtime: Runtime,
    sessions: Sessions,
    /// Transaction ids are global to the server, so tests run one at a time.
    _lock: MutexGuard<'static, ()>,
}

struct Sessions {
    config: Config,
    monitor: Client,
    connections: BTreeMap<String, Connection>,
    steps: Vec<SqlStep>,
}

type QueryResult = Result<Vec<SimpleQueryMessage>, tokio_postgres::Error>;

struct Connection {
    client: Arc<Client>,
    pid: i32,
    running: Option<(usize, JoinHandle<QueryResult>)>,
}

pub fn config() -> Config {
    let address = std::env::var("CRASHPOINT_POSTGRES")
        .expect("run this under .ci/postgres, which starts a server");
    let mut config: Config = address.parse().unwrap();
    config.options(OPTIONS);
    config
}

pub async fn connect(config: &Config) -> Client {
    let (client, connection) = config.connect(NoTls).await.expect("the server can be reached");
    tokio::spawn(connection);
    client
}

impl Server {
    pub fn new() -> Self {
        static SERVER_LOCK: Mutex<()> = Mutex::new(());
        let lock = SERVER_LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let config = config();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let monitor = runtime.block_on(connect(&config));
        Self {
            runtime,
            sessions: Sessions { config, monitor, connections: BTreeMap::new(), steps: Vec::new() },
            _lock: lock,
        }
    }

    /// Runs `(line, connection, sql)` steps on an empty database. A step is skipped if its
    /// connection is still blocked after `timeout`.
    pub fn run(&mut self, script: &[(usize, &str, &str)], timeout: Duration) -> Vec<SqlStep> {
        self.runtime.block_on(async {
            self.sessions.reset().await;
            for (line, name, sql) in script {
                self.sessions.send(*line, name, sql, timeout).await;
            }
            self.sessions.steps.clone()
        })
    }
}

impl Sessions {
    async fn reset(&mut self) {
        for connection in self.connections.values_mut() {
            if let Some((_, running)) = connection.running.take() {
                self.monitor
                    .execute("SELECT pg_cancel_backend($1)", &[&connection.pid])
                    .await
                    .unwrap();
                drop(running.await);
            }
        }
        for connection in self.connections.values() {
            connection.client.batch_execute("ROLLBACK").await.unwrap();
            connection.client.batch_execute("DISCARD ALL").await.unwrap();
        }
        for row in self.monitor.query("SELECT gid FROM pg_prepared_xacts", &[]).await.unwrap() {
            self.monitor
                .batch_execute(&format!("ROLLBACK PREPARED '{}'", row.get::<_, &str>(0)))
                .await
                .unwrap();
        }
        self.monitor
            .batch_execute("DROP SCHEMA IF EXISTS public, billing CASCADE; CREATE SCHEMA public")
            .await
            .unwrap();
        self.steps.clear();
    }

    async fn send(&mut self, line: usize, name: &str, sql: &str, timeout: Duration) {
        if !self.connections.contains_key(name) {
            let client = Arc::new(connect(&self.config).await);
            let pid = client.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
            self.connections.insert(name.to_owned(), Connection { client, pid, running: None });
        }
        let start = Instant::now();
        while self.connections[name].running.is_some() {
            if start.elapsed() >= timeout {
                return;
            }
            self.wait_until_quiescent().await;
        }
        let connection = self.connections.get_mut(name).unwrap();
        let (client, text) = (Arc::clone(&connection.client), sql.to_owned());
        let running = tokio::spawn(async move {
            let result = client.simple_query(&text).await;
            // An error is sent before its transaction's locks are released.
            if result.is_err() {
                client.simple_query("").await.unwrap();
            }
            result
        });
        connection.running = Some((self.steps.len(), running));
        self.steps.push(SqlStep {
            line,
            connection: name.to_owned(),
            sql: sql.to_owned(),
            ..SqlStep::default()
        });
        self.wait_until_quiescent().await;
    }

    /// Waits until each step has finished, or has the same blockers in two consecutive polls.
    async fn wait_until_quiescent(&mut self) {
        let mut last = None;
        loop {
            let line = self.steps.last().map(|step| step.line);
            for connection in self.connections.values_mut() {
                let Some((step, running)) = &mut connection.running else { continue };
                if let Ok(result) = tokio::time::timeout(POLL_INTERVAL, running).await {
                    record_result(&mut self.steps[*step], line, result.unwrap());
                    (connection.running, last) = (None, None);
                }
            }
            let pids: Vec<_> =
                self.connections.values().filter(|c| c.running.is_some()).map(|c| c.pid).collect();
            if pids.is_empty() {
                return;
            }
            let rows = self
                .monitor
                .query("SELECT pid, pg_blocking_pids(pid) FROM unnest($1::int[]) pid", &[&pids])
                .await
                .unwrap();
            let blockers: BTreeMap<i32, Vec<i32>> =
                rows.iter().map(|row| (row.get(0), row.get(1))).collect();
            if blockers.values().all(|by| !by.is_empty())
                && !has_cycle(&blockers)
                && last.as_ref() == Some(&blockers)
            {
                self.connections
                    .values()
                    .filter_map(|c| c.running.as_ref())
                    .for_each(|(step, _)| self.steps[*step].waited = true);
                return;
            }
            last = Some(blockers);
        }
    }
}

/// Whether `blockers` contains a deadlock, which the server is about to resolve.
fn has_cycle(blockers: &BTreeMap<i32, Vec<i32>>) -> bool {
    let mut remaining = blockers.clone();
    for _ in 0..blockers.len() {
        let before = remaining.clone();
        remaining.retain(|_, by| by.iter().any(|pid| before.contains_key(pid)));
    }
    !remaining.is_empty()
}

fn record_result(step: &mut SqlStep, line: Option<usize>, result: QueryResult) {
    step.finished_at = line;
    step.error = result
        .as_ref()
        .err()
        .map(|error| error.code().expect("a server error has a SQLSTATE").code().to_owned());
    // A deadlock victim has waited, even if too briefly to be observed.
    step.waited |= step.error.as_deref() == Some("40P01");
    for message in result.unwrap_or_default() {
        match message {
            SimpleQueryMessage::Row(row) => step
                .rows
                .push((0..row.len()).map(|index| row.get(index).map(str::to_owned)).collect()),
            SimpleQueryMessage::CommandComplete(count) => step.count = count,
            _ => {}
        }
    }
}
