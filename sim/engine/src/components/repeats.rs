//! Distinguishes new calls from repeats. A repeat is neither an injection point nor a change.

use std::ops::Range;

use crashpoint_core::Time;
use rustc_hash::{FxHashMap, FxHashSet};

/// A call site is new in at most this many rounds, until a fault or a change that an invariant
/// reads. That bounds what never repeats exactly: a heartbeat, a counter, a timestamp in a response.
pub const MAX_NEW_ROUNDS: u8 = 16;

/// After a site's first write, first different response or first timer, every site is new in at least this many more rounds. That may
/// have started work, which ends in a commit or a heartbeat whose site has used its rounds.
const RENEWED_ROUNDS: u8 = 4;

/// A site that has had this many rounds of one class of result is a periodic job. Its earlier rounds have
/// been checked in exact time, so no jump is suspected of causing a later one.
pub const MIN_ROUTINE_ROUNDS: u8 = 3;

/// What a call is compared by.
#[derive(Clone, Copy, Debug)]
pub struct CallIdentity {
    /// A digest of the task and the request.
    pub key: u64,
    /// A digest of the replica, the call site and the point.
    pub site: u64,
    /// Stays the same while nothing happens that the callee's response could depend on.
    pub epoch: u64,
    /// When the caller's present round started.
    pub round: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CallClass {
    #[default]
    Read,
    Write,
    /// The request did not arrive.
    Lost,
}

#[derive(Default)]
pub struct RepeatDetector {
    /// The calls that had no effect, by key.
    previous_calls: FxHashMap<u64, PreviousCall>,
    allowances: FxHashMap<u64, Allowance>,
    /// Counts the resets of all allowances.
    generation: u64,
    /// Some allowance may have fewer than [`RENEWED_ROUNDS`] left.
    has_low_allowance: bool,
    /// For the site of each sleep or timeout, the latest `generation` in which one started.
    timer_sites: FxHashMap<u32, u64>,
    /// By site, the requests that have been sent long after a change.
    idle_requests: FxHashMap<u64, FxHashSet<u64>>,
    /// The number of starts and ends of faults.
    disturbance_count: u64,
    /// The number of steps of any service that had an effect, other than repeats.
    pub effect_count: u64,
    /// A sum over the new calls and the changes that invariants read. It does not depend on timing.
    pub behavior: u64,
    /// The shapes that `behavior` counts only once.
    shapes: FxHashSet<u64>,
}

struct PreviousCall {
    epoch: u64,
    at: Time,
    response: u64,
}

#[derive(Default)]
struct Allowance {
    generation: u64,
    /// By [`CallClass`], the number of rounds in which the site was new, and the last of them.
    used: [(u8, Option<Time>); 3],
    last_class: CallClass,
    /// A request has had two different responses.
    has_varied: bool,
}

impl Allowance {
    fn is_exhausted(&self, class: CallClass) -> bool {
        self.used[class as usize].0 >= MAX_NEW_ROUNDS
    }
}

impl RepeatDetector {
    pub fn reset_allowances(&mut self) {
        self.generation += 1;
    }

    /// Returns a number that changes whenever the allowances are reset.
    pub fn get_generation(&self) -> u64 {
        self.generation
    }

    /// Adds a new call to `behavior`. A process can retry behind a timer that jumps pass, so the number of
    /// its attempts is a matter of timing, and with `is_process` each `shape` counts once.
    pub fn record_new_call(&mut self, shape: u64, is_process: bool) {
        if !is_process || self.shapes.insert(shape) {
            self.behavior = self.behavior.wrapping_add(shape);
        }
    }

    /// Records that a fault started or ended, after which no earlier result predicts a later one.
    pub fn record_disturbance(&mut self) {
        self.disturbance_count += 1;
        self.reset_allowances();
    }

    /// Returns the [`CallIdentity::epoch`] of a call to a service that has had `effect_count` effects,
    /// or to a node if it is `None`.
    pub fn get_epoch(&self, effect_count: Option<u64>) -> u64 {
        self.disturbance_count + effect_count.unwrap_or(self.effect_count)
    }

