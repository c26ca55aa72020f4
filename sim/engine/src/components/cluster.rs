//! The replicas of each node, their incarnations and their tasks.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use crashpoint_core::{CallId, Digest, IncarnationId, Name, Time};
use smallvec::SmallVec;

use super::network::Endpoint;
use super::termination::TimerKey;
use crate::ids::{ReplicaId, TaskId, WaitId};

/// How long a dead process stays down. As under a process supervisor, the delay doubles for one that
/// keeps failing, up to `MAX_RESTART_DELAY`.
pub const RESTART_DELAY: Duration = Duration::from_secs(1);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(64);

/// The declaration of a node.
#[derive(Clone)]
pub struct NodeSpec {
    /// Its name.
    pub name: Name,
    /// It is part of the outside world, which is never crashed, paused or terminated.
    pub is_client: bool,
    /// The number of its replicas.
    pub replica_count: usize,
    /// Whether a replica is restarted after it dies.
    pub restarts: bool,
    /// Without jitter, a restart after the default downtime is moved to the nearest whole second.
    pub has_aligned_restarts: bool,
    /// How long a replica may run after the termination signal.
    pub grace_period: Duration,
    /// The service whose webhooks it calls. Each of its routes receives each event of that service.
    pub webhook_source: Option<Name>,
    /// The routes or HTTP methods that it serves.
    pub routes: SmallVec<[Name; 2]>,
}

impl NodeSpec {
    /// Returns a node with one replica and no routes.
    pub fn new(name: Name, is_client: bool) -> Self {
        // The default of Kubernetes.
        let grace_period = Duration::from_secs(30);
        let (restarts, routes) = (!is_client, SmallVec::new());
        Self {
            name,
            is_client,
            has_aligned_restarts: false,
            replica_count: 1,
            restarts,
            grace_period,
            webhook_source: None,
            routes,
        }
    }

    /// Whether its requests are the scenario's workload.
    pub(crate) fn is_workload(&self) -> bool {
        self.is_client && self.webhook_source.is_none()
    }
}

pub struct Replica {
    /// `relay-1`, or the node's name if it has one replica.
    pub name: Name,
    pub node: NodeSpec,
    /// Its live incarnation.
    pub incarnation: Option<IncarnationId>,
    pub incarnation_count: u64,
    pub has_read_clock: bool,
    /// By how much its clock is ahead, and behind.
    pub clock_lead: Duration,
    pub clock_lag: Duration,
    /// In a node's first replica, the number of requests to the node, for round-robin balancing.
    request_count: usize,
    restart_delay: Duration,
}

impl Replica {
    pub fn make_restart_key(&self) -> TimerKey {
        TimerKey {
            site: Digest::of(&self.node.name) as u32,
            instance: Digest::of(&self.name) as u32,
        }
    }
}

pub struct Incarnation {
    pub replica: ReplicaId,
    pub is_alive: bool,
    pub paused_until: Option<Time>,
    pub shutdown: Shutdown,
    /// The indexes of the services that it has called.
    pub used_services: SmallVec<[usize; 3]>,
    /// The tasks that became runnable while it was paused.
    pub paused_tasks: Vec<TaskId>,
    /// The calls that it had made, and not sent, when it was paused.
    pub unsent_calls: Vec<CallId>,
    pub started_at: Time,
    spawn_count: u64,
    /// Represents all of its code that runs outside of the engine's tasks.
    external_task: TaskState,
}

/// The progress of an incarnation's graceful shutdown.
#[derive(Default)]
pub struct Shutdown {
    pub phase: ShutdownPhase,
    /// Some task has awaited the signal. As a signal handler does, that replaces the default action.
    pub is_subscribed: bool,
    /// The subscriber is not a task of the engine's, so its end cannot be observed.
    pub has_external_subscriber: bool,
    pub waits: Vec<WaitId>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ShutdownPhase {
    #[default]
    Running,
    /// It has had the signal, takes no new requests, and finishes its work.
    Draining,
    /// Its tasks are being cancelled.
    Exiting,
}

/// What the engine knows of a task. A restarted main task keeps its `lineage`, and a handler derives
/// its own from its caller's, so that repeated calls are recognized across both.
#[derive(Clone, Copy)]
pub struct TaskState {
    pub incarnation: IncarnationId,
    pub lineage: u64,
    /// Unlike `lineage`, it is the same for the task that each round of a loop spawns or calls.
    pub origin: u64,
    /// When it last made a call after a period without calls.
    pub woke_at: Time,
    /// When one of its calls last had an effect or returned something new.
    pub progressed_at: Time,
    pub last_response_at: Time,
    /// When it last woke, or one of its calls stopped blocking.
    pub round_started_at: Time,
    /// The timer that started this round, and when it fired.
    pub timer: Option<(TimerKey, Time)>,
    /// When it last read the clock or drew a random number.
    pub varied_at: Option<Time>,
    /// The number of its repeated calls since it woke.
    pub repeat_count: u32,
    /// The request that it handles.
    pub request: Option<CallId>,
    /// A draining incarnation waits for it. It is cleared when the task finishes.
    pub delays_exit: bool,
    /// When it last spawned a task, and how many it spawned at that instant.
    spawns: (Time, u32),
}

impl TaskState {
    fn new(incarnation: IncarnationId, lineage: u64, now: Time) -> Self {
        Self {
            incarnation,
            lineage,
            origin: lineage,
            woke_at: now,
            progressed_at: Time::default(),
            last_response_at: now,
            round_started_at: now,
            timer: None,
            varied_at: None,
            repeat_count: 0,
            request: None,
            delays_exit: false,
            spawns: (now, 0),
        }
    }

