//! The state that lets a statement resume after a wait.

use crashpoint_core::Time;
use crashpoint_core::model::ResourceMask;
use crashpoint_core::value::Value;
use smallvec::SmallVec;

use crate::engine::{Snapshot, VersionId};
use crate::parse::SearchPath;

/// The replay log of a statement, and the dependencies of its result.
#[derive(Default)]
pub(crate) struct Progress {
    pub started_at: Time,
    pub snapshot: Option<Snapshot>,
    /// Both are fixed when the statement starts, so that it resumes with the same plan.
    pub(super) search_path: Option<SearchPath>,
    pub(super) plan_index: Option<usize>,
    /// The snapshot as a `pg_snapshot`, if the statement reads it.
    pub(super) xids: Option<Value>,
    /// The row whose lock an upsert is waiting for.
    pub(super) upsert_wait_row: Option<VersionId>,
    /// The row that a locking clause last waited for.
    pub(super) lock_wait_row: Option<VersionId>,
    /// The results of the effects performed so far.
    pub(super) effects: SmallVec<[Effect; 4]>,
    pub(super) replayed_count: usize,
    /// The nesting depth of foreign key statements.
    pub(super) depth: u32,
    pub(super) usage: ResourceUsage,
    pub read_set: ResourceMask,
    /// Whether another execution could return a different result although no table has changed.
    pub is_volatile: bool,
}

#[derive(Clone)]
pub(super) enum Effect {
    Done,
    Value(Value),
    Version(Option<VersionId>),
    Snapshot(Snapshot),
}

impl Effect {
    pub(super) fn into_value(self) -> Value {
        let Self::Value(value) = self else { unreachable!("effects are replayed in order") };
        value
    }

    pub(super) fn into_snapshot(self) -> Snapshot {
        let Self::Snapshot(snapshot) = self else { unreachable!("effects are replayed in order") };
        snapshot
    }

    pub(super) fn into_version(self) -> Option<VersionId> {
        let Self::Version(version) = self else { unreachable!("effects are replayed in order") };
        version
    }
}

/// The resources that one statement has used.
#[derive(Default)]
pub(super) struct ResourceUsage {
    pub(super) read: u64,
    pub(super) computed: usize,
}
