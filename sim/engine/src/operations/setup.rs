//! Populates an engine. Add the services first, then the nodes, and the checkers last.

use std::time::Duration;

use crashpoint_core::checker::InvariantChecker;
use crashpoint_core::model::ServiceEvent;
use crashpoint_core::{Digest, Name};

use super::checking::observe_change;
use super::faults::step_service;
use super::invalidation::invalidate_all;
use super::recording::record_row_edits;
use crate::components::cluster::NodeSpec;
use crate::components::services::ServiceSpec;
use crate::engine::Engine;
use crate::error::RunError;
use crate::event::Event;
use crate::ids::ReplicaId;

/// With a jitter seed, a node that serves no requests starts about this much later than the others.
const START_DELAY: Duration = Duration::from_micros(500);

/// Adds a service.
pub fn add_service(engine: &mut Engine, spec: ServiceSpec) {
    let (name, index) = (spec.name, engine.services.add(spec));
    if engine.trace.is_some() {
        engine.services.call_model(index, engine.now, |model, step| {
            model.notify(step, ServiceEvent::TraceStarted)
        });
        record_row_edits(engine, name, true);
    }
}

/// Adds the replicas of `node`, and schedules their start. Their ids count up from zero.
pub fn add_node(engine: &mut Engine, node: &NodeSpec) {
    for index in 1..=node.replica_count {
        let name = if node.replica_count == 1 {
            node.name
        } else {
            Name::new(&format!("{}-{index}", node.name))
        };
        if engine.cluster.replicas.iter().any(|replica| replica.name == name)
            || engine.services.find(name).is_some()
        {
            engine.stop(RunError::DuplicateName { name, node: node.name });
        }
        // Servers are up before the first request can reach them.
        let is_delayed = engine.jitter_seed.is_some() && node.routes.is_empty();
        let delay = if is_delayed {
            engine.apply_jitter(START_DELAY, 8, Digest::of(&name))
        } else {
            Duration::ZERO
        };
        let replica = engine.cluster.add_replica(name, node.clone());
        engine.events.push(engine.now + delay, Event::Boot(replica));
    }
}

/// Has the engine keep the successful requests to `node`, for invariants to read.
pub fn enable_exchanges(engine: &mut Engine, node: Name) {
    engine.monitor.enable_exchanges(node);
}

/// Installs those of `checkers` that the request selects, and shows them the initial state.
pub fn start_checkers(engine: &mut Engine, checkers: Vec<Box<dyn InvariantChecker>>) {
    engine.monitor.set_checkers(checkers);
    engine.usage.captures_memory =
        engine.monitor.checkers.iter().any(|checker| checker.captures_memory());
    observe_change(engine, None);
}

/// After a run has terminated, replaces the models of `services` and starts the workload again.
pub fn repeat_workload(engine: &mut Engine, services: impl Iterator<Item = ServiceSpec>) {
    for spec in services {
        if let Some(index) = engine.services.find(spec.name) {
            engine.services[index].spec = spec;
            step_service(engine, index, |_, _| {});
        }
    }
    for (index, replica) in engine.cluster.replicas.iter().enumerate() {
        if replica.node.is_workload() {
            engine.events.push(engine.now, Event::Boot(ReplicaId(index)));
        }
    }
    invalidate_all(engine);
}
