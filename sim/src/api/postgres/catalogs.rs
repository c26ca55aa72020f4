//! The two system catalog queries with which `tokio_postgres` resolves an enum type.

use bytes::{BufMut, BytesMut};
use crashpoint_sql::wire::EnumInfo;
use pgwire::messages::data::DataRow;

const CHAR: u32 = 18;
const NAME: u32 = 19;
pub(super) const OID: u32 = 26;

#[derive(Clone, Copy)]
pub(super) enum CatalogQuery {
    Type,
    Labels,
}

impl CatalogQuery {
    pub fn recognize(sql: &str) -> Option<Self> {
        let matches = |start, table| sql.starts_with(start) && sql.contains(table);
        let type_query =
            matches("SELECT t.typname, t.typtype,", "pg_catalog.pg_type").then_some(Self::Type);
        type_query.or(matches("SELECT enumlabel", "pg_catalog.pg_enum").then_some(Self::Labels))
    }

    /// Returns the type OIDs of the result's columns.
    pub fn get_column_oids(self) -> &'static [u32] {
        match self {
            Self::Type => &[NAME, CHAR, OID, OID, OID, NAME, OID],
            Self::Labels => &[NAME],
        }
    }

    pub fn make_rows(self, EnumInfo { schema, name, element, labels }: &EnumInfo) -> Vec<DataRow> {
        let (kind, element, zero_oid) =
            (if *element == 0 { b"e" } else { b"b" }, element.to_be_bytes(), [0; 4]);
        match self {
            Self::Type => vec![encode_row(&[
                Some(name.as_bytes()),
                Some(kind),
                Some(&element),
                None,
                Some(&zero_oid),
                Some(schema.as_bytes()),
                Some(&zero_oid),
            ])],
            Self::Labels => {
                labels.iter().map(|label| encode_row(&[Some(label.as_bytes())])).collect()
            }
        }
    }
}

fn encode_row(fields: &[Option<&[u8]>]) -> DataRow {
    let mut data = BytesMut::new();
    for field in fields {
        data.put_i32(field.map_or(-1, |bytes| bytes.len() as i32));
        data.put(field.unwrap_or_default());
    }
    DataRow::new(data, fields.len() as i16)
}
