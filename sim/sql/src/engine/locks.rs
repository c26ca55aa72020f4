//! Row locks, advisory locks, the wait queue and deadlock detection.

use std::collections::BTreeMap;

use crashpoint_core::{Digest, Time};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::store::{TxnId, VersionId};
use crate::functions::Advisory;
use crate::plan::LockMode;

/// The key, and whether it was given as two 32-bit integers, which form a separate key space.
pub(crate) type AdvisoryKey = (i64, bool);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LockOwner {
    pub session: u32,
    pub txn: TxnId,
}

/// What a statement is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitTarget {
    /// The transaction that wrote an equal unique key.
    Txn(TxnId),
    /// The holder of a lock on the row `root`, which is requested in `mode`.
    Row {
        holder: TxnId,
        root: VersionId,
        mode: LockMode,
    },
    Advisory {
        key: AdvisoryKey,
        shared: bool,
    },
    Sleep(Time),
}

#[derive(Clone, Default)]
pub(crate) struct LockManager {
    /// Keyed by the first version of each row.
    rows: FxHashMap<VersionId, SmallVec<[RowLockHold; 1]>>,
    advisory: BTreeMap<AdvisoryKey, Vec<AdvisoryHold>>,
    /// In order of arrival.
    pub waits: Vec<Wait>,
}

/// The holder, the lock mode, and the version that the holder first locked.
type RowLockHold = (TxnId, LockMode, VersionId);

/// One acquisition of an advisory lock, owned by a transaction, a session or both.
#[derive(Clone, Copy, PartialEq, Eq)]
struct AdvisoryHold {
    session: Option<u32>,
    txn: Option<TxnId>,
    shared: bool,
}

#[derive(Clone)]
pub(crate) struct Wait {
    pub owner: LockOwner,
    pub target: WaitTarget,
    pub since: Time,
    /// Whether the target may have been released, so that the statement should retry.
    pub is_ready: bool,
    /// Deadlock detection runs once for each wait.
    pub is_deadlock_checked: bool,
}

fn modes_conflict(a: LockMode, b: LockMode) -> bool {
    a as u8 + b as u8 >= LockMode::Update as u8
}

impl LockManager {
    /// Returns the first other transaction whose lock on the row `root` conflicts with `mode`.
    pub(crate) fn find_row_blocker(
        &self,
        root: VersionId,
        txn: TxnId,
        mode: LockMode,
    ) -> Option<TxnId> {
        self.rows
            .get(&root)?
            .iter()
            .find(|(holder, held, _)| *holder != txn && modes_conflict(*held, mode))
            .map(|hold| hold.0)
    }

    /// Returns another current holder that locked the version `id` or an earlier one.
    pub(crate) fn find_earlier_holder(
        &self,
        root: VersionId,
        id: VersionId,
        txn: TxnId,
    ) -> Option<TxnId> {
        self.rows.get(&root)?.iter().find(|hold| hold.0 != txn && hold.2 <= id).map(|hold| hold.0)
    }

    /// A transaction that has waited for a row stays queued behind earlier conflicting waiters.
    /// Returns the transaction that the first of those waits for.
    pub(crate) fn find_queue_blocker(
        &self,
        root: VersionId,
        txn: TxnId,
        mode: LockMode,
    ) -> Option<TxnId> {
        let mut queue = self.waits.iter().filter_map(|wait| match wait.target {
            WaitTarget::Row { holder, root: row, mode } if row == root => {
                Some((wait, holder, mode))
            }
            _ => None,
        });
        let index = queue.clone().position(|(wait, ..)| wait.owner.txn == txn)?;
        let competitor = queue
            .by_ref()
            .take(index)
            .find(|(wait, _, requested)| !wait.is_ready && modes_conflict(*requested, mode));
        competitor.filter(|_| self.get_row_mode(root, txn).is_none()).map(|competitor| competitor.1)
    }

