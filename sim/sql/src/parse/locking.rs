//! Locking clauses. sqlparser supports only two of the four lock strengths, and one table after
//! `OF`.
//!
//! Each clause is therefore rewritten as `FOR UPDATE OF strength.table`, once for each of its
//! tables.

use crashpoint_core::value::error::Result;
use smol_str::SmolStr;
use sqlparser::ast::{LockClause, NonBlock};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::cursor::TokenCursor;
use super::normalize_identifier;
use crate::plan::{LockMode, LockWaitPolicy};

const STRENGTHS: [(&str, LockMode); 4] = [
    ("FOR UPDATE", LockMode::Update),
    ("FOR NO KEY UPDATE", LockMode::NoKeyUpdate),
    ("FOR SHARE", LockMode::Share),
    ("FOR KEY SHARE", LockMode::KeyShare),
];

pub(super) fn rewrite(tokens: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    let (mut cursor, mut rewritten) = (TokenCursor::new(tokens), Vec::with_capacity(tokens.len()));
    while let Some(first) = cursor.remaining.first() {
        let Some(strength) = cursor.consume_any(&STRENGTHS.map(|strength| strength.0)) else {
            rewritten.extend(cursor.remaining.split_off_first().cloned());
            continue;
        };
        let mut tables = Vec::new();
        while cursor.consume(if tables.is_empty() { "OF" } else { "," }) {
            tables.push(vec![
                Token::Period,
                Token::make_word(&cursor.parse_identifier()?, Some('"')),
            ]);
        }
        tables.resize(tables.len().max(1), Vec::new());
        let wait_policy = cursor.consume_any(&["NOWAIT", "SKIP LOCKED"]).unwrap_or_default();
        for table in tables {
            let start = ["FOR", "UPDATE", "OF"].map(Token::make_keyword).into_iter();
            let clause = start.chain([Token::make_word(strength, Some('"'))]).chain(table);
            let clause = clause.chain(wait_policy.split_whitespace().map(Token::make_keyword));
            rewritten.extend(clause.map(|token| TokenWithSpan::new(token, first.span)));
        }
    }
    Ok(rewritten)
}

/// Returns the lock mode, the wait policy and the optional table of a rewritten `clause`.
pub(crate) fn parse_lock_clause(
    clause: &LockClause,
) -> (LockMode, LockWaitPolicy, Option<SmolStr>) {
    let mut parts = clause
        .of
        .iter()
        .flat_map(|name| &name.0)
        .filter_map(|part| part.as_ident().map(normalize_identifier));
    let strength =
        parts.next().and_then(|name| STRENGTHS.into_iter().find(|strength| strength.0 == name));
    let wait_policy = match clause.nonblock {
        None => LockWaitPolicy::Wait,
        Some(NonBlock::SkipLocked) => LockWaitPolicy::Skip,
        Some(NonBlock::Nowait) => LockWaitPolicy::Fail,
    };
    (strength.expect("every clause was rewritten").1, wait_policy, parts.next())
}
