//! The `search_path` setting, which decides what an unqualified name refers to.

use crashpoint_core::unsupported;
use crashpoint_core::value::error::Result;
use sqlparser::ast::ObjectName;

use super::cursor::parse_name;
use super::names::qualify_name;
use crate::qualified_name::QualifiedName;

/// Entries that match no object in the model.
const EMPTY_SCHEMAS: [&str; 4] = ["", "$user", "pg_catalog", "pg_temp"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SearchPath {
    #[default]
    Public,
    /// An unqualified name matches nothing, and cannot be created. `pg_dump` sets this.
    Empty,
}

impl SearchPath {
    /// Parses a comma-separated list of schemas. A `value` of `None` is the default.
    pub(crate) fn parse(value: Option<&str>) -> Result<Self> {
        let mut path = Self::Empty;
        for entry in value.unwrap_or("public").split(',').map(str::trim) {
            let unquoted = entry.strip_prefix('"').and_then(|entry| entry.strip_suffix('"'));
            match unquoted.unwrap_or(entry) {
                "public" => path = Self::Public,
                schema if EMPTY_SCHEMAS.contains(&schema) => {}
                _ => unsupported!("setting search_path to {}", value.unwrap_or_default()),
            }
        }
        Ok(path)
    }

    /// Under an empty path, an unqualified `name` gets the empty schema name, which no schema has.
    pub(crate) fn qualify(self, name: &ObjectName) -> Result<QualifiedName> {
        let mut qualified = qualify_name(name)?;
        if self == Self::Empty && name.0.len() == 1 {
            qualified.schema = "".into();
        }
        Ok(qualified)
    }

    /// Qualifies a name inside a string, as in `nextval('ids')`.
    pub(crate) fn qualify_text(self, text: &str) -> Result<QualifiedName> {
        self.qualify(&parse_name(text)?)
    }
}
