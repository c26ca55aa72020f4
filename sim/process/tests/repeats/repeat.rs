//! Loads a project, and repeats one of its runs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::thread;

use crashpoint_core::checker::InvariantResult;
use crashpoint_core::faults::Fault;
use crashpoint_engine::{FaultSampler, Pacing, RunRequest, RunResult, TraceLevel};
use crashpoint_process::{Project, Variables};
use crashpoint_search::{Heartbeat, Target};
use libtest_mimic::Trial;

/// Each thread has a worker of its own, and consecutive workers have different cores.
const THREAD_COUNT: usize = 2;

/// The trial is ignored, because it needs the programs that .ci/examples builds.
pub fn make_trial(name: String, test: impl FnOnce() + Send + 'static) -> Trial {
    let runner = move || {
        test();
        Ok(())
    };
    Trial::test(name, runner).with_ignored_flag(true)
}

pub fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path).canonicalize().unwrap()
}

/// Loads `text` as if it were the crashpoint.toml of `directory`.
pub fn load_target(directory: &Path, text: &str, variables: &Variables) -> Target {
    Project::locate(&directory.join("crashpoint.toml"))
        .unwrap()
        .load_target(text, variables)
        .unwrap()
}

/// Asserts that every repeat has the same fingerprint and no error, and returns a traced result.
pub fn repeat_run(target: &Target, faults: &[&str], sampler: Option<&FaultSampler>) -> RunResult {
    let repeat_count: usize =
        std::env::var("REPEAT_COUNT").map_or(4, |count| count.parse().unwrap());
    let faults: Vec<Fault> = faults.iter().map(|fault| fault.parse().unwrap()).collect();
    let execute_run = |index: usize| {
        let request = RunRequest {
            settings: target.settings,
            faults: &faults,
            mispredicted_calls: &[],
            sampler,
            jitter_seed: sampler.map(|sampler| sampler.seed),
            invariant: None,
            pacing: &Pacing::default(),
            trace_level: [TraceLevel::Full, TraceLevel::Verdict][index % 2],
        };
        let result = target.backend.execute_again(&None, &request, &Heartbeat::default());
        assert!(
            result.error.is_none() && result.unfired.is_empty(),
            "{:?} {:?}",
            result.error,
            result.unfired
        );
        result
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let start_thread = |first: usize| {
            scope.spawn(move || {
                (first..first + repeat_count / THREAD_COUNT).map(execute_run).collect::<Vec<_>>()
            })
        };
        let threads: [_; THREAD_COUNT] = std::array::from_fn(start_thread);
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let fingerprints: BTreeSet<_> = results.iter().map(|result| result.fingerprint).collect();
    assert_eq!(fingerprints.len(), 1, "{fingerprints:x?}");
    results.swap_remove(0)
}

/// Returns, for each invariant, whether it held. None may be vacuous.
pub fn list_verdicts(result: &RunResult) -> Vec<bool> {
    let convert = |(name, result): &(_, InvariantResult)| match result {
        InvariantResult::Held => true,
        InvariantResult::Violated(_) => false,
        _ => panic!("{name} checked nothing"),
    };
    result.invariants.iter().map(convert).collect()
}

/// Returns each `N` that a program has printed as `consumed N`.
pub fn list_consumed(result: &RunResult) -> BTreeSet<u32> {
    let output = &result.trace.as_ref().unwrap().output;
    output.iter().filter_map(|line| line.text.strip_prefix("consumed ")?.parse().ok()).collect()
}