    pub(crate) fn get_row_mode(&self, root: VersionId, txn: TxnId) -> Option<LockMode> {
        self.rows.get(&root)?.iter().find(|hold| hold.0 == txn).map(|hold| hold.1)
    }

    /// Acquires a row lock, or changes its mode.
    pub(crate) fn lock_row(&mut self, root: VersionId, id: VersionId, txn: TxnId, mode: LockMode) {
        let holds = self.rows.entry(root).or_default();
        let since = holds.iter().position(|hold| hold.0 == txn).map_or(id, |at| holds.remove(at).2);
        holds.push((txn, mode, since));
    }

    pub(crate) fn release_row(&mut self, root: VersionId, txn: TxnId) {
        let holds = self.rows.entry(root).or_default();
        holds.retain(|hold| hold.0 != txn);
        if holds.is_empty() {
            self.rows.remove(&root);
        }
    }

    fn get_advisory_holds(&self, key: AdvisoryKey) -> &[AdvisoryHold] {
        self.advisory.get(&key).map_or(&[], Vec::as_slice)
    }

    /// Returns whether the lock was acquired. A request queues behind earlier conflicting requests,
    /// unless they wait for `owner`.
    pub(crate) fn try_acquire_advisory(
        &mut self,
        key: AdvisoryKey,
        owner: LockOwner,
        request: Advisory,
    ) -> bool {
        let Advisory { shared, for_session, wait } = request;
        let (own, others): (Vec<&AdvisoryHold>, Vec<_>) = self
            .get_advisory_holds(key)
            .iter()
            .partition(|hold| hold.session == Some(owner.session));
        let mut earlier = self.waits.iter().take_while(|wait| wait.owner != owner);
        let queued = earlier.any(|earlier| {
            let competitor = matches!(earlier.target, WaitTarget::Advisory { key: k, shared: s } if k == key && !(s && shared));
            competitor && !(wait && self.waits_for(earlier, owner))
        });
        let is_available = others.iter().all(|hold| hold.shared && shared)
            && (!queued || own.iter().any(|hold| hold.shared == shared));
        if is_available {
            let hold = AdvisoryHold {
                session: Some(owner.session),
                txn: (!for_session).then_some(owner.txn),
                shared,
            };
            self.advisory.entry(key).or_default().push(hold);
        }
        is_available
    }

    /// Releases one acquisition by `txn`, or by `session` if `txn` is `None`. Returns whether one
    /// existed.
    pub(crate) fn release_advisory(
        &mut self,
        key: AdvisoryKey,
        shared: bool,
        session: u32,
        txn: Option<TxnId>,
    ) -> bool {
        let own = |hold: &AdvisoryHold| {
            hold.shared == shared
                && hold.txn == txn
                && (txn.is_some() || hold.session == Some(session))
        };
        let Some(index) = self.get_advisory_holds(key).iter().position(own) else { return false };
        self.advisory.entry(key).or_default().remove(index);
        if self.get_advisory_holds(key).is_empty() {
            self.advisory.remove(&key);
        }
        self.wake_advisory();
        true
    }

    /// Returns whether `session` held any session-level lock.
    pub(crate) fn release_session_locks(&mut self, session: u32) -> bool {
        let mut has_released = false;
        self.advisory.retain(|_, holds| {
            has_released |= holds
                .extract_if(.., |hold| hold.session == Some(session) && hold.txn.is_none())
                .count()
                > 0;
            !holds.is_empty()
        });
        self.wake_advisory();
        has_released
    }

    /// Removes the session from the advisory locks of `txn`, which has been prepared.
    pub(crate) fn detach_from_session(&mut self, txn: TxnId) {
        self.advisory
            .values_mut()
            .flatten()
            .filter(|hold| hold.txn == Some(txn))
            .for_each(|hold| hold.session = None);
    }

