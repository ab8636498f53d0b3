//! The graph file, format 1.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::marker::PhantomData;

use hashbrown::HashTable;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::size::{Size, bits_of};
use super::{Graph, MAX_OPS, Scheduler, Sizer, Tensor};
use crate::{Error, Result};

const BATCH: &str = "batch";
const MAX_SYMBOLS: usize = 256;

#[derive(Deserialize)]
#[serde(expecting = "a graph, with `tensors` and `ops`")]
struct Document<'a> {
    #[serde(default, deserialize_with = "first_format", rename = "format")]
    _format: (),
    #[serde(borrow, deserialize_with = "bounded")]
    tensors: Vec<TensorEntry<'a>>,
    #[serde(borrow, deserialize_with = "bounded")]
    ops: Vec<OpEntry<'a>>,
    #[serde(default)]
    inexact: Vec<String>,
    #[serde(default)]
    omits: Vec<String>,
    /// For whoever wrote the file.
    #[serde(default, rename = "metadata")]
    _metadata: Value,
}

/// Borrowed from the file unless it has escapes.
#[derive(Deserialize, PartialEq, Eq, Hash)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct TensorEntry<'a> {
    #[serde(borrow)]
    name: Name<'a>,
    dtype: Option<Name<'a>>,
    shape: Option<Box<[Value]>>,
    bytes: Option<Value>,
    #[serde(default)]
    persistent: bool,
}

#[derive(Deserialize)]
struct OpEntry<'a> {
    #[serde(borrow)]
    name: Name<'a>,
    #[serde(default)]
    inputs: Box<[Name<'a>]>,
    #[serde(default)]
    outputs: Box<[Name<'a>]>,
    #[serde(default)]
    shape_only_inputs: Box<[Name<'a>]>,
    #[serde(default)]
    release: Box<[Name<'a>]>,
    workspace: Option<Value>,
}

fn first_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    match Value::deserialize(deserializer)? {
        format if whole(&format) == Some(1) => Ok(()),
        format => {
            Err(D::Error::custom(format!("this release reads format 1, not format {format}")))
        }
    }
}

/// A list that is refused as soon as it passes the limit.
fn bounded<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    struct List<T>(PhantomData<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
            let mut items = Vec::new();
            while let Some(item) = list.next_element()? {
                if items.len() == MAX_OPS {
                    return Err(A::Error::custom(
                        "it is over the limit of 10 million ops or tensors",
                    ));
                }
                items.push(item);
            }
            Ok(items)
        }
    }
    deserializer.deserialize_seq(List(PhantomData))
}

pub(super) fn parse(bytes: &[u8]) -> Result<Graph> {
    let bytes = to_utf8(bytes)?;
    let mut unknown = BTreeSet::new();
    let note = |path: serde_ignored::Path<'_>| {
        if let (serde_ignored::Path::Map { key, .. }, ..50) = (path, unknown.len()) {
            unknown.insert(
                Error::new(format!("the key `{key}` is unknown, and has no effect")).to_string(),
            );
        }
    };
    let mut json = serde_json::Deserializer::from_slice(&bytes);
    let document = serde_ignored::deserialize(&mut json, note)
        .and_then(|document| json.end().map(|()| document));
    let graph = build(document.map_err(|error| Error::new(error.to_string()))?)?;
    Ok(Graph { warnings: unknown.into_iter().collect(), ..graph })
}

/// Windows tools add a byte-order mark, or write UTF-16.
fn to_utf8(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    let unit = match bytes {
        [0xff, 0xfe, ..] | [1..0x80, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..0x80, ..] => u16::from_be_bytes,
        _ => return Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).into()),
    };
    let text = char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit))
        .collect::<Result<String, _>>();
    let text = text.map_err(|_| Error::new("it starts as UTF-16, but is not"))?;
    Ok(text.trim_start_matches('\u{feff}').as_bytes().to_vec().into())
}