    /// Predicts whether a call that is about to be sent is a repeat. `idle` is the interval before
    /// the caller's last sleep in which it neither changed nor learned anything.
    pub fn is_repeat(&self, call: CallIdentity, idle: Range<Time>) -> bool {
        let is_idle_repeat =
            |previous: &PreviousCall| previous.epoch == call.epoch && idle.contains(&previous.at);
        let is_exhausted = |allowance: &Allowance| {
            allowance.generation == self.generation && allowance.is_exhausted(allowance.last_class)
        };
        self.previous_calls.get(&call.key).is_some_and(is_idle_repeat)
            || self.allowances.get(&call.site).is_some_and(is_exhausted)
    }

    /// Returns whether the site of `call`, whose result has been recorded, is a periodic job.
    pub fn is_periodic(&self, call: CallIdentity, class: CallClass) -> bool {
        self.allowances.get(&call.site).is_some_and(|allowance| {
            allowance.generation == self.generation
                && allowance.used[class as usize].0 >= MIN_ROUTINE_ROUNDS
        })
    }

    /// Returns whether the previous call with the key of `call` had no effect, and the same `response`.
    pub fn has_same_response(&self, call: CallIdentity, response: u64) -> bool {
        self.previous_calls.get(&call.key).is_some_and(|previous| previous.response == response)
    }

    /// Records the result of a call. Returns whether it differs from the last result, and whether the
    /// call is new: either it was predicted to be (`is_numbered`), or its result disproves a repeat.
    pub fn record_result(
        &mut self,
        call: CallIdentity,
        (class, response): (CallClass, u64),
        is_numbered: bool,
        now: Time,
    ) -> (bool, bool) {
        let is_same =
            |previous: &PreviousCall| (previous.epoch, previous.response) == (call.epoch, response);
        let differs =
            class == CallClass::Write || !self.previous_calls.get(&call.key).is_some_and(is_same);
        if !differs && !is_numbered {
            return (false, false);
        }
        let allowance = self.allowances.entry(call.site).or_default();
        if allowance.generation != self.generation {
            *allowance = Allowance { generation: self.generation, ..Allowance::default() };
        }
        allowance.last_class = class;
        let varies = class == CallClass::Read
            && self
                .previous_calls
                .get(&call.key)
                .is_some_and(|previous| previous.response != response);
        let starts_work = varies && !std::mem::replace(&mut allowance.has_varied, true)
            || class == CallClass::Write && allowance.used[class as usize].0 == 0;
        let allowance = if starts_work && std::mem::take(&mut self.has_low_allowance) {
            self.renew_allowances();
            self.allowances.entry(call.site).or_default()
        } else {
            allowance
        };
        let is_new = is_numbered || !allowance.is_exhausted(class);
        if is_new {
            let (round_count, last_round) = &mut allowance.used[class as usize];
            // A loop that never sleeps has no rounds, so each of its equal results counts as one.
            if last_round.replace(call.round) != Some(call.round) || !differs {
                *round_count = round_count.saturating_add(1);
            }
            self.has_low_allowance |= *round_count > MAX_NEW_ROUNDS - RENEWED_ROUNDS;
            if class != CallClass::Write {
                self.previous_calls
                    .insert(call.key, PreviousCall { epoch: call.epoch, at: now, response });
            }
        }
        (differs, is_new)
    }

    /// Records that `site` sends `request` long after the last change. Returns whether that is one of its
    /// first distinct requests.
    pub fn record_idle_poll(&mut self, site: u64, request: u64) -> bool {
        let requests = self.idle_requests.entry(site).or_default();
        requests.len() < MAX_NEW_ROUNDS.into() && requests.insert(request)
    }

    /// Records the start of a sleep or a timeout at `site`.
    pub fn record_timer_start(&mut self, site: u32) {
        let is_first = self.timer_sites.insert(site, self.generation) != Some(self.generation);
        if is_first && std::mem::take(&mut self.has_low_allowance) {
            self.renew_allowances();
        }
    }

