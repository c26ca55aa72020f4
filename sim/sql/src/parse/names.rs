//! Identifier normalization and name qualification.

use crashpoint_core::unsupported;
use crashpoint_core::value::error::Result;
use smol_str::SmolStr;
use sqlparser::ast::{Ident, ObjectName};

use crate::qualified_name::QualifiedName;

const MAX_IDENTIFIER_BYTES: usize = 63;

/// Folds `ident` to lower case unless it is quoted, and truncates it to PostgreSQL's maximum
/// length.
pub(crate) fn normalize_identifier(ident: &Ident) -> SmolStr {
    let name = &ident.value[..ident.value.floor_char_boundary(MAX_IDENTIFIER_BYTES)];
    if ident.quote_style.is_some() { name.into() } else { name.to_ascii_lowercase().into() }
}

fn list_name_parts(name: &ObjectName) -> Vec<SmolStr> {
    name.0
        .iter()
        .map(|part| part.as_ident().map(normalize_identifier))
        .collect::<Option<_>>()
        .unwrap_or_default()
}

pub(crate) fn require_unqualified(name: &ObjectName) -> Result<SmolStr> {
    match &list_name_parts(name)[..] {
        [only] => Ok(only.clone()),
        _ => unsupported!("the qualified name {name} here"),
    }
}

/// Qualifies `name` under the default `search_path`.
pub(crate) fn qualify_name(name: &ObjectName) -> Result<QualifiedName> {
    match &list_name_parts(name)[..] {
        [name] => Ok(QualifiedName { schema: "public".into(), name: name.clone() }),
        [schema, name] => Ok(QualifiedName { schema: schema.clone(), name: name.clone() }),
        _ => unsupported!("the name {name}"),
    }
}
