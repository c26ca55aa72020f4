//! Names a statement from its text alone, as in `update:outbox`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::Hash;

use crashpoint_core::{Digest, Name};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Token, Tokenizer};

/// Drivers that put values into the text make an unbounded number of different statements.
const MAX_CACHED_NAMES: usize = 4_096;
/// Functions that drivers and pools call for themselves, and keywords that a parenthesis can follow.
const INCIDENTAL_FUNCTIONS: [&str; 19] = [
    "any",
    "array",
    "as",
    "cast",
    "coalesce",
    "current_database",
    "current_schema",
    "current_schemas",
    "current_setting",
    "generate_series",
    "pg_advisory_unlock_all",
    "pg_backend_pid",
    "pg_is_in_recovery",
    "select",
    "set_config",
    "to_regclass",
    "unnest",
    "varchar",
    "version",
];

/// What a statement does, in ascending order of its claim to name a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// It sets up a connection, or reads the catalog.
    Incidental,
    Begin,
    Read,
    Write,
    /// It ends a transaction.
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct StatementName {
    pub role: Role,
    pub operation: Name,
    pub object: Option<Name>,
    /// A hash of the text without its literals and comments.
    pub shape: u64,
}

impl StatementName {
    pub fn make_incidental(operation: &str) -> Self {
        Self { role: Role::Incidental, operation: Name::new(operation), object: None, shape: 0 }
    }
}

/// Returns the first of `names` with the highest role.
pub fn choose_name(names: impl Iterator<Item = StatementName>) -> Option<StatementName> {
    names.reduce(|chosen, name| if name.role > chosen.role { name } else { chosen })
}

/// Names `sql`, which may be several statements.
pub fn name_statement(sql: &str) -> StatementName {
    thread_local!(static CACHE: RefCell<BTreeMap<u64, StatementName>> = RefCell::default());
    CACHE.with_borrow_mut(|cache| {
        if cache.len() == MAX_CACHED_NAMES {
            cache.clear();
        }
        *cache.entry(Digest::of(sql)).or_insert_with(|| {
            let words = split_words(sql);
            let statements = words.split(|word| word == ";").filter(|words| !words.is_empty());
            choose_name(statements.map(name_words))
                .unwrap_or(StatementName::make_incidental("ping"))
        })
    })
}

/// Returns the keywords and identifiers, the punctuation that gives structure, and `?` for anything else.
fn split_words(sql: &str) -> Vec<String> {
    // The tokens before one that the tokenizer does not know still name the statement.
    let mut tokens = Vec::new();
    let _ = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location_into_buf(&mut tokens);
    let words = tokens.into_iter().filter_map(|token| match token.token {
        Token::Whitespace(_) => None,
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_lowercase()),
        Token::Word(word) => Some(word.value.replace(|c: char| !c.is_alphanumeric(), "_")),
        token @ (Token::LParen | Token::RParen | Token::Period | Token::SemiColon) => {
            Some(token.to_string())
        }
        _ => Some("?".to_owned()),
    });
    words.collect()
}

fn is_identifier(word: &str) -> bool {
    word.starts_with(|first: char| first.is_alphabetic() || first == '_')
}

/// Reads the qualified name at the start of `words`. Returns its last part, and whether it is a catalog.
fn read_table<'a>(words: &[&'a str]) -> Option<(&'a str, bool)> {
    match *words {
        ["only" | "lateral" | "table", ref rest @ ..] => read_table(rest),
        [schema, ".", ref rest @ ..] => read_table(rest)
            .map(|(name, is_catalog)| (name, is_catalog || schema == "information_schema")),
        ["unnest" | "generate_series", "(", ..] => None,
        [name, "(", ..] if is_identifier(name) => Some((name, false)),
        [name, ..] if is_identifier(name) => Some((name, name.starts_with("pg_"))),
        _ => None,
    }
}

/// Returns the first data-modifying command at any depth, and its table.
fn find_write<'a>(words: &[&'a str]) -> Option<(&'a str, Option<&'a str>)> {
    (0..words.len()).filter(|index| *index == 0 || ["(", ")"].contains(&words[index - 1])).find_map(
        |index| match words[index..] {
            [verb @ ("insert" | "merge"), "into", ref rest @ ..]
            | [verb @ "delete", "from", ref rest @ ..]
            | [verb @ "update", ref rest @ ..] => {
                Some((verb, read_table(rest).map(|table| table.0)))
            }
            _ => None,
        },
    )
}

/// Returns the table or the function that a query reads, unless it reads only the catalog.
fn find_read<'a>(words: &[&'a str]) -> Option<&'a str> {
    let is_common_table = |name: &str| {
        words
            .windows(3)
            .any(|window| window[..2] == [name, "as"] && ["(", "materialized"].contains(&window[2]))
    };
    let is_operator = |index: usize| {
        words[index - 1] == "distinct" || index >= 3 && words[index - 3] == "extract"
    };
    let clauses = (1..words.len())
        .filter(|index| ["from", "join"].contains(&words[*index]) && !is_operator(*index));
    let tables: Vec<_> = clauses
        .filter_map(|index| read_table(&words[index + 1..]))
        .filter(|table| !is_common_table(table.0))
        .collect();
    if !tables.is_empty() {
        return tables.iter().find(|(_, is_catalog)| !is_catalog).map(|table| table.0);
    }
    let functions = words.windows(2).filter(|pair| pair[1] == "(" && is_identifier(pair[0]));
    functions.map(|pair| pair[0]).find(|name| !INCIDENTAL_FUNCTIONS.contains(name))
}

