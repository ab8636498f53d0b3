//! Files as Windows tools save them.

use std::borrow::Cow;

/// `bytes` without a byte-order mark, and converted if they are UTF-16. Any others are passed on
/// unchecked, since the caller can say better where they go wrong.
pub fn to_utf8(bytes: &[u8]) -> Result<Cow<'_, [u8]>, &'static str> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..0x80, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => u16::from_be_bytes,
        _ => return Ok(without_marks(bytes).into()),
    };
    let (pairs, odd) = bytes.as_chunks();
    match char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>() {
        Ok(text) if odd.is_empty() => Ok(without_marks(text.as_bytes()).to_vec().into()),
        _ => Err("it starts as UTF-16, but is not"),
    }
}

/// Some tools add a mark each time that they save.
fn without_marks(mut bytes: &[u8]) -> &[u8] {
    while let Some(rest) = bytes.strip_prefix("\u{feff}".as_bytes()) {
        bytes = rest;
    }
    bytes
}
