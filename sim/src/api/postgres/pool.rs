//! A node's pool of `tokio_postgres` clients.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::Context;

use crashpoint_core::Name;
use crashpoint_engine::TaskContext;
use crashpoint_engine::operations::connections;
use tokio::io::{AsyncRead, AsyncWrite, duplex};
use tokio::sync::oneshot;
use tokio_postgres::{Client, Config, NoTls};

use super::origin::{OriginWaker, StatementOrigin};
use super::session::serve_connection;
use crate::api::permit::Permit;
use crate::api::{Database, lock};
use crate::error::{Error, Result};
use crate::run::{Cx, Source};

const STREAM_BUFFER_BYTES: usize = 1 << 20;

/// A node's pool of `tokio_postgres` clients for one database. It is empty at the start of each
/// incarnation.
///
/// A client's statements are injection points with the same names as those of [`Db`](crate::Db). A
/// fault that breaks its connection closes the client, as a real failure would.
///
/// ```
/// # fn declare(world: &mut crashpoint::World, shop: crashpoint::Database) {
/// use tokio_postgres::{Client, Error};
///
/// async fn insert_order(client: &Client, id: i64) -> Result<u64, Error> {
///     client.execute("INSERT INTO orders VALUES ($1)", &[&id]).await
/// }
///
/// world.server("api", async move |cx, id| {
///     Ok(insert_order(&*cx.pool(shop).get().await?, id).await?)
/// });
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Pool {
    cx: Cx,
    database: Database,
}

/// A client that is returned to its [`Pool`] when it is dropped.
pub struct Pooled {
    pool: Pool,
    open_client: Option<OpenClient>,
    _permit: Permit,
}

struct OpenClient {
    client: Client,
    origin: Arc<Mutex<StatementOrigin>>,
}

/// The idle clients of one incarnation, each with its database.
#[derive(Default)]
struct IdleClients(Vec<(Name, OpenClient)>);

impl Cx {
    /// Returns this node's pool of real `tokio_postgres` clients for `database`.
    pub fn pool(self, database: Database) -> Pool {
        Pool { cx: self, database }
    }
}

impl Pool {
    /// Returns an idle client, or else a new one. The pool drops a client that has closed, and
    /// waits when [all of its connections](crate::World::pool_size) are in use.
    ///
    /// Reports attribute the client's statements to the line of this call. A round of
    /// [`every`](Cx::every) that gets its own client can be parked.
    #[track_caller]
    pub fn get(self) -> impl Future<Output = Result<Pooled>> + Send {
        let source = Location::caller();
        async move {
            let task_context = self.cx.enter(|run| run.engine.context).unwrap_or_default();
            let _permit = Permit::acquire(self.cx, self.database.0).await?;
            let take_idle_client = || {
                self.cx.enter(|run| {
                    let IdleClients(clients) = run.get_idle_clients(self.cx.incarnation);
                    let index = clients.iter().rposition(|entry| entry.0 == self.database.0)?;
                    Some(clients.remove(index).1)
                })?
            };
            let open_client = match std::iter::from_fn(take_idle_client)
                .find(|open_client| !open_client.client.is_closed())
            {
                Some(open_client) => open_client,
                None => self.open_client(source).await?,
            };
            *lock(&open_client.origin) = StatementOrigin { task_context, source };
            Ok(Pooled { pool: self, open_client: Some(open_client), _permit })
        }
    }

    /// Opens a dedicated client outside of the pool.
    #[track_caller]
    pub fn connect(self) -> impl Future<Output = Result<Client>> + Send {
        let open_client = self.open_client(Location::caller());
        async { Ok(open_client.await?.client) }
    }

    /// Opens a connection as a byte stream, for `tokio_postgres::Config::connect_raw`. The task
    /// that polls the resulting `Connection` receives the notifications of `LISTEN`.
    #[track_caller]
    pub fn stream(self) -> impl AsyncRead + AsyncWrite + Unpin + Send {
        let (client_stream, server_stream) = duplex(STREAM_BUFFER_BYTES);
        let origin = self.make_origin(Location::caller());
        self.cx.spawn(serve_connection(self.cx.db(self.database), server_stream, origin));
        client_stream
    }

    fn make_origin(self, source: Source) -> Arc<Mutex<StatementOrigin>> {
        let task = self.cx.enter(|run| run.engine.context.task).flatten();
        Arc::new(Mutex::new(StatementOrigin {
            task_context: TaskContext { task, polling_loop: None },
            source,
        }))
    }

    async fn open_client(self, source: Source) -> Result<OpenClient> {
        let Self { cx, database } = self;
        let connect_error = Error::NoAnswer(database.0.as_str());
        if let Some(Some(delay)) = cx.enter(|run| {
            connections::find_connect_failure(&mut run.engine, cx.incarnation, database.0)
        }) {
            cx.sleep_at(source, delay).await;
            return Err(connect_error);
        }
        let (origin, (client_sender, client)) = (self.make_origin(source), oneshot::channel());
        self.spawn_connection(Arc::clone(&origin), client_sender);
        Ok(OpenClient { client: client.await.map_err(|_| connect_error)?, origin })
    }

    /// Runs the client and server ends of a connection in one task of the node.
    fn spawn_connection(
        self,
        origin: Arc<Mutex<StatementOrigin>>,
        client_sender: oneshot::Sender<Client>,
    ) {
        let (cx, (client_stream, server_stream)) = (self.cx, duplex(STREAM_BUFFER_BYTES));
        let server = serve_connection(cx.db(self.database), server_stream, Arc::clone(&origin));
        cx.spawn(cx.race(server, async move {
            let mut config = Config::new();
            let Ok((client, connection)) =
                config.user("crashpoint").connect_raw(client_stream, NoTls).await
            else {
                return;
            };
            drop(client_sender.send(client));
            let connection_task = cx.enter(|run| run.engine.context.task).flatten();
            let inner = poll_fn(|context| context.waker().clone().into()).await;
            let (waker, mut connection) = (
                Arc::new(OriginWaker { cx, connection_task, inner, origin }).into(),
                pin!(connection),
            );
            drop(poll_fn(|_| connection.as_mut().poll(&mut Context::from_waker(&waker))).await);
        }));
    }
}

impl Deref for Pooled {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.open_client.as_ref().expect("the client is present until `drop`").client
    }
}

impl DerefMut for Pooled {
    fn deref_mut(&mut self) -> &mut Client {
        &mut self.open_client.as_mut().expect("the client is present until `drop`").client
    }
}

impl Drop for Pooled {
    fn drop(&mut self) {
        let Pool { cx, database } = self.pool;
        cx.enter(|run| {
            let IdleClients(clients) = run.get_idle_clients(cx.incarnation);
            clients.extend(self.open_client.take().map(|open_client| (database.0, open_client)));
        });
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), std::error::Error::source(&error)) {
            (Some(db_error), _) => Self::Sql {
                code: Name::new(db_error.code().code()).as_str(),
                message: db_error.message().to_owned(),
            },
            _ if error.is_closed() => Self::NoAnswer("the database"),
            (None, Some(cause)) => Self::other(format_args!("{error}: {cause}")),
            (None, None) => Self::other(error),
        }
    }
}