    pub fn start_round(&mut self, now: Time) {
        (self.woke_at, self.round_started_at, self.repeat_count) = (now, now, 0);
        self.timer.take_if(|(_, fired_at)| *fired_at != now);
    }

    /// Returns the state of the task on `server` that handles this task's `call` to `route`.
    pub fn make_handler(
        self,
        server: IncarnationId,
        call: CallId,
        route: Name,
        request: Digest,
        now: Time,
    ) -> Self {
        Self {
            incarnation: server,
            lineage: request.mix(self.lineage).value(),
            origin: Digest::of(&(self.origin, route)),
            last_response_at: now,
            repeat_count: 0,
            request: Some(call),
            delays_exit: true,
            ..self
        }
    }
}

#[derive(Default)]
pub struct Cluster {
    pub replicas: Vec<Replica>,
    incarnations: Vec<Incarnation>,
    tasks: Vec<TaskState>,
}

impl Cluster {
    pub fn add_replica(&mut self, name: Name, node: NodeSpec) -> ReplicaId {
        self.replicas.push(Replica {
            name,
            node,
            incarnation: None,
            incarnation_count: 0,
            has_read_clock: false,
            clock_lead: Duration::ZERO,
            clock_lag: Duration::ZERO,
            request_count: 0,
            restart_delay: RESTART_DELAY,
        });
        ReplicaId(self.replicas.len() - 1)
    }

    #[inline]
    pub fn get_replica(&self, id: IncarnationId) -> &Replica {
        &self.replicas[self[id].replica.0]
    }

    pub fn get_replica_mut(&mut self, id: IncarnationId) -> &mut Replica {
        &mut self.replicas[self.incarnations[id.0].replica.0]
    }

    pub fn get_endpoint(&self, id: IncarnationId) -> Endpoint {
        let replica = self.get_replica(id);
        [replica.name, replica.node.name]
    }

    /// Returns the name of the first replica of the node `name`, or `name` if it is not a node.
    pub fn get_lane(&self, name: Name) -> Name {
        self.replicas
            .iter()
            .find(|replica| replica.node.name == name)
            .map_or(name, |replica| replica.name)
    }

    pub fn start_incarnation(&mut self, replica_id: ReplicaId, now: Time) -> IncarnationId {
        let (id, replica) =
            (IncarnationId(self.incarnations.len()), &mut self.replicas[replica_id.0]);
        replica.incarnation = Some(id);
        replica.incarnation_count += 1;
        self.incarnations.push(Incarnation {
            replica: replica_id,
            is_alive: true,
            paused_until: None,
            shutdown: Shutdown::default(),
            used_services: SmallVec::new(),
            paused_tasks: Vec::new(),
            unsent_calls: Vec::new(),
            started_at: now,
            spawn_count: 0,
            external_task: make_main_task(replica, id, usize::MAX, now),
        });
        id
    }

    /// Marks the incarnation dead. Returns whether it was alive.
    pub fn end_incarnation(&mut self, id: IncarnationId) -> bool {
        let was_alive = std::mem::take(&mut self[id].is_alive);
        if was_alive {
            self[id].paused_until = None;
            self.get_replica_mut(id).incarnation = None;
        }
        was_alive
    }

    /// Returns the restart delay of an incarnation that failed at `now`, and doubles the next one.
    pub fn take_restart_delay(&mut self, id: IncarnationId, now: Time) -> Duration {
        let was_stable = now - self[id].started_at > MAX_RESTART_DELAY;
        let replica = self.get_replica_mut(id);
        let delay = if was_stable { RESTART_DELAY } else { replica.restart_delay };
        replica.restart_delay = MAX_RESTART_DELAY.min(delay * 2);
        delay
    }

    /// Chooses the incarnation of `node` that gets the next request, in round-robin order.
    pub fn choose_server(&mut self, node: Name) -> Option<IncarnationId> {
        let first = self.replicas.iter_mut().find(|replica| replica.node.name == node)?;
        let index = first.request_count;
        first.request_count += 1;
        let replicas = self.replicas.iter().filter(|replica| replica.node.name == node);
        let mut available = replicas
            .filter_map(|replica| replica.incarnation)
            .filter(|id| self[*id].shutdown.phase == ShutdownPhase::Running);
        available.nth(index.checked_rem(available.clone().count())?)
    }

