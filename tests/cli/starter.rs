//! The `new` command, run in a directory outside this checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::lab::LabServer;
use crate::runner::CliRunner;

/// A project directory. Its commands do not inherit this build's environment variables.
pub struct Project(pub PathBuf);

impl Project {
    /// Runs `line` in `sh`. Returns whether it succeeded, and its stdout followed by its stderr.
    pub fn run_shell(&self, line: &str) -> (bool, String) {
        let mut command = Command::new("sh");
        let inherited_prefixes = [
            "CARGO_PKG",
            "CARGO_MANIFEST",
            "CARGO_TARGET_DIR",
            "CARGO_ENCODED",
            "RUSTFLAGS",
            "NEXTEST",
            "CRASHPOINT",
        ];
        for (name, _) in std::env::vars()
            .filter(|(name, _)| inherited_prefixes.iter().any(|prefix| name.starts_with(prefix)))
        {
            command.env_remove(name);
        }
        // An optimised build would cost far more time than it saves in these few searches.
        command.envs([("CARGO_PROFILE_DEV_OPT_LEVEL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "false")]);
        let output = command.args(["-c", line]).current_dir(&self.0).output().unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    }

    #[track_caller]
    pub fn assert_command(
        &self,
        line: &str,
        expected_success: bool,
        expected_text: &str,
    ) -> String {
        let (succeeded, output_text) = self.run_shell(line);
        assert!(
            succeeded == expected_success && output_text.contains(expected_text),
            "{line}\n{output_text}"
        );
        output_text
    }

    pub fn write_file(&self, path: &str, text: &str) {
        fs::create_dir_all(self.0.join(path).parent().unwrap()).unwrap();
        fs::write(self.0.join(path), text).unwrap();
    }

    pub fn read_file(&self, path: &str) -> String {
        fs::read_to_string(self.0.join(path)).unwrap()
    }
}

fn find_replay_command(output_text: &str) -> &str {
    output_text
        .lines()
        .map(str::trim)
        .find(|line| line.starts_with("CRASHPOINT_CASE="))
        .expect(output_text)
}

#[test]
fn new_never_overwrites_files() {
    let cli = CliRunner::new();
    fs::create_dir(cli.directory.path().join("mine")).unwrap();
    cli.write_file("mine/README.md", "mine");
    assert!(
        cli.expect_error("new mine").contains("README.md already exists, and nothing was written")
    );
    assert_eq!(fs::read_dir(cli.directory.path().join("mine")).unwrap().count(), 1);
    assert!(cli.expect_error("new mine/README.md").contains("already exists"));
}

#[test]
fn git_url_replaces_vendored_copy() {
    let cli = CliRunner::new();
    assert_eq!(cli.run("new shop --git https://example.com/starter.git").code, 0);
    let project = Project(cli.directory.path().join("shop"));
    let manifest = project.read_file("Cargo.toml");
    assert_eq!(manifest.matches("{ git = \"https://example.com/starter.git\"").count(), 2);
    assert!(!manifest.contains("vendor") && !project.0.join("vendor").exists());
    assert!(cli.expect_error("new other --git git@example.com:a.git").contains("ssh://git@HOST"));
    assert!(!cli.directory.path().join("other").exists());
}

#[test]
fn directory_name_is_converted_to_valid_crate_name() {
    let cli = CliRunner::new();
    for (directory, name) in
        [("'My Orders'", "my_orders"), ("2pc", "sim_2pc"), ("test", "sim_test"), ("fn", "sim_fn")]
    {
        assert!(cli.run(&format!("new {directory}")).stdout.contains(&format!("`{name}`")));
    }
}

#[test]
#[ignore = "builds a project from nothing, and needs cargo-nextest and Chromium"]
fn generated_project_finds_replays_and_regression_tests_dual_write() {
    let cli = CliRunner::new();
    assert_eq!(cli.run("new shop").code, 0);
    let project = Project(cli.directory.path().join("shop"));
    let original_source = project.read_file("src/lib.rs");
    project.write_file("bug.diff", &read_doc_block("tutorial.md", "diff"));
    project.write_file(".config/nextest.toml", "[profile.default.junit]\npath = \"junit.xml\"\n");

    let test = "cargo test -- --nocapture";
    let passed =
        project.assert_command(test, true, "orders: holds for every plan of up to 1 fault");
    assert!(!passed.contains("warning"), "{passed}");
    project.assert_command("git apply bug.diff", true, "");
    for test in [test, "cargo nextest run"] {
        let _ = fs::remove_dir_all(project.0.join("crashpoint-failures"));
        let failed = project.assert_command(test, false, "crash api after shop.commit");
        let replay_command = find_replay_command(&failed);
        project.assert_command(replay_command, false, "This is the stored run exactly");
        if test.contains("nextest") {
            assert!(project.read_file("target/nextest/default/junit.xml").contains(replay_command));
        }
    }
    project.write_file("src/lib.rs", &original_source);
    project.assert_command("cargo nextest run --success-output final", true, ".json: fixed.");
    project.assert_command(
        "cargo run -q -- replay crashpoint-failures/*.json",
        true,
        "it is fixed",
    );
    fs::remove_dir_all(project.0.join("crashpoint-failures")).unwrap();

    project.assert_command("git apply bug.diff && cargo build", true, "");
    LabServer::spawn(
        Command::new(project.0.join("target/debug/shop")).args(["lab", "--port", "0"]),
    )
    .run_browser_tests("project", None);

    // The exercise projects have the same dependencies, so their sources reuse this project's
    // build. That is not optimised, so it searches one solution, and `exercises.rs` searches them all.
    for (options, test, passes, outcome) in [
        ("", "cargo test", false, "0 passed; 6 failed"),
        ("--solutions", "cargo test e5", true, "1 passed; 0 failed"),
    ] {
        assert_eq!(cli.run(&format!("new other/shop --exercises {options}")).code, 0);
        project.assert_command(
            "rm -rf src tests && cp -r ../other/shop/src . && rm -r ../other",
            true,
            "",
        );
        assert!(!project.assert_command(test, passes, outcome).contains("warning"));
        project.assert_command("cargo run -q -- list", true, "e6-tombstone");
    }
}

/// Returns the body of the code block in `docs/<page>` whose opening fence is followed by
/// `opening`.
fn read_doc_block(page: &str, opening: &str) -> String {
    let page =
        fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(page)).unwrap();
    page.split_once(&format!("```{opening}\n")).unwrap().1.split_once("```").unwrap().0.to_owned()
}

#[test]
#[ignore = "builds a second project from nothing, so .ci/deep runs it"]
fn sim_alias_does_not_affect_workspace_tests_or_binary() {
    let cli = CliRunner::new();
    assert_eq!(cli.run("new starter").code, 0);
    let project = Project(cli.directory.path().join("workspace"));
    let read_toml_block = |file| read_doc_block("ci.md", &format!("toml\n# {file}"));
    let package = "[package]\nname = \"service\"\nedition = \"2024\"\n";
    project.write_file(
        "Cargo.toml",
        "[workspace]\nmembers = [\"service\"]\nexclude = [\"vendor\"]\nresolver = \"3\"\n",
    );
    project.write_file("service/Cargo.toml", package);
    project.write_file(
        "service/src/main.rs",
        "fn main() {}\n#[test]\nfn ordinary() { assert!(!cfg!(madsim)); }\n",
    );
    let build_binary = || {
        project.assert_command("cargo build --release", true, "Finished");
        fs::read(project.0.join("target/release/service")).unwrap()
    };
    let original_binary = build_binary();

    project.assert_command(
        "mv ../starter/vendor ../starter/Cargo.lock . && rm -r target",
        true,
        "",
    );
    project.write_file(
        "service/Cargo.toml",
        &format!("{package}{}", read_toml_block("service/Cargo.toml")),
    );
    project.write_file(".cargo/config.toml", &read_toml_block(".cargo/config.toml"));
    // A config file passed on the command line overrides the environment.
    project.write_file(
        ".cargo/sim.toml",
        &read_toml_block(".cargo/sim.toml").replace("opt-level = 1", "opt-level = 0"),
    );
    let test = r#"#![cfg(madsim)]
        #[test]
        fn simulated() {
            crashpoint::Scenario::new("twice", |world| {
                let db = world.database("db", "CREATE TABLE t (id int)");
                let api = world.server("api", async move |cx, ()| cx.db(db).execute("INSERT INTO t VALUES (1)", &[]).await);
                world.client("client", async move |cx| cx.call(api, ()).await);
                world.require(crashpoint::no_duplicate_effects(db.rows("SELECT id FROM t")));
            })
            .assert_holds();
        }"#;
    project.write_file("service/tests/sim.rs", test);

    let failed = project.assert_command("cargo sim", false, "duplicate client api.call");
    assert!(find_replay_command(&failed).contains(" cargo sim -p service "));
    project.assert_command(find_replay_command(&failed), false, "This is the stored run exactly");
    let ordinary = project.assert_command("cargo test --workspace", true, "test ordinary ... ok");
    assert!(!ordinary.contains("crashpoint") && !ordinary.contains("warning"), "{ordinary}");
    assert!(build_binary() == original_binary);
}
