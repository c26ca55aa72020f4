//! A command that does not work ends the check with its name and its last output.

use crate::project::{MAIL, Project};

#[track_caller]
fn expect_inconclusive(tables: &str, expected_parts: &[&str]) {
    Project::new(&[MAIL, tables]).expect("check", 3, expected_parts);
}

#[test]
#[ignore = "needs user namespaces"]
fn missing_command() {
    expect_inconclusive(
        "[programs.api]\nrun = 'no-such-command'",
        &["`api` exited with status 127", "no-such-command: not found"],
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn exit_at_startup() {
    let expected = ["`api` exited with status 4 at start-up. Its last output: bad setting"];
    expect_inconclusive("[programs.api]\nrun = 'sleep 2; echo bad setting; exit 4'", &expected);
}

#[test]
#[ignore = "needs user namespaces"]
fn program_that_never_listens() {
    let tables = "[programs.api]\nrun = 'echo waiting; while :; do sleep 1; done'\nport = 8000";
    expect_inconclusive(tables, &["`api` never listened on port 8000", "waiting"]);
}

#[test]
#[ignore = "needs user namespaces"]
fn spinning_program() {
    expect_inconclusive(
        "[programs.api]\nrun = 'echo looping; while :; do :; done'",
        &["`api` cannot continue", "without ever waiting", "looping"],
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn operation_that_cannot_be_simulated() {
    expect_inconclusive(
        "[programs.api]\nrun = 'echo stopping; kill -STOP $$'",
        &["`api` cannot continue", "cannot be simulated", "stopping"],
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn failing_client() {
    let tables = "[programs.api]\nrun = 'sleep inf'\n[clients.test]\nrun = 'echo seed $CRASHPOINT_SEED; false'";
    expect_inconclusive(
        tables,
        &["`test` exited with status 1, though no fault was injected", "seed 0"],
    );
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn failing_setup() {
    let tables = "[programs.api]\nrun = 'sleep inf'\n[services.shop]\ntype = 'postgres'\nsetup = 'psql -h shop -U postgres -c nonsense'";
    expect_inconclusive(tables, &["The `setup` of `shop` exited with status 1", "syntax error"]);
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn program_that_keeps_failing_after_it_connects() {
    let tables = "[programs.relay]\nrun = 'curl -s mail; sleep 2; echo no such table; exit 1'";
    expect_inconclusive(tables, &["`relay` exited with status 1", "no such table"]);
}