    fn renew_allowances(&mut self) {
        for (round_count, _) in self.allowances.values_mut().flat_map(|entry| &mut entry.used) {
            *round_count = (*round_count).min(MAX_NEW_ROUNDS - RENEWED_ROUNDS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes one call in the round that starts at `round`. Returns whether it is new.
    fn make_call(
        detector: &mut RepeatDetector,
        round: u64,
        key: u64,
        result: (CallClass, u64),
    ) -> bool {
        let call = CallIdentity { key, site: 1, epoch: 0, round: Time(round) };
        let is_numbered = !detector.is_repeat(call, Time(0)..Time(round));
        detector.record_result(call, result, is_numbered, Time(round)).1
    }

    #[test]
    fn equal_poll_is_repeat_until_its_reply_differs() {
        let mut detector = RepeatDetector::default();
        let results = [(1, 7), (2, 7), (3, 8), (4, 8)].map(|(round, response)| {
            make_call(&mut detector, round, 1, (CallClass::Read, response))
        });
        assert_eq!(results, [true, false, true, false]);
    }

    #[test]
    fn heartbeat_becomes_repeat_until_allowances_reset() {
        let mut detector = RepeatDetector::default();
        let beat =
            |detector: &mut _, round| make_call(detector, round, round, (CallClass::Write, 1));
        let new_count = (1..100).filter(|round| beat(&mut detector, *round)).count();
        assert_eq!(new_count, usize::from(MAX_NEW_ROUNDS));
        detector.reset_allowances();
        assert!(beat(&mut detector, 100));
    }

    #[test]
    fn write_is_periodic_from_its_third_round_until_allowances_reset() {
        let mut detector = RepeatDetector::default();
        let call = CallIdentity { key: 1, site: 1, epoch: 0, round: Time(0) };
        let results = [1, 1, 2, 3].map(|round| {
            make_call(&mut detector, round, 1, (CallClass::Write, 1));
            detector.is_periodic(call, CallClass::Write)
        });
        assert_eq!(results, [false, false, false, true]);
        assert!(!detector.is_periodic(call, CallClass::Read));
        detector.reset_allowances();
        assert!(!detector.is_periodic(call, CallClass::Write));
    }

    #[test]
    fn first_different_response_renews_exhausted_heartbeat_once() {
        let mut detector = RepeatDetector::default();
        let counts = [7, 8, 9].map(|response| {
            let poll = CallIdentity { key: 0, site: 2, epoch: 0, round: Time(response * 100) };
            detector.record_result(poll, (CallClass::Read, response), true, poll.round);
            let rounds = response * 100..response * 100 + 50;
            rounds
                .filter(|round| make_call(&mut detector, *round, *round, (CallClass::Write, 1)))
                .count()
        });
        assert_eq!(counts, [MAX_NEW_ROUNDS.into(), RENEWED_ROUNDS.into(), 0]);
    }

    #[test]
    fn first_timer_since_reset_renews_exhausted_heartbeat() {
        let mut detector = RepeatDetector::default();
        for offset in [0, 1_000] {
            let counts = [(0, 1), (100, 1), (200, 2), (300, 2)].map(|(start, site)| {
                detector.record_timer_start(site);
                let rounds = offset + start..offset + start + 50;
                rounds
                    .filter(|round| make_call(&mut detector, *round, *round, (CallClass::Write, 1)))
                    .count()
            });
            assert_eq!(counts, [MAX_NEW_ROUNDS.into(), 0, RENEWED_ROUNDS.into(), 0]);
            detector.reset_allowances();
        }
    }

    #[test]
    fn every_write_of_one_round_is_new() {
        let mut detector = RepeatDetector::default();
        assert!((1..100).all(|key| make_call(&mut detector, 1, key, (CallClass::Write, 1))));
    }

    #[test]
    fn first_write_is_new_after_many_varying_reads() {
        let mut detector = RepeatDetector::default();
        (1..100).for_each(|round| _ = make_call(&mut detector, round, round, (CallClass::Read, 0)));
        assert!(make_call(&mut detector, 100, 100, (CallClass::Write, 1)));
    }
}