fn build(document: Document<'_>) -> Result<Graph> {
    if document.ops.is_empty() {
        return Err(Error::new("it has no ops"));
    }
    let (mut symbols, mut tensors, mut sizes) = (Symbols::default(), Vec::new(), Vec::new());
    // It holds only numbers, so that even a million tensors' table stays in the processor's cache.
    let (mut numbers, hasher) =
        (HashTable::with_capacity(document.tensors.len()), RandomState::new());
    let name_of = |&number: &u32| &*document.tensors[number as usize].name.0;
    let find = |numbers: &HashTable<u32>, name: &str| {
        numbers.find(hasher.hash_one(name), |it| name_of(it) == name).copied()
    };
    for (number, entry) in (0..).zip(&document.tensors) {
        let name = &*entry.name.0;
        if find(&numbers, name).is_some() {
            return Err(Error::new(format!("two tensors are called `{name}`")));
        }
        numbers.insert_unique(hasher.hash_one(name), number, |it| hasher.hash_one(name_of(it)));
        sizes.push(
            symbols
                .size_of(entry)
                .map_err(|error| error.within(format_args!("tensor `{name}`")))?,
        );
        tensors.push(Tensor { name: name.into(), is_persistent: entry.persistent });
    }
    let mut scheduler = Scheduler::default();
    for (index, op) in document.ops.iter().enumerate() {
        let mut add = || {
            let number = |Name(name): &Name<'_>| {
                find(&numbers, name)
                    .ok_or_else(|| Error::new(format!("there is no tensor `{name}`")))
            };
            let mut shape_only =
                op.shape_only_inputs.iter().map(number).collect::<Result<Vec<_>>>()?;
            shape_only.iter().for_each(|&tensor| scheduler.mention(tensor));
            shape_only.sort_unstable();
            for input in &op.inputs {
                Some(number(input)?)
                    .filter(|it| shape_only.binary_search(it).is_err())
                    .inspect(|&it| scheduler.need(it));
            }
            op.outputs
                .iter()
                .try_for_each(|output| number(output).map(|tensor| scheduler.need(tensor)))?;
            for name in &op.release {
                let tensor = number(name)?;
                if tensors[tensor as usize].is_persistent || !scheduler.release(tensor) {
                    return Err(Error::new(format!(
                        "it releases `{}`, which is persistent or released already",
                        name.0
                    )));
                }
            }
            if let Some(workspace) = &op.workspace {
                sizes.push(symbols.affine(workspace).map_err(|error| error.within("workspace"))?);
                scheduler.need(tensors.len() as u32);
                tensors.push(Tensor {
                    name: format!("workspace of {}", op.name.0).into(),
                    is_persistent: false,
                });
            }
            Ok(())
        };
        add().map_err(|error| error.within(format_args!("op {index} (`{}`)", op.name.0)))?;
        scheduler.next_op();
    }
    Ok(Graph {
        schedule: scheduler.finish(&tensors),
        tensors,
        ops: document.ops.iter().map(|op| (*op.name.0).into()).collect(),
        batch: symbols.0.iter().position(|name| name == BATCH),
        symbols: symbols.0,
        sizer: Sizer::Formulas(sizes),
        inexact: document.inexact,
        omits: document.omits,
        warnings: Vec::new(),
    })
}

/// A whole number that is not negative, also where it is written as `784.0`.
fn whole(value: &Value) -> Option<u64> {
    let exact = |float: &f64| float.fract() == 0.0 && (0.0..9e15).contains(float);
    value.as_u64().or_else(|| value.as_f64().filter(exact).map(|float| float as u64))
}

fn count(value: &Value) -> Result<u64> {
    whole(value).ok_or_else(|| match value.as_f64() {
        Some(..0.0) => Error::new(format!("the size {value} is negative")),
        Some(9e15..) => Error::overflow(format_args!("the size {value}")),
        _ => Error::new(format!("the size {value} is not a whole number")),
    })
}

#[derive(Default)]
struct Symbols(Vec<String>);

impl Symbols {
    fn number(&mut self, name: &str) -> Result<u32> {
        if let Some(place) = self.0.iter().position(|known| known == name) {
            return Ok(place as u32);
        }
        if self.0.len() == MAX_SYMBOLS {
            return Err(Error::new(format!(
                "the graph is over the limit of {MAX_SYMBOLS} named dimensions"
            )));
        }
        self.0.push(name.into());
        Ok(self.0.len() as u32 - 1)
    }

    fn size_of(&mut self, entry: &TensorEntry<'_>) -> Result<Size> {
        match (&entry.dtype, &entry.shape, &entry.bytes) {
            (Some(Name(dtype)), Some(shape), None) => self.product(dtype, shape),
            (_, None, Some(bytes)) => self.affine(bytes),
            _ => Err(Error::new("it needs either `dtype` and `shape`, or `bytes`")),
        }
    }

    fn product(&mut self, dtype: &str, shape: &[Value]) -> Result<Size> {
        let unknown = || {
            Error::new(format!(
                "the dtype `{dtype}` is unknown; it could be float32, bfloat16 or int64"
            ))
        };
        let mut bits = u128::from(bits_of(dtype).ok_or_else(unknown)?);
        let is_open = |dim: &Value| dim.is_null() || dim.as_f64() == Some(-1.0);
        if shape.iter().filter(|dim| is_open(dim)).count() > 1 {
            return Err(Error::new(
                "its shape has two of -1 or null, and only one can be the batch; name them",
            ));
        }
        let mut symbols = Vec::new();
        for dim in shape {
            match dim.as_str().map(str::trim) {
                _ if is_open(dim) => symbols.push(self.number(BATCH)?),
                Some(name) if name.is_empty() || name.parse::<f64>().is_ok() => {
                    return Err(Error::new(format!(
                        "the dimension {dim} is not a name; write a number without quotes"
                    )));
                }
                Some(name) => symbols.push(self.number(name)?),
                None => {
                    bits = bits
                        .checked_mul(count(dim)?.into())
                        .ok_or_else(|| Error::overflow("its size"))?
                }
            }
        }
        Ok(Size::Product { bits, symbols: symbols.into() })
    }

    /// A number of bytes, or `{"base": N, "per_batch": N}`.
    fn affine(&mut self, value: &Value) -> Result<Size> {
        let Some(parts) = value.as_object() else {
            return Ok(Size::Affine { base: count(value)?, step: 0, symbol: 0 });
        };
        if let Some(key) = parts.keys().find(|key| !matches!(key.as_str(), "base" | "per_batch")) {
            return Err(Error::new(format!("a size has `base` and `per_batch`, not `{key}`")));
        }
        let part = |key| parts.get(key).map_or(Ok(0), count);
        let (base, step) = (part("base")?, part("per_batch")?);
        Ok(Size::Affine { base, step, symbol: if step > 0 { self.number(BATCH)? } else { 0 } })
    }
}
