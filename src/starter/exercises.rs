//! Generates the source files of the exercises project.

use crashpoint_reports::sources::include_dir::{self, Dir};

static TEMPLATES: Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/src/starter/exercises");

const SCENARIO_HEADER: &str =
    "\n// The scenario below tests the code above. Read it, but do not edit it.\n\n";
const TEST_SOURCE: &str = "\n#[test]\nfn holds() {\n    scenario().assert_holds();\n}\n";

fn get_template(path: &str) -> &'static str {
    let contents = TEMPLATES.get_file(path).and_then(|file| file.contents_utf8());
    contents.unwrap_or_else(|| panic!("exercise template {path} is not embedded"))
}

/// Returns `(path in the project, contents)` for each file. `solved` selects the solutions.
pub(super) fn generate_files(solved: bool) -> Vec<(String, String)> {
    let scenario_files = TEMPLATES.get_dir("scenarios").expect("`scenarios` is embedded").files();
    let mut names: Vec<_> =
        scenario_files.filter_map(|file| file.path().file_stem()?.to_str()).collect();
    names.sort();
    let format_names = |prefix: &str, suffix: &str| {
        names.iter().flat_map(|name| [prefix, name, suffix]).collect::<String>()
    };
    let scenarios = format_names("        starter::", "::scenario(),\n");
    let main = format!(
        "fn main() -> std::process::ExitCode {{\n    crashpoint_cli::main(&[\n{scenarios}    ])\n}}\n"
    );
    let generate_exercise = |name: &&str| {
        let protocol =
            get_template(&format!("{}/{name}.rs", if solved { "solved" } else { "unsolved" }));
        let scenario = get_template(&format!("scenarios/{name}.rs"));
        (format!("src/{name}.rs"), [protocol, SCENARIO_HEADER, scenario, TEST_SOURCE].concat())
    };
    let shared_files = [
        ("README.md", get_template("README.md").to_owned()),
        ("src/lib.rs", format_names("pub mod ", ";\n")),
        ("src/main.rs", main),
    ];
    names
        .iter()
        .map(generate_exercise)
        .chain(shared_files.map(|(path, text)| (path.to_owned(), text)))
        .collect()
}
