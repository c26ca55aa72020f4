//! Parses the schema statements that sqlparser cannot parse, or that need only partial parsing.

use crashpoint_core::value::error::Result;
use smol_str::SmolStr;
use sqlparser::ast;

use super::cursor::TokenCursor;
use super::names::normalize_identifier;
use super::{SearchPath, locking};
use crate::catalog::{Operation, UnsupportedObject};
use crate::qualified_name::QualifiedName;

#[derive(Clone, Debug)]
pub(crate) enum Definition {
    /// A statement with no effect in the model, such as a comment, a grant or an extension.
    Nothing,
    /// `ANALYZE` or `VACUUM` of these tables, or of all if there are none.
    Analyze(Vec<QualifiedName>),
    Routine(QualifiedName),
    Attach(QualifiedName, UnsupportedObject),
    Detach(QualifiedName, SmolStr),
    View(QualifiedName, Result<Box<(ast::Query, Vec<SmolStr>)>>),
    Sequence {
        name: QualifiedName,
        create: bool,
        has_existence_guard: bool,
        options: Vec<SequenceOption>,
    },
    /// `ALTER TABLE ... ADD GENERATED ... AS IDENTITY`
    Identity {
        table: QualifiedName,
        column: SmolStr,
        always: bool,
        options: Vec<SequenceOption>,
    },
    /// A `DO` block of plain statements. It may ignore an object that already exists.
    Block {
        statements: Vec<Definition>,
        ignores_duplicates: bool,
    },
    Other(Box<ast::Statement>),
}

#[derive(Clone, Debug)]
pub(crate) enum SequenceOption {
    /// The maximum value of the sequence's data type.
    Width(i64),
    Increment(i64),
    Min(Option<i64>),
    Max(Option<i64>),
    Start(i64),
    Restart(Option<i64>),
    Cache(i64),
    Cycle(bool),
    OwnedBy(Option<(QualifiedName, SmolStr)>),
    Name(QualifiedName),
}

impl Definition {
    pub(crate) fn is_concurrent(&self) -> bool {
        matches!(self, Self::Other(statement) if matches!(&**statement, ast::Statement::CreateIndex(index) if index.concurrently))
    }
}

const IGNORED_STATEMENTS: [&str; 20] = [
    "COMMENT ON",
    "GRANT",
    "REVOKE",
    "ALTER DEFAULT PRIVILEGES",
    "CREATE EXTENSION",
    "ALTER EXTENSION",
    "DROP EXTENSION",
    "CREATE ROLE",
    "CREATE USER",
    "CREATE PUBLICATION",
    "ALTER PUBLICATION",
    "DROP PUBLICATION",
    "CREATE STATISTICS",
    "REINDEX",
    "DROP FUNCTION",
    "DROP PROCEDURE",
    "ALTER FUNCTION",
    "CREATE POLICY",
    "ALTER POLICY",
    "DROP POLICY",
];

/// Returns `None` if sqlparser should parse the statement.
pub(super) fn parse_definition(
    cursor: &mut TokenCursor<'_>,
    search_path: SearchPath,
) -> Result<Option<Definition>> {
    let mut lookahead = *cursor;
    let only_changes_owner = lookahead.consume("ALTER")
        && lookahead.skip_past("OWNER TO")
        && lookahead.remaining.len() == 1
        && !{ *cursor }.skip_past(",");
    if only_changes_owner || cursor.consume_any(&IGNORED_STATEMENTS).is_some() {
        return Ok(Some(Definition::Nothing));
    }
    if cursor.consume_any(&["ANALYZE", "VACUUM"]).is_some() {
        return read_analyzed_tables(cursor, search_path)
            .map(|names| Some(Definition::Analyze(names)));
    }
    if cursor.consume_any(&["CREATE OR REPLACE", "CREATE"]).is_some() {
        return parse_create(cursor, search_path);
    }
    Ok(Some(
        match cursor.consume_any(&["ALTER SEQUENCE", "ALTER TABLE", "DROP TRIGGER", "DROP RULE"]) {
            None => return Ok(None),
            Some("ALTER SEQUENCE") => parse_sequence(cursor, false, search_path)?,
            Some("ALTER TABLE") => return parse_identity(cursor, search_path),

            Some(_) => {
                cursor.consume("IF EXISTS");
                let name = cursor.parse_identifier()?;
                cursor.expect("ON")?;
                Definition::Detach(read_qualified_name(cursor, search_path)?, name)
            }
        },
    ))
}

/// Options and column lists are skipped.
fn read_analyzed_tables(
    cursor: &mut TokenCursor<'_>,
    search_path: SearchPath,
) -> Result<Vec<QualifiedName>> {
    let skip_list = |cursor: &mut TokenCursor<'_>| cursor.consume("(") && cursor.skip_past(")");
    skip_list(cursor);
    while cursor.consume_any(&["FULL", "FREEZE", "VERBOSE", "ANALYZE"]).is_some() {}
    let mut names = Vec::new();
    while !cursor.remaining.is_empty() && (names.is_empty() || cursor.consume(",")) {
        names.push(read_qualified_name(cursor, search_path)?);
        skip_list(cursor);
    }
    cursor.expect_end().map(|()| names)
}

