//! The order of options and positional arguments.

use crate::runner::CliRunner;

const FIRST_FAULT: &str = "crash api after shop.commit";
const SECOND_FAULT: &str = "crash relay after kafka.publish";

#[test]
fn scenario_name_can_follow_faults() {
    let cli = CliRunner::new();
    for command in ["run", "points"] {
        let run = |arguments: &str| cli.run_json(&format!("{command} {arguments}"));
        let expected = run(&format!("outbox/polling --fault '{FIRST_FAULT}'"));
        assert_eq!(run(&format!("--fault '{FIRST_FAULT}' outbox/polling")), expected);
        assert_eq!(run(&format!("--fault {FIRST_FAULT} outbox/polling")), expected);
        let expected = run(&format!("outbox/polling --fault '{FIRST_FAULT}' '{SECOND_FAULT}'"));
        assert_eq!(
            run(&format!("--fault '{FIRST_FAULT}' '{SECOND_FAULT}' outbox/polling")),
            expected
        );
        assert_eq!(
            run(&format!("--fault '{FIRST_FAULT}' outbox/polling --fault '{SECOND_FAULT}'")),
            expected
        );
    }
}

#[test]
fn missing_or_misspelled_name_after_fault_is_reported() {
    let cli = CliRunner::new();
    for (arguments, expected) in [
        (format!("--fault '{FIRST_FAULT}' outbox/poling"), "Did you mean `outbox/polling`?"),
        (format!("--fault '{FIRST_FAULT}'"), "no argument is the NAME of a scenario"),
        (String::new(), "there is no ./crashpoint.toml"),
    ] {
        let error = cli.expect_error(&format!("run {arguments}"));
        assert!(error.contains(expected), "{error}");
    }
}
