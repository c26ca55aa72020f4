//! Groups what a client sends into batches, each of which is one call.
//!
//! A batch ends at a message that asks for a response: a query, `Sync`, `Flush`, or the end of a `COPY`.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::Duration;

use crashpoint_core::Digest;
use crashpoint_core::model::{MaskedDigest, Message};
use pgwire::messages::data::{ParameterDescription, RowDescription};
use pgwire::messages::extendedquery::{Bind, Describe, Execute, Parse, TARGET_TYPE_BYTE_STATEMENT};
use pgwire::messages::simplequery::Query;

use super::frames::{Frame, split_frames};
use super::intervals::{list_interval_literals, parse_interval};
use super::statement::{Role, StatementName, choose_name, name_statement};
use super::values::Encoding;

/// What ends the response to a batch, other than the start of a `COPY`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResponseEnd {
    ReadyForQuery,
    /// An error, or the responses to this many messages.
    Count(usize),
}

/// One execution of a statement.
#[derive(Clone, Default)]
struct Execution {
    /// The name of its prepared statement.
    statement_name: Option<String>,
    sql: String,
    parameters: Vec<Option<bytes::Bytes>>,
    parameter_encoding: Encoding,
    result_encoding: Encoding,
}

impl Execution {
    fn describe(&self) -> String {
        let sql = self
            .sql
            .trim_end()
            .trim_end_matches(';')
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let values = self.parameters.iter().enumerate();
        let values: Vec<_> = values
            .map(|(index, value)| self.parameter_encoding.format_value(index, value.as_deref()))
            .collect();
        if values.is_empty() { sql } else { format!("{sql} [{}]", values.join(", ")) }
    }
}

pub struct Batch {
    pub bytes: Vec<u8>,
    pub end: ResponseEnd,
    pub name: StatementName,
    executions: Vec<Execution>,
    /// Of its statements and the earlier ones of its transaction, which distinguish one `COMMIT` from another.
    mask: MaskedDigest,
}

impl Batch {
    pub fn from_startup(bytes: Vec<u8>) -> Self {
        Self {
            bytes,
            end: ResponseEnd::ReadyForQuery,
            name: StatementName::make_incidental("connect"),
            executions: Vec::new(),
            mask: MaskedDigest::default(),
        }
    }

    /// Returns the literals and text parameters that are intervals.
    pub fn list_intervals(&self) -> impl Iterator<Item = Duration> {
        self.executions.iter().flat_map(|execution| {
            let parameters = execution.parameters.iter().flatten();
            let parameters =
                parameters.filter_map(|value| parse_interval(str::from_utf8(value).ok()?));
            list_interval_literals(&execution.sql).chain(parameters)
        })
    }

    /// Returns the encoding of the rows of the execution at `index`, as far as it is known.
    pub fn get_result_encoding(&self, index: usize) -> Encoding {
        self.executions
            .get(index)
            .map(|execution| execution.result_encoding.clone())
            .unwrap_or_default()
    }
}

impl Message for Batch {
    fn digest(&self, digest: &mut Digest) {
        self.executions
            .iter()
            .for_each(|execution| (&execution.sql, &execution.parameters).hash(digest));
    }

    fn mask(&self) -> Option<MaskedDigest> {
        Some(self.mask)
    }

    fn describe(&self) -> String {
        self.executions.iter().map(Execution::describe).collect::<Vec<_>>().join("; ")
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }
}

/// What a client has set up on one connection.
#[derive(Default)]
pub struct Frontend {
    statements: BTreeMap<Option<String>, Execution>,
    portals: BTreeMap<Option<String>, Execution>,
    /// For each `Describe` of the last batch, the name of the statement that it is about.
    described: Vec<Option<String>>,
    /// The name of the last batch, and whether it was a simple query.
    previous: Option<(StatementName, bool)>,
    is_copying: bool,
    /// The open transaction, if there is one, has executed more than incidental statements.
    has_work: bool,
    /// Of the statements of the open transaction.
    mask: MaskedDigest,
    /// How much of the input is known not to end a batch.
    scanned_size: usize,
}

