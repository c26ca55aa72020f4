//! The polling loops that nodes declare.
//!
//! After a round that changed nothing, and until something that it read is invalidated, a loop is
//! *unchanged*. Its rounds then take no simulated time, and their calls are not injection points. A
//! round that differs from the previous one ends that state. So executing such rounds has no effect on
//! the rest of the run, and a loop that repeats itself without reading a clock can be *parked* instead.

use std::time::Duration;

use crashpoint_core::model::ResourceMask;
use crashpoint_core::sorting::sort_by_key;
use crashpoint_core::{IncarnationId, Time};
use rustc_hash::FxHashMap;
use slotmap::SlotMap;
use smallvec::SmallVec;

use super::termination::TimerKey;
use crate::ids::{LoopId, WaitId};

/// The key of each call of a round, and the hash of its response.
type RoundCalls = SmallVec<[(u64, u64); 3]>;

pub struct PollingLoop {
    pub sequence: u64,
    pub incarnation: IncarnationId,
    pub period: Duration,
    pub key: TimerKey,
    /// The next round might differ from this one.
    pub is_invalidated: bool,
    /// A response in this round depends on the time.
    pub reads_clock: bool,
    /// Since when it has been unchanged. Its rounds start at multiples of `period` after that.
    pub unchanged_since: Option<Time>,
    /// The wait for the next round, while it is unchanged and between rounds.
    pub wait: Option<WaitId>,
    pub parked_at: Option<Time>,
    /// The resources that this round has read, by the index of their service.
    read_sets: SmallVec<[(usize, ResourceMask); 2]>,
    calls: RoundCalls,
    previous_calls: RoundCalls,
}

impl PollingLoop {
    pub fn start_round(&mut self) {
        (self.is_invalidated, self.reads_clock, self.wait) = (false, false, None);
        self.previous_calls = std::mem::take(&mut self.calls);
        self.read_sets.clear();
    }

    pub fn record_call(
        &mut self,
        key: u64,
        response_hash: u64,
        service: usize,
        read_set: ResourceMask,
    ) {
        self.calls.push((key, response_hash));
        match self.read_sets.iter_mut().find(|entry| entry.0 == service) {
            Some(entry) => entry.1.add(read_set),
            None => self.read_sets.push((service, read_set)),
        }
    }

    pub fn has_read(&self, service: usize, resources: ResourceMask) -> bool {
        self.read_sets.iter().any(|entry| entry.0 == service && entry.1.intersects(resources))
    }

    pub fn repeats_previous_round(&self) -> bool {
        self.calls == self.previous_calls
    }

    /// Whether the loop is unchanged and its previous round made the call `key`. Any other call ends
    /// the unchanged state.
    pub fn match_call(&mut self, key: u64) -> bool {
        self.unchanged_since.take_if(|_| self.previous_calls.iter().all(|call| call.0 != key));
        self.unchanged_since.is_some()
    }

    /// Whether the previous round got `response_hash` for the call `key`.
    pub fn matches_response(&self, key: u64, response_hash: u64) -> bool {
        self.previous_calls.contains(&(key, response_hash))
    }
}

#[derive(Default)]
pub struct LoopTracker {
    loops: SlotMap<LoopId, PollingLoop>,
    /// The loops that each incarnation has declared, oldest first.
    by_incarnation: FxHashMap<IncarnationId, SmallVec<[LoopId; 2]>>,
    last_sequence: u64,
}

impl LoopTracker {
    pub fn insert(
        &mut self,
        incarnation: IncarnationId,
        period: Duration,
        key: TimerKey,
    ) -> LoopId {
        self.last_sequence += 1;
        let id = self.loops.insert(PollingLoop {
            sequence: self.last_sequence,
            incarnation,
            period,
            key,
            is_invalidated: false,
            reads_clock: false,
            unchanged_since: None,
            wait: None,
            parked_at: None,
            read_sets: SmallVec::new(),
            calls: RoundCalls::new(),
            previous_calls: RoundCalls::new(),
        });
        self.by_incarnation.entry(incarnation).or_default().push(id);
        id
    }

