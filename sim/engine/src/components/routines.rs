//! Recognises the periodic calls of processes, such as heartbeats, by their content.
//!
//! Such a call never repeats exactly, because it has a timestamp or a token. It is *routine* once its
//! masked request and response recur and no call has shown anything else. A routine call is a repeat.

use std::time::Duration;

use crashpoint_core::model::MaskedDigest;
use crashpoint_core::{Digest, Time};
use rustc_hash::{FxHashMap, FxHashSet};

use super::repeats::{MAX_NEW_ROUNDS, MIN_ROUTINE_ROUNDS};

/// Equal calls within this interval are one round, so a batch of them is not taken for a periodic job.
const MIN_PERIOD: Duration = Duration::from_millis(100);

/// What the content of a request predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prediction {
    /// Its site has not sent these words before, so it is new even if the site's other calls repeat.
    Unseen,
    /// It is in its first rounds.
    Undecided,
    /// It would be routine but for a novel call. It is a point, and a change only if its result differs.
    Seen,
    /// The field is whether this is one of its first [`MAX_NEW_ROUNDS`] rounds.
    Routine(bool),
}

#[derive(Default)]
struct Request {
    round_count: u32,
    round_started_at: Time,
    /// The value of `RoutineDetector::novelty_count` when it was last sent.
    novelty_count: u64,
    /// The round in which it was first sent after the latest novel call.
    novel_round: u32,
    /// Its results in this round and in the previous one. An older one may be that of real work, such as
    /// a claim, which must be a change when a jump causes it again.
    results: Vec<CallResult>,
    /// Two of its results have differed only in timestamps.
    has_varying_result: bool,
}

struct CallResult {
    round: u32,
    response: Digest,
    unmasked_hash: u64,
    has_effect: bool,
}

#[derive(Default)]
pub struct RoutineDetector {
    generation: u64,
    /// By site and masked content.
    requests: FxHashMap<u64, Request>,
    /// Digests of a site and a request's words, over the whole run.
    words: FxHashSet<u64>,
    /// For each site, how many of its requests had unseen words.
    unseen_counts: FxHashMap<u64, u8>,
    /// The number of new calls whose request or result had not been seen.
    novelty_count: u64,
}

impl RoutineDetector {
    /// Forgets the rounds and results if `generation` has changed, as it does at a fault and at a change to rows that
    /// an invariant reads.
    pub fn set_generation(&mut self, generation: u64) {
        if self.generation != generation {
            *self = Self { generation, words: std::mem::take(&mut self.words), ..Self::default() };
        }
    }

    /// Records that `site` sends `request`. Returns the key for its result, and a prediction.
    pub fn record_request(
        &mut self,
        site: u64,
        request: MaskedDigest,
        now: Time,
    ) -> (u64, Prediction) {
        let key = request.without_tokens.mix(site).value();
        let state = self.requests.entry(key).or_default();
        if state.round_count == 0 || now - state.round_started_at >= MIN_PERIOD {
            (state.round_count, state.round_started_at) = (state.round_count + 1, now);
        }
        if state.novelty_count != self.novelty_count {
            (state.novelty_count, state.novel_round) = (self.novelty_count, state.round_count);
        }
        if state.round_count >= MIN_ROUTINE_ROUNDS.into() {
            let routine = Prediction::Routine(state.round_count <= MAX_NEW_ROUNDS.into());
            return (
                key,
                if state.round_count > state.novel_round { routine } else { Prediction::Seen },
            );
        }
        // The limit is for requests that have a random word.
        let count = self.unseen_counts.entry(site).or_default();
        let is_unseen =
            *count < MAX_NEW_ROUNDS && self.words.insert(request.words.mix(site).value());
        *count += u8::from(is_unseen);
        (key, if is_unseen { Prediction::Unseen } else { Prediction::Undecided })
    }

