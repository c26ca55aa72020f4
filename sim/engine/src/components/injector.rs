//! Numbers the calls of a run, and decides which faults are injected at each.

use std::hash::Hash;

use crashpoint_core::faults::{CallPhase, CallSelector, Fault, FaultKind, InjectionPoint, Point};
use crashpoint_core::{CallId, Digest, IncarnationId, Name};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::sampler::FaultSampler;
use crate::ids::TaskId;

/// The maximum number of faults in a request. A call keeps one bit for each.
pub const MAX_FAULTS: usize = u64::BITS as usize;

/// Enough for a typical run, so that the table never grows.
const INITIAL_POINT_CAPACITY: usize = 56;

/// The identity of a call that is an injection point.
#[derive(Clone, Copy)]
pub struct NumberedCall {
    pub selector: CallSelector,
    /// A hash of `selector`.
    pub hash: u64,
    /// A bit for each requested fault that selects this call.
    fault_mask: u64,
    /// The sampler may choose a fault at this call.
    is_sampled: bool,
}

impl NumberedCall {
    /// Whether a requested fault selects this call.
    pub fn is_selected(&self) -> bool {
        self.fault_mask != 0
    }

    /// Lists the indices of those faults.
    pub fn list_faults(self) -> impl Iterator<Item = usize> {
        (0..MAX_FAULTS).filter(move |index| self.fault_mask >> index & 1 == 1)
    }
}

/// The call at which a fault is injected.
#[derive(Clone, Copy)]
pub struct FaultTarget {
    pub caller: IncarnationId,
    pub task: Option<TaskId>,
    pub numbered: NumberedCall,
    /// `None` once the call has returned, and for a read of the clock.
    pub call: Option<CallId>,
    /// The index of the call in the trace.
    pub trace_index: Option<usize>,
}

struct RequestedFault {
    fault: Fault,
    /// How many calls have matched its node and point.
    match_count: u32,
    has_fired: bool,
}

pub struct FaultInjector {
    requested: SmallVec<[RequestedFault; 3]>,
    sampler: Option<FaultSampler>,
    call_counts: FxHashMap<u64, u32>,
    fired: Vec<Fault>,
    /// `None` unless the injection points are listed.
    points: Option<Vec<InjectionPoint>>,
    next_point_index: usize,
    durable_calls: Vec<CallSelector>,
    /// The callers that have had a response at this instant, and have not made another call.
    idle_callers: Vec<FaultTarget>,
}

/// What the injector did in a run. The fields are those of `RunResult`.
pub struct InjectionReport {
    pub fired: Vec<Fault>,
    pub unfired: Vec<Fault>,
    pub points: Vec<InjectionPoint>,
    pub next_point_index: usize,
}

impl FaultInjector {
    pub fn new(faults: &[Fault], sampler: Option<FaultSampler>, lists_points: bool) -> Self {
        let make_entry = |&fault| RequestedFault { fault, match_count: 0, has_fired: false };
        Self {
            requested: faults.iter().map(make_entry).collect(),
            sampler,
            call_counts: FxHashMap::with_capacity_and_hasher(
                INITIAL_POINT_CAPACITY,
                Default::default(),
            ),
            fired: Vec::new(),
            points: lists_points.then(Vec::new),
            next_point_index: 0,
            durable_calls: Vec::new(),
            idle_callers: Vec::new(),
        }
    }

    /// Counts a call of `point` by the replica `node`. Its selector omits the object unless `names_object`.
    pub fn number_call(&mut self, node: Name, point: Point, names_object: bool) -> NumberedCall {
        let mut fault_mask = 0;
        for (bit, RequestedFault { fault, match_count, .. }) in
            self.requested.iter_mut().enumerate()
        {
            if fault.selector.node == node && fault.selector.point.covers(&point) {
                *match_count += 1;
                fault_mask |= u64::from(*match_count == fault.selector.nth) << bit;
            }
        }
        let mut key = Digest::new();
        (node, point.callee, point.operation).hash(&mut key);
        let mut increment = |key: Digest| {
            *self.call_counts.entry(key.value()).and_modify(|count| *count += 1).or_insert(1)
        };
        let mut nth = increment(key);
        let object = point.object.filter(|_| names_object);
        if let Some(object) = object {
            object.hash(&mut key);
            nth = increment(key);
        }
        let selector = CallSelector { node, point: Point { object, ..point }, nth };
        NumberedCall { selector, hash: key.mix(nth.into()).value(), fault_mask, is_sampled: true }
    }

