use serde::{Deserialize, Serialize};

use crate::elapsed::Elapsed;
use crate::run::{Measure, Run};
use crate::verdict::Verdict;

/// The result of a search, with its exact coverage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// The scenario's name.
    pub scenario: String,
    /// The verdict of the search.
    pub verdict: Verdict,
    /// The reason for an inconclusive verdict.
    pub reason: Option<String>,
    /// The number of distinct runs that were checked: enumerated plans plus seeds.
    pub runs: u64,
    /// The number of calls that those runs executed.
    pub calls: u64,
    /// The number of faults that those runs injected.
    pub injected: u64,
    /// The sum of the fingerprints of all runs after the base run. Searches that executed the same
    /// runs have the same value, on any machine and in any build.
    pub fingerprint: String,
    /// Every plan of up to this many faults passed. `None` if the base run did not pass.
    pub exhausted_faults: Option<u32>,
    /// The number of seeded runs.
    pub seeds: u64,
    /// The first seed, in decimal.
    pub first_seed: String,
    /// The invariants that were checked.
    pub invariants: Vec<String>,
    /// The fault kinds that were enabled.
    pub kinds: Vec<String>,
    /// The durations that timed faults could have.
    pub durations: Vec<String>,
    /// The assumptions of the scenario and the service models.
    pub assumptions: Vec<String>,
    /// The time without a state change after which polling loops were stopped. `None` if there were
    /// no such loops.
    pub quiet_horizon: Option<String>,
    /// The maximum of each measure over all runs.
    pub measures: Vec<Measure>,
    /// The smallest run found that violates an invariant, confirmed by a replay.
    pub failure: Option<Run>,
    /// The shard that this result covers. `None` for an unsharded search.
    #[doc(hidden)]
    pub shard: Option<Shard>,
    /// The wall-clock time of the search, or the sum over its shards.
    #[doc(hidden)]
    #[serde(skip)]
    pub elapsed: Elapsed,
}

/// One partition of a search, with the data needed to merge it with the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    /// The 1-based shard index.
    pub index: u32,
    /// The total number of shards.
    pub count: u32,
    /// A digest of the budget and the base run. It is equal for all shards of one search.
    pub search: String,
    /// The index of the work unit whose run stopped the shard, within its stage of the unsharded
    /// search.
    pub ended_at: Option<u64>,
    /// Whether the budget enables fault injection.
    pub wants_faults: bool,
    /// The coverage of each invariant. Vacuity can be decided only after merging all shards.
    pub judged: Vec<InvariantCoverage>,
    /// Whether the shard has also executed the plans of the others, as it does after finding new injection points.
    #[serde(default)]
    pub covers_search: bool,
    /// The wall-clock time of the shard. Release 0.1.0 did not store it.
    #[serde(default)]
    pub elapsed: Elapsed,
}

impl std::fmt::Display for Shard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// Whether a search exercised an invariant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InvariantCoverage<Name = String> {
    /// The invariant's name.
    pub name: Name,
    /// The number of invariants with the same name that the scenario declares before this one.
    pub namesakes: usize,
    /// Whether it is a `sometimes` condition.
    pub sometimes: bool,
    /// Whether any run checked it non-vacuously or, for a `sometimes` condition, satisfied it.
    pub exercised: bool,
}

impl<Name: PartialEq> InvariantCoverage<Name> {
    /// Merges `update` into the entry of `entries` for the same invariant, or appends it.
    #[doc(hidden)]
    pub fn add(entries: &mut Vec<Self>, update: Self) {
        match entries
            .iter_mut()
            .find(|entry| entry.name == update.name && entry.namesakes == update.namesakes)
        {
            Some(entry) => entry.exercised |= update.exercised,
            None => entries.push(update),
        }
    }
}
