//! Splits a script into statements, and dispatches each to its parser.

use crashpoint_core::value::error::{Result, SqlError};
use sqlparser::ast;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::control::Control;
use super::cursor::TokenCursor;
use super::definition::Definition;
use super::lexer::{Lexeme, Origin, lex_script, split_at_terminators};
use super::search_path::SearchPath;
use super::tokens::{check_size, report_tokenizer_error};
use super::{control, definition, locking, normalize};

pub(crate) enum ParsedStatement {
    /// A query or a write.
    Data(Box<ast::Statement>),
    Control(Control),
    Definition(Definition),
}

/// The tokens of one statement.
pub(crate) struct TokenizedStatement {
    tokens: Vec<TokenWithSpan>,
}

/// Splits and tokenizes a `script` that a client sends.
pub(crate) fn split_script(script: &str) -> Result<Vec<TokenizedStatement>> {
    let lexemes = lex_script(script, Origin::Client).map_err(|located| located.error)?;
    split_at_terminators(&lexemes)
        .map(|statement| TokenizedStatement::new(script, statement))
        .collect()
}

impl TokenizedStatement {
    /// Tokenizes the statement of `script` that consists of `lexemes`, which must not be empty.
    /// Locations in errors are those in `script`.
    pub(crate) fn new(script: &str, lexemes: &[Lexeme]) -> Result<Self> {
        let (first, last) = (&lexemes[0], &lexemes[lexemes.len() - 1]);
        let relocate = |location: &mut Location| {
            location.column += if location.line == 1 { first.column as u64 } else { 0 };
            location.line += first.line as u64 - 1;
        };
        let sql = &script[first.range.start..last.range.end];
        let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location();
        let mut tokens = tokens.map_err(|mut error| {
            relocate(&mut error.location);
            report_tokenizer_error(error)
        })?;
        tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
        for token in &mut tokens {
            relocate(&mut token.span.start);
            relocate(&mut token.span.end);
        }
        Ok(Self { tokens })
    }

    pub(crate) fn parse(self, search_path: SearchPath) -> Result<ParsedStatement> {
        check_size(&self.tokens)?;
        let tokens = normalize::normalize(&self.tokens)?;
        let mut cursor = TokenCursor::new(&tokens);
        if let Some(control) = control::parse_control(&mut cursor)? {
            return cursor.expect_end().map(|()| ParsedStatement::Control(control));
        }
        let mut cursor = TokenCursor::new(&tokens);
        if cursor.consume("DO") {
            return parse_do_block(&mut cursor, search_path).map(ParsedStatement::Definition);
        }

        if let Some(definition) =
            definition::parse_definition(&mut TokenCursor::new(&tokens), search_path)?
        {
            return Ok(ParsedStatement::Definition(definition));
        }
        let statement = Box::new(
            TokenCursor::new(&locking::rewrite(&tokens)?)
                .parse_remaining(|parser| parser.parse_statement())?,
        );
        Ok(match *statement {
            ast::Statement::Query(_)
            | ast::Statement::Insert(_)
            | ast::Statement::Update(_)
            | ast::Statement::Delete(_) => ParsedStatement::Data(statement),
            _ => ParsedStatement::Definition(Definition::Other(statement)),
        })
    }
}

/// Makes sqlparser measure this thread's stack, which it does once. Call it outside of madsim,
/// which treats that system call as the start of a thread and prints a warning.
pub fn initialize_parser() {
    let parser = sqlparser::parser::Parser::new(&sqlparser::dialect::PostgreSqlDialect {});
    drop(parser.try_with_sql("1").and_then(|mut parser| parser.parse_expr()));
}

/// Migration tools wrap `CREATE TYPE` and `ADD CONSTRAINT` in a `DO` block to make them idempotent.
fn parse_do_block(cursor: &mut TokenCursor<'_>, search_path: SearchPath) -> Result<Definition> {
    let unsupported_error =
        || SqlError::unsupported("a DO block with anything but schema statements in it");
    let mut body = split_script(&cursor.parse_string()?)?;
    cursor.expect_end()?;
    let is = |tokens: &[_], phrase| {
        let mut cursor = TokenCursor::new(tokens);
        cursor.consume(phrase) && cursor.expect_end().is_ok()
    };
    body.pop_if(|last| is(&last.tokens, "END")).ok_or_else(unsupported_error)?;
    let ignores_duplicates =
        body.pop_if(|last| is(&last.tokens, "EXCEPTION WHEN duplicate_object THEN NULL")).is_some();
    let first = body.first_mut().filter(|first| TokenCursor::new(&first.tokens).consume("BEGIN"));
    first.ok_or_else(unsupported_error)?.tokens.remove(0);
    let statement = |tokenized: TokenizedStatement| match tokenized.parse(search_path) {
        Ok(ParsedStatement::Definition(definition)) => Ok(definition),
        _ => Err(unsupported_error()),
    };
    Ok(Definition::Block {
        statements: body.into_iter().map(statement).collect::<Result<_>>()?,
        ignores_duplicates,
    })
}
