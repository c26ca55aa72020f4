//! Splits a byte stream into protocol messages.

use bytes::BytesMut;
use crashpoint_core::panic::catch_panic;
use pgwire::messages::{DecodeContext, Message};

/// A message after start-up: its type, its length and its body.
#[derive(Clone, Copy)]
pub struct Frame<'a>(pub &'a [u8]);

impl<'a> Frame<'a> {
    pub fn get_type(self) -> u8 {
        self.0[0]
    }

    pub fn get_body(self) -> &'a [u8] {
        &self.0[5..]
    }

    /// Returns `None` if it is malformed. The server then rejects it, so it needs no name.
    pub fn decode<T: Message>(self) -> Option<T> {
        // pgwire panics on a body that is shorter than its counts say.
        let decode = || T::decode(&mut BytesMut::from(self.0), &DecodeContext::default());
        catch_panic(decode).ok()?.ok()?
    }

    /// Returns the values of a `DataRow`.
    pub fn list_values(self) -> impl Iterator<Item = Option<&'a [u8]>> {
        let mut rest = self.get_body().get(2..).unwrap_or_default();
        std::iter::from_fn(move || {
            let size = i32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
            Some(usize::try_from(size).ok().and_then(|size| rest.split_off(..size)))
        })
    }
}

/// Returns the complete messages at the start of `input`.
pub fn split_frames(mut input: &[u8]) -> impl Iterator<Item = Frame<'_>> {
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(*input.get(1..)?.first_chunk()?).max(4);
        input.split_off(..1 + length as usize).map(Frame)
    })
}

pub fn encode_message(message: &impl Message) -> BytesMut {
    let mut bytes = BytesMut::new();
    message.encode(&mut bytes).expect("it is smaller than the protocol's limit");
    bytes
}
