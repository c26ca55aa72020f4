//! Runs the `crashpoint` binary and captures its output.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_crashpoint");

/// Runs the binary with a temporary directory as its working directory and `TMPDIR`.
pub struct CliRunner {
    pub directory: TempDir,
}

pub struct Output {
    pub code: i32,
    /// Normalized: the binary's path is `crashpoint`, the temporary directory is `/tmp`, and source
    /// paths have forward slashes.
    pub stdout: String,
    pub stderr: String,
}

impl CliRunner {
    pub fn new() -> Self {
        Self { directory: tempfile::tempdir().unwrap() }
    }

    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir(&self.directory)
            .env_remove("RUST_LOG");
        command.envs(["TMPDIR", "TMP"].map(|name| (name, self.directory.path())));
        command
    }

    pub fn run(&self, arguments: &str) -> Output {
        let output = self.build_command(arguments).output().unwrap();
        let binary_path =
            if cfg!(windows) { BINARY.into() } else { shlex::try_quote(BINARY).unwrap() };
        let normalize = |bytes| {
            String::from_utf8(bytes)
                .unwrap()
                .replace(&*binary_path, "crashpoint")
                .replace(&*self.directory.path().to_string_lossy(), "/tmp")
                .replace(r"src\", "src/")
        };
        Output {
            code: output.status.code().unwrap(),
            stdout: normalize(output.stdout),
            stderr: normalize(output.stderr),
        }
    }

    pub fn run_json(&self, arguments: &str) -> (i32, Value) {
        let output = self.run(&format!("{arguments} --format json"));
        let document: Value =
            serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.stderr));
        assert_eq!(document["format"], 1);
        (output.code, document)
    }

    pub fn write_file(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.directory.path().join(name), text).unwrap();
    }

    /// Asserts that `arguments` exits with code 2 and an empty stdout, and returns stderr.
    #[track_caller]
    pub fn expect_error(&self, arguments: &str) -> String {
        let output = self.run(arguments);
        assert_eq!((output.code, output.stdout.as_str()), (2, ""), "{}", output.stderr);
        output.stderr
    }
}
