//! Makes a predicted repeat an injection point when its round turns out not to be idle, as when a job's query
//! first matches a row that has become due. Either the call's own result shows that, or its caller's next new call.

use crashpoint_core::faults::{InjectionPoint, Point};
use crashpoint_core::{CallId, Digest, IncarnationId, Name, Time};
use rustc_hash::FxHashMap;

use super::injector::{FaultInjector, NumberedCall};
use crate::ids::TaskId;

/// How many of a caller's latest distinct repeats can become points.
const MAX_ROUND_CALLS: usize = 16;

/// A task, or a whole process.
pub type RoundOwner = (IncarnationId, Option<TaskId>);

/// What has shown that a call needs faults.
#[derive(Clone, Copy, Hash)]
pub enum Misprediction {
    /// Its result is new.
    NewResult,
    /// It is a repeat that precedes a new call, and the requested fault with this index selects it.
    NewSuccessor(usize),
}

/// A predicted repeat.
pub struct SentCall {
    pub id: CallId,
    pub callee: Name,
    /// Its `CallIdentity::key`.
    pub identity: u64,
    pub request: Digest,
    pub sent_at: Time,
    /// It stays the same until a service has an effect, or a fault starts or ends.
    pub epoch: u64,
    /// The number of faults that had fired when it was sent.
    pub fired_count: usize,
    /// The points that it has passed, if those are listed. Their selectors have no number yet.
    pub points: Vec<InjectionPoint>,
}

impl SentCall {
    fn list_points(self, injector: &mut FaultInjector) {
        // A plan lists its faults in order, so a point that precedes a fault cannot extend it.
        if self.fired_count == injector.get_fired_count() {
            injector.add_points(self.points);
        }
    }
}

#[derive(Default)]
pub struct Mispredictions {
    /// The keys of the calls that earlier executions of this run have mispredicted.
    known_keys: Vec<u64>,
    /// The index of each requested fault that selects a further mispredicted call, with that call's key.
    selections: Vec<(usize, u64)>,
    /// The latest repeats of each owner since its last new call, in order.
    rounds: FxHashMap<RoundOwner, Vec<SentCall>>,
    /// The numbered repeats whose points get every kind of fault if rows that an invariant reads change.
    unlisted_calls: Vec<SentCall>,
}

fn make_key(request: Digest, sent_at: Time, kind: Misprediction) -> u64 {
    request.mix(Digest::of(&(sent_at.0, kind))).value()
}

impl Mispredictions {
    pub fn new(known_keys: &[u64]) -> Self {
        Self { known_keys: known_keys.to_vec(), ..Self::default() }
    }

    /// Returns what an earlier execution has shown of the call of `request` at `now`.
    pub fn find_known(
        &self,
        request: Digest,
        now: Time,
        injector: &FaultInjector,
    ) -> Option<Misprediction> {
        if self.known_keys.is_empty() {
            return None;
        }
        let successors = injector.list_unfired().map(Misprediction::NewSuccessor);
        let mut kinds = successors.chain([Misprediction::NewResult]);
        kinds.find(|kind| self.known_keys.contains(&make_key(request, now, *kind)))
    }

    /// Records that `owner` sends `call`.
    pub fn record_repeat(&mut self, owner: RoundOwner, call: SentCall) {
        let calls = self.rounds.entry(owner).or_default();
        calls.retain(|known| known.identity != call.identity && known.epoch == call.epoch);
        if calls.len() == MAX_ROUND_CALLS {
            calls.remove(0);
        }
        calls.push(call);
    }

    /// Adds `point` to those of the repeat `id`.
    pub fn record_point(&mut self, owner: RoundOwner, id: CallId, point: InjectionPoint) {
        let mut calls = self.rounds.get_mut(&owner).into_iter().flatten();
        if let Some(call) = calls.find(|call| call.id == id) {
            call.points.push(point);
        }
    }

    /// Removes the call `id`, whose result is new, from the repeats of `owner`.
    pub fn take_call(&mut self, owner: RoundOwner, id: CallId) -> Option<SentCall> {
        let calls = self.rounds.get_mut(&owner)?;
        calls.iter().position(|call| call.id == id).map(|index| calls.remove(index))
    }

    /// Records that `call`, whose result is new, has become `numbered`.
    pub fn record_new_result(
        &mut self,
        call: SentCall,
        numbered: NumberedCall,
        injector: &mut FaultInjector,
    ) {
        self.assign_number(call, numbered, |_| Misprediction::NewResult).list_points(injector);
    }

    /// Records a new call of `owner`, the replica `node`. Numbers its repeats if they were sent in the same
    /// `epoch`, so that time alone can have made this call new.
    pub fn end_round(
        &mut self,
        owner: RoundOwner,
        node: Name,
        epoch: Option<u64>,
        injector: &mut FaultInjector,
    ) {
        let calls = self.rounds.remove(&owner).into_iter().flatten();
        for call in calls.filter(|call| Some(call.epoch) == epoch) {
            let point = Point { callee: call.callee, operation: Point::UNCHANGED, object: None };
            let numbered = injector.number_call(node, point, false);
            let call = self.assign_number(call, numbered, Misprediction::NewSuccessor);
            self.unlisted_calls.push(call);
        }
    }

    /// Records a change to rows that an invariant reads, which the failure of an earlier round could have prevented.
    pub fn record_visible_change(&mut self, injector: &mut FaultInjector) {
        self.unlisted_calls.drain(..).for_each(|call| call.list_points(injector));
    }

    fn assign_number(
        &mut self,
        mut call: SentCall,
        numbered: NumberedCall,
        make_kind: fn(usize) -> Misprediction,
    ) -> SentCall {
        let make_entry = |index| (index, make_key(call.request, call.sent_at, make_kind(index)));
        self.selections.extend(numbered.list_faults().map(make_entry));
        call.points.iter_mut().for_each(|point| point.selector = numbered.selector);
        call
    }

    /// Lists the remaining points, and returns the value of `RunResult::mispredicted_calls`.
    pub fn finish(mut self, injector: &mut FaultInjector) -> Vec<u64> {
        // No fault can prevent a change here, but the handling of an error can cause one.
        for mut call in std::mem::take(&mut self.unlisted_calls) {
            call.points.iter_mut().for_each(|point| point.is_idle_poll = true);
            call.list_points(injector);
        }
        // An earlier fault changes which call a later one selects.
        let missed = injector.list_unfired().find_map(|index| {
            let mut selections = self.selections.iter();
            selections.find(|entry| entry.0 == index && !self.known_keys.contains(&entry.1))
        });
        self.known_keys.extend(missed.map(|entry| entry.1));
        self.known_keys
    }
}
