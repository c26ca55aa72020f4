//! Parses SQL text into statements. sqlparser handles queries, writes and most schema statements.
//! Syntax that it does not parse as PostgreSQL does is parsed here from its tokens.

mod control;
mod cursor;
mod definition;
pub(super) mod lexer;
mod locking;
mod names;
mod normalize;
mod search_path;
pub(super) mod source;
mod statement;
mod tokens;

pub(crate) use control::{Control, Isolation, TransactionModes};
pub(crate) use cursor::parse_qualified_name;
pub(crate) use definition::{Definition, SequenceOption};
pub(crate) use locking::parse_lock_clause;
pub(crate) use names::{normalize_identifier, qualify_name, require_unqualified};
pub(crate) use normalize::parse_conflict_key;
pub(crate) use search_path::SearchPath;
pub use statement::initialize_parser;
pub(crate) use statement::{ParsedStatement, TokenizedStatement, split_script};