    /// Records a `result` of the request `key`, as a masked and an unmasked hash. Returns whether the request
    /// has just had the masked one.
    /// `None` is a failure. That is never routine, because a caller may count its attempts.
    pub fn record_result(
        &mut self,
        key: u64,
        result: Option<(Digest, u64)>,
        has_effect: bool,
    ) -> bool {
        let (Some((response, unmasked_hash)), Some(state)) = (result, self.requests.get_mut(&key))
        else {
            self.requests.remove(&key);
            return false;
        };
        let round = state.round_count;
        state.results.retain(|known| known.round + 1 >= round);
        let Some(known) = state.results.iter_mut().find(|known| known.response == response) else {
            state.results.push(CallResult { round, response, unmasked_hash, has_effect });
            return false;
        };
        state.has_varying_result |= known.unmasked_hash != unmasked_hash;
        // A write has no effect if it stores the same timestamp again, as it can after a jump.
        let is_known = known.has_effect || !has_effect;
        (known.round, known.has_effect) = (round, known.has_effect || has_effect);
        is_known
    }

    /// Returns whether two results of the request `key` have differed only in timestamps.
    pub fn has_varying_result(&self, key: u64) -> bool {
        self.requests.get(&key).is_some_and(|state| state.has_varying_result)
    }

    /// Records a new call with an unseen request or result. No call is routine in its next round.
    pub fn record_novelty(&mut self) {
        self.novelty_count += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::Prediction::{Routine, Seen, Undecided, Unseen};
    use super::*;

    fn send_request(detector: &mut RoutineDetector, text: &str, millis: u64) -> (u64, Prediction) {
        detector.record_request(1, MaskedDigest::of([text]), Time(millis * 1_000))
    }

    fn send_heartbeat(detector: &mut RoutineDetector, second: u64) -> Prediction {
        send_request(detector, &format!("SET alive {}", 1_893_456_000 + second), second * 1_000).1
    }

    #[test]
    fn heartbeat_is_routine_except_in_the_round_after_a_novel_call() {
        let detector = &mut RoutineDetector::default();
        let predictions = [1, 2, 3].map(|second| send_heartbeat(detector, second));
        assert_eq!(predictions, [Unseen, Undecided, Routine(true)]);
        detector.record_novelty();
        assert_eq!([4, 5].map(|second| send_heartbeat(detector, second)), [Seen, Routine(true)]);
        detector.set_generation(1);
        assert_eq!(send_heartbeat(detector, 6), Undecided);
    }

    #[test]
    fn batch_and_numbered_items_are_not_routine() {
        let detector = &mut RoutineDetector::default();
        for index in 0..20 {
            assert_ne!(send_request(detector, "LPUSH jobs a", index).1, Routine(true));
            assert_ne!(
                send_request(detector, &format!("DEL {index}"), index * 1_000).1,
                Routine(true)
            );
        }
    }

    #[test]
    fn failure_ends_a_routine() {
        let detector = &mut RoutineDetector::default();
        let [.., (key, prediction)] =
            [0, 1_000, 2_000].map(|at| send_request(detector, "PING", at));
        assert_eq!(prediction, Routine(true));
        let results = [Some((Digest::new(), 0)), Some((Digest::new(), 0)), None];
        assert_eq!(
            results.map(|result| detector.record_result(key, result, true)),
            [false, true, false]
        );
        assert_eq!(send_request(detector, "PING", 3_000).1, Undecided);
    }

    #[test]
    fn result_varies_once_only_its_unmasked_hash_differs() {
        let detector = &mut RoutineDetector::default();
        let results = [(1, 7), (2, 7), (3, 8)].map(|(second, hash)| {
            let key = send_request(detector, "TIME", second * 1_000).0;
            detector.record_result(key, Some((Digest::new(), hash)), false);
            detector.has_varying_result(key)
        });
        assert_eq!(results, [false, false, true]);
    }

    #[test]
    fn result_of_an_old_round_is_not_known() {
        let detector = &mut RoutineDetector::default();
        let results = [(1, "job"), (2, "nil"), (3, "nil"), (4, "job")].map(|(second, response)| {
            let key = send_request(detector, "claim", second * 1_000).0;
            detector.record_result(
                key,
                Some((Digest::new().mix_bytes(response.as_bytes()), 0)),
                true,
            )
        });
        assert_eq!(results, [false, false, true, false]);
    }

    #[test]
    fn other_words_are_unseen_after_many_numbered_polls() {
        let detector = &mut RoutineDetector::default();
        (0..100).for_each(|id| _ = send_request(detector, &format!("poll {id}"), id * 1_000));
        assert_eq!(send_request(detector, "send 100", 100_000).1, Unseen);
    }
}