impl Frontend {
    /// Returns the size of the first batch in `input`, if it is complete.
    pub fn find_batch(&mut self, input: &[u8]) -> Option<usize> {
        let is_extended_copy =
            self.is_copying && self.previous.is_some_and(|(_, is_simple)| !is_simple);
        for frame in split_frames(&input[self.scanned_size..]) {
            self.scanned_size += frame.0.len();
            match frame.get_type() {
                b'c' | b'f' if is_extended_copy => self.is_copying = false,
                b'c' | b'f' => return Some(std::mem::take(&mut self.scanned_size)),
                // The server ignores these during a `COPY`.
                b'S' | b'H' if self.is_copying => {}
                b'Q' | b'S' | b'H' | b'F' | b'p' | b'X' => {
                    return Some(std::mem::take(&mut self.scanned_size));
                }
                _ => {}
            }
        }
        None
    }

    /// Decodes the `bytes` that [`find_batch`](Self::find_batch) has delimited.
    pub fn read_batch(&mut self, bytes: Vec<u8>) -> Batch {
        self.described.clear();
        let executions: Vec<_> =
            split_frames(&bytes).filter_map(|frame| self.read_frame(frame)).collect();
        let types: Vec<_> = split_frames(&bytes).map(Frame::get_type).collect();
        let end = match types[types.len() - 1] {
            b'H' => {
                ResponseEnd::Count(types.iter().filter(|kind| b"PBDECc".contains(kind)).count())
            }
            b'c' | b'f' if !self.is_copying => ResponseEnd::Count(0),
            _ => ResponseEnd::ReadyForQuery,
        };
        executions.iter().for_each(|execution| self.mask.add(execution.describe().as_bytes()));
        let mut batch = Batch {
            end,
            name: StatementName::make_incidental("prepare"),
            executions,
            bytes,
            mask: self.mask,
        };
        let names = || batch.executions.iter().map(|execution| name_statement(&execution.sql));
        self.has_work |= names().any(|name| [Role::Read, Role::Write].contains(&name.role));
        batch.name = choose_name(names()).unwrap_or(batch.name);
        if let Some((name, _)) = self.previous.filter(|_| types.contains(&b'c')) {
            let data = split_frames(&batch.bytes).filter(|frame| frame.get_type() == b'd');
            let sql = format!(
                "{} bytes of COPY data",
                data.map(|frame| frame.get_body().len()).sum::<usize>()
            );
            (batch.name, batch.executions) =
                (name, vec![Execution { sql, ..Execution::default() }]);
        } else if !self.has_work
            && batch.name.role == Role::End
            && !batch.name.operation.as_str().contains("prepare")
        {
            batch.name.role = Role::Incidental;
        }
        (self.previous, self.is_copying) = (Some((batch.name, types.last() == Some(&b'Q'))), false);
        batch
    }

    fn read_frame(&mut self, frame: Frame<'_>) -> Option<Execution> {
        match frame.get_type() {
            b'Q' => {
                return Some(Execution {
                    sql: frame.decode::<Query>()?.query,
                    ..Execution::default()
                });
            }
            b'E' => return self.portals.get(&frame.decode::<Execute>()?.name).cloned(),
            b'P' => {
                let Parse { name, query, type_oids, .. } = frame.decode()?;
                let parameter_encoding = Encoding { type_oids, format_codes: Vec::new() };
                self.statements.insert(
                    name,
                    Execution { sql: query, parameter_encoding, ..Execution::default() },
                );
            }
            b'B' => {
                let bind: Bind = frame.decode()?;
                // A statement that `PREPARE` made has no text here.
                let make_unknown =
                    || Execution { sql: "EXECUTE".to_owned(), ..Execution::default() };
                let mut portal =
                    self.statements.get(&bind.statement_name).cloned().unwrap_or_else(make_unknown);
                (portal.statement_name, portal.parameters) = (bind.statement_name, bind.parameters);
                portal.parameter_encoding.format_codes = bind.parameter_format_codes;
                portal.result_encoding.format_codes = bind.result_column_format_codes;
                self.portals.insert(bind.portal_name, portal);
            }
            b'D' => {
                let Describe { target_type, name, .. } = frame.decode()?;
                let is_statement = target_type == TARGET_TYPE_BYTE_STATEMENT;
                self.described.push(if is_statement {
                    name
                } else {
                    self.portals.get(&name)?.statement_name.clone()
                });
            }
            _ => {}
        }
        None
    }

