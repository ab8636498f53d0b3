//! From a graph file's entries to a [`Graph`].

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

use super::file::{Name, OpEntry, TensorEntry};
use super::size::{BATCH, Size, Symbols};
use super::{Graph, Scheduler, Sizer, Tensor};
use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Builder {
    pub(super) inexact: Vec<String>,
    pub(super) omits: Vec<String>,
    tensors: Vec<Tensor>,
    sizes: Vec<Size>,
    symbols: Symbols,
    ops: Vec<Box<str>>,
    scheduler: Scheduler,
    /// The tensors by name. It holds only their numbers, to stay small enough for the cache.
    numbers: HashTable<u32>,
    hasher: RandomState,
    /// The highest tensor that an op has named.
    latest: u32,
}

impl Builder {
    pub(super) fn add_tensor(&mut self, entry: &TensorEntry<'_>) -> Result<()> {
        let name = &*entry.name.0;
        self.sizes.push(
            self.symbols
                .size_of(entry)
                .map_err(|error| error.within(format_args!("tensor `{name}`")))?,
        );
        self.tensors.push(Tensor { name: name.into(), is_persistent: entry.persistent });
        Ok(())
    }

    /// Call it once, between the last tensor and the first op.
    pub(super) fn index_tensors(&mut self) -> Result<()> {
        let hashes: Vec<_> =
            self.tensors.iter().map(|tensor| self.hasher.hash_one(&*tensor.name)).collect();
        self.numbers = HashTable::with_capacity(hashes.len());
        for (number, (Tensor { name, .. }, &hash)) in (0..).zip(self.tensors.iter().zip(&hashes)) {
            if self
                .numbers
                .find(hash, |&other| self.tensors[other as usize].name == *name)
                .is_some()
            {
                return Err(Error::new(format!("two tensors are called `{name}`")));
            }
            self.numbers.insert_unique(hash, number, |&other| hashes[other as usize]);
        }
        Ok(())
    }

    pub(super) fn add_op(&mut self, op: &OpEntry<'_>) -> Result<()> {
        let (index, name) = (self.ops.len(), &*op.name.0);
        self.schedule(op).map_err(|error| error.within(format_args!("op {index} (`{name}`)")))?;
        self.scheduler.next_op();
        self.ops.push(name.into());
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Graph> {
        if self.ops.is_empty() {
            return Err(Error::new("it has no ops"));
        }
        Ok(Graph {
            schedule: self.scheduler.finish(&self.tensors),
            tensors: self.tensors,
            ops: self.ops,
            batch: self.symbols.0.iter().position(|name| name == BATCH),
            symbols: self.symbols.0,
            sizer: Sizer::Formulas(self.sizes),
            inexact: self.inexact,
            omits: self.omits,
            warnings: Vec::new(),
        })
    }

    fn schedule(&mut self, op: &OpEntry<'_>) -> Result<()> {
        let mut shape_only = op
            .shape_only_inputs
            .iter()
            .map(|name| self.number(name))
            .collect::<Result<Vec<_>>>()?;
        shape_only.iter().for_each(|&tensor| self.scheduler.mention(tensor));
        shape_only.sort_unstable();
        for (place, name) in op.inputs.iter().chain(&op.outputs).enumerate() {
            let tensor = self.number(name)?;
            if place >= op.inputs.len() || shape_only.binary_search(&tensor).is_err() {
                self.scheduler.need(tensor);
            }
        }
        for name in &op.release {
            let tensor = self.number(name)?;
            if self.tensors[tensor as usize].is_persistent || !self.scheduler.release(tensor) {
                return Err(Error::new(format!(
                    "it releases `{}`, which is persistent or released already",
                    name.0
                )));
            }
        }
        if let Some(workspace) = &op.workspace {
            self.sizes
                .push(self.symbols.affine(workspace).map_err(|error| error.within("workspace"))?);
            self.scheduler.need(self.tensors.len() as u32);
            self.tensors.push(Tensor {
                name: format!("workspace of {}", op.name.0).into(),
                is_persistent: false,
            });
        }
        Ok(())
    }

    fn number(&mut self, Name(name): &Name<'_>) -> Result<u32> {
        let is_it = |&number: &u32| {
            (number as usize) < self.numbers.len() && *self.tensors[number as usize].name == **name
        };
        // Writers list tensors in the order of their first use, so most names are one of these two.
        let guessed = [self.latest, self.latest + 1].into_iter().find(is_it);
        let number =
            guessed.or_else(|| self.numbers.find(self.hasher.hash_one(&**name), is_it).copied());
        let number = number.ok_or_else(|| Error::new(format!("there is no tensor `{name}`")))?;
        self.latest = self.latest.max(number);
        Ok(number)
    }
}
