//! One connection's state: its settings and its transaction.

use std::sync::Arc;
use std::time::Duration;

use crashpoint_core::value::error::Result;
use crashpoint_core::value::{Base, Interval, Value, parse};
use crashpoint_core::{Time, fail, unsupported};
use smol_str::SmolStr;

use super::locks::{AdvisoryKey, LockOwner};
use super::sequences::SequenceState;
use super::store::{Store, TxnId, VersionId};
use crate::parse::{Isolation, SearchPath};
use crate::plan::LockMode;
use crate::statement::Schema;

#[derive(Default)]
pub(crate) struct Session {
    pub id: u32,
    /// Whether the connection belongs to a pool, where session state would leak to the next user.
    pub pooled: bool,
    pub block: Block,
    pub txn: Txn,
    pub settings: Settings,
    /// The settings without `SET LOCAL` changes.
    pub session_settings: Settings,
    /// The last value allocated from each sequence, for `currval`.
    pub sequence_values: Vec<(usize, i64)>,
    pub last_sequence: Option<usize>,
    pub channels: Vec<SmolStr>,
}

/// Whether the session is in a transaction block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Block {
    #[default]
    Outside,
    Open,
    /// An error has aborted the transaction, or the part since its last savepoint.
    Failed,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Settings {
    pub search_path: SearchPath,
    pub lock_timeout: Option<Duration>,
    pub statement_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub isolation: Isolation,
    pub read_only: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Txn {
    pub id: TxnId,
    pub xid: Option<i64>,
    pub isolation: Isolation,
    pub read_only: bool,
    /// The start time, in microseconds since 1970.
    pub started_at: i64,
    pub command_count: u32,
    /// When it first wrote or locked a row.
    pub locked_at: Option<Time>,
    /// Above read committed, the number of visible commits and the equivalent `pg_snapshot`.
    pub snapshot: Option<(u64, Value)>,
    /// The undo log, which is processed at commit or rollback.
    pub log: Vec<UndoRecord>,
    /// Each savepoint's name, and the length of `log` when it was set.
    pub savepoints: Vec<(SmolStr, usize)>,
}

#[derive(Clone)]
pub(crate) enum UndoRecord {
    Wrote {
        table: usize,
        old: Option<VersionId>,
        new: Option<VersionId>,
        position: u64,
    },
    /// Holds the previous lock mode.
    Locked(VersionId, Option<LockMode>),
    Advisory {
        key: AdvisoryKey,
        shared: bool,
    },
    Deferred(TriggerEvent),
    Notify(SmolStr, SmolStr),
    Listen {
        channel: Option<SmolStr>,
        on: bool,
    },
    /// Holds the previous current settings, session settings and read-only flag.
    Set(Box<(Settings, Settings, bool)>),
    Defined(Box<(Arc<Schema>, Store)>),
    Restarted(usize, SequenceState),
}

/// A write that fires a foreign key trigger.
#[derive(Clone, Copy)]
pub(crate) struct TriggerEvent {
    pub table: usize,
    pub trigger: usize,
    pub old: Option<VersionId>,
    pub new: Option<VersionId>,
}

/// Settings that no supported statement's result depends on.
const IGNORED_SETTINGS: [&str; 10] = [
    "application_name",
    "client_min_messages",
    "check_function_bodies",
    "xmloption",
    "row_security",
    "default_tablespace",
    "default_table_access_method",
    "default_with_oids",
    "work_mem",
    "maintenance_work_mem",
];

/// Settings for which the model supports only the listed values.
const FIXED_SETTINGS: [(&str, &[&str]); 5] = [
    ("timezone", &["utc", "gmt", "etc/utc"]),
    ("client_encoding", &["utf8", "utf-8"]),
    ("standard_conforming_strings", &["on"]),
    ("synchronous_commit", &["on", "local", "remote_write", "remote_apply"]),
    ("transaction_timeout", &["0"]),
];

impl Session {
    pub(crate) fn owner(&self) -> LockOwner {
        LockOwner { session: self.id, txn: self.txn.id }
    }

    /// Fails on a pooled connection, because the feature `feature` would outlive the transaction.
    pub(crate) fn require_dedicated_connection(&self, feature: &str) -> Result<()> {
        if self.pooled {
            unsupported!(
                "{feature} on a pooled connection. Take one of your own with `Db::connect`"
            );
        }
        Ok(())
    }

    pub(crate) fn log_settings(&mut self) {
        self.txn.log.push(UndoRecord::Set(Box::new((
            self.settings,
            self.session_settings,
            self.txn.read_only,
        ))));
    }

    /// A `value` of `None` selects the default.
    pub(crate) fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let (name, value) = (name.to_lowercase(), value.map(str::to_lowercase));
        let value = value.as_deref();
        let fixed = FIXED_SETTINGS
            .iter()
            .any(|(known, allowed)| *known == name && value.is_none_or(|v| allowed.contains(&v)));
        // A pooled connection may set the path that it already has.
        let keeps_path = name == "search_path"
            && [self.settings, self.session_settings]
                .iter()
                .all(|settings| SearchPath::parse(value) == Ok(settings.search_path));
        if fixed || keeps_path || IGNORED_SETTINGS.contains(&&*name) {
            return Ok(());
        }
        let change = |settings: &mut Settings| {
            match (&*name, value) {
                ("all", None) => *settings = Settings::default(),
                ("search_path", _) => settings.search_path = SearchPath::parse(value)?,
                ("lock_timeout", _) => settings.lock_timeout = parse_timeout(value.unwrap_or("0"))?,
                ("statement_timeout", _) => {
                    settings.statement_timeout = parse_timeout(value.unwrap_or("0"))?
                }
                ("idle_in_transaction_session_timeout", _) => {
                    settings.idle_in_transaction_timeout = parse_timeout(value.unwrap_or("0"))?
                }
                ("default_transaction_read_only", _) => {
                    settings.read_only =
                        parse(value.unwrap_or("off"), Base::Bool.one(), &[])? == true.into();
                }
                ("default_transaction_isolation", _) => {
                    let level = Isolation::NAMES
                        .into_iter()
                        .find(|level| level.0 == value.unwrap_or("read committed"));
                    let Some((_, level)) = level else {
                        fail!("22023", "invalid value for parameter \"{name}\"")
                    };
                    settings.isolation = level;
                }
                _ => unsupported!("setting {name} to {}", value.unwrap_or("its default")),
            }
            Ok(())
        };
        self.log_settings();
        change(&mut self.settings)?;
        if local {
            Ok(())
        } else {
            self.require_dedicated_connection("SET without LOCAL")
                .and_then(|()| change(&mut self.session_settings))
        }
    }
}

/// A number without a unit is in milliseconds. Zero disables the timeout.
fn parse_timeout(value: &str) -> Result<Option<Duration>> {
    let (amount, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let unit = Some(if unit.is_empty() { "ms" } else { unit })
        .filter(|unit| ["us", "ms", "s", "min", "h", "d"].contains(unit));
    let duration =
        unit.and_then(|unit| Interval::from_unit(amount.trim().parse().ok()?, unit)?.ok());
    match duration
        .and_then(|duration| u32::try_from((duration.total_micros() + 500).div_euclid(1_000)).ok())
    {
        Some(millis) => Ok((millis > 0).then(|| Duration::from_millis(millis.into()))),
        None => fail!("22023", "invalid value for a timeout: \"{value}\""),
    }
}
