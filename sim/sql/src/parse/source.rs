//! Splits and rewrites SQL text at token boundaries, for the wire protocol.

use crashpoint_core::value::error::Result;
use sqlparser::tokenizer::Token;

use super::lexer::{LexemeKind, Origin, lex_script};
use super::tokens::tokenize;

/// Returns each token with its source text.
fn split_tokens(sql: &str) -> Result<Vec<(Token, &str)>> {
    let (mut rest, mut at, mut tokens) = (sql, (1, 1), Vec::new());
    for token in tokenize(sql)? {
        let mut characters = rest.chars();
        while at < (token.span.end.line, token.span.end.column)
            && let Some(character) = characters.next()
        {
            at = if character == '\n' { (at.0 + 1, 1) } else { (at.0, at.1 + 1) };
        }
        let (text, after) = rest.split_at(rest.len() - characters.as_str().len());
        tokens.push((token.token, text));
        rest = after;
    }
    Ok(tokens)
}

/// Returns the text of each statement of `script`.
pub fn split_statements(script: &str) -> Result<Vec<String>> {
    let lexemes = lex_script(script, Origin::Client).map_err(|located| located.error)?;
    let mut start = 0;
    let mut statements = Vec::new();
    for part in lexemes.split_inclusive(|lexeme| lexeme.kind == LexemeKind::Terminator) {
        let terminator = part.last().filter(|last| last.kind == LexemeKind::Terminator);
        let end = terminator.map_or(script.len(), |terminator| terminator.range.start);
        if part.iter().any(|lexeme| lexeme.kind == LexemeKind::Code) {
            statements.push(script[start..end].trim().to_owned());
        }
        start = end + 1;
    }
    Ok(statements)
}

/// Wraps each parameter of `sql` in a cast to its entry in `types`, if it has one.
pub fn add_parameter_casts(sql: &str, types: &[Option<String>]) -> Result<String> {
    let cast = |(token, text): (Token, &str)| {
        let position = text.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
        match (token, position.and_then(|position| types.get(position.checked_sub(1)?)?.as_ref())) {
            (Token::Placeholder(_), Some(ty)) => format!("({text}::{ty})"),
            _ => text.to_owned(),
        }
    };
    Ok(split_tokens(sql)?.into_iter().map(cast).collect())
}
