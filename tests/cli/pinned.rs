//! Stored files must keep their meaning after an upgrade. Never regenerate these fixtures: if a
//! change to a design or a model must alter one, record that in the changelog.

use std::fs;
use std::path::Path;

use crate::runner::CliRunner;

/// Returns a runner whose directory has a copy of the pinned files, and their names.
fn copy_pinned_files() -> (CliRunner, Vec<String>) {
    let (cli, directory) =
        (CliRunner::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/pinned"));
    let copy_file = |file: std::io::Result<fs::DirEntry>| {
        let name = file.unwrap().file_name().into_string().unwrap();
        cli.write_file(&name, fs::read(directory.join(&name)).unwrap());
        name
    };
    let names = fs::read_dir(&directory).unwrap().map(copy_file).collect();
    (cli, names)
}

#[test]
fn stored_failure_breaks_same_invariant() {
    // The `changed` cases have a loop that reads the SQL clock, whose iteration timing has since
    // changed.
    let expected = [
        ("consumer-check-then-act", "identical", "no-duplicate-effects"),
        ("dual-write-db-first", "identical", "no-lost-intents"),
        ("jobs-lease-only", "changed", "no-duplicate-effects"),
        ("outbox-cleanup-by-age", "changed", "no-lost-intents"),
        ("outbox-competing-relays", "identical", "in-order"),
        ("outbox-id-cursor-f4", "identical", "no-lost-intents"),
        ("outbox-id-cursor-gap-timeout", "changed", "no-lost-intents"),
        ("payout-expired-key", "changed", "no-duplicate-effects"),
        ("saga-double-refund", "identical", "balanced-compensations"),
        ("saga-restore-old-value", "identical", "conserved"),
        ("two-phase-coordinator-lost", "changed", "makes-progress"),
    ];
    let (cli, mut names) = copy_pinned_files();
    names.retain(|name| name.ends_with(".json") && !name.contains(".shard-"));
    assert_eq!(names.len(), expected.len());
    for (prefix, outcome, invariant) in expected {
        let name = names.iter().find(|name| name.starts_with(prefix)).unwrap();
        let (code, replay) = cli.run_json(&format!("replay {name}"));
        let actual = (code, &replay["outcome"], &replay["violations"][0]["invariant"]);
        assert_eq!(actual, (1, &outcome.into(), &invariant.into()), "{name}");
    }
}

#[test]
fn stored_shards_merge() {
    let (cli, mut names) = copy_pinned_files();
    names.retain(|name| name.contains(".shard-"));
    names.sort();
    let (code, merged) = cli.run_json(&format!("merge {}", names.join(" ")));
    let [violated, holds] = [0, 1].map(|index| &merged["results"][index]);
    assert_eq!((code, &holds["verdict"], &holds["seeds"]), (1, &"holds".into(), &200.into()));
    assert_eq!(violated["failure"]["faults"][0], "crash api after shop.commit");
}

#[test]
fn first_seeds_of_every_design_match_fingerprints() {
    let check = "check --all --faults 0 --seeds 50 --invariant no-panics";
    let results = CliRunner::new().run_json(check).1["results"].take();
    let format_line = |result: &serde_json::Value| {
        format!(
            "{} {}",
            result["fingerprint"].as_str().unwrap(),
            result["scenario"].as_str().unwrap()
        )
    };
    let lines: Vec<_> = results.as_array().unwrap().iter().map(format_line).collect();
    for pinned in include_str!("pinned/seeds.txt").lines() {
        assert!(lines.iter().any(|line| line == pinned), "{pinned}");
    }
}

#[test]
fn reformatted_failure_file_replays_identically() {
    let (cli, names) = copy_pinned_files();
    let name = names.iter().find(|name| name.starts_with("dual-write-db-first-")).unwrap();
    let text = fs::read_to_string(cli.directory.path().join(name)).unwrap();
    let text = text.replace("crash api after shop.commit", " CRASH  API\\tAfter Shop.Commit ");
    let text = text.replace("dual-write/db-first", "Dual-Write/DB-First").replace('\n', "  \r\n");
    cli.write_file("edited.JSON", format!("\u{feff}{text}"));
    assert_eq!(cli.run_json("replay edited.JSON"), cli.run_json(&format!("replay {name}")));
}
