//! Other people's text: decoding their files, and making what they wrote safe to show. It knows
//! no format, and does no I/O.
//!
//! This crate is internal to accelport's others, which pin its exact version. Its API may change in
//! any release.

#![forbid(unsafe_code)]

mod encoding;
mod line;

pub use encoding::decode;
pub use line::{MAX_BYTES, clean, excerpt, is_command, one_line};
