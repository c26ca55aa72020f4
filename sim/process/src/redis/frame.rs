//! Finds the end of a reply, and converts it to JSON.

use redis_protocol::error::{RedisProtocolError, RedisProtocolErrorKind};
use redis_protocol::{resp2, resp3};
use serde_json::Value;

use crate::payload::decode_text;

/// A reply or a push.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    /// A map is an array of pairs, and an error is its message.
    pub value: Value,
    pub is_error: bool,
}

fn convert_resp2(frame: &resp2::types::OwnedFrame) -> Value {
    use resp2::types::OwnedFrame::{Array, BulkString, Error, Integer, Null, SimpleString};
    match frame {
        SimpleString(bytes) | BulkString(bytes) => decode_text(bytes).into(),
        Error(message) => message.as_str().into(),
        Integer(number) => (*number).into(),
        Array(items) => items.iter().map(convert_resp2).collect(),
        Null => Value::Null,
    }
}

fn convert_resp3(frame: &resp3::types::OwnedFrame) -> Value {
    use resp3::types::OwnedFrame as Resp3;
    match frame {
        Resp3::BlobString { data, .. }
        | Resp3::BlobError { data, .. }
        | Resp3::SimpleString { data, .. }
        | Resp3::BigNumber { data, .. }
        | Resp3::VerbatimString { data, .. } => decode_text(data).into(),
        Resp3::SimpleError { data, .. } => data.as_str().into(),
        Resp3::Boolean { data, .. } => (*data).into(),
        Resp3::Number { data, .. } => (*data).into(),
        Resp3::Double { data, .. } => (*data).into(),
        _ => Value::Null,
    }
}

/// The crate rejects a set of maps, which `COMMAND` returns, so it decodes only the scalars.
fn parse_resp3(input: &[u8]) -> Result<Option<(Value, usize)>, RedisProtocolError> {
    let Some((&kind, rest)) = input.split_first().filter(|(kind, _)| b"*~>%".contains(kind)) else {
        return Ok(resp3::decode::complete::decode(input)?
            .map(|(frame, size)| (convert_resp3(&frame), size)));
    };
    let Some(line_size) = rest.iter().position(|byte| *byte == b'\n') else { return Ok(None) };
    let count: u32 =
        String::from_utf8_lossy(&rest[..line_size]).trim_end().parse().map_err(|_| {
            RedisProtocolError::new(RedisProtocolErrorKind::DecodeError, "invalid length")
        })?;
    let (mut items, mut size) = (Vec::new(), line_size + 2);
    for _ in 0..u64::from(count) * if kind == b'%' { 2 } else { 1 } {
        let Some((item, item_size)) = parse_resp3(&input[size..])? else { return Ok(None) };
        items.push(item);
        size += item_size;
    }
    Ok(Some((if kind == b'%' { items.chunks(2).collect() } else { items.into() }, size)))
}

impl Frame {
    /// Returns the first frame of `input` and its size, once all of it has arrived.
    pub fn parse(
        input: &[u8],
        is_resp3: bool,
    ) -> Result<Option<(Self, usize)>, RedisProtocolError> {
        let parsed = match is_resp3 {
            true => parse_resp3(input)?,
            false => {
                resp2::decode::decode(input)?.map(|(frame, size)| (convert_resp2(&frame), size))
            }
        };
        Ok(parsed
            .map(|(value, size)| (Self { value, is_error: matches!(input[0], b'-' | b'!') }, size)))
    }
}
