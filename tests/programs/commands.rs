//! The commands that take a file: their options, their errors and their outputs.

use crate::project::{MAIL, Project, drop_privileges, list_output, run_command};

/// It sends its receipt again after a restart, unless `KEY` is set.
const SENDER: &str = r#"
[programs.relay]
run = 'echo starting; until curl -sf mail/receipts -d 1 -H "Idempotency-Key: $KEY"; do sleep 9; done; exec sleep inf'
"#;

#[test]
fn mistake_exits_with_its_line_and_the_nearest_key() {
    let project = Project::new(&["\u{feff}[programs.api]\r\nrun = 'x'\r\nprot = 1\r\n"]);
    project.expect(
        "check",
        2,
        &["crashpoint.toml:3: there is no key `prot`. Did you mean `port`?"],
    );
    project.expect("check missing.toml", 2, &["there is no missing.toml. `crashpoint init`"]);
    project.expect(
        "check outbox/polling --env A=1",
        2,
        &["--env applies only to a crashpoint.toml"],
    );
    project.expect("check --env A", 2, &["expected KEY=VALUE"]);
}

#[test]
fn init_does_not_overwrite() {
    let project = Project::new(&["# mine"]);
    project.expect("init", 2, &["crashpoint.toml already exists"]);
    assert_eq!(std::fs::read_to_string(project.get_path("crashpoint.toml")).unwrap(), "# mine");
}

#[test]
#[ignore = "needs user namespaces and PostgreSQL"]
fn init_writes_a_valid_file_and_doctor_passes() {
    let project = Project::new(&[]);
    std::fs::remove_file(project.get_path("crashpoint.toml")).unwrap();
    project.expect("check", 2, &["there is no ./crashpoint.toml"]);
    project.expect("init", 0, &["Wrote crashpoint.toml"]);
    project.expect("check", 3, &["`api` exited with status 127", "./start-api: not found"]);
    project.expect("doctor", 0, &["ok user namespaces", "ok ptrace and seccomp", "ok PostgreSQL"]);
}

#[test]
#[ignore = "needs user namespaces"]
fn host_without_user_namespaces_gets_the_remedy() {
    let project = Project::new(&[MAIL, SENDER]);
    for command in ["doctor", "check"] {
        // The limit applies only inside the namespace that `unshare` makes.
        let script = "echo 0 >/proc/sys/user/max_user_namespaces && exec \"$0\" \"$1\"";
        let mut unshare = std::process::Command::new("unshare");
        unshare
            .args(["-Ur", "sh", "-c", script])
            .arg(project.build_command("").get_program())
            .arg(command);
        let output = run_command(drop_privileges(&mut unshare).current_dir(&project.directory));
        output.expect(3, &["Cannot create a user namespace", "user.max_user_namespaces"]);
    }
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn failure_is_stored_with_its_variables_and_replays() {
    let project = Project::new(&[MAIL, SENDER]);
    let check =
        &project.expect_json("check --env KEY= --env NOTE=1 --out failures", 1)["results"][0];
    let failure = &check["failure"];
    assert_eq!(failure["faults"], serde_json::json!(["crash relay after mail.post:/receipts"]));
    assert_eq!(failure["workload"]["env"]["NOTE"], "1");
    assert_eq!(list_output(failure), ["starting", "starting", "{}"]);
    let report =
        std::fs::read_to_string(project.get_path(failure["report"].as_str().unwrap())).unwrap();
    assert!(report.contains("starting"));
    let file = failure["file"].as_str().unwrap();
    project.expect(
        &format!("replay {file} --output"),
        1,
        &["This is the stored run exactly", "s relay starting"],
    );
    project.expect(&format!("replay {file} --env KEY=1"), 0, &["it is fixed"]);
    project.expect("check . --format junit", 1, &["<failure", "no-duplicate-effects"]);
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn jobs_and_shards_do_not_change_the_result() {
    let project = Project::new(&[MAIL, SENDER, "[assume]\nno = ['http-error', 'partition']"]);
    let check = "check --env KEY=1 --seeds 4";
    let [first, second] =
        [1, 2].map(|jobs| project.expect_json(&format!("{check} --jobs {jobs}"), 0));
    assert_eq!(first, second);
    for shard in 1..=2 {
        project.write_file(
            &format!("{shard}.json"),
            &project.expect_json(&format!("{check} --shard {shard}/2"), 0).to_string(),
        );
    }
    let merged = project.expect_json("merge 1.json 2.json", 0);
    assert_eq!(merged["results"][0]["fingerprint"], first["results"][0]["fingerprint"]);
    assert!(first["results"][0]["runs"].as_u64() > Some(20));
    assert!(!first["results"][0]["kinds"].to_string().contains("partition"));
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn nondeterminism_is_inconclusive_with_the_first_call_that_differs() {
    let program = "[programs.relay]\nrun = 'touch a; curl -s mail/receipts -d $(date -r a +%N); exec sleep inf'";
    let expected = ["not deterministic", "The first difference: at ", "relay mail.post:/receipts"];
    Project::new(&[MAIL, program]).expect("check", 3, &expected);
}