    /// Counts calls of its point until one is selected by the requested fault `index`, and returns that call.
    pub fn number_selected_call(&mut self, index: usize) -> NumberedCall {
        let CallSelector { node, point, nth } = self.requested[index].fault.selector;
        loop {
            let call = self.number_call(node, point, false);
            if call.selector.nth >= nth {
                return call;
            }
        }
    }

    /// Counts a repeat of the replica `node` as a call of `point`, at which no seed has a fault. Returns
    /// `None` unless a requested fault selects it or `is_listed`.
    pub fn number_repeat(
        &mut self,
        node: Name,
        point: Point,
        is_listed: bool,
    ) -> Option<NumberedCall> {
        let call = self.number_call(node, point, true);
        (is_listed || call.is_selected()).then_some(NumberedCall { is_sampled: false, ..call })
    }

    pub fn has_fired(&self) -> bool {
        !self.fired.is_empty()
    }

    /// Whether a point of this run may yet be listed, or get a requested fault.
    pub fn needs_points(&self) -> bool {
        self.points.is_some() || self.list_unfired().next().is_some()
    }

    pub fn get_fired_count(&self) -> usize {
        self.fired.len()
    }

    /// Lists the indices of the requested faults that have not been injected.
    pub fn list_unfired(&self) -> impl Iterator<Item = usize> {
        (0..self.requested.len()).filter(|index| !self.requested[*index].has_fired)
    }

    /// Lists `points`, which the run has already passed.
    pub fn add_points(&mut self, points: Vec<InjectionPoint>) {
        if let Some(listed) = &mut self.points {
            listed.extend(points);
        }
    }

    pub fn has_outage(&self) -> bool {
        self.fired.iter().any(|fault| fault.kind() == FaultKind::Outage)
    }

    pub fn lists_points(&self) -> bool {
        self.points.is_some()
    }

    /// Sets [`InjectionPoint::has_durable_effect`] for the points of `call`.
    pub fn record_durable_effect(&mut self, call: Option<NumberedCall>) {
        if self.points.is_some() {
            self.durable_calls.extend(call.map(|call| call.selector));
        }
    }

    /// Whether `select_faults` must be called for this `phase` of `call`. Describing a point is
    /// costly, and most points of a run get no fault.
    pub fn needs_point(&self, call: &NumberedCall, phase: CallPhase) -> bool {
        call.is_selected()
            || self.points.is_some()
            || self
                .sampler
                .as_ref()
                .is_some_and(|sampler| sampler.select(call.hash, phase).is_some())
    }

    /// Returns the faults to inject at `point` of `call`, and records them as fired.
    pub fn select_faults(
        &mut self,
        call: &NumberedCall,
        point: InjectionPoint,
    ) -> SmallVec<[Fault; 1]> {
        let mut faults = SmallVec::<[Fault; 1]>::new();
        for (bit, entry) in self.requested.iter_mut().enumerate() {
            if call.fault_mask >> bit & 1 == 1
                && !entry.has_fired
                && point.accepts(&entry.fault.action)
            {
                entry.has_fired = true;
                faults.push(entry.fault);
            }
        }
        if call.is_sampled
            && let Some(sampler) = &mut self.sampler
            && let Some(random) = sampler.select(call.hash, point.phase)
        {
            faults.extend(sampler.choose_fault(random, &point));
        }
        self.fired.extend_from_slice(&faults);
        if let Some(points) = &mut self.points {
            points.push(point);
            if !faults.is_empty() {
                self.next_point_index = points.len();
            }
        }
        faults
    }