fn name_words(words: &[String]) -> StatementName {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let get_table = |words| read_table(words).map(|table| table.0);
    let (role, operation, object) = match words[..] {
        ["begin", ..] | ["start", "transaction", ..] => (Role::Begin, "begin", None),
        ["commit", "prepared", ..] => (Role::End, "commit-prepared", None),
        ["rollback", "prepared", ..] => (Role::End, "rollback-prepared", None),
        ["commit" | "end", ..] => (Role::End, "commit", None),
        ["rollback", ref rest @ ..] if rest.contains(&"to") => (Role::Read, "rollback-to", None),
        ["rollback" | "abort", ..] => (Role::End, "rollback", None),
        ["prepare", "transaction", ..] => (Role::End, "prepare", None),
        [
            verb @ ("set" | "reset" | "show" | "discard" | "deallocate" | "unlisten" | "prepare"),
            ..,
        ] => (Role::Incidental, verb, None),
        [verb @ ("savepoint" | "release" | "listen"), ..] => (Role::Read, verb, None),
        ["close", "all"] => (Role::Incidental, "close", None),
        ["create" | "alter" | "drop" | "comment" | "grant", ..] => (Role::Write, "define", None),
        [verb @ ("copy" | "call" | "truncate" | "lock"), ref rest @ ..] => {
            (Role::Write, verb, get_table(rest))
        }
        _ if let Some((verb, table)) = find_write(&words) => (Role::Write, verb, table),
        ["table", ref rest @ ..] => (Role::Read, "select", get_table(rest)),
        ["select" | "with" | "values" | "(", ..] => {
            let object = find_read(&words);
            (if object.is_some() { Role::Read } else { Role::Incidental }, "select", object)
        }
        [verb, ..] if is_identifier(verb) => (Role::Write, verb, None),
        _ => (Role::Write, "execute", None),
    };
    let mut shape = Digest::new();
    // Libraries generate the names of savepoints and cursors.
    let hashed_words = match words[0] {
        "savepoint" | "release" | "rollback" | "fetch" | "move" | "close" => &words[..1],
        "declare" => words.get(2..).unwrap_or_default(),
        _ => &words,
    };
    hashed_words.iter().filter(|word| is_identifier(word)).for_each(|word| word.hash(&mut shape));
    StatementName {
        role,
        operation: Name::new(operation),
        object: object.map(Name::new),
        shape: shape.value(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_named_by_their_effect() {
        for (sql, expected) in [
            (
                "/* api */ INSERT INTO public.\"Orders\"(id) VALUES (1) ON CONFLICT (id) DO UPDATE SET n = 1",
                "insert:Orders",
            ),
            (
                "WITH j AS (SELECT id FROM jobs FOR UPDATE SKIP LOCKED) UPDATE ONLY jobs SET a = 1",
                "update:jobs",
            ),
            ("WITH d AS (DELETE FROM outbox RETURNING *) SELECT * FROM d", "delete:outbox"),
            ("SELECT extract(epoch FROM at) FROM outbox WHERE (a) FOR UPDATE", "select:outbox"),
            ("SELECT graphile_worker.add_job('a', $$ delete from x; $$)", "select:add_job"),
            ("SELECT enqueue(x) FROM unnest(ARRAY[1]) x", "select:enqueue"),
            ("SELECT pg_advisory_lock(1)", "select:pg_advisory_lock"),
            (
                "SELECT * FROM pg_logical_slot_get_changes('s', NULL, NULL)",
                "select:pg_logical_slot_get_changes",
            ),
            ("BEGIN; UPDATE a SET b = 1; COMMIT", "commit"),
            ("ROLLBACK TO SAVEPOINT a", "rollback-to"),
            ("COPY orders (id) FROM STDIN", "copy:orders"),
        ] {
            let StatementName { role, operation, object, .. } = name_statement(sql);
            let object = object.map(|object| format!(":{object}")).unwrap_or_default();
            assert_eq!(
                (format!("{operation}{object}"), role == Role::Incidental),
                (expected.to_owned(), false)
            );
        }
    }

    #[test]
    fn connection_setup_and_catalog_reads_are_incidental() {
        for sql in [
            "",
            "-- ping",
            "SELECT 1",
            "select pg_catalog.version()",
            "SET application_name = 'a'",
            "SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;",
            "SELECT t.oid FROM pg_type t JOIN pg_catalog.pg_namespace n ON true",
            "SELECT count(*) FROM information_schema.tables",
        ] {
            assert_eq!(name_statement(sql).role, Role::Incidental, "{sql}");
        }
    }

    #[test]
    fn literals_do_not_change_the_shape() {
        let [first, second, third] = ["a = 1", "a = 'x'", "b = 1"]
            .map(|condition| name_statement(&format!("DELETE FROM t WHERE {condition}")).shape);
        assert!(first == second && first != third);
        assert_eq!(
            name_statement("SAVEPOINT s1_x1").shape,
            name_statement("SAVEPOINT s1_x2").shape
        );
    }
}
