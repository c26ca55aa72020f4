//! A list of JSON documents as a row source: a topic, a queue, a ledger or a server's responses.

use std::collections::{BTreeMap, btree_map};
use std::rc::Rc;

use crashpoint_core::rows::{RowDeltas, RowSource, RowSourceError};
use crashpoint_core::state::StateView;
use crashpoint_core::value::{Row, Type, Value};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::intent_counts::Duplicates;

/// JSON documents. A `None` is an entry that counts towards the number to skip and produces no row.
pub type DocumentList = Result<Vec<Option<SmolStr>>, RowSourceError>;

type ReadDocuments = dyn Fn(&dyn StateView, usize) -> DocumentList;

/// The definition of a list of JSON documents in a service.
pub struct Documents {
    /// Names the list within its service, as in `topic payments`.
    pub description: String,
    /// Describes the addition of a document, as in `published to`.
    pub verb: &'static str,
    /// The members that are the columns. If it is empty, the whole document is one column.
    pub fields: Vec<SmolStr>,
    /// Documents are only ever appended, so `read` may skip those that were already read.
    pub is_append_only: bool,
    /// How equal documents are interpreted.
    pub duplicates: Duplicates,
    read: Box<ReadDocuments>,
    read_retracted: Option<Box<ReadDocuments>>,
}

impl Documents {
    /// Defines an append-only list whose equal documents repeat one intent. `read` receives the
    /// number of entries to skip.
    pub fn new(
        description: String,
        verb: &'static str,
        fields: &[&str],
        read: impl Fn(&dyn StateView, usize) -> DocumentList + 'static,
    ) -> Self {
        let fields = fields.iter().copied().map(SmolStr::new).collect();
        let (duplicates, read) = (Duplicates::Repeats, Box::new(read));
        Self {
            description,
            verb,
            fields,
            is_append_only: true,
            duplicates,
            read,
            read_retracted: None,
        }
    }

    /// Adds a second append-only list, of the documents that have ceased to count.
    #[must_use]
    pub fn with_retractions(
        self,
        read: impl Fn(&dyn StateView, usize) -> DocumentList + 'static,
    ) -> Self {
        Self { read_retracted: Some(Box::new(read)), ..self }
    }
}

pub(crate) struct DocumentSource {
    documents: Rc<Documents>,
    /// The number of entries read, if the list is append-only.
    read_count: usize,
    retracted_count: usize,
    /// The rows of the previous read, if the list is not append-only.
    previous_rows: Vec<Row>,
}

impl DocumentSource {
    pub fn new(documents: Rc<Documents>) -> Self {
        Self { documents, read_count: 0, retracted_count: 0, previous_rows: Vec::new() }
    }
}

impl RowSource for DocumentSource {
    fn get_column_count(&self) -> usize {
        self.documents.fields.len().max(1)
    }

    fn get_column_name(&self, index: usize) -> &str {
        self.documents.fields.get(index).map_or("key", SmolStr::as_str)
    }

    fn get_column_type(&self, _: usize) -> Option<Type> {
        None
    }

    fn read_changes(&mut self, state: &dyn StateView) -> Result<RowDeltas, RowSourceError> {
        let Documents { read, read_retracted, fields, is_append_only, .. } = &*self.documents;
        let entries = read(state, self.read_count)?;
        let rows = entries.iter().flatten().map(|json| parse_row(json, fields));
        if *is_append_only {
            self.read_count += entries.len();
            let retracted = read_retracted
                .as_ref()
                .map_or(Ok(Vec::new()), |read| read(state, self.retracted_count))?;
            self.retracted_count += retracted.len();
            let removals =
                retracted.iter().flatten().map(|json| Ok((parse_row(json, fields)?, -1)));
            return rows.map(|row| Ok((row?, 1))).chain(removals).collect();
        }
        let previous = std::mem::replace(&mut self.previous_rows, rows.collect::<Result<_, _>>()?);
        let added = self.previous_rows.iter().map(|row| (row.clone(), 1));
        Ok(sum_deltas(added.chain(previous.into_iter().map(|row| (row, -1)))).collect())
    }
}

fn parse_row(json: &str, fields: &[SmolStr]) -> Result<Row, RowSourceError> {
    let parse_field = |(index, name): (usize, &SmolStr)| {
        let value = match json.as_bytes().first() {
            Some(b'{') => Value::from_json(json, Some(name)),
            Some(b'[') => serde_json::from_str::<Vec<&RawValue>>(json)
                .ok()
                .and_then(|items| Value::from_json(items.get(index)?.get(), None)),
            _ => Value::from_json(json, None).filter(|_| fields.len() == 1),
        };
        value.ok_or_else(|| RowSourceError::MissingField {
            json: json.to_owned(),
            field: name.clone(),
        })
    };
    match fields {
        [] => Value::from_json(json, None)
            .map(|value| Row::from([value]))
            .ok_or_else(|| RowSourceError::InvalidJson(json.to_owned())),
        _ => fields.iter().enumerate().map(parse_field).collect(),
    }
}

/// Sums the deltas of each row, and drops the rows whose sum is zero.
pub(crate) fn sum_deltas(
    deltas: impl Iterator<Item = (Row, i64)>,
) -> btree_map::IntoIter<Row, i64> {
    let mut sums = BTreeMap::new();
    deltas.for_each(|(row, delta)| *sums.entry(row).or_default() += delta);
    sums.retain(|_, sum| *sum != 0);
    sums.into_iter()
}