    /// Records a caller that reaches [`CallPhase::Idle`] unless it makes another call at this instant.
    pub fn add_idle_caller(&mut self, target: FaultTarget) {
        self.idle_callers.push(target);
    }

    pub fn remove_idle_caller(&mut self, caller: IncarnationId, task: Option<TaskId>) {
        self.idle_callers.retain(|target| (target.caller, target.task) != (caller, task));
    }

    pub fn pop_idle_caller(&mut self) -> Option<FaultTarget> {
        (!self.idle_callers.is_empty()).then(|| self.idle_callers.remove(0))
    }

    pub fn into_report(self) -> InjectionReport {
        let durable_calls: FxHashSet<_> = self.durable_calls.into_iter().collect();
        let mut points = self.points.unwrap_or_default();
        for point in &mut points {
            point.has_durable_effect = durable_calls.contains(&point.selector);
        }
        let unfired =
            self.requested.iter().filter(|entry| !entry.has_fired).map(|entry| entry.fault);
        InjectionReport {
            fired: self.fired,
            unfired: unfired.collect(),
            points,
            next_point_index: self.next_point_index,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crashpoint_core::faults::{FaultDurations, FaultKindSet, ObservedTimeouts};
    use crashpoint_core::name;

    use super::*;

    /// Has `api` insert into each of `tables`, and visits both phases of each call.
    fn insert_into(mut injector: FaultInjector, tables: &[&str]) -> InjectionReport {
        for table in tables {
            let point = Point {
                callee: name!("db"),
                operation: name!("insert"),
                object: Some(Name::new(table)),
            };
            let call = injector.number_call(name!("api"), point, true);
            for phase in [CallPhase::Before, CallPhase::After] {
                if injector.needs_point(&call, phase) {
                    injector.select_faults(&call, InjectionPoint::new(call.selector, phase, false));
                }
            }
        }
        injector.into_report()
    }

    fn make_sampler(threshold: u64, remaining_count: u32) -> FaultInjector {
        let hour = Duration::from_secs(3_600);
        let durations = FaultDurations::new(&ObservedTimeouts::default(), hour, hour);
        let sampler = FaultSampler {
            seed: 1,
            threshold,
            remaining_count,
            kinds: FaultKindSet::ALL,
            durations,
        };
        FaultInjector::new(&[], Some(sampler), false)
    }

    #[test]
    fn fault_fires_at_nth_call_of_its_object() {
        let faults = ["crash api after db.insert:a#2", "crash api after db.insert:b#2"]
            .map(|text| text.parse().unwrap());
        let report = insert_into(FaultInjector::new(&faults, None, true), &["a", "b", "a", "a"]);
        assert_eq!((report.fired, report.unfired), (vec![faults[0]], vec![faults[1]]));
        assert_eq!((report.points.len(), report.next_point_index), (8, 6));
    }

    #[test]
    fn fault_without_object_counts_calls_of_all_objects() {
        let fault = "lose-request api db.insert#2".parse().unwrap();
        let report = insert_into(FaultInjector::new(&[fault], None, true), &["a", "b"]);
        assert_eq!((report.fired, report.next_point_index), (vec![fault], 3));
    }

    #[test]
    fn sampler_stops_at_its_count() {
        assert_eq!(insert_into(make_sampler(u64::MAX, 3), &["a"; 10]).fired.len(), 3);
    }

    #[test]
    fn sampled_faults_do_not_depend_on_other_calls() {
        let alone = insert_into(make_sampler(u64::MAX / 4, 100), &["a"; 10]).fired;
        let mut mixed = insert_into(make_sampler(u64::MAX / 4, 100), &["b", "a"].repeat(10)).fired;
        mixed.retain(|fault| fault.selector.point.object == Some(name!("a")));
        assert!(!alone.is_empty());
        assert_eq!(mixed, alone);
    }
}
