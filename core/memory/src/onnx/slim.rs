//! Copying an ONNX file without its weights, which are skipped rather than read. What is left is
//! small and well-formed, so the parser can't be made to allocate or recurse without bound.

use std::io::{self, BufReader, Read, Seek};

/// A tensor's data up to this size is kept: it may be a shape or a list of axes.
const KEPT_BYTES: u64 = 4096;

const VARINT: u64 = 0;
const SIZED: u64 = 2;

#[derive(Clone, Copy)]
enum Message {
    Model,
    Graph,
    Node,
    Attribute,
    Tensor,
    ValueInfo,
    Type,
    TensorType,
    Shape,
    Dimension,
}

enum Treatment {
    Keep,
    Drop,
    /// Keep it if it is small.
    Data,
    /// Integers, which the parser takes only one to a field.
    Unpack,
    Descend(Message),
}

/// By the field numbers of `onnx.proto`. Subgraphs are dropped, so no message contains itself.
/// No message is kept unread, since the parser allocates whatever length a field inside it claims.
fn treatment(message: Message, field: u64) -> Treatment {
    use Message::*;
    match (message, field) {
        (Model, 7) => Treatment::Descend(Graph),
        (Graph, 1) => Treatment::Descend(Node),
        (Graph | Attribute, 5) => Treatment::Descend(Tensor),
        (Graph, 11..=13) => Treatment::Descend(ValueInfo),
        (Node, 5) => Treatment::Descend(Attribute),
        (ValueInfo, 2) => Treatment::Descend(Type),
        (Type, 1) => Treatment::Descend(TensorType),
        (TensorType, 2) => Treatment::Descend(Shape),
        (Shape, 1) => Treatment::Descend(Dimension),
        (Tensor, 1) | (Attribute, 8) => Treatment::Unpack,
        (Tensor, 4 | 5 | 7 | 9 | 10) | (Attribute, 4) => Treatment::Data,
        (Node, 1..=4 | 7)
        | (Attribute, 1..=3 | 7)
        | (Tensor, 2 | 8)
        | (ValueInfo | TensorType, 1)
        | (Dimension, 1 | 2) => Treatment::Keep,
        _ => Treatment::Drop,
    }
}

pub(super) fn without_weights(file: BufReader<impl Read + Seek>, len: u64) -> io::Result<Vec<u8>> {
    Reader { file, position: 0 }.message(Message::Model, len)
}

fn malformed(why: &str) -> io::Error {
    io::Error::other(why)
}

fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

struct Reader<R> {
    file: BufReader<R>,
    position: u64,
}

impl<R: Read + Seek> Reader<R> {
    fn message(&mut self, message: Message, end: u64) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        while self.position < end {
            let tag = self.varint(end)?;
            let (wire, treatment) = (tag & 7, treatment(message, tag >> 3));
            let number =
                if matches!(wire, VARINT | SIZED) { Some(self.varint(end)?) } else { None };
            let size = match wire {
                VARINT => 0,
                1 => 8,
                SIZED => number.unwrap_or(0),
                5 => 4,
                _ => return Err(malformed("it is not a protocol buffer")),
            };
            let stop = self
                .position
                .checked_add(size)
                .filter(|&stop| stop <= end)
                .ok_or_else(|| malformed("it is truncated"))?;
            let is_too_large = out.len() as u64 + size > 2 * KEPT_BYTES;
            match treatment {
                Treatment::Descend(inner) if wire == SIZED => {
                    let inner = self.message(inner, stop)?;
                    [tag, inner.len() as u64]
                        .into_iter()
                        .for_each(|value| push_varint(&mut out, value));
                    out.extend(inner);
                }
                Treatment::Unpack if wire == SIZED => {
                    while self.position < stop {
                        [tag & !7, self.varint(stop)?]
                            .into_iter()
                            .for_each(|value| push_varint(&mut out, value));
                    }
                }
                Treatment::Drop => self.file.seek_relative(size as i64)?,
                Treatment::Data if is_too_large => self.file.seek_relative(size as i64)?,
                _ => {
                    [tag].into_iter().chain(number).for_each(|value| push_varint(&mut out, value));
                    self.file.by_ref().take(size).read_to_end(&mut out)?;
                }
            }
            self.position = stop;
        }
        Ok(out)
    }

    fn varint(&mut self, end: u64) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            if self.position >= end {
                return Err(malformed("it is truncated"));
            }
            let mut byte = [0];
            self.file.read_exact(&mut byte)?;
            self.position += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed("it is not a protocol buffer"))
    }
}
