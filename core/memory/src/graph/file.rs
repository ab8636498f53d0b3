//! The syntax of the graph file, format 1. Entries go to a [`Builder`] as they are read, so a
//! large file is never held as a tree.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeSeed, Error as _, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::builder::Builder;
use super::size::whole;
use super::{Graph, MAX_OPS};
use crate::{Error, Result};

/// Borrowed from the file unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Name<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

#[derive(Deserialize)]
pub(super) struct TensorEntry<'a> {
    #[serde(borrow)]
    pub(super) name: Name<'a>,
    pub(super) dtype: Option<Name<'a>>,
    pub(super) shape: Option<Vec<Value>>,
    pub(super) bytes: Option<Value>,
    #[serde(default)]
    pub(super) persistent: bool,
}

#[derive(Deserialize)]
pub(super) struct OpEntry<'a> {
    #[serde(borrow)]
    pub(super) name: Name<'a>,
    #[serde(default)]
    pub(super) inputs: Vec<Name<'a>>,
    #[serde(default)]
    pub(super) outputs: Vec<Name<'a>>,
    #[serde(default)]
    pub(super) shape_only_inputs: Vec<Name<'a>>,
    #[serde(default)]
    pub(super) release: Vec<Name<'a>>,
    pub(super) workspace: Option<Value>,
}

pub(super) fn parse(bytes: &[u8]) -> Result<Graph> {
    let text = accelport_text::decode(bytes)
        .map_err(|(line, problem)| Error::new(format!("line {line}: {problem}")))?;
    let (mut builder, mut unknown) = (Builder::default(), BTreeSet::new());
    let mut note = |path: serde_ignored::Path<'_>| match path {
        serde_ignored::Path::Map { key, .. }
            if !matches!(&*key, "ops" | "tensors") && unknown.len() < 50 =>
        {
            unknown.insert(
                Error::new(format!("the key `{key}` is unknown, and has no effect")).to_string(),
            );
        }
        _ => {}
    };
    let mut read = |only_ops| {
        let mut json = serde_json::Deserializer::from_str(&text);
        let document = Document { builder: &mut builder, only_ops };
        let result =
            serde_ignored::Deserializer::new(&mut json, &mut note).deserialize_map(document);
        result
            .and_then(|skipped| json.end().map(|()| skipped))
            .map_err(|error| Error::new(error.to_string()))
    };
    // Ops can be read only after the tensors, so a file with sorted keys takes a second pass.
    if read(false)? {
        read(true)?;
    }
    Ok(Graph { warnings: unknown.into_iter().collect(), ..builder.finish()? })
}

struct Document<'a> {
    builder: &'a mut Builder,
    only_ops: bool,
}

impl<'de> Visitor<'de> for Document<'_> {
    /// Whether the ops were skipped.
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a graph, with `tensors` and `ops`")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let Self { builder, only_ops } = self;
        let (mut seen, mut skipped_ops) = (BTreeSet::new(), false);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                _ if seen.contains(&key) => {
                    return Err(A::Error::custom(format!("`{key}` is given twice")));
                }
                "ops" if only_ops || seen.contains("tensors") => {
                    map.next_value_seed(Each(|op| builder.add_op(&op), PhantomData))?;
                }
                "tensors" if !only_ops => {
                    map.next_value_seed(Each(|tensor| builder.add_tensor(&tensor), PhantomData))?;
                    builder.index_tensors().map_err(A::Error::custom)?;
                }
                "inexact" => builder.inexact = map.next_value()?,
                "omits" => builder.omits = map.next_value()?,
                // It is for whoever wrote the file.
                "metadata" => drop(map.next_value::<Value>()?),
                "format" => {
                    let format: Value = map.next_value()?;
                    if whole(&format) != Some(1) {
                        return Err(A::Error::custom(format!(
                            "this release reads format 1, not format {format}"
                        )));
                    }
                }
                _ => {
                    skipped_ops |= key == "ops";
                    map.next_value::<IgnoredAny>()?;
                }
            }
            seen.insert(key);
        }
        ["tensors", "ops"]
            .into_iter()
            .find(|key| !seen.contains(*key))
            .map_or(Ok(skipped_ops), |key| Err(A::Error::missing_field(key)))
    }
}

/// Hands on each item of a list, and refuses the list as soon as it passes the limit.
struct Each<T, F: FnMut(T) -> Result<()>>(F, PhantomData<T>);

impl<'de, T: Deserialize<'de>, F: FnMut(T) -> Result<()>> DeserializeSeed<'de> for Each<T, F> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de, T: Deserialize<'de>, F: FnMut(T) -> Result<()>> Visitor<'de> for Each<T, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        for _ in 0..=MAX_OPS {
            let Some(item) = list.next_element()? else { return Ok(()) };
            self.0(item).map_err(A::Error::custom)?;
        }
        Err(A::Error::custom("it is over the limit of 10 million ops or tensors"))
    }
}
