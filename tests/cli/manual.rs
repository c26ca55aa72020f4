//! Checks the commands, output and links in the documentation against the binary.
//!
//! A `console` block that starts with `$ crashpoint` is compared with the actual output. A line of
//! `...` matches any lines. Set `UPDATE_DOCS=1` to regenerate the blocks that have no `...`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::runner::{BINARY, CliRunner};

const CONSOLE_BLOCK_START: &str = "```console\n$ crashpoint";

fn matches_output(documented: &str, actual: &str) -> bool {
    let mut rest = actual;
    match documented.split_inclusive("...\n").count() > 1 || documented.ends_with("...\n") {
        true => documented
            .split("...\n")
            .all(|part| rest.split_once(part).map(|(_, after)| rest = after).is_some()),
        false => documented == actual,
    }
}

fn list_doc_pages() -> impl Iterator<Item = PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    files
        .chain(["README.md", "CHANGELOG.md"].map(|page| root.join(page)))
        .filter(|page| page.extension().is_some_and(|extension| extension == "md"))
}

#[test]
#[cfg(unix)]
fn documented_commands_exit_with_expected_code() {
    let mut checked_count = 0;
    for page in list_doc_pages() {
        let (text, cli) = (fs::read_to_string(&page).unwrap(), CliRunner::new());
        let blocks = text.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
        // `lab` does not exit, and has its own tests.
        let is_runnable =
            |line: &&str| line.starts_with("crashpoint ") && !line.starts_with("crashpoint lab");
        for line in blocks.flat_map(str::lines).filter(is_runnable) {
            let mut sh = std::process::Command::new("sh");
            sh.args(["-c", &line.replacen("crashpoint", "\"$0\"", 1), BINARY]);
            let output = sh
                .current_dir(&cli.directory)
                .env("TMPDIR", cli.directory.path())
                .output()
                .unwrap();
            let expected = i32::from(line.contains("# exits 1"));
            assert_eq!(output.status.code(), Some(expected), "{line}: {output:?}");
            checked_count += 1;
        }
    }
    assert!(checked_count > 0);
}

#[test]
fn catalogue_page_matches_list_output() {
    let actual = CliRunner::new().run("list --format markdown").stdout;
    assert!(
        actual == include_str!("../../docs/catalogue.md"),
        "docs/catalogue.md differs from the output of `crashpoint list --format markdown`"
    );
}

#[test]
fn documented_faults_round_trip_and_cover_every_kind() {
    let kinds = include_str!("../../docs/faults.md").split("## ").nth(1).unwrap();
    let documented: Vec<_> =
        kinds.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    let faults: Vec<crashpoint::Fault> =
        documented.iter().map(|text| text.parse().unwrap()).collect();
    assert_eq!(faults.iter().map(ToString::to_string).collect::<Vec<_>>(), documented);
    assert!(crashpoint::FaultKind::ALL.iter().all(|kind| faults.iter().any(|f| f.kind() == *kind)));
}

#[test]
fn links_resolve() {
    for page in list_doc_pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let is_anchor_heading = |line: &str| {
                let heading = line.trim_start_matches(['#', ' ']).to_lowercase();
                heading.replace(['\'', '`', ',', '.', '[', ']'], "").replace(' ', "-") == anchor
            };
            let has_anchor = || {
                anchor.is_empty()
                    || fs::read_to_string(&target).unwrap().lines().any(is_anchor_heading)
            };
            assert!(target.exists() && has_anchor(), "{}: {link}", page.display());
        }
    }
}

#[test]
fn console_blocks_match_actual_output() {
    let mut checked_count = 0;
    for page in list_doc_pages() {
        let (text, cli) = (fs::read_to_string(&page).unwrap(), CliRunner::new());
        // A SQL block whose first line is a comment with a file name is written to that file.
        for block in text.split("```sql\n-- ").skip(1) {
            cli.write_file(
                block.lines().next().unwrap(),
                format!("-- {}", block.split("```").next().unwrap()),
            );
        }
        let mut segments = text.split(CONSOLE_BLOCK_START);
        let mut updated_text = segments.next().unwrap().to_owned();
        for segment in segments {
            let (line, rest) = segment.split_once('\n').unwrap();
            let (documented, rest) = rest.split_once("```").unwrap();
            let output = cli.run(line);
            let actual = output.stdout + &output.stderr;
            let is_current = matches_output(documented, &actual);
            let updating =
                std::env::var_os("UPDATE_DOCS").is_some() && !documented.contains("...\n");
            assert!(
                is_current || updating,
                "{}: `crashpoint{line}` now prints:\n{actual}",
                page.display()
            );
            updated_text += &format!(
                "{CONSOLE_BLOCK_START}{line}\n{}```{rest}",
                if is_current { documented } else { &actual }
            );
            checked_count += 1;
        }
        if updated_text != text {
            fs::write(&page, updated_text).unwrap();
        }
    }
    assert!(checked_count > 0);
}
