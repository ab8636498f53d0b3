//! An ONNX model as a graph. This is unfused liveness, not any runtime's footprint.
//!
//! The order of the ops is fixed on import. Shapes are inferred anew for each set of dimensions:
//! with plain numbers, the arithmetic that models do on their own shapes can be followed.

mod dtypes;
mod elementwise;
mod import;
mod layout;
mod ops;
mod shapes;
mod slim;
mod symbolic;
mod value;
mod window;

use std::collections::{BTreeSet, HashMap};

pub(crate) use self::import::import;
use self::value::Known;
use crate::graph::{Sizer, Sizes};
use crate::{Dims, Error, Graph, Result};

/// NumPy's limit. Without one, each Gather could double a tensor's rank.
const MAX_RANK: usize = 64;
const MAX_CAUSES: usize = 20;

#[derive(Debug)]
pub(crate) struct Model {
    nodes: Vec<Node>,
    /// One for each tensor.
    slots: Vec<Slot>,
}

#[derive(Debug)]
struct Slot {
    name: String,
    /// What the file says, which is all there is for an input or an unknown op's output.
    declared: Option<(i32, Vec<Dim>)>,
    stored: Option<Known>,
}

#[derive(Debug)]
enum Dim {
    Fixed(u64),
    Symbol(usize),
    Unknown,
}

#[derive(Debug)]
struct Node {
    name: String,
    /// With its domain, unless that is the standard one.
    op: String,
    inputs: Vec<Option<u32>>,
    outputs: Vec<Option<u32>>,
    attributes: HashMap<String, Attribute>,
}

#[derive(Debug)]
struct Attribute {
    ints: Vec<i64>,
    floats: Vec<f32>,
    text: Option<String>,
    tensor: Option<Known>,
}

impl Node {
    fn ints(&self, name: &str) -> Option<&[i64]> {
        self.attributes.get(name).map(|attribute| &attribute.ints[..])
    }

    fn int(&self, name: &str) -> Option<i64> {
        self.ints(name)?.first().copied()
    }

    /// A list that is an input in later opsets, and an attribute in earlier ones.
    fn list(&self, name: &str, inputs: &[Option<&Known>], place: usize) -> Option<Vec<i64>> {
        let input = inputs.get(place).copied().flatten();
        input.map_or_else(|| self.ints(name).map(Vec::from), Known::integers)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.attributes.get(name)?.text.as_deref()
    }
}

impl Slot {
    fn as_declared(&self, values: &[u64]) -> Option<Known> {
        let (dtype, dims) = self.declared.as_ref()?;
        let size = |dim: &Dim| match *dim {
            Dim::Fixed(size) => Some(size),
            Dim::Symbol(place) => Some(values[place]),
            Dim::Unknown => None,
        };
        Some(Known::shaped(*dtype, dims.iter().map(size).collect::<Option<_>>()?))
    }
}

impl Model {
    pub(crate) fn sizes(&self, values: &[u64]) -> Result<Sizes> {
        let (known, inexact) = self.infer(values)?;
        let bytes = |(known, slot): (&Option<Known>, &Slot)| {
            known
                .as_ref()
                .map_or(Ok(0), Known::bytes)
                .map_err(|error| error.within(format_args!("tensor `{}`", slot.name)))
        };
        Ok(Sizes {
            bytes: known.iter().zip(&self.slots).map(bytes).collect::<Result<_>>()?,
            inexact,
        })
    }

    /// What is known of each tensor, and the causes of what isn't.
    fn infer(&self, values: &[u64]) -> Result<(Vec<Option<Known>>, Vec<String>)> {
        let mut known: Vec<_> = self
            .slots
            .iter()
            .map(|slot| slot.stored.clone().or_else(|| slot.as_declared(values)))
            .collect();
        let check_rank = |number: usize, it: &Option<Known>| match it {
            Some(it) if it.shape.len() > MAX_RANK => Err(Error::new(format!(
                "`{}` is over the limit of {MAX_RANK} axes",
                self.slots[number].name
            ))),
            _ => Ok(()),
        };
        known.iter().enumerate().try_for_each(|(number, it)| check_rank(number, it))?;
        let (mut causes, mut blamed) = (Vec::new(), BTreeSet::new());
        for node in &self.nodes {
            let inputs: Vec<_> =
                node.inputs.iter().map(|input| known[(*input)? as usize].as_ref()).collect();
            // An op that only inherits an unknown size is no cause of its own.
            let is_fed = inputs.iter().flatten().count() == node.inputs.iter().flatten().count();
            let outputs = is_fed.then(|| shapes::infer(node, &inputs)).transpose();
            let outputs =
                outputs.map_err(|error| error.within(format_args!("op `{}`", node.name)))?;
            let mut cause =
                matches!(outputs, Some(None)).then(|| format!("the op {} is unknown", node.op));
            let mut outputs = outputs.flatten().unwrap_or_default().into_iter();
            for (number, output) in
                node.outputs.iter().map(|number| (number, outputs.next().flatten()))
            {
                let Some(number) = number.map(|number| number as usize) else { continue };
                known[number] = output.or_else(|| self.slots[number].as_declared(values));
                check_rank(number, &known[number])?;
                if is_fed && known[number].is_none() {
                    cause.get_or_insert_with(|| {
                        format!(
                            "the size of a {}'s output depends on data, or can't be inferred",
                            node.op
                        )
                    });
                }
            }
            if let Some(cause) =
                cause.filter(|_| causes.len() < MAX_CAUSES && blamed.insert(&node.op))
            {
                causes.push(format!(
                    "{cause} (first at `{}`); sizes that are unknown count as 0",
                    node.name
                ));
            }
        }
        Ok((known, causes))
    }
}

impl Graph {
    /// Each tensor of an ONNX model whose size is known: its name, its type and its shape.
    #[doc(hidden)] // for comparing with a runtime's, in tests
    pub fn onnx_shapes(&self, dims: &Dims) -> Result<Vec<(&str, &'static str, Vec<u64>)>> {
        let Sizer::Onnx(model) = &self.sizer else { return Ok(Vec::new()) };
        let known = model.infer(&self.bind(dims)?)?.0.into_iter().zip(&model.slots);
        Ok(known
            .filter_map(|(it, slot)| {
                Some((&*slot.name, dtypes::name(it.as_ref()?.dtype)?, it?.shape))
            })
            .collect())
    }
}
