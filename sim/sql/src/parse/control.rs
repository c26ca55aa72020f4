//! Statements that control a transaction or a session.

use crashpoint_core::value::error::Result;
use smol_str::SmolStr;
use sqlparser::tokenizer::Token;

use super::cursor::TokenCursor;

#[derive(Clone, Debug)]
pub(crate) enum Control {
    Begin(TransactionModes),
    Commit,
    Rollback,
    Savepoint(SmolStr),
    Release(SmolStr),
    RollbackTo(SmolStr),
    Prepare(SmolStr),
    /// `COMMIT PREPARED` or `ROLLBACK PREPARED`.
    FinishPrepared {
        id: SmolStr,
        commit: bool,
    },
    SetTransaction(TransactionModes),
    SetDefaults(TransactionModes),
    /// A `value` of `None` selects the default.
    Set {
        name: SmolStr,
        value: Option<SmolStr>,
        local: bool,
    },
    /// A `channel` of `None` means all channels.
    Listen {
        channel: Option<SmolStr>,
        on: bool,
    },
    Notify {
        channel: SmolStr,
        payload: SmolStr,
    },
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TransactionModes {
    pub isolation: Option<Isolation>,
    pub read_only: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Isolation {
    #[default]
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

impl Isolation {
    pub(crate) const NAMES: [(&str, Self); 4] = [
        ("read uncommitted", Self::ReadCommitted),
        ("read committed", Self::ReadCommitted),
        ("repeatable read", Self::RepeatableRead),
        ("serializable", Self::Serializable),
    ];
}

/// Returns `None` if the statement is not a control statement.
pub(super) fn parse_control(cursor: &mut TokenCursor<'_>) -> Result<Option<Control>> {
    let keywords = [
        "BEGIN",
        "START TRANSACTION",
        "COMMIT PREPARED",
        "ROLLBACK PREPARED",
        "PREPARE TRANSACTION",
        "COMMIT",
        "END",
        "ROLLBACK",
        "ABORT",
        "SAVEPOINT",
        "RELEASE",
        "SET",
        "RESET",
        "LISTEN",
        "UNLISTEN",
        "NOTIFY",
    ];
    let Some(keyword) = cursor.consume_any(&keywords) else { return Ok(None) };
    if ["BEGIN", "COMMIT", "END", "ROLLBACK", "ABORT"].contains(&keyword) {
        cursor.consume_any(&["WORK", "TRANSACTION"]);
    }
    let savepoint = |cursor: &mut TokenCursor<'_>| {
        cursor.consume("SAVEPOINT");
        cursor.parse_identifier()
    };
    Ok(Some(match keyword {
        "BEGIN" | "START TRANSACTION" => Control::Begin(parse_modes(cursor)?),
        "COMMIT" | "END" => Control::Commit,
        "ROLLBACK" if cursor.consume("TO") => Control::RollbackTo(savepoint(cursor)?),
        "ROLLBACK" | "ABORT" => Control::Rollback,
        "SAVEPOINT" => Control::Savepoint(cursor.parse_identifier()?),
        "RELEASE" => Control::Release(savepoint(cursor)?),
        "PREPARE TRANSACTION" => Control::Prepare(cursor.parse_string()?),
        "COMMIT PREPARED" => Control::FinishPrepared { id: cursor.parse_string()?, commit: true },
        "ROLLBACK PREPARED" => {
            Control::FinishPrepared { id: cursor.parse_string()?, commit: false }
        }
        "SET" => parse_set(cursor)?,
        "RESET" => Control::Set { name: cursor.parse_identifier()?, value: None, local: false },
        "UNLISTEN" if cursor.consume("*") => Control::Listen { channel: None, on: false },
        "LISTEN" | "UNLISTEN" => {
            Control::Listen { channel: Some(cursor.parse_identifier()?), on: keyword == "LISTEN" }
        }
        _ => {
            let channel = cursor.parse_identifier()?;
            Control::Notify {
                channel,
                payload: if cursor.consume(",") {
                    cursor.parse_string()?
                } else {
                    SmolStr::default()
                },
            }
        }
    }))
}

fn parse_modes(cursor: &mut TokenCursor<'_>) -> Result<TransactionModes> {
    let mut modes = TransactionModes::default();
    loop {
        match cursor.consume_any(&[
            "ISOLATION LEVEL",
            "READ ONLY",
            "READ WRITE",
            "NOT DEFERRABLE",
            ",",
        ]) {
            Some("ISOLATION LEVEL") => {
                let level = Isolation::NAMES.into_iter().find(|(name, _)| cursor.consume(name));
                modes.isolation = Some(level.ok_or_else(|| cursor.unsupported_error())?.1);
            }
            Some(access @ ("READ ONLY" | "READ WRITE")) => {
                modes.read_only = Some(access == "READ ONLY")
            }
            Some(_) => {}
            None => return Ok(modes),
        }
    }
}

fn parse_set(cursor: &mut TokenCursor<'_>) -> Result<Control> {
    if cursor.consume("SESSION CHARACTERISTICS AS TRANSACTION") {
        return parse_modes(cursor).map(Control::SetDefaults);
    }
    let local = cursor.consume_any(&["LOCAL", "SESSION"]) == Some("LOCAL");
    if cursor.consume("TRANSACTION") {
        return parse_modes(cursor).map(Control::SetTransaction);
    }
    let name = if cursor.consume("TIME ZONE") {
        "timezone".into()
    } else {
        let name = cursor.parse_identifier()?;
        cursor.consume_any(&["=", "TO"]).ok_or_else(|| cursor.unsupported_error())?;
        name
    };
    let format_token = |token: &Token| match token {
        // A string is one schema name, even if it contains commas.
        Token::SingleQuotedString(text) if name == "search_path" => format!("\"{text}\""),
        Token::SingleQuotedString(text) => text.clone(),
        Token::Word(word) => word.value.clone(),
        other => other.to_string(),
    };
    let value = (!cursor.consume("DEFAULT"))
        .then(|| std::iter::from_fn(|| cursor.next()).map(format_token).collect());
    Ok(Control::Set { name, value, local })
}
