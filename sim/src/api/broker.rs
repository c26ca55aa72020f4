//! The connection through which producers and consumers call a broker.

use crashpoint_core::faults::Point;
use crashpoint_core::{ConnectionId, IncarnationId, Mistake, Name, name};
use crashpoint_engine::operations::{calls, connections};
use crashpoint_engine::{CallSpec, WaitId, WaitOutput};
use crashpoint_models::broker::clients::{self, Reply, Request};
use crashpoint_models::broker::cluster::Topic;

use super::waiting::make_call_spec;
use crate::error::{Error, Result};
use crate::run::{Cx, RunState, Source};
use crate::scenario_error::InvalidCall;

/// A declared broker. A node calls it through [`Cx::producer`] and [`Cx::consumer`].
#[derive(Clone, Copy, Debug)]
pub struct Broker(pub(crate) Name);

/// A client's connection to a broker.
#[derive(Clone, Copy)]
pub(super) struct BrokerConnection {
    pub cx: Cx,
    pub broker: Name,
    pub id: Option<ConnectionId>,
}

impl BrokerConnection {
    pub fn open(cx: Cx, broker: Broker) -> Self {
        Self {
            cx,
            broker: broker.0,
            id: cx
                .enter(|run| connections::connect(&mut run.engine, cx.incarnation, broker.0, false))
                .flatten(),
        }
    }

    pub fn send_request(
        self,
        source: Source,
        request: Request,
    ) -> impl Future<Output = Result<WaitOutput>> + Send {
        self.cx.wait(move |run, incarnation| self.start_call(run, incarnation, source, request))
    }

    /// Calls `read` with the broker's model. Returns `None` if there is no such broker.
    pub fn read_model<T>(self, read: impl FnOnce(&clients::Broker) -> Option<T>) -> Option<T> {
        self.cx.enter(|run| read(run.engine.state().get_model(self.broker).ok()?)).flatten()
    }

    /// Returns the number of partitions of `topic`. An unknown topic has none, and the first call that
    /// names it reports that.
    pub fn count_partitions(self, topic: Name) -> usize {
        let count = self.read_model(|broker| {
            broker
                .cluster
                .get_topics()
                .iter()
                .find(|known| known.name == topic)
                .map(Topic::get_partition_count)
        });
        count.unwrap_or(0)
    }

    /// Sends `request` without waiting for the response.
    pub fn send_one_way(self, source: Source, request: Request) {
        self.cx.enter(|run| {
            self.start_call(run, self.cx.incarnation, source, request)
                .map(|wait| run.cancel_wait(wait))
        });
    }

    pub fn start_call(
        self,
        run: &mut RunState,
        incarnation: IncarnationId,
        source: Source,
        request: Request,
    ) -> Option<WaitId> {
        let (operation, topic, subscription) = match &request {
            Request::Publish { topic, .. } => (name!("publish"), Some(*topic), None),
            Request::Poll(poll) => (name!("poll"), None, Some(&poll.subscription)),
            Request::Commit(commit) => (name!("commit"), None, Some(&commit.subscription)),
            Request::InitProducerId(_) => (name!("init-transactions"), None, None),
            Request::SendOffsets(..) => (name!("send-offsets"), None, None),
            Request::EndTransaction { commit: true, .. } => {
                (name!("commit-transaction"), None, None)
            }
            Request::EndTransaction { commit: false, .. } => {
                (name!("abort-transaction"), None, None)
            }
        };
        let subscribed = subscription.into_iter().flat_map(|subscription| &subscription.topics);
        let used_topics = topic.into_iter().chain(subscribed.map(|topic| topic.0));
        let count_topics = || {
            let topics =
                run.engine.state().get_model::<clients::Broker>(self.broker)?.cluster.get_topics();
            let names = topics.iter().map(|topic| topic.name);
            match used_topics.clone().find(|topic| names.clone().all(|name| name != *topic)) {
                None => Ok(names.len()),
                Some(topic) => {
                    Err(InvalidCall::from(Mistake::unknown("topic", topic.as_str(), names)))
                }
            }
        };
        let names_object = run.validate(source, count_topics())? > 1;
        let object = used_topics.clone().next().filter(|_| used_topics.count() == 1);
        let point = Point { callee: self.broker, operation, object };
        Some(calls::start_call(
            &mut run.engine,
            incarnation,
            CallSpec { names_object, connection: self.id, ..make_call_spec(point, source) },
            Box::new(request),
        ))
    }
}

/// Converts a `reply` that rejects its request to an error.
pub(super) fn check_reply(reply: Reply) -> Result {
    match reply {
        Reply::Fenced => Err(Error::Fenced),
        Reply::IllegalGeneration => Err(Error::Rebalanced),
        Reply::InconsistentProtocol => {
            Err(Error::other("the group has both eager and cooperative members"))
        }
        _ => Ok(()),
    }
}
