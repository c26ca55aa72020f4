//! Opens and closes connections, and heals links.

use std::time::Duration;

use crashpoint_core::model::ServiceEvent;
use crashpoint_core::{ConnectionId, IncarnationId, Name};
use crashpoint_reports::EventKind;

use super::faults::{notify_service, update_all_reachability};
use super::invalidation::{invalidate_all, invalidate_current_round};
use super::recording::record_event;
use super::transport::{close_connection, is_reachable, schedule_close, time_out_call};
use crate::components::network::{Connection, LATENCY, NETWORK_TIMEOUT, Partition};
use crate::engine::Engine;

/// Opens a connection from `owner` to `service`, unless there is no such service. With
/// `closes_on_error` a failed call closes it, as with a database. Otherwise the client reconnects.
pub fn connect(
    engine: &mut Engine,
    owner: IncarnationId,
    service: Name,
    closes_on_error: bool,
) -> Option<ConnectionId> {
    Some(engine.network.connect(owner, engine.services.find(service)?, closes_on_error, engine.now))
}

/// If `incarnation` cannot connect to `service` now, returns how long the attempt takes to fail.
pub fn find_connect_failure(
    engine: &mut Engine,
    incarnation: IncarnationId,
    service: Name,
) -> Option<Duration> {
    engine.services.find(service).filter(|_| !is_reachable(engine, incarnation, service))?;
    invalidate_current_round(engine);
    let mut partitions =
        engine.network.list_partitions(engine.cluster.get_endpoint(incarnation), [service; 2]);
    Some(if partitions.any(|partition| partition.to.is_some()) {
        NETWORK_TIMEOUT
    } else {
        2 * LATENCY
    })
}

/// The owner closes the connection `id` in an orderly way.
pub fn close(engine: &mut Engine, id: ConnectionId) {
    close_connection(engine, id, LATENCY);
}

/// Returns whether a fault or a failed call has closed the owner's end of the connection `id`.
pub fn is_closed(engine: &Engine, id: ConnectionId) -> bool {
    engine.network.is_closed(id)
}

/// Returns whether bytes that are not a call can pass between `incarnation` and the host `peer` now.
pub fn is_link_open(engine: &Engine, incarnation: IncarnationId, peer: Name) -> bool {
    let endpoint = engine.cluster.get_endpoint(incarnation);
    engine.network.list_partitions(endpoint, [peer; 2]).next().is_none()
}

/// Returns whether `service` refuses all connections now, because of a crash or an outage.
pub fn is_down(engine: &Engine, service: Name) -> bool {
    engine
        .network
        .list_partitions([service; 2], [service; 2])
        .any(|partition| partition.to.is_none())
}

/// Removes a connection for which the service keeps no state.
pub fn release(engine: &mut Engine, id: ConnectionId) {
    engine.network.remove(id);
}

/// The service learns that the connection has closed.
pub(crate) fn receive_close(engine: &mut Engine, id: ConnectionId) {
    let Some(Connection { owner, service, .. }) = engine.network.get(id) else { return };
    // The close cannot cross a blocked link, and waits behind the calls of a paused process.
    let ends = (engine.cluster.get_endpoint(owner), [engine.services[service].spec.name; 2]);
    let blocked_until =
        engine.network.find_partition(ends.0, ends.1).map(|partition| partition.until);
    if let Some(until) = blocked_until.max(engine.cluster[owner].paused_until) {
        return schedule_close(engine, id, until + 10 * LATENCY);
    }
    engine.network.remove(id);
    notify_service(engine, service, ServiceEvent::ConnectionClosed(id));
    // The service may still execute these calls, but cannot respond to them.
    for call in engine.calls.select(|call| call.spec.connection == Some(id) && call.is_serving()) {
        time_out_call(engine, call);
    }
}

/// Ends an outage or a partition that has expired.
pub(crate) fn heal_network(engine: &mut Engine) {
    let Partition { from, to, .. } = engine.network.remove_expired_partition(engine.now);
    record_event(engine, None, EventKind::Recovery, engine.cluster.get_lane(from), || match to {
        Some(to) => format!("can reach {to} again"),
        None => "can be reached again".to_owned(),
    });
    invalidate_all(engine);
    update_all_reachability(engine);
}
