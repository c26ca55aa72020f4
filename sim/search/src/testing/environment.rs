//! What a test reads from its environment, and the command that sets it.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use crashpoint_core::Mistake;

use crate::budget::Budget;
use crate::error::InputError;

pub(super) const CASE_VARIABLE: &str = "CRASHPOINT_CASE";

/// An empty variable counts as unset, since CI systems set missing values to that.
pub(super) fn read_variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

pub(super) fn parse_variable<T>(
    name: &'static str,
    example: &'static str,
) -> Result<Option<T>, InputError>
where
    T: FromStr<Err: Error + Send + Sync + 'static>,
{
    let parse = |value: String| {
        let parsed = value.replace(['_', ','], "").parse();
        parsed.map_err(|cause| InputError::InvalidVariable {
            name,
            value,
            cause: Box::new(cause),
            example,
        })
    };
    read_variable(name).map(parse).transpose()
}

/// Returns `budget`, as the `CRASHPOINT_*` variables change it.
pub fn apply_environment(budget: &Budget) -> Result<Budget, Mistake> {
    let time: Option<humantime::Duration> = parse_variable("CRASHPOINT_TIME", "10m")?;
    let faults = parse_variable("CRASHPOINT_FAULTS", "2")?;
    let changed = Budget {
        faults: faults.filter(|faults| *faults > budget.faults.unwrap_or(1)).or(budget.faults),
        seeds: Some(
            budget
                .get_seed_count(false)
                .max(parse_variable("CRASHPOINT_SEEDS", "100000")?.unwrap_or(0)),
        ),
        first_seed: parse_variable("CRASHPOINT_FIRST_SEED", "100000")?.unwrap_or(budget.first_seed),
        time: time.map(Into::into).or(budget.time),
        ..budget.clone()
    };
    Ok(changed.jobs(parse_variable("CRASHPOINT_JOBS", "4")?.unwrap_or(budget.jobs)))
}

pub(super) fn get_failure_directory() -> PathBuf {
    let make_default = || {
        Path::new(&read_variable("CARGO_MANIFEST_DIR").unwrap_or_default())
            .join("crashpoint-failures")
    };
    read_variable("CRASHPOINT_FAILURES").map_or_else(make_default, PathBuf::from)
}

/// Returns the shell command that runs the current test on `case`.
pub fn format_replay_command(case: &str) -> String {
    // libtest names each test's thread after the test.
    let test = read_variable("NEXTEST_TEST_NAME")
        .or_else(|| std::thread::current().name().map(str::to_owned));
    let is_shell_safe =
        |name: &String| name.chars().all(|c| c.is_alphanumeric() || "_:".contains(c));
    let test = test.filter(|name| name != "main" && is_shell_safe(name));
    let parts = [
        read_variable("CRASHPOINT_COMMAND").or(Some("cargo test".to_owned())),
        read_variable("CARGO_PKG_NAME").map(|package| format!("-p {package}")),
        test.map(|test| format!("-- --exact {test} --include-ignored --nocapture")),
    ];
    add_case_variable(
        cfg!(windows),
        case,
        &parts.into_iter().flatten().collect::<Vec<_>>().join(" "),
    )
}

/// In PowerShell a variable would outlive `command`, and turn later searches into replays.
fn add_case_variable(is_powershell: bool, case: &str, command: &str) -> String {
    match is_powershell {
        true => format!("$env:{CASE_VARIABLE}='{case}'; {command}; $env:{CASE_VARIABLE}=''"),
        false => format!("{CASE_VARIABLE}={case} {command}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn command_uses_syntax_of_platform_shell() {
        assert_eq!(
            add_case_variable(false, "cp1.x", "cargo test"),
            "CRASHPOINT_CASE=cp1.x cargo test"
        );
        assert_eq!(
            add_case_variable(true, "cp1.x", "cargo test"),
            "$env:CRASHPOINT_CASE='cp1.x'; cargo test; $env:CRASHPOINT_CASE=''"
        );
    }
}
