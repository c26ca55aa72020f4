//! The state of links and connections.

use std::time::Duration;

use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::{ConnectionId, IncarnationId, Name, Time};
use slotmap::SlotMap;

/// The one-way latency in the base schedule.
pub const LATENCY: Duration = Duration::from_micros(500);
/// A call that takes longer than this has blocked, which paces a loop as a sleep does.
pub const MAX_ROUND_TRIP: Duration = Duration::from_millis(20);
/// How long a caller other than an HTTP client waits on a network that drops its packets. It waits
/// without a limit for a call that has arrived.
pub const NETWORK_TIMEOUT: Duration = Duration::from_secs(30);

/// The names that a fault can use for one end of a link, such as `relay-1` and `relay`.
pub type Endpoint = [Name; 2];

/// How a message fails to arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NetworkFailure {
    /// The caller gets an error at once.
    Refused,
    /// Packets are dropped, so the caller gets an error only at its timeout, or at `until`.
    Dropped { until: Time },
}

/// An outage or a partition.
#[derive(Clone, Copy)]
pub struct Partition {
    pub from: Name,
    /// `None` for an outage, which separates `from` from everything.
    pub to: Option<Name>,
    /// Otherwise it blocks only what `from` sends.
    pub is_bidirectional: bool,
    pub until: Time,
}

impl Partition {
    pub fn outage(target: Name, until: Time) -> Self {
        Self { from: target, to: None, is_bidirectional: true, until }
    }

    fn blocks(&self, from: Endpoint, to: Endpoint) -> bool {
        from.contains(&self.from) && self.to.is_none_or(|name| to.contains(&name))
    }

    pub fn get_failure(&self) -> NetworkFailure {
        self.to.map_or(NetworkFailure::Refused, |_| NetworkFailure::Dropped { until: self.until })
    }
}

#[derive(Clone, Copy)]
pub struct Connection {
    sequence: u64,
    pub owner: IncarnationId,
    /// The index of the service at its other end.
    pub service: usize,
    /// A failed call closes it, as with a database. A broker's client reconnects transparently.
    pub closes_on_error: bool,
    /// It has carried a call that was not a repeat, so closing it may release something.
    pub is_used: bool,
    /// Its owner knows that it is closed. The service may not yet.
    is_closed: bool,
    /// A message on it was lost, so no later one is delivered, as in any TCP stream.
    has_gap: bool,
    /// How often the service had crashed when the first call arrived.
    service_crash_count: Option<u32>,
    last_arrival: Time,
}

#[derive(Default)]
pub struct Network {
    partitions: Vec<Partition>,
    connections: SlotMap<ConnectionId, Connection>,
    last_sequence: u64,
}

impl Network {
    pub fn is_healthy(&self) -> bool {
        self.partitions.is_empty()
    }

    pub fn add_partition(&mut self, partition: Partition) {
        self.partitions.push(partition);
    }

    /// Removes the oldest partition that has expired at `now`.
    pub fn remove_expired_partition(&mut self, now: Time) -> Partition {
        let index = self.partitions.iter().position(|partition| partition.until <= now);
        self.partitions.remove(index.expect("each partition expires once"))
    }

    /// Returns the oldest partition of the messages that `from` sends to `to`.
    pub fn find_partition(&self, from: Endpoint, to: Endpoint) -> Option<&Partition> {
        let mut partitions = self.partitions.iter();
        partitions.find(|partition| {
            partition.blocks(from, to) || partition.is_bidirectional && partition.blocks(to, from)
        })
    }

    /// Returns the oldest partition in each direction between `first` and `second`.
    pub fn list_partitions(
        &self,
        first: Endpoint,
        second: Endpoint,
    ) -> impl Iterator<Item = &Partition> {
        self.find_partition(first, second).into_iter().chain(self.find_partition(second, first))
    }

    pub fn connect(
        &mut self,
        owner: IncarnationId,
        service: usize,
        closes_on_error: bool,
        now: Time,
    ) -> ConnectionId {
        self.last_sequence += 1;
        self.connections.insert(Connection {
            sequence: self.last_sequence,
            owner,
            service,
            closes_on_error,
            is_used: false,
            is_closed: false,
            has_gap: false,
            service_crash_count: None,
            last_arrival: now,
        })
    }

    pub fn get(&self, id: ConnectionId) -> Option<Connection> {
        self.connections.get(id).copied()
    }

    pub fn remove(&mut self, id: ConnectionId) {
        self.connections.remove(id);
    }

    /// Whether the owner knows that the connection is closed.
    pub fn is_closed(&self, id: ConnectionId) -> bool {
        self.connections.get(id).is_none_or(|connection| connection.is_closed)
    }

    /// Closes the owner's end. Returns when the last message on it arrives, unless it is unknown.
    pub fn close(&mut self, id: ConnectionId) -> Option<Time> {
        let connection = self.connections.get_mut(id)?;
        connection.is_closed = true;
        Some(connection.last_arrival)
    }

    /// Returns `arrival`, delayed so that the messages on one connection arrive in order.
    pub fn order_arrival(&mut self, id: Option<ConnectionId>, arrival: Time) -> Time {
        let Some(connection) = self.find_mut(id) else { return arrival };
        connection.last_arrival = connection.last_arrival.max(arrival);
        connection.last_arrival
    }

