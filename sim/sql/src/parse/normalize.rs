//! Rewrites tokens that sqlparser would reject or parse incorrectly into an equivalent form.

use crashpoint_core::fail;
use crashpoint_core::value::error::Result;
use sqlparser::ast;
use sqlparser::tokenizer::{Token, TokenWithSpan, Word};

use super::cursor::TokenCursor;
use super::tokens::tokenize;
use crate::qualified_name::quote_identifier;

const REPLACEMENTS: [(&str, &str); 6] = [
    // sqlparser drops this clause, which keeps outer conditions out of a subquery.
    ("LIMIT ALL", "LIMIT NULL"),
    ("ISNULL", "IS NULL"),
    ("NOTNULL", "IS NOT NULL"),
    ("FETCH FIRST ROW", "FETCH FIRST 1 ROW"),
    ("FETCH NEXT ROW", "FETCH NEXT 1 ROW"),
    ("DROP INDEX CONCURRENTLY", "DROP INDEX"),
];

/// The quote style that marks an identifier as an encoded expression. PostgreSQL does not use it.
const EXPRESSION_QUOTE: char = '[';

pub(super) fn normalize(tokens: &[TokenWithSpan]) -> Result<Vec<TokenWithSpan>> {
    let (mut cursor, mut normalized) = (TokenCursor::new(tokens), Vec::with_capacity(tokens.len()));
    let creates_table = { cursor }.consume("CREATE TABLE");
    while let Some(first) = cursor.remaining.first() {
        if { cursor }.consume_any(&["ON CONFLICT", "RETURNING"]).is_some()
            && ends_in_select_list(&normalized)
        {
            // sqlparser would read the keyword as a part of the select list.
            let clause = tokenize_fragment("WHERE true")?.into_iter();
            normalized.extend(clause.map(|token| TokenWithSpan::new(token, first.span)));
        }
        let replacement = if let Some((_, replacement)) =
            REPLACEMENTS.iter().find(|(phrase, _)| cursor.consume(phrase))
        {
            tokenize_fragment(replacement)?
        } else if creates_table && cursor.consume("AS IDENTITY ( SEQUENCE NAME") {
            // Migration tools specify the name that the sequence would get by default.
            cursor.parse_path().and_then(|_| {
                tokenize_fragment(if cursor.consume(")") { "AS IDENTITY" } else { "AS IDENTITY (" })
            })?
        } else if cursor.consume("ON CONFLICT (") {
            [tokenize_fragment("ON CONFLICT (")?, encode_conflict_keys(&mut cursor)].concat()
        } else {
            match cursor.next().expect("there is a token") {
                Token::DoubleEq => fail!("42883", "operator does not exist: =="),
                Token::CustomBinaryOperator(symbols) => split_operator(symbols)?,
                other => vec![other.clone()],
            }
        };
        normalized
            .extend(replacement.into_iter().map(|token| TokenWithSpan::new(token, first.span)));
    }
    Ok(normalized)
}

/// Whether `tokens` end with the list of a `SELECT`, and the next word is not a column label.
fn ends_in_select_list(tokens: &[TokenWithSpan]) -> bool {
    const CLAUSES: [&str; 9] =
        ["FROM", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "FETCH", "FOR"];
    let is_label = |index: usize| {
        let before = &tokens[index.saturating_sub(1)..index];
        TokenCursor::new(before).consume_any(&["AS", "."]).is_some()
    };
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate().rev() {
        let mut cursor = TokenCursor::new(&tokens[index..]);
        match token.token {
            Token::RParen => depth += 1,
            Token::LParen if depth == 0 => break,
            Token::LParen => depth -= 1,
            _ if depth > 0 || is_label(index) => {}
            _ if cursor.consume("SELECT") => return !is_label(tokens.len()),
            _ if is_distinct_from(&tokens[..=index]) => {}
            _ if cursor.consume_any(&CLAUSES).is_some() || cursor.consume("VALUES") => break,
            _ => {}
        }
    }
    false
}

/// Whether `tokens` end with the operator `IS [NOT] DISTINCT FROM`.
fn is_distinct_from(tokens: &[TokenWithSpan]) -> bool {
    TokenCursor::new(&tokens[tokens.len().saturating_sub(2)..]).consume("DISTINCT FROM")
}

fn tokenize_fragment(sql: &str) -> Result<Vec<Token>> {
    Ok(tokenize(sql)?
        .into_iter()
        .map(|token| token.token)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .collect())
}

/// In `a>=-1` the sign belongs to the number, unless the operator contains a non-standard
/// character.
fn split_operator(symbols: &str) -> Result<Vec<Token>> {
    let (operator, signs) = symbols.split_at(symbols.trim_end_matches(['+', '-']).len());
    if signs.is_empty() || symbols.contains(['~', '!', '@', '#', '%', '^', '&', '|', '`', '?']) {
        return Ok(vec![Token::CustomBinaryOperator(symbols.to_owned())]);
    }
    Ok(tokenize_fragment(operator)?
        .into_iter()
        .chain(signs.chars().map(|sign| if sign == '+' { Token::Plus } else { Token::Minus }))
        .collect())
}

/// sqlparser accepts only identifiers as conflict keys, so each expression is encoded as one.
fn encode_conflict_keys(cursor: &mut TokenCursor<'_>) -> Vec<Token> {
    let (mut keys, mut key, mut depth) = (Vec::new(), Vec::new(), 0);
    while let Some(token) = cursor.next() {
        if depth > 0 || !matches!(token, Token::Comma | Token::RParen) {
            depth += i32::from(*token == Token::LParen) - i32::from(*token == Token::RParen);
            key.push(match token {
                Token::SingleQuotedString(text) => format!("'{}'", text.replace('\'', "''")),
                Token::Word(Word { value, quote_style: Some(_), .. }) => quote_identifier(value),
                other => other.to_string(),
            });
            continue;
        }
        keys.extend([
            Token::make_word(&std::mem::take(&mut key).join(" "), Some(EXPRESSION_QUOTE)),
            token.clone(),
        ]);
        if *token == Token::RParen {
            break;
        }
    }
    keys
}

/// Parses a key that `encode_conflict_keys` encoded.
pub(crate) fn parse_conflict_key(encoded: &ast::Ident) -> Result<ast::Expr> {
    TokenCursor::new(&tokenize(&encoded.value)?).parse_remaining(|parser| parser.parse_expr())
}
