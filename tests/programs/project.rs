//! A temporary directory with a `crashpoint.toml`, in which the binary runs as a user who is not root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_crashpoint");
/// The user and the group of the binary when the tests run as root. No account needs to have this id.
const UNPRIVILEGED_ID: u32 = 54_321;

/// An outside API, and an invariant that any one request to it satisfies.
pub const MAIL: &str = r#"
[services.mail]
type = "http"

[[require]]
invariant = "no-duplicate-effects"
effects = { in = "mail", requests = "POST /receipts" }
"#;

/// A database with a table of orders. `psql` needs no arguments to connect to it.
pub const SHOP: &str = r#"
[env]
PGHOST = "shop"
PGUSER = "postgres"
PGDATABASE = "shop"

[services.shop]
type = "postgres"
setup = "psql -c 'CREATE TABLE orders (id int, done bool DEFAULT false)'"
"#;

pub struct Project {
    pub directory: TempDir,
    /// It has a link to the binary, whose own directory the user may be unable to search.
    binary_directory: TempDir,
}

pub struct Output {
    pub code: i32,
    /// Standard output, and then standard error.
    pub text: String,
}

fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

pub fn drop_privileges(command: &mut Command) -> &mut Command {
    if is_root() { command.uid(UNPRIVILEGED_ID).gid(UNPRIVILEGED_ID) } else { command }
}

/// Gives `path` to the user that the binary runs as.
pub fn transfer_ownership(path: &Path) {
    if is_root() {
        chown(path, Some(UNPRIVILEGED_ID), Some(UNPRIVILEGED_ID)).unwrap();
    }
}

impl Project {
    /// Creates a project whose file is the concatenation of `parts`, beside the Python fixtures.
    pub fn new(parts: &[&str]) -> Self {
        let project =
            Self { directory: TempDir::new().unwrap(), binary_directory: TempDir::new().unwrap() };
        fs::set_permissions(&project.binary_directory, Permissions::from_mode(0o755)).unwrap();
        let binary = project.binary_directory.path().join("crashpoint");
        // A child process copies it, because a file that this process has open for writing cannot be executed.
        let link = Command::new("sh")
            .args(["-c", "ln \"$0\" \"$1\" 2>/dev/null || cp \"$0\" \"$1\"", BINARY])
            .arg(binary)
            .status();
        assert!(link.unwrap().success());
        transfer_ownership(project.directory.path());
        project.write_file("crashpoint.toml", &parts.concat());
        project.write_file("server.py", include_str!("fixtures/server.py"));
        project.write_file("stream.py", include_str!("fixtures/stream.py"));
        project
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write_file(&self, name: &str, text: &str) {
        fs::write(self.get_path(name), text).unwrap();
        transfer_ownership(&self.get_path(name));
    }

    pub fn build_command(&self, arguments: &str) -> Command {
        let server_directory =
            Command::new("sh").args(["-c", "ls -d /usr/lib/postgresql/*/bin | tail -1"]).output();
        let server_directory = String::from_utf8(server_directory.unwrap().stdout).unwrap();
        let mut command = Command::new(self.binary_directory.path().join("crashpoint"));
        command.args(shlex::split(arguments).unwrap()).current_dir(&self.directory).env_clear();
        command.env("PATH", format!("{}:/usr/bin:/bin:/usr/local/bin", server_directory.trim()));
        command.envs(["HOME", "TMPDIR"].map(|name| (name, self.directory.path())));
        drop_privileges(&mut command);
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        run_command(&mut self.build_command(arguments))
    }

    /// Asserts the exit `code` and that the output has each of `expected_parts`, and returns the output.
    #[track_caller]
    pub fn expect(&self, arguments: &str, code: i32, expected_parts: &[&str]) -> String {
        self.run(arguments).expect(code, expected_parts)
    }

    #[track_caller]
    pub fn expect_json(&self, arguments: &str, code: i32) -> Value {
        serde_json::from_str(&self.expect(&format!("{arguments} --format json"), code, &[]))
            .unwrap()
    }
}

pub fn run_command(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    Output {
        code: output.status.code().unwrap(),
        text: String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    }
}

impl Output {
    /// Compares the parts without regard to line wrapping.
    #[track_caller]
    pub fn expect(self, code: i32, expected_parts: &[&str]) -> String {
        assert_eq!(self.code, code, "{}", self.text);
        let words =
            self.text.split_whitespace().filter(|word| *word != "│").collect::<Vec<_>>().join(" ");
        for part in expected_parts {
            assert!(words.contains(part), "`{part}` is not in:\n{}", self.text);
        }
        self.text
    }
}

/// Returns the lines that the programs of `run` printed.
pub fn list_output(run: &Value) -> Vec<&str> {
    run["output"].as_array().unwrap().iter().map(|line| line["text"].as_str().unwrap()).collect()
}
