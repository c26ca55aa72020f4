//! Tokenizes SQL and limits the size of a statement.

use crashpoint_core::value::error::{Result, SqlError};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError};

/// Binding uses stack space for each nesting level and for each operator of a chain.
pub(super) const MAX_NESTING_DEPTH: usize = 64;

const MAX_OPERATORS: usize = 1_000;

pub(super) fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location();
    tokens.map_err(report_tokenizer_error)
}

pub(super) fn report_tokenizer_error(error: TokenizerError) -> SqlError {
    SqlError::unsupported_with_message(format!("the SQL cannot be read: {error}"))
}

/// An operator chain such as `a + b + c` adds to the tree depth as nesting does. A list does not.
pub(super) fn check_size(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut chains, mut total) = (vec![0], 0);
    let mut combined = 0;
    for token in tokens {
        match &token.token {
            Token::LParen | Token::LBracket => chains.push(0),
            Token::RParen | Token::RBracket if chains.len() > 1 => {
                total -= chains.pop().unwrap_or(0)
            }
            Token::Comma => total -= chains.last_mut().map_or(0, std::mem::take),
            other => {
                let is = |word: &str| matches!(other, Token::Word(w) if w.value.eq_ignore_ascii_case(word));
                combined += usize::from(["union", "intersect", "except"].into_iter().any(is));
                chains.last_mut().into_iter().for_each(|chain| *chain += 1);
                total += 1;
            }
        }
        if chains.len() > MAX_NESTING_DEPTH + 1
            || total > 2 * MAX_OPERATORS
            || combined > MAX_OPERATORS
        {
            let limit = format!(
                "SQL nested more than {MAX_NESTING_DEPTH} deep, or with over {} words and symbols between commas",
                2 * MAX_OPERATORS
            );
            return Err(SqlError::unsupported(limit));
        }
    }
    Ok(())
}