    pub fn remove(&mut self, id: LoopId) -> Option<PollingLoop> {
        let state = self.loops.remove(id)?;
        self.by_incarnation.entry(state.incarnation).or_default().retain(|other| *other != id);
        Some(state)
    }

    pub fn remove_incarnation(&mut self, incarnation: IncarnationId) {
        for id in self.by_incarnation.remove(&incarnation).unwrap_or_default() {
            self.loops.remove(id);
        }
    }

    pub fn find(&mut self, id: Option<LoopId>) -> Option<&mut PollingLoop> {
        self.loops.get_mut(id?)
    }

    pub fn get_mut(&mut self, id: LoopId) -> &mut PollingLoop {
        &mut self.loops[id]
    }

    pub fn list_parked(&self) -> impl Iterator<Item = TimerKey> {
        self.loops.values().filter(|state| state.parked_at.is_some()).map(|state| state.key)
    }

    /// Invalidates the loops of `incarnation`. Returns those that were unchanged, oldest first.
    pub fn invalidate_incarnation(&mut self, incarnation: IncarnationId) -> SmallVec<[LoopId; 2]> {
        let mut ids = self.by_incarnation.get(&incarnation).cloned().unwrap_or_default();
        ids.iter().for_each(|id| self.loops[*id].is_invalidated = true);
        ids.retain(|id| self.loops[*id].unchanged_since.is_some());
        ids
    }

    /// Invalidates the loops that match `filter`. Returns those that were unchanged, oldest first.
    pub fn invalidate(&mut self, filter: impl Fn(&PollingLoop) -> bool) -> SmallVec<[LoopId; 2]> {
        let mut unchanged = SmallVec::<[LoopId; 2]>::new();
        for (id, state) in self.loops.iter_mut().filter(|(_, state)| filter(state)) {
            state.is_invalidated = true;
            unchanged.extend(state.unchanged_since.map(|_| id));
        }
        if unchanged.len() > 1 {
            sort_by_key(&mut unchanged, |id| self.loops[*id].sequence);
        }
        unchanged
    }
}

/// Returns the first multiple of `period` after `origin` that is not before `earliest`.
pub fn find_round_start(origin: Time, period: Duration, earliest: Time) -> Time {
    let period = (Time::default() + period).0;
    Time(origin.0.saturating_add((earliest.0 - origin.0).div_ceil(period).saturating_mul(period)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a loop that is unchanged after a round with the call 1, which read resource 0 of service 0.
    fn make_unchanged_loop(tracker: &mut LoopTracker) -> LoopId {
        let id = tracker.insert(
            IncarnationId(0),
            Duration::from_secs(1),
            TimerKey { site: 0, instance: 0 },
        );
        tracker.get_mut(id).record_call(1, 7, 0, ResourceMask::from_index(0));
        tracker.get_mut(id).unchanged_since = Some(Time(0));
        id
    }

    #[test]
    fn only_resources_that_were_read_invalidate_loop() {
        let mut tracker = LoopTracker::default();
        let id = make_unchanged_loop(&mut tracker);
        let mut write = |service, index| {
            tracker.invalidate(|state| state.has_read(service, ResourceMask::from_index(index)))
        };
        assert!(write(1, 0).is_empty() && write(0, 1).is_empty());
        assert_eq!(write(0, 0)[..], [id]);
    }

    #[test]
    fn unexpected_call_ends_unchanged_state() {
        let mut tracker = LoopTracker::default();
        let id = make_unchanged_loop(&mut tracker);
        let state = tracker.get_mut(id);
        state.start_round();
        assert_eq!([1, 2, 1].map(|key| state.match_call(key)), [true, false, false]);
    }
}
