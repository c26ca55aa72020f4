//! A search gives the same result with and without snapshots.

use serde_json::Value;

use crate::project::{MAIL, Project};

/// Searches `project` both ways, compares the results, and returns the log of the snapshots.
fn compare_searches(project: &Project) -> String {
    let [(restored, log), (fresh, _)] = ["log", "off"].map(|mode| {
        let mut command =
            project.build_command("check --only crash --seeds 0 --jobs 1 --format json");
        let output = command.env("CRASHPOINT_SNAPSHOTS", mode).output().unwrap();
        (
            serde_json::from_slice::<Value>(&output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
        )
    });
    assert_eq!(restored["results"][0]["verdict"], "holds", "{restored}");
    assert_eq!(restored, fresh);
    log
}

fn make_stateful_project(arguments: &str) -> Project {
    let project =
        Project::new(&[MAIL, &format!("[programs.api]\nrun = 'python3 stateful.py {arguments}'")]);
    project.write_file("stateful.py", include_str!("fixtures/stateful.py"));
    project
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn restored_processes_keep_their_threads_memory_descriptors_and_files() {
    let log = compare_searches(&make_stateful_project(""));
    assert!(
        log.contains("verified in a run with 2 restored") && !log.contains("disabled"),
        "{log}"
    );
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn file_lock_of_child_process_prevents_snapshot() {
    let log = compare_searches(&make_stateful_project("lock"));
    assert!(log.contains("cannot hold a file lock") && !log.contains("restored"), "{log}");
}
