//! Typed access to the values of a TOML document, with errors that give the line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use crashpoint_core::spelling::{is_typo, sort_by_distance};
use crashpoint_core::{Mistake, Name};
use serde_json::Value as Json;
use toml::de::{DeTable, DeValue};

/// The fault language cannot express more.
const MAX_DURATION: Duration = Duration::from_secs(365 * 86_400);

/// A mistake in a `crashpoint.toml`.
#[derive(Debug)]
pub struct ConfigError {
    /// The line number, from 1.
    pub line: usize,
    /// The cause and the remedy.
    pub message: String,
}

pub type Result<T> = std::result::Result<T, ConfigError>;

fn make_error(text: &str, offset: usize, message: impl Display) -> ConfigError {
    let line = 1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    ConfigError { line, message: message.to_string() }
}

pub fn parse_document(text: &str) -> Result<DeValue<'_>> {
    let table = DeTable::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        make_error(text, offset, format_args!("this is not valid TOML: {}", error.message()))
    })?;
    Ok(DeValue::Table(table.into_inner()))
}

/// A value, with its key and its position in the document.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub key: &'a str,
    value: &'a DeValue<'a>,
    text: &'a str,
    offset: usize,
}

impl<'a> Item<'a> {
    pub fn from_document(text: &'a str, value: &'a DeValue<'a>) -> Self {
        Self { key: "the file", value, text, offset: 0 }
    }

    pub fn make_error(self, message: impl Display) -> ConfigError {
        make_error(self.text, self.offset, message)
    }

    pub fn make_type_error(self, expected: &str) -> ConfigError {
        self.make_error(format_args!("`{}` must be {expected}", self.key))
    }

    /// Returns the entries of a table whose keys the user chooses, sorted by key.
    pub fn read_entries(self) -> Result<Vec<Self>> {
        let DeValue::Table(table) = self.value else { return Err(self.make_type_error("a table")) };
        let make_item = |(key, value): (&'a toml::Spanned<_>, &'a toml::Spanned<_>)| {
            let name: &'a std::borrow::Cow<'a, str> = key.get_ref();
            Self { key: name, value: value.get_ref(), offset: key.span().start, ..self }
        };
        let mut entries: Vec<_> = table.iter().map(make_item).collect();
        entries.sort_by_key(|entry| entry.key);
        Ok(entries)
    }

    /// Fails unless this is a table that has only `valid_keys`.
    pub fn check_keys(self, valid_keys: &[&str]) -> Result<()> {
        match self.read_entries()?.iter().find(|entry| !valid_keys.contains(&entry.key)) {
            Some(entry) => Err(entry.make_error(Mistake::unknown("key", entry.key, valid_keys))),
            None => Ok(()),
        }
    }

    pub fn find(self, key: &str) -> Option<Self> {
        self.read_entries().ok()?.into_iter().find(|entry| entry.key == key)
    }

    /// Returns the entry `key`, or an error that shows `example` as its value.
    pub fn require(self, key: &str, example: &str) -> Result<Self> {
        let entries = self.read_entries()?;
        entries.iter().copied().find(|entry| entry.key == key).ok_or_else(|| {
            let nearest = sort_by_distance(key, entries.iter().map(|entry| entry.key));
            match nearest
                .first()
                .filter(|name| is_typo(name, key) && name.get(..1) == key.get(..1))
                .and_then(|name| self.find(name))
            {
                Some(entry) => entry.make_error(Mistake::unknown("key", entry.key, [key])),
                None => self.make_error(format_args!(
                    "`{}` needs `{key}`, as in `{key} = {example}`",
                    self.key
                )),
            }
        })
    }

    /// Applies `read` to the entry `key`, if there is one.
    pub fn read_optional<T>(
        self,
        key: &str,
        read: impl FnOnce(Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.find(key).map(read).transpose()
    }

    /// Returns the elements of an array, or else the value itself as the only element.
    pub fn list_elements(self) -> Vec<Self> {
        let DeValue::Array(array) = self.value else { return vec![self] };
        array
            .iter()
            .map(|value| Self { value: value.get_ref(), offset: value.span().start, ..self })
            .collect()
    }

    /// Applies `read` to each element of the entry `key`, if there is one.
    pub fn read_list<T>(self, key: &str, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.find(key).into_iter().flat_map(Self::list_elements).map(read).collect()
    }

    pub fn is_table(self) -> bool {
        matches!(self.value, DeValue::Table(_))
    }

    pub fn read_text(self) -> Result<&'a str> {
        match self.value {
            DeValue::String(text) if !text.contains('\0') => Ok(text),
            _ => Err(self.make_type_error("a string")),
        }
    }

    pub fn read_name(self) -> Result<Name> {
        self.read_text().map(Name::new)
    }

    pub fn read_string(self) -> Result<String> {
        self.read_text().map(str::to_owned)
    }

    /// Returns a string, a number or a boolean as text.
    pub fn read_scalar(self) -> Result<String> {
        match self.value {
            DeValue::Integer(_) | DeValue::Boolean(_) => Ok(self.read_json()?.to_string()),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            _ => self.read_string(),
        }
    }

    /// Returns the entry `key` as a table of scalars, which is empty if there is no such entry.
    pub fn read_map(self, key: &str) -> Result<BTreeMap<String, String>> {
        let entries = self.read_optional(key, Self::read_entries)?.unwrap_or_default();
        let read_entry = |entry: Self| match entry.key.is_empty() || entry.key.contains(['=', '\0'])
        {
            true => {
                Err(entry.make_error(format_args!("{:?} cannot be a name in `{key}`", entry.key)))
            }
            false => Ok((entry.key.to_owned(), entry.read_scalar()?)),
        };
        entries.into_iter().map(read_entry).collect()
    }

    pub fn read_bool(self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.make_type_error("`true` or `false`"))
    }

    pub fn read_flag(self, key: &str) -> Result<bool> {
        Ok(self.read_optional(key, Self::read_bool)?.unwrap_or(false))
    }

    pub fn read_integer(self, range: RangeInclusive<u16>) -> Result<u16> {
        let number = self.read_json()?.as_u64().and_then(|number| number.try_into().ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            self.make_type_error(&format!(
                "an integer from {} to {}, without quotes",
                range.start(),
                range.end()
            ))
        })
    }

    pub fn read_duration(self) -> Result<Duration> {
        // Convert to lower case, because `1M` would otherwise be a month.
        let parse = |text: &str| humantime::parse_duration(&text.to_lowercase()).ok();
        let duration = self.read_text().ok().and_then(parse);
        duration.filter(|duration| *duration <= MAX_DURATION).ok_or_else(|| {
            self.make_type_error("a duration of at most 365 days, such as \"30s\" or \"15m\"")
        })
    }

    pub fn read_json(self) -> Result<Json> {
        let invalid_number = || self.make_type_error("a number that JSON can represent");
        Ok(match self.value {
            DeValue::String(text) => text.as_ref().into(),
            DeValue::Boolean(value) => (*value).into(),
            DeValue::Datetime(time) => time.to_string().into(),
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_err(|_| invalid_number())?
                .into(),
            DeValue::Float(number) => {
                let number = number.as_str().parse().ok().and_then(serde_json::Number::from_f64);
                number.ok_or_else(invalid_number)?.into()
            }
            DeValue::Array(_) => {
                self.list_elements().into_iter().map(Self::read_json).collect::<Result<_>>()?
            }
            DeValue::Table(_) => {
                let entries = self.read_entries()?.into_iter();
                entries.map(|entry| Ok((entry.key, entry.read_json()?))).collect::<Result<_>>()?
            }
        })
    }
}