    /// Learns the types and the state that the response to the last batch has told the client.
    pub fn read_response(&mut self, bytes: &[u8]) {
        let mut described = self.described.iter().peekable();
        for frame in split_frames(bytes) {
            let statement = described.peek().and_then(|name| self.statements.get_mut(*name));
            match (frame.get_type(), statement) {
                (b't', Some(statement)) => {
                    let description = frame.decode::<ParameterDescription>();
                    statement.parameter_encoding.type_oids =
                        description.map_or_else(Vec::new, |description| description.types);
                }
                (b'T', Some(statement)) => {
                    statement.result_encoding.type_oids =
                        list_columns(frame).into_iter().map(|column| column.1).collect()
                }
                (b'G', _) => self.is_copying = true,
                (b'Z', _) if frame.get_body() == b"I" => {
                    (self.has_work, self.mask) = Default::default()
                }
                _ => {}
            }
            described.next_if(|_| b"Tn".contains(&frame.get_type()));
        }
    }
}

/// Returns the name and the type OID of each column of a `RowDescription`.
pub fn list_columns(frame: Frame<'_>) -> Vec<(String, u32)> {
    let fields =
        frame.decode::<RowDescription>().into_iter().flat_map(|description| description.fields);
    fields.map(|field| (field.name, field.type_id)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn encode(kind: u8, body: &[u8]) -> Vec<u8> {
        [&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
    }

    fn read_batches(frontend: &mut Frontend, mut input: Vec<u8>) -> Vec<(String, ResponseEnd)> {
        let next_batch = || {
            let size = frontend.find_batch(&input)?;
            let batch = frontend.read_batch(input.drain(..size).collect());
            Some((batch.describe(), batch.end))
        };
        std::iter::from_fn(next_batch).collect()
    }

    #[test]
    fn pipeline_is_split_at_each_flush_and_sync() {
        let parse = encode(b'P', b"s\0DELETE FROM t WHERE a = $1\0\0\x01\0\0\0\x17");
        let bind = encode(b'B', b"\0s\0\0\x01\0\x01\0\x01\0\0\0\x04\0\0\0\x07\0\0");
        let input = [
            parse,
            encode(b'H', b""),
            bind,
            encode(b'E', &[0; 5]),
            encode(b'S', b""),
            b"Q\0".to_vec(),
        ];
        let expected = [
            (String::new(), ResponseEnd::Count(1)),
            ("DELETE FROM t WHERE a = $1 [7]".to_owned(), ResponseEnd::ReadyForQuery),
        ];
        assert_eq!(read_batches(&mut Frontend::default(), input.concat()), expected);
    }

    #[test]
    fn extended_copy_ends_at_the_sync_after_its_data() {
        let mut frontend = Frontend::default();
        read_batches(&mut frontend, encode(b'S', b""));
        frontend.read_response(&encode(b'G', &[0; 3]));
        let input = [encode(b'd', b"1\n"), encode(b'H', b""), encode(b'c', b""), encode(b'S', b"")];
        assert_eq!(
            read_batches(&mut frontend, input.concat()),
            [("2 bytes of COPY data".to_owned(), ResponseEnd::ReadyForQuery)]
        );
    }

    #[test]
    fn mask_of_a_commit_covers_its_transaction() {
        let mut frontend = Frontend::default();
        let [first, work, second] =
            ["SET at = 1893456001", "SET done = true", "SET at = 1893456002"].map(|change| {
                frontend.read_response(&encode(b'Z', b"I"));
                frontend.read_batch(encode(b'Q', format!("UPDATE jobs {change}\0").as_bytes()));
                frontend.read_response(&encode(b'Z', b"T"));
                frontend.read_batch(encode(b'Q', b"COMMIT\0")).mask()
            });
        assert_eq!(first, second);
        assert_ne!(first, work);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn malformed_messages_still_form_one_batch(frames in prop::collection::vec((prop::sample::select(&b"PBDEC"[..]), prop::collection::vec(0..3u8, 0..12)), 0..6)) {
            let mut input: Vec<_> = frames.iter().flat_map(|(kind, body)| encode(*kind, body)).collect();
            input.extend(encode(b'H', b""));
            let ends: Vec<_> = read_batches(&mut Frontend::default(), input).into_iter().map(|batch| batch.1).collect();
            prop_assert_eq!(ends, [ResponseEnd::Count(frames.len())]);
        }
    }
}