fn parse_create(
    cursor: &mut TokenCursor<'_>,
    search_path: SearchPath,
) -> Result<Option<Definition>> {
    let object_types = [
        "FUNCTION",
        "PROCEDURE",
        "TRIGGER",
        "CONSTRAINT TRIGGER",
        "RULE",
        "VIEW",
        "MATERIALIZED VIEW",
        "SEQUENCE",
    ];
    Ok(Some(match cursor.consume_any(&object_types) {
        None => return Ok(None),
        Some("FUNCTION" | "PROCEDURE") => {
            Definition::Routine(read_qualified_name(cursor, search_path)?)
        }
        Some("SEQUENCE") => parse_sequence(cursor, true, search_path)?,
        Some("VIEW" | "MATERIALIZED VIEW") => {
            cursor.consume("IF NOT EXISTS");
            Definition::View(read_qualified_name(cursor, search_path)?, parse_view(cursor))
        }
        Some(object_type) => {
            let (kind, before_table) =
                if object_type == "RULE" { ("rule", "TO") } else { ("trigger", "ON") };
            let (name, mut on) = (cursor.parse_identifier()?, Vec::new());
            let events = [
                ("INSERT", Operation::Insert),
                ("UPDATE", Operation::Update),
                ("DELETE", Operation::Delete),
            ];
            while !cursor.consume(before_table) {
                match events
                    .into_iter()
                    .chain([("TRUNCATE", Operation::Delete)])
                    .find(|event| cursor.consume(event.0))
                {
                    Some((_, operation)) => on.push(operation),
                    None => _ = cursor.next().ok_or_else(|| cursor.unsupported_error())?,
                }
            }
            Definition::Attach(
                read_qualified_name(cursor, search_path)?,
                UnsupportedObject { kind, name, operations: on },
            )
        }
    }))
}

fn parse_view(cursor: &mut TokenCursor<'_>) -> Result<Box<(ast::Query, Vec<SmolStr>)>> {
    let mut columns = Vec::new();
    while cursor.consume(if columns.is_empty() { "(" } else { "," }) {
        columns.push(cursor.parse_identifier()?);
    }
    cursor.skip_past("AS");
    let query = TokenCursor::new(&locking::rewrite(cursor.remaining)?)
        .parse_remaining(|parser| parser.parse_query())?;
    Ok(Box::new((*query, columns)))
}

fn parse_sequence(
    cursor: &mut TokenCursor<'_>,
    create: bool,
    search_path: SearchPath,
) -> Result<Definition> {
    let has_existence_guard = cursor.consume(if create { "IF NOT EXISTS" } else { "IF EXISTS" });
    let (name, options) =
        (read_qualified_name(cursor, search_path)?, parse_sequence_options(cursor, search_path)?);
    cursor.expect_end().map(|()| Definition::Sequence {
        name,
        create,
        has_existence_guard,
        options,
    })
}

fn parse_identity(
    cursor: &mut TokenCursor<'_>,
    search_path: SearchPath,
) -> Result<Option<Definition>> {
    cursor.consume("ONLY");
    let table = read_qualified_name(cursor, search_path)?;
    let column = cursor
        .consume_any(&["ALTER COLUMN", "ALTER"])
        .map(|_| cursor.parse_identifier())
        .transpose()?;
    let Some(column) = column.filter(|_| cursor.consume("ADD GENERATED")) else { return Ok(None) };
    let always = cursor.consume_any(&["ALWAYS", "BY DEFAULT"]) == Some("ALWAYS");
    cursor.expect("AS IDENTITY")?;
    cursor.consume("(");
    let options = parse_sequence_options(cursor, search_path)?;
    cursor.consume(")");
    cursor.expect_end().map(|()| Some(Definition::Identity { table, column, always, options }))
}

fn parse_sequence_options(
    cursor: &mut TokenCursor<'_>,
    search_path: SearchPath,
) -> Result<Vec<SequenceOption>> {
    let keywords = [
        "AS",
        "INCREMENT",
        "MINVALUE",
        "MAXVALUE",
        "NO MINVALUE",
        "NO MAXVALUE",
        "START",
        "RESTART",
        "CACHE",
        "CYCLE",
        "NO CYCLE",
        "OWNED BY NONE",
        "OWNED BY",
        "SEQUENCE NAME",
    ];
    let mut options = Vec::new();
    while let Some(keyword) = cursor.consume_any(&keywords) {
        cursor.consume_any(&["BY", "WITH"]);
        options.push(match keyword {
            "AS" => SequenceOption::Width(match &*cursor.parse_identifier()? {
                "smallint" | "int2" => i16::MAX.into(),
                "integer" | "int" | "int4" => i32::MAX.into(),
                "bigint" | "int8" => i64::MAX,
                _ => return Err(cursor.unsupported_error()),
            }),
            "INCREMENT" => SequenceOption::Increment(cursor.parse_integer()?),
            "MINVALUE" => SequenceOption::Min(Some(cursor.parse_integer()?)),
            "MAXVALUE" => SequenceOption::Max(Some(cursor.parse_integer()?)),
            "NO MINVALUE" => SequenceOption::Min(None),
            "NO MAXVALUE" => SequenceOption::Max(None),
            "START" => SequenceOption::Start(cursor.parse_integer()?),
            "RESTART" => SequenceOption::Restart(
                { *cursor }.parse_integer().and_then(|_| cursor.parse_integer()).ok(),
            ),
            "CACHE" => SequenceOption::Cache(cursor.parse_integer()?),
            "CYCLE" | "NO CYCLE" => SequenceOption::Cycle(keyword == "CYCLE"),
            "OWNED BY NONE" => SequenceOption::OwnedBy(None),
            "OWNED BY" => {
                let mut path = cursor.parse_path()?;
                let column = path.pop().as_ref().map(normalize_identifier).unwrap_or_default();
                SequenceOption::OwnedBy(Some((search_path.qualify(&path.into())?, column)))
            }
            _ => SequenceOption::Name(read_qualified_name(cursor, search_path)?),
        });
    }
    Ok(options)
}

fn read_qualified_name(
    cursor: &mut TokenCursor<'_>,
    search_path: SearchPath,
) -> Result<QualifiedName> {
    search_path.qualify(&ast::ObjectName::from(cursor.parse_path()?))
}
