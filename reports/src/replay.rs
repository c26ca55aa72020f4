use serde::{Deserialize, Serialize};

use crate::check::Check;
use crate::run::Run;

/// The result of running a stored case on the current code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    /// How the run compares with the stored one.
    pub outcome: ReplayOutcome,
    /// The replayed run. If `vanished` is not empty, its verdict is that of `search`.
    #[serde(flatten)]
    pub run: Run,
    /// The faults of the case that no longer match a call.
    pub vanished: Vec<String>,
    /// A new search of the case's workload, run if `vanished` is not empty.
    pub search: Option<Check>,
}

/// How a replay compares with the stored run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReplayOutcome {
    /// The fingerprints are equal.
    Identical,
    /// Every fault fired, but the code has changed and the run differs.
    Changed,
    /// A fault no longer matches any call, so the case cannot be reproduced.
    Vanished,
}
