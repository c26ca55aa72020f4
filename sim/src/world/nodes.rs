//! Declares servers, workers and clients.

use std::rc::Rc;
use std::time::Duration;

use crashpoint_core::Name;
use crashpoint_engine::NodeSpec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::declaration::World;
use crate::api::{Server, encode};
use crate::error::Result;
use crate::run::{Cx, Handler, NodeCode};
use crate::scenario_error::ScenarioError;

const MAX_REPLICAS: usize = 100;

/// A declared node, for [`World::replicas`] and similar settings. A [`Server`] converts into one.
#[derive(Clone, Copy, Debug)]
pub struct Node(pub(crate) Name);

impl<Request, Response> From<Server<Request, Response>> for Node {
    fn from(server: Server<Request, Response>) -> Self {
        Self(server.node)
    }
}

impl World {
    /// Declares a node that handles each request in its own task. An error from `handler` is
    /// returned to the caller, and the node keeps running.
    ///
    /// `"stock.reserve"` declares the route `reserve` of the node `stock`, which may have others.
    /// A name with no dot declares the route `call`.
    pub fn server<Request, Response>(
        &mut self,
        name: &str,
        handler: impl AsyncFn(Cx, Request) -> Result<Response> + 'static,
    ) -> Server<Request, Response>
    where
        Request: Serialize + DeserializeOwned,
        Response: Serialize + DeserializeOwned,
    {
        let server = Server::named(name);
        let handler = Rc::new(handler);
        let handler: Handler = Box::new(move |cx, request| {
            let handler = Rc::clone(&handler);
            Box::pin(async move { encode(&handler(cx, serde_json::from_str(&request)?).await?) })
        });
        self.validate_name(server.route.as_str(), ":#");
        let can_take_route = |(spec, code): &&mut (NodeSpec, NodeCode)| {
            spec.name == server.node
                && !code.routes.is_empty()
                && code.routes.iter().all(|route| route.0 != server.route)
        };
        let (_, code) = match self.nodes.iter_mut().find(can_take_route) {
            Some(node) => node,
            None => self.add_node(server.node.as_str(), false),
        };
        code.routes.push((server.route, handler));
        server
    }

    /// Declares a node that runs `main`, usually a loop. It is restarted after a crash, a panic or
    /// a returned error.
    pub fn worker(&mut self, name: &str, main: impl AsyncFnOnce(Cx) -> Result + 'static) -> Node {
        let node = Node(self.add_node(name, false).0.name);
        self.background(node, main);
        node
    }

    /// Adds the background task `main` to a server or a worker. It starts with each incarnation.
    pub fn background(
        &mut self,
        node: impl Into<Node>,
        main: impl AsyncFnOnce(Cx) -> Result + 'static,
    ) {
        self.configure_node(node.into(), |_, code| {
            code.main_tasks.push(Box::new(|cx| Box::pin(async move { main(cx).await })));
        });
    }

    /// Declares an external client. It runs once, is never crashed or paused, and retries only if
    /// its code does.
    pub fn client<T>(&mut self, name: &str, main: impl AsyncFnOnce(Cx) -> Result<T> + 'static) {
        let node = Node(self.add_node(name, true).0.name);
        self.background(node, async move |cx| main(cx).await.map(drop));
    }

    /// Runs `count` replicas of `node`, named `relay-1`, `relay-2` and so on. Requests to a server
    /// are distributed round-robin over its live replicas.
    pub fn replicas(&mut self, node: impl Into<Node>, count: usize) {
        let node = node.into();
        if !(1..=MAX_REPLICAS).contains(&count) {
            return self.record_error(ScenarioError::CountOutOfRange {
                name: node.0,
                max: MAX_REPLICAS,
                items: "replicas",
            });
        }
        self.configure_node(node, |spec, _| spec.replica_count = count);
    }

    /// Disables restarts of `node`.
    pub fn never_restart(&mut self, node: impl Into<Node>) {
        self.configure_node(node.into(), |spec, _| spec.restarts = false);
    }

    /// Sets how long a node may run after the [termination signal](Cx::wait_for_termination) before
    /// it is killed. The default is 30 seconds.
    pub fn grace_period(&mut self, node: impl Into<Node>, duration: Duration) {
        self.configure_node(node.into(), |spec, _| spec.grace_period = duration);
    }

    pub(super) fn add_node(&mut self, name: &str, is_client: bool) -> &mut (NodeSpec, NodeCode) {
        let name = self.register_name(name);
        self.nodes.push((NodeSpec::new(name, is_client), NodeCode::default()));
        self.nodes.last_mut().expect("just pushed")
    }

    fn configure_node(&mut self, node: Node, configure: impl FnOnce(&mut NodeSpec, &mut NodeCode)) {
        match self.nodes.iter_mut().find(|(spec, _)| spec.name == node.0) {
            Some((spec, code)) => configure(spec, code),
            None => self.record_error(ScenarioError::UndeclaredNode(node.0)),
        }
    }
}
