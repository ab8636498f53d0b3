//! Files as Windows tools save them.

use std::borrow::Cow;

const MARK: char = '\u{feff}';

/// UTF-8 or UTF-16, with or without byte-order marks. An error has its line, and says what to do.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, (usize, &'static str)> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..0x80, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => u16::from_be_bytes,
        _ => {
            return str::from_utf8(bytes).map(|text| text.trim_start_matches(MARK).into()).map_err(
                |error| {
                    let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                    (line, "this is neither UTF-8 nor UTF-16; save the file as UTF-8")
                },
            );
        }
    };
    let (pairs, odd) = bytes.as_chunks();
    match char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>() {
        Ok(text) if odd.is_empty() => Ok(text.trim_start_matches(MARK).to_owned().into()),
        _ => Err((1, "it starts as UTF-16, but is not")),
    }
}
