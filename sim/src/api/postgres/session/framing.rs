//! Inspects undecoded frontend messages and format codes.

/// Returns the bytes of `input` after its first message, or `None` if that message is incomplete.
pub(super) fn skip_message(input: &[u8]) -> Option<&[u8]> {
    let message_length = u32::from_be_bytes(*input.get(1..)?.first_chunk()?);
    input.get(1..)?.get(message_length as usize..)
}

/// Whether `input` reaches a `Sync` before any message that can fail. `None` if more input is needed
/// to decide, and the client has not asked for output with a `Flush`.
pub(super) fn is_sync_next(mut input: &[u8]) -> Option<bool> {
    let mut fallback = None;
    loop {
        match input.first() {
            Some(b'S') => return Some(true),
            Some(b'H') => fallback = Some(false),
            Some(b'C') => {}
            Some(_) => return Some(false),
            None => return fallback,
        }
        let Some(rest) = skip_message(input) else { return fallback };
        input = rest;
    }
}

/// Whether the value at `index` is in binary format. A single format code applies to all values.
pub(super) fn is_binary(formats: &[i16], index: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { index }) == Some(&1)
}
