//! Follows docs/tutorial-programs.md.

use crate::project::Project;

fn list_blocks(language: &str) -> Vec<&'static str> {
    let blocks = include_str!("../../docs/tutorial-programs.md").split("```").skip(1).step_by(2);
    blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
#[ignore = "needs user namespaces, PostgreSQL and psycopg2"]
fn bug_is_found_and_replays_as_fixed() {
    let (sources, tables) = (list_blocks("python"), list_blocks("toml"));
    let project = Project::new(&tables[..1]);
    project.write_file("shop.py", sources[0]);
    let expected: Vec<_> = list_blocks("text")[0].split("...").map(str::trim).collect();
    let output = project.expect("check", 1, &expected);
    let (_, case) = output.lines().find_map(|line| line.split_once("crashpoint replay ")).unwrap();

    project.write_file("shop.py", &sources[0].replace("        send_receipt(order)\n", ""));
    project.write_file("relay.py", sources[1]);
    project.write_file("crashpoint.toml", &tables.concat());
    project.expect(&format!("replay {case}"), 0, &["it is fixed"]);
}