    /// Whether a service that has crashed `crash_count` times accepts a request on the connection.
    pub fn accept_request(&mut self, id: Option<ConnectionId>, crash_count: u32) -> bool {
        // Only a producer or an SQS client releases a connection with calls still in flight, and those arrive.
        self.find_mut(id).filter(|connection| connection.closes_on_error).is_none_or(|connection| {
            !connection.has_gap
                && *connection.service_crash_count.get_or_insert(crash_count) == crash_count
        })
    }

    pub fn mark_request_lost(&mut self, id: Option<ConnectionId>) {
        if let Some(connection) = self.find_mut(id) {
            connection.has_gap = true;
        }
    }

    pub fn mark_used(&mut self, id: Option<ConnectionId>) {
        if let Some(connection) = self.find_mut(id) {
            connection.is_used = true;
        }
    }

    fn find_mut(&mut self, id: Option<ConnectionId>) -> Option<&mut Connection> {
        self.connections.get_mut(id?)
    }

    /// Whether `owner` has a connection that a fault can reset.
    pub fn is_connected(&self, owner: IncarnationId) -> bool {
        self.connections
            .values()
            .any(|connection| connection.owner == owner && connection.is_resettable())
    }

    /// Returns the connections that a fault can reset, in the order in which they were opened. Each
    /// has its number, from 1, among those with the same two ends.
    pub fn list_resettable(&self) -> impl Iterator<Item = (ConnectionId, Connection, u32)> {
        let ids = self.select(Connection::is_resettable);
        let get_ends =
            |id: &ConnectionId| (self.connections[*id].owner, self.connections[*id].service);
        (0..ids.len()).map(move |index| {
            let nth =
                ids[..=index].iter().filter(|id| get_ends(id) == get_ends(&ids[index])).count();
            (ids[index], self.connections[ids[index]], nth as u32)
        })
    }

    /// Returns the connections that match `filter`, in the order in which they were opened.
    pub fn select(&self, filter: impl Fn(&Connection) -> bool) -> Vec<ConnectionId> {
        let matching = self.connections.iter().filter(|(_, connection)| filter(connection));
        let mut ids: Vec<_> = matching.map(|(id, _)| id).collect();
        sort_by_key(&mut ids, |id| self.connections[*id].sequence);
        ids
    }
}

impl Connection {
    fn is_resettable(&self) -> bool {
        self.closes_on_error && !self.is_closed
    }
}

#[cfg(test)]
mod tests {
    use crashpoint_core::name;

    use super::*;

    const RELAY_1: Endpoint = [name!("relay-1"), name!("relay")];
    const RELAY_2: Endpoint = [name!("relay-2"), name!("relay")];
    const DB: Endpoint = [name!("db"); 2];

    fn find_failure(network: &Network, from: Endpoint, to: Endpoint) -> Option<NetworkFailure> {
        network.find_partition(from, to).map(Partition::get_failure)
    }

    #[test]
    fn one_way_partition_drops_only_its_direction_and_replica() {
        let (mut network, until) = (Network::default(), Time(5));
        network.add_partition(Partition {
            from: RELAY_1[0],
            to: Some(DB[0]),
            is_bidirectional: false,
            until,
        });
        assert_eq!(find_failure(&network, RELAY_1, DB), Some(NetworkFailure::Dropped { until }));
        assert_eq!(find_failure(&network, DB, RELAY_1), None);
        assert_eq!(find_failure(&network, RELAY_2, DB), None);
    }

    #[test]
    fn outage_of_node_refuses_all_replicas_until_removed() {
        let mut network = Network::default();
        network.add_partition(Partition::outage(name!("relay"), Time(5)));
        assert_eq!(find_failure(&network, RELAY_1, DB), Some(NetworkFailure::Refused));
        assert_eq!(find_failure(&network, DB, RELAY_2), Some(NetworkFailure::Refused));
        network.remove_expired_partition(Time(5));
        assert!(network.is_healthy());
    }

    #[test]
    fn messages_on_one_connection_arrive_in_order() {
        let mut network = Network::default();
        let id = network.connect(IncarnationId(0), 0, true, Time(0));
        assert_eq!([9, 4].map(|at| network.order_arrival(Some(id), Time(at))), [Time(9); 2]);
        assert_eq!(network.order_arrival(None, Time(4)), Time(4));
        assert_eq!(network.close(id), Some(Time(9)));
    }

    #[test]
    fn crash_or_gap_breaks_only_connections_that_close_on_error() {
        for closes_on_error in [false, true] {
            let mut network = Network::default();
            let [crashed, lossy] = [(); 2]
                .map(|()| Some(network.connect(IncarnationId(0), 0, closes_on_error, Time(0))));
            assert!(network.accept_request(crashed, 0) && network.accept_request(lossy, 0));
            network.mark_request_lost(lossy);
            assert_eq!(network.accept_request(crashed, 1), !closes_on_error);
            assert_eq!(network.accept_request(lossy, 0), !closes_on_error);
        }
    }

    #[test]
    fn open_connections_are_numbered_per_pair_of_ends() {
        let mut network = Network::default();
        let ids = [0, 0, 1, 0].map(|owner| network.connect(IncarnationId(owner), 0, true, Time(0)));
        network.close(ids[0]);
        let numbers: Vec<_> = network.list_resettable().map(|(id, _, nth)| (id, nth)).collect();
        assert_eq!(numbers, [(ids[1], 1), (ids[2], 1), (ids[3], 2)]);
    }
}
