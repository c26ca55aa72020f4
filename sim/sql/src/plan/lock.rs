//! The options of a locking clause.

/// Row lock modes, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LockMode {
    KeyShare,
    Share,
    NoKeyUpdate,
    Update,
}

/// The behavior when another transaction has locked a row: wait, `SKIP LOCKED` or `NOWAIT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LockWaitPolicy {
    Wait,
    Skip,
    Fail,
}
