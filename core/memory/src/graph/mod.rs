//! A graph: when each tensor is alive, and how large it is.

mod builder;
mod file;
mod schedule;
mod size;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

pub(crate) use self::schedule::{Schedule, Scheduler};
use self::size::Size;
#[cfg(feature = "onnx")]
pub(crate) use self::size::{Symbols, bits_of};
use crate::{Error, Result};

pub(crate) const MAX_BYTES: u64 = 2 << 30;
pub(crate) const MAX_OPS: usize = 10_000_000;

/// Values for a graph's named dimensions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Dims {
    pub(crate) batch: Option<u64>,
    pub(crate) named: BTreeMap<String, u64>,
}

impl Dims {
    /// No values yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the [batch dimension](Graph::batch_dim), whatever the graph calls it.
    pub fn batch(self, size: u64) -> Self {
        Self { batch: Some(size), ..self }
    }

    /// Sets a dimension by its name.
    pub fn dim(mut self, name: impl Into<String>, size: u64) -> Self {
        self.named.insert(name.into(), size);
        self
    }
}

/// The ops of one step, in order, and the tensors that they use.
#[derive(Debug)]
pub struct Graph {
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) ops: Vec<Box<str>>,
    pub(crate) schedule: Schedule,
    pub(crate) symbols: Vec<String>,
    /// The batch dimension's place among the symbols.
    pub(crate) batch: Option<usize>,
    pub(crate) sizer: Sizer,
    pub(crate) inexact: Vec<String>,
    pub(crate) omits: Vec<String>,
    pub(crate) warnings: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Tensor {
    pub(crate) name: Box<str>,
    pub(crate) is_persistent: bool,
}

#[derive(Debug)]
pub(crate) enum Sizer {
    Formulas(Vec<Size>),
    #[cfg(feature = "onnx")]
    Onnx(Box<crate::onnx::Model>),
}

/// Each tensor's bytes at some dimensions, and why any of them can't be trusted.
pub(crate) struct Sizes {
    pub(crate) bytes: Vec<u64>,
    pub(crate) inexact: Vec<String>,
}

impl Graph {
    /// Reads a graph file, or with the feature `onnx`, an ONNX model without its weights.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref()).map_err(|error| error.within(path.as_ref().display()))
    }

    /// Reads the contents of a graph file.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        file::parse(bytes)
    }

    /// The names of its dimensions.
    pub fn dims(&self) -> &[String] {
        &self.symbols
    }

    /// The dimension that is the batch: `batch`, or in an ONNX model the first input's first.
    pub fn batch_dim(&self) -> Option<&str> {
        self.batch.map(|place| self.symbols[place].as_str())
    }

    /// The names of its ops, in order.
    pub fn ops(&self) -> impl ExactSizeIterator<Item = &str> {
        self.ops.iter().map(|name| &**name)
    }

    /// What was wrong with the file but not fatal, such as an unknown key.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn read(path: &Path) -> Result<Self> {
        let unreadable = |error: std::io::Error| Error::new(error.to_string());
        let too_large = || Error::new("it is over the limit of 2 GiB");
        let file = File::open(path).map_err(unreadable)?;
        let len = file.metadata().map_err(unreadable)?.len();
        if len > MAX_BYTES {
            return Err(too_large());
        }
        let mut file = BufReader::new(file);
        let start = file.fill_buf().map_err(unreadable)?;
        // A model starts with its version, which is field 1.
        if start.first() == Some(&0x08)
            || path.extension().is_some_and(|it| it.eq_ignore_ascii_case("onnx"))
        {
            #[cfg(feature = "onnx")]
            return crate::onnx::import(file, len);
            #[cfg(not(feature = "onnx"))]
            return Err(Error::new("reading ONNX needs the feature `onnx`"));
        }
        if !start.is_empty() && !start.iter().take(4096).any(|&byte| byte == b'{') {
            return Err(Error::new("it is neither a graph file, which is JSON, nor an ONNX model"));
        }
        let mut bytes = Vec::with_capacity(len as usize);
        if file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > MAX_BYTES
        {
            return Err(too_large());
        }
        file::parse(&bytes)
    }

    /// The value of each symbol.
    pub(crate) fn bind(&self, dims: &Dims) -> Result<Vec<u64>> {
        if let Some(name) = dims.named.keys().find(|name| !self.symbols.contains(name)) {
            let known =
                if self.symbols.is_empty() { "none".into() } else { self.symbols.join(", ") };
            return Err(Error::new(format!("the graph has no dimension `{name}`; it has {known}")));
        }
        if self.batch.is_some() && dims.batch == Some(0) {
            return Err(Error::new("a batch has at least 1 sample"));
        }
        let mut values: Vec<_> =
            self.symbols.iter().map(|name| dims.named.get(name).copied()).collect();
        if let Some((place, size)) = self.batch.zip(dims.batch)
            && let Some(other) = values[place].replace(size).filter(|&other| other != size)
        {
            return Err(Error::new(format!(
                "the batch is given as both {size} and {}={other}",
                self.symbols[place]
            )));
        }
        let unbound = self.symbols.iter().enumerate().filter(|&(place, _)| values[place].is_none());
        let flag = |(place, name)| {
            format!(
                "--dim {name}=N{}",
                if self.batch == Some(place) { " (or --batch N)" } else { "" }
            )
        };
        match unbound.map(flag).collect::<Vec<_>>().join(" and ") {
            flags if flags.is_empty() => Ok(values.into_iter().flatten().collect()),
            flags => Err(Error::new(format!("a dimension has no value; pass {flags}"))),
        }
    }

    pub(crate) fn sizes(&self, values: &[u64]) -> Result<Sizes> {
        let sizes = match &self.sizer {
            Sizer::Formulas(formulas) => {
                let size = |(formula, tensor): (&Size, &Tensor)| {
                    formula.bytes(values).ok_or_else(|| {
                        Error::overflow(format_args!("the size of `{}`", tensor.name))
                    })
                };
                let bytes = formulas.iter().zip(&self.tensors).map(size).collect::<Result<_>>()?;
                Sizes { bytes, inexact: Vec::new() }
            }
            #[cfg(feature = "onnx")]
            Sizer::Onnx(model) => model.sizes(values)?,
        };
        // With the sum this far below 2^64, nothing that a plan adds up can overflow.
        let total = sizes.bytes.iter().map(|&bytes| u128::from(bytes)).sum::<u128>();
        if total >= 1 << 62 {
            Err(Error::overflow("the sum of the tensors' sizes"))
        } else {
            Ok(sizes)
        }
    }
}
