//! Schema-qualified object names.

use std::fmt;

use smol_str::SmolStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct QualifiedName {
    pub schema: SmolStr,
    pub name: SmolStr,
}

impl QualifiedName {
    /// Returns `name` in the same schema.
    pub(crate) fn with_name(&self, name: impl Into<SmolStr>) -> Self {
        Self { schema: self.schema.clone(), name: name.into() }
    }

    pub(crate) fn with_public_schema(&self) -> Self {
        Self { schema: "public".into(), name: self.name.clone() }
    }

    pub(crate) fn to_quoted(&self) -> String {
        format!("{}.{}", quote_identifier(&self.schema), quote_identifier(&self.name))
    }
}

pub(crate) fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.schema.as_str() {
            "public" | "" => f.write_str(&self.name),
            schema => write!(f, "{schema}.{}", self.name),
        }
    }
}