    pub(crate) fn wake(&mut self, txn: TxnId) {
        self.waits.iter_mut().for_each(|wait| wait.is_ready |= matches!(wait.target, WaitTarget::Txn(holder) | WaitTarget::Row { holder, .. } if holder == txn));
    }

    fn wake_advisory(&mut self) {
        self.waits
            .iter_mut()
            .for_each(|wait| wait.is_ready |= matches!(wait.target, WaitTarget::Advisory { .. }));
    }

    /// A statement that waits again for the same target keeps its queue position and timers.
    pub(crate) fn wait(&mut self, owner: LockOwner, on: WaitTarget, now: Time) {
        match self.waits.iter_mut().find(|wait| wait.owner == owner && wait.target == on) {
            Some(wait) => wait.is_ready = false,
            None => {
                self.stop_waiting(owner.session);
                self.wake_advisory();
                self.waits.push(Wait {
                    owner,
                    target: on,
                    since: now,
                    is_ready: false,
                    is_deadlock_checked: false,
                });
            }
        }
    }

    pub(crate) fn stop_waiting(&mut self, session: u32) {
        let Some(index) = self.waits.iter().position(|wait| wait.owner.session == session) else {
            return;
        };
        // Wake the waiters that were queued behind it.
        if let WaitTarget::Row { holder, .. } = self.waits.remove(index).target {
            self.wake(holder);
        }
        self.wake_advisory();
    }

    /// Runs deadlock detection for `owner`. With `jitter_seed`, another member of the cycle may be
    /// chosen as the victim, and is then checked again.
    pub(crate) fn is_deadlock_victim(
        &mut self,
        owner: LockOwner,
        jitter_seed: Option<u64>,
    ) -> bool {
        let deadlocked = self.waits.iter().filter(|wait| self.waits_for(wait, wait.owner));
        let deadlocked: Vec<_> = deadlocked.map(|wait| wait.owner).collect();
        let victim = match jitter_seed.filter(|_| deadlocked.contains(&owner)) {
            Some(jitter_seed) => deadlocked
                .into_iter()
                .min_by_key(|deadlocked| Digest::of(&(jitter_seed, deadlocked.txn))),
            None => deadlocked.into_iter().find(|deadlocked| *deadlocked == owner),
        };
        for wait in &mut self.waits {
            wait.is_deadlock_checked =
                wait.owner == owner || wait.is_deadlock_checked && Some(wait.owner) != victim;
        }
        victim == Some(owner)
    }

    /// Whether `wait` is transitively blocked by `owner`. For a wait of `owner` itself, that is a
    /// deadlock.
    fn waits_for(&self, wait: &Wait, owner: LockOwner) -> bool {
        let blocks = |blocker: LockOwner, wait: &Wait| match wait.target {
            WaitTarget::Txn(holder) | WaitTarget::Row { holder, .. } => holder == blocker.txn,
            WaitTarget::Advisory { key, shared } => {
                let is_blocking = |hold: &AdvisoryHold| {
                    hold.session == Some(blocker.session) && !(hold.shared && shared)
                };
                blocker != wait.owner && self.get_advisory_holds(key).iter().any(is_blocking)
            }
            WaitTarget::Sleep(_) => false,
        };
        let mut visited = vec![wait];
        for next in 0.. {
            let Some(wait) = visited.get(next).copied() else { break };
            if blocks(owner, wait) {
                return true;
            }
            for other in self.waits.iter().filter(|other| blocks(other.owner, wait)) {
                if visited.iter().all(|known| known.owner != other.owner) {
                    visited.push(other);
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn row_lock_conflicts_match_the_postgresql_matrix() {
        let modes = [LockMode::KeyShare, LockMode::Share, LockMode::NoKeyUpdate, LockMode::Update];
        let table = modes.map(|held| {
            modes
                .map(|requested| if modes_conflict(held, requested) { 'X' } else { '.' })
                .iter()
                .collect::<String>()
        });
        assert_eq!(table, ["...X", "..XX", ".XXX", "XXXX"]);
    }
}
