//! A cursor over the tokens of a statement.

use crashpoint_core::value::error::{Result, SqlError};
use smol_str::SmolStr;
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::names::qualify_name;
use super::normalize_identifier;
use super::tokens::{MAX_NESTING_DEPTH, tokenize};
use crate::qualified_name::QualifiedName;

#[derive(Clone, Copy)]
pub(super) struct TokenCursor<'a> {
    all_tokens: &'a [TokenWithSpan],
    pub remaining: &'a [TokenWithSpan],
}

impl<'a> TokenCursor<'a> {
    pub(super) fn new(tokens: &'a [TokenWithSpan]) -> Self {
        Self { all_tokens: tokens, remaining: tokens }
    }

    /// Consumes `phrase` if it is next. `phrase` is keywords and symbols, separated by spaces.
    pub(super) fn consume(&mut self, phrase: &str) -> bool {
        let mut lookahead = self.remaining;
        let found = phrase.split(' ').all(|expected| {
            match lookahead.split_off_first().map(|next| &next.token) {
                Some(Token::Word(word)) => {
                    word.quote_style.is_none() && word.value.eq_ignore_ascii_case(expected)
                }
                Some(symbol) => symbol.to_string() == expected,
                None => false,
            }
        });
        if found {
            self.remaining = lookahead;
        }
        found
    }

    /// Consumes and returns the first of `phrases` that is next.
    pub(super) fn consume_any(&mut self, phrases: &[&'static str]) -> Option<&'static str> {
        phrases.iter().copied().find(|phrase| self.consume(phrase))
    }

    pub(super) fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.consume(phrase) { Ok(()) } else { Err(self.unsupported_error()) }
    }

    /// Advances past the next occurrence of `phrase`. Returns whether there was one.
    pub(super) fn skip_past(&mut self, phrase: &str) -> bool {
        while !self.consume(phrase) {
            if self.next().is_none() {
                return false;
            }
        }
        true
    }

    pub(super) fn next(&mut self) -> Option<&'a Token> {
        self.remaining.split_off_first().map(|next| &next.token)
    }

    pub(super) fn parse_path(&mut self) -> Result<Vec<Ident>> {
        let mut path = Vec::new();
        while path.is_empty() || self.consume(".") {
            let Some(Token::Word(word)) = self.next() else { return Err(self.unsupported_error()) };
            path.push(Ident { quote_style: word.quote_style, ..Ident::new(&word.value) });
        }
        Ok(path)
    }

    pub(super) fn parse_identifier(&mut self) -> Result<SmolStr> {
        Ok(self.parse_path()?.iter().map(normalize_identifier).collect::<Vec<_>>().join(".").into())
    }

    pub(super) fn parse_string(&mut self) -> Result<SmolStr> {
        match self.next() {
            Some(Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text)) => {
                Ok(text.into())
            }
            Some(Token::DollarQuotedString(text)) => Ok(text.value.as_str().into()),
            _ => Err(self.unsupported_error()),
        }
    }

    pub(super) fn parse_integer(&mut self) -> Result<i64> {
        let sign = if self.consume("-") { "-" } else { "" };
        self.next()
            .and_then(|digits| format!("{sign}{digits}").parse().ok())
            .ok_or_else(|| self.unsupported_error())
    }

    pub(super) fn expect_end(&self) -> Result<()> {
        if self.remaining.is_empty() { Ok(()) } else { Err(self.unsupported_error()) }
    }

    /// Parses all remaining tokens with sqlparser.
    pub(super) fn parse_remaining<T>(
        self,
        read: impl FnOnce(&mut Parser<'_>) -> std::result::Result<T, ParserError>,
    ) -> Result<T> {
        let parser = Parser::new(&PostgreSqlDialect {}).with_recursion_limit(4 * MAX_NESTING_DEPTH);
        let mut parser = parser.with_tokens_with_locations(self.remaining.to_vec());
        let read =
            read(&mut parser).and_then(|read| parser.expect_token(&Token::EOF).map(|_| read));
        // PostgreSQL may accept SQL that sqlparser rejects, so this is not reported as a syntax
        // error.
        read.map_err(|error| {
            let error = match &error {
                ParserError::TokenizerError(message) | ParserError::ParserError(message) => message,
                ParserError::RecursionLimitExceeded => "recursion limit exceeded",
            };
            SqlError::unsupported_with_message(format!(
                "the SQL is wrong, or is in a form that the database model cannot read ({error})"
            ))
        })
    }

    pub(super) fn unsupported_error(&self) -> SqlError {
        let cursor: Vec<_> =
            self.all_tokens.iter().take(12).map(|token| token.token.to_string()).collect();
        SqlError::unsupported(format_args!(
            "`{}`",
            cursor.join(" ").chars().take(100).collect::<String>()
        ))
    }
}

/// Qualifies a name inside a string under the default `search_path`.
pub(crate) fn parse_qualified_name(text: &str) -> Result<QualifiedName> {
    qualify_name(&parse_name(text)?)
}

pub(super) fn parse_name(text: &str) -> Result<ObjectName> {
    let tokens = tokenize(text.trim())?;
    let mut cursor = TokenCursor::new(&tokens);
    let path = cursor.parse_path()?;
    cursor.expect_end().map(|()| path.into())
}
