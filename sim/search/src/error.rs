//! Why a result is inconclusive, and why a request is invalid.

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crashpoint_core::faults::Fault;
use crashpoint_core::panic::Panic;
use crashpoint_core::{Mistake, Name};
use crashpoint_engine::{MAX_FAULTS, RunError};
use crashpoint_reports::CaseError;
use crashpoint_reports::text::format_duration;

/// The reason for an inconclusive verdict.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Inconclusive {
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("{reason}\nThis occurred in the run of seed {seed}.")]
    InSeed { reason: Box<Self>, seed: u64 },
    #[error("{reason}\nThis occurred in the run with:{}", format_lines("\n ", .faults))]
    InPlan { reason: Box<Self>, faults: Vec<Fault> },

    #[error(
        "The scenario is not deterministic: the same plan gave two different runs. Look for a static or anything else that outlives a run, and for a file, a socket or a thread. A portable scenario must also avoid the system's clock, randomness and hash order."
    )]
    Nondeterministic,
    #[error("{}\nA run violated an invariant, and its replay diverged.", Self::Nondeterministic)]
    UnreproducibleFailure,
    #[error("The programs are not deterministic: the same plan gave two different runs. The first difference:\n  {}\n  {}\nLook for an input that is not simulated: `rdrand`, a file's timestamp, or statistics in /proc.", .0[0], .0[1])]
    Diverged([String; 2]),
    #[error(
        "The calls of a run change each time that its time jumps are shortened. Look for a loop that acts on the time since its previous round."
    )]
    UnstablePoints,
    #[error("The failure cannot be stored: {0}.")]
    UnstorableFailure(CaseError),
    #[error("The failure cannot be replayed: {0}.")]
    UnreplayableFailure(Mistake),
    #[error("The workload cannot be written as JSON: {0}.")]
    UnencodableWorkload(serde_json::Error),
    #[error("The strategy generated no workload for seed {seed}: {cause}.")]
    WorkloadRejected { seed: u64, cause: Box<dyn Error + Send + Sync> },
    #[error("The strategy generated no workload for seed {seed}: it panicked at {}: {}.", .panic.source, .panic.message)]
    WorkloadPanicked { seed: u64, panic: Panic },

    #[error("No invariant was checked. Add one with `World::require`.")]
    NoInvariants,
    #[error(
        "No run met the condition \"{0}\", so the search has not reached the state that the condition is meant to test."
    )]
    UnmetCondition(String),
    #[error(
        "`{0}` had nothing to check in any run. Check that the clients do some work, and that its queries can return rows. Rows that no run changes, such as fixtures, do not count."
    )]
    VacuousInvariant(String),
    #[error("No invariant had anything to check in this run. Check that the clients do some work.")]
    VacuousRun,
    #[error("No fault of the enabled kinds has an injection point.")]
    NoInjectionPoints,
    #[error("Of {count} shards, there is no result for: {}.", format_lines(", ", .missing).trim_start_matches(", "))]
    MissingShards { count: u32, missing: Vec<u32> },

    #[error("The search was interrupted.")]
    Interrupted,
    #[error("The time limit of {} expired.", format_duration(*.0))]
    TimeLimit(Duration),
    #[error("A run made no progress for {} s of real time. Look for a loop that never awaits, or a call that blocks its thread.", .0.as_secs())]
    NoProgress(Duration),
    #[error("One run took {} s of real time. Look for a loop that never stops writing, or make the workload smaller.", .0.as_secs())]
    RunTooSlow(Duration),
    #[error("A thread could not be started: {0}.")]
    ThreadNotStarted(io::Error),
    #[error("The search panicked at {}: {}", .0.source, .0.message)]
    SearchPanicked(Panic),
    #[error("The search ended without a result.")]
    NoResult,
}

/// Invalid input. Callers get it as a [`Mistake`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum InputError {
    #[error("a plan can have {MAX_FAULTS} faults at most")]
    TooManyFaults,
    #[error("`{0}` is given twice. To select the next such call, end its name with `#2`")]
    DuplicateFault(Fault),
    #[error("in `{fault}`, {mistake}")]
    UnknownHost { fault: Fault, mistake: Mistake },
    #[error(
        "in `{fault}`, `{client}` is a client, and a client is never crashed, paused or terminated"
    )]
    FaultOnClient { fault: Fault, client: Name },
    #[error("`{0}` never fired: this run has no injection point for a {kind}", kind = .0.kind())]
    InapplicableFault(Fault),
    #[error("`{fault}` never fired. The most similar faults that would fire:{}", format_lines("\n  ", .alternatives))]
    UnfiredFault { fault: Fault, alternatives: Vec<String> },
    #[error("the last seed is {}. Use a lower first seed, or fewer seeds", u64::MAX)]
    SeedOverflow,

    #[error("there is no shard {index} of {count}. Shards are numbered from 1")]
    InvalidShard { index: u32, count: u32 },
    #[error("a matrix cannot be split into shards. Split its scenarios")]
    ShardedMatrix,
    #[error("A shard has no verdict to assert. Pass each shard's `check` result to `merge`.")]
    ShardedAssertion,
    #[error("a result of `{0}` is from an unsharded search. Produce each result with --shard")]
    NotAShard(String),
    #[error(
        "the shards of `{0}` are from different searches. Run them all on the same code, with the same budget and count"
    )]
    MismatchedShards(String),

    #[error("the case belongs to the scenario `{actual}`, not `{expected}`")]
    WrongScenario { expected: String, actual: String },
    #[error("the case's workload no longer fits the scenario ({0}). Search again")]
    IncompatibleWorkload(serde_json::Error),
    #[error(
        "the case's workload no longer fits the scenario (the scenario takes none). Search again"
    )]
    UnexpectedWorkload,
    #[error("the case is corrupt: {0:?} is not a seed")]
    InvalidSeed(String),
    #[error("{} cannot be replayed: {mistake}, and delete the file.", .path.display())]
    UnreplayableFile { path: PathBuf, mistake: Mistake },
    #[error("cannot read {}: {cause}", .path.display())]
    UnreadablePath { path: PathBuf, cause: Box<dyn Error + Send + Sync> },

    #[error("{name}={value} cannot be read: {cause}. Set it to a value such as {example}.")]
    InvalidVariable {
        name: &'static str,
        value: String,
        cause: Box<dyn Error + Send + Sync>,
        example: &'static str,
    },
    #[error("CRASHPOINT_CASE: {0}.")]
    InvalidCaseVariable(CaseError),
    #[error("Set CRASHPOINT_CASE or CRASHPOINT_SEED, not both.")]
    ConflictingVariables,
}

impl From<InputError> for Mistake {
    fn from(error: InputError) -> Self {
        Self::new(error)
    }
}

fn format_lines(prefix: &str, items: &[impl std::fmt::Display]) -> String {
    items.iter().map(|item| format!("{prefix}{item}")).collect()
}
