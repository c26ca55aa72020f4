//! The service models of a run, and their deadlines.

use std::ops::{Index, IndexMut};

use crashpoint_core::model::{Model, Step};
use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::{Digest, IncarnationId, Name, Time};

use super::termination::{Schedule, TimerKey, TimerKind, Trigger};

/// Returns the consumer groups of a model that an incarnation is a member of.
type ListGroups = fn(&dyn Model, IncarnationId) -> Vec<Name>;

/// The declaration of a service.
pub struct ServiceSpec {
    /// Its name.
    pub name: Name,
    /// Its state machine.
    pub model: Box<dyn Model>,
    /// For an HTTP API, the status and reason phrase of the calls that a crash interrupts.
    pub crash_status: Option<(u16, &'static str)>,
    /// For a broker, lists the consumer groups that a fault can rebalance.
    pub list_groups: Option<ListGroups>,
    /// Its clients have sessions, which a jump can expire.
    pub has_sessions: bool,
}

impl ServiceSpec {
    /// Returns a service that is neither an HTTP API nor a broker.
    pub fn new(name: Name, model: impl Model) -> Self {
        Self {
            name,
            model: Box::new(model),
            crash_status: None,
            list_groups: None,
            has_sessions: false,
        }
    }
}

pub struct Service {
    pub spec: ServiceSpec,
    pub crash_count: u32,
    /// The number of its steps that had an effect, other than repeats.
    pub effect_count: u64,
    deadline: Option<Schedule>,
}

pub struct ServiceTable {
    services: Vec<Service>,
    /// The earliest deadline, and the index of its service.
    next_deadline: Option<(Schedule, usize)>,
    /// Reused for every step, to keep its allocations.
    pub step: Step,
}

impl ServiceTable {
    pub fn new(jitter_seed: Option<u64>, trace_enabled: bool) -> Self {
        Self {
            services: Vec::new(),
            next_deadline: None,
            step: Step { jitter_seed, trace_enabled, ..Step::default() },
        }
    }

    /// Returns the index of the new service.
    pub fn add(&mut self, spec: ServiceSpec) -> usize {
        self.services.push(Service { spec, crash_count: 0, effect_count: 0, deadline: None });
        self.services.len() - 1
    }

    pub fn len(&self) -> usize {
        self.services.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &ServiceSpec> {
        self.services.iter().map(|service| &service.spec)
    }

    pub fn find(&self, name: Name) -> Option<usize> {
        self.services.iter().position(|service| service.spec.name == name)
    }

    /// Calls `action` on the model at `index`. Its output is left in `step`.
    pub fn call_model<T>(
        &mut self,
        index: usize,
        now: Time,
        action: impl FnOnce(&mut dyn Model, &mut Step) -> T,
    ) -> T {
        self.step.now = now;
        action(&mut *self.services[index].spec.model, &mut self.step)
    }

    /// Returns the consumer groups that `incarnation` is a member of, sorted by name.
    pub fn list_groups(&self, incarnation: IncarnationId) -> Vec<Name> {
        let lists =
            self.iter().filter_map(|spec| Some(spec.list_groups?(&*spec.model, incarnation)));
        let mut groups: Vec<_> = lists.flatten().collect();
        sort_by_key(&mut groups, |group| group.as_str());
        groups.dedup();
        groups
    }

    pub fn get_next_deadline(&self) -> Option<(Schedule, usize)> {
        self.next_deadline
    }

    pub fn list_deadlines(&self) -> impl Iterator<Item = Schedule> {
        self.services.iter().filter_map(|service| service.deadline)
    }

    pub fn set_deadline(&mut self, index: usize, deadline: Option<Time>, now: Time) {
        let service = &mut self.services[index];
        if service.deadline.map(|schedule| schedule.due_at) == deadline {
            return;
        }
        let key = TimerKey { site: Digest::of(&service.spec.name) as u32, instance: 0 };
        service.deadline = deadline.map(|at| {
            let timer = Trigger::Timer { key, duration: at - now, kind: TimerKind::Service };
            Schedule::new(at, if at > now { timer } else { Trigger::Leg(None) })
        });
        self.update_next_deadline();
    }

    pub fn postpone_deadline(&mut self, index: usize, at: Time) {
        self.services[index].deadline.iter_mut().for_each(|schedule| schedule.at = at);
        self.update_next_deadline();
    }

    pub fn update_schedules(&mut self, update: impl Fn(&mut Schedule)) {
        self.services.iter_mut().filter_map(|service| service.deadline.as_mut()).for_each(update);
        self.update_next_deadline();
    }

    fn update_next_deadline(&mut self) {
        let services = self.services.iter().enumerate();
        let deadlines = services.filter_map(|(index, service)| Some((service.deadline?, index)));
        self.next_deadline = deadlines.min_by_key(|(schedule, _)| schedule.at);
    }
}

impl Index<usize> for ServiceTable {
    type Output = Service;

    fn index(&self, index: usize) -> &Service {
        &self.services[index]
    }
}

impl IndexMut<usize> for ServiceTable {
    fn index_mut(&mut self, index: usize) -> &mut Service {
        &mut self.services[index]
    }
}