    /// Returns the nodes of which some incarnation has awaited the termination signal.
    pub fn list_subscribed_nodes(&self) -> impl Iterator<Item = &NodeSpec> {
        let nodes = self
            .replicas
            .chunk_by(|a, b| a.node.name == b.node.name)
            .map(|replicas| &replicas[0].node);
        nodes.filter(|node| {
            let mut subscribed =
                self.incarnations.iter().filter(|incarnation| incarnation.shutdown.is_subscribed);
            subscribed
                .any(|incarnation| self.replicas[incarnation.replica.0].node.name == node.name)
        })
    }

    pub fn add_task(&mut self, state: TaskState) -> TaskId {
        self.tasks.push(state);
        TaskId(self.tasks.len() - 1)
    }

    /// Returns the state of the task at `index` among those that an incarnation starts with.
    pub fn make_main_task(&self, id: IncarnationId, index: usize, now: Time) -> TaskState {
        make_main_task(self.get_replica(id), id, index, now)
    }

    /// Returns the state of a task that `parent` spawns at `call_site`.
    pub fn make_child_task(
        &mut self,
        id: IncarnationId,
        parent: Option<TaskId>,
        call_site: u64,
        now: Time,
    ) -> TaskState {
        self[id].spawn_count += 1;
        let lineage = Digest::of(&(self[id].spawn_count, self.get_replica(id).name));
        let parent = self.get_task_mut(id, parent);
        parent.spawns = (now, if parent.spawns.0 == now { parent.spawns.1 + 1 } else { 1 });
        let origin = Digest::of(&(call_site, parent.spawns.1));
        TaskState { origin, timer: parent.timer, ..TaskState::new(id, lineage, now) }
    }

    pub fn get_task(&self, task: TaskId) -> &TaskState {
        &self.tasks[task.0]
    }

    /// Returns the state of `task`, or that of the external code of `id` if it is `None`.
    pub fn get_task_mut(&mut self, id: IncarnationId, task: Option<TaskId>) -> &mut TaskState {
        match task {
            Some(task) => &mut self.tasks[task.0],
            None => &mut self.incarnations[id.0].external_task,
        }
    }

    pub fn list_tasks(&self, id: IncarnationId) -> impl Iterator<Item = TaskId> {
        let tasks = self.tasks.iter().enumerate();
        tasks.filter(move |(_, task)| task.incarnation == id).map(|(index, _)| TaskId(index))
    }

    /// Returns the key of a timer that `task` sets at `call_site`.
    pub fn make_timer_key(
        &mut self,
        id: IncarnationId,
        task: Option<TaskId>,
        call_site: u64,
    ) -> TimerKey {
        let origin = self.get_task_mut(id, task).origin;
        let replica = self.get_replica(id);
        TimerKey {
            site: Digest::of(&(replica.node.name, call_site)) as u32,
            instance: Digest::of(&(replica.name, origin)) as u32,
        }
    }
}

fn make_main_task(replica: &Replica, id: IncarnationId, index: usize, now: Time) -> TaskState {
    let timer = (replica.incarnation_count > 1).then(|| (replica.make_restart_key(), now));
    TaskState {
        timer,
        delays_exit: true,
        ..TaskState::new(id, Digest::of(&(replica.name, index)), now)
    }
}

impl Index<IncarnationId> for Cluster {
    type Output = Incarnation;

    #[inline]
    fn index(&self, id: IncarnationId) -> &Incarnation {
        &self.incarnations[id.0]
    }
}

impl IndexMut<IncarnationId> for Cluster {
    fn index_mut(&mut self, id: IncarnationId) -> &mut Incarnation {
        &mut self.incarnations[id.0]
    }
}

#[cfg(test)]
mod tests {
    use crashpoint_core::name;

    use super::*;

    fn start_replica(cluster: &mut Cluster, name: &str) -> IncarnationId {
        let replica = cluster.add_replica(Name::new(name), NodeSpec::new(name!("api"), false));
        cluster.start_incarnation(replica, Time(0))
    }

    #[test]
    fn requests_rotate_among_running_replicas() {
        let mut cluster = Cluster::default();
        let ids = ["api-1", "api-2", "api-3"].map(|name| start_replica(&mut cluster, name));
        assert_eq!([(); 3].map(|()| cluster.choose_server(name!("api"))), ids.map(Some));
        cluster.end_incarnation(ids[0]);
        cluster[ids[1]].shutdown.phase = ShutdownPhase::Draining;
        assert_eq!(cluster.choose_server(name!("api")), Some(ids[2]));
        cluster.end_incarnation(ids[2]);
        assert_eq!(cluster.choose_server(name!("api")), None);
    }

    #[test]
    fn restart_delay_doubles_to_limit_and_resets_after_stable_period() {
        let mut cluster = Cluster::default();
        let id = start_replica(&mut cluster, "api");
        let delays = [(); 8].map(|()| cluster.take_restart_delay(id, Time(0)).as_secs());
        assert_eq!(delays, [1, 2, 4, 8, 16, 32, 64, 64]);
        assert_eq!(cluster.take_restart_delay(id, Time(65_000_000)), RESTART_DELAY);
    }
}
