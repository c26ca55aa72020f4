//! A seeded run of each example has one fingerprint, with the machine loaded.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use crashpoint_core::faults::{FaultDurations, FaultKindSet, ObservedTimeouts};
use crashpoint_engine::FaultSampler;
use libtest_mimic::Trial;

use crate::repeat::{get_repository_path, load_target, make_trial, repeat_run};

pub fn list_trials() -> impl Iterator<Item = Trial> {
    let names = [
        "go",
        "java",
        "node",
        "python",
        "rust",
        "rust-kafka",
        "celery-redis",
        "celery-rabbitmq",
        "sqs-fifo",
    ]
    .into_iter();
    names.map(|name| make_trial(format!("examples::{name}"), move || assert_repeats(name)))
}

fn assert_repeats(name: &str) {
    let directory = get_repository_path(&format!("examples/{name}"));
    let text = std::fs::read_to_string(directory.join("crashpoint.toml")).unwrap();
    let target = load_target(&directory, &text, &[("FIXED".to_owned(), "1".to_owned())].into());
    let durations = FaultDurations::new(
        &ObservedTimeouts::default(),
        Duration::from_secs(3_600),
        Duration::from_secs(60),
    );
    let sampler = FaultSampler {
        seed: 7,
        threshold: u64::MAX / 3,
        remaining_count: 3,
        kinds: FaultKindSet::ALL,
        durations,
    };
    let is_done = AtomicBool::new(false);
    let result = thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                std::hint::spin_loop()
            }
        });
        let result = scope.spawn(|| repeat_run(&target, &[], Some(&sampler))).join();
        is_done.store(true, Relaxed);
        result.unwrap()
    });
    assert!(!result.fired.is_empty() && !result.is_violated());
}
