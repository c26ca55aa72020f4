//! Fuzzes the SQL layer by deleting, inserting and replacing words in one statement of a recorded
//! script. Any result except a panic passes. `PROPTEST_CASES` sets the number of cases.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const SCRIPTS: [&str; 6] = [
    include_str!("scripts/alter.sql"),
    include_str!("scripts/foreign-keys.sql"),
    include_str!("scripts/queries.sql"),
    include_str!("scripts/schema.sql"),
    include_str!("scripts/transactions.sql"),
    include_str!("scripts/values.sql"),
];
const EDGE_VALUES: [&str; 14] = [
    "NULL ",
    "0 ",
    "-1 ",
    "2147483647 ",
    "9223372036854775807 ",
    "-9223372036854775808 ",
    "1e308 ",
    "'' ",
    "'é' ",
    "'infinity' ",
    "'NaN' ",
    "'{}' ",
    "$1 ",
    "* ",
];

fn split_words(text: &str) -> Vec<&str> {
    text.split_inclusive([' ', '(', ',']).collect()
}

/// Returns the non-`SELECT` lines before `line`, that line with `edits` applied, and the next three
/// lines.
fn mutate_script(script: &str, line: Index, edits: &[(Index, usize, Index, bool)]) -> String {
    let lines: Vec<_> = script.lines().collect();
    let (line, vocabulary) = (line.index(lines.len()), split_words(script));
    let mut statement = split_words(lines[line]);
    for (position, removed_count, new, extreme) in edits {
        let start = position.index(statement.len() + 1);
        let new = if *extreme { new.get(&EDGE_VALUES) } else { new.get(&vocabulary) };
        statement.splice(start..statement.len().min(start + removed_count), new.lines().next());
    }
    let (statement, before) =
        (statement.concat(), lines[..line].iter().filter(|line| !line.starts_with("SELECT")));
    let all = before.copied().chain([&*statement]).chain(lines[line + 1..].iter().copied().take(3));
    all.collect::<Vec<_>>().join("\n")
}

fn generate_scripts() -> impl Strategy<Value = String> {
    let edits =
        prop::collection::vec((any::<Index>(), 0..3usize, any::<Index>(), any::<bool>()), 1..3);
    (prop::sample::select(&SCRIPTS), any::<Index>(), edits)
        .prop_map(|(script, line, edits)| mutate_script(script, line, &edits))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn mutated_statement_returns_a_result_or_an_error_with_its_line(script in generate_scripts()) {
        if let Err(error) = crashpoint::run_sql(&script, None) {
            prop_assert!(error.to_string().contains("line "), "{error}");
        }
    }
}
