//! From a model's file to its tensors, its ops and their order.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;

use rten_onnx::onnx::{AttributeProto, ModelProto, NodeProto, ValueInfoProto};

use super::{Attribute, Dim, Known, Model, Node, Slot, dtypes, slim};
use crate::graph::{MAX_OPS, Scheduler, Sizer, Symbols, Tensor};
use crate::{Error, Graph, Result};

const OMITTED: &str = "a runtime's fusion, buffer reuse and kernel workspaces";

pub(crate) fn import(file: BufReader<File>, len: u64) -> Result<Graph> {
    let malformed =
        |why: &dyn std::fmt::Display| Error::new(format!("it is not a whole ONNX model: {why}"));
    let slimmed = slim::without_weights(file, len).map_err(|error| malformed(&error))?;
    let model = ModelProto::parse_buf(&slimmed).map_err(|error| malformed(&error))?;
    let graph = model
        .graph
        .filter(|graph| !graph.node.is_empty())
        .ok_or_else(|| malformed(&"it has no ops"))?;
    if graph.node.len() > MAX_OPS {
        return Err(Error::new("it is over the limit of 10 million ops"));
    }
    let mut importer = Importer::default();
    for weight in &graph.initializer {
        let name = weight.name.as_deref().unwrap_or_default();
        let known =
            Known::stored(weight).map_err(|error| error.within(format_args!("tensor `{name}`")))?;
        let number = importer.define(name, true)?;
        importer.slots[number as usize].stored = Some(known);
    }
    graph.input.iter().try_for_each(|input| importer.add_input(input))?;
    importer.scheduler.next_op();
    let nodes =
        graph.node.into_iter().map(|node| importer.add_node(node)).collect::<Result<Vec<_>>>()?;
    for info in graph.value_info.iter().chain(&graph.output) {
        importer.declare(info);
    }
    for output in &graph.output {
        let number = importer.number(output.name.as_deref().unwrap_or_default())?;
        importer.scheduler.need(number);
    }
    importer.scheduler.next_op();

    let Importer { tensors, slots, scheduler, symbols: Symbols(symbols), batch, .. } = importer;
    let names = nodes.iter().map(|node| node.name.as_str());
    Ok(Graph {
        schedule: scheduler.finish(&tensors),
        tensors,
        ops: ["weights and inputs"]
            .into_iter()
            .chain(names)
            .chain(["outputs"])
            .map(Into::into)
            .collect(),
        batch: symbols
            .iter()
            .position(|name| matches!(name.as_str(), "batch" | "batch_size"))
            .or(batch),
        symbols,
        sizer: Sizer::Onnx(Box::new(Model { nodes, slots })),
        inexact: Vec::new(),
        omits: vec![OMITTED.into()],
        warnings: Vec::new(),
    })
}

#[derive(Default)]
struct Importer {
    numbers: HashMap<String, u32>,
    tensors: Vec<Tensor>,
    slots: Vec<Slot>,
    scheduler: Scheduler,
    symbols: Symbols,
    batch: Option<usize>,
}

impl Importer {
    fn define(&mut self, name: &str, is_persistent: bool) -> Result<u32> {
        let number = self.tensors.len() as u32;
        if self.numbers.insert(name.into(), number).is_some() {
            return Err(Error::new(format!("two tensors are called `{name}`")));
        }
        self.tensors.push(Tensor { name: name.into(), is_persistent });
        self.slots.push(Slot { name: name.into(), declared: None, stored: None });
        self.scheduler.need(number);
        Ok(number)
    }

    fn number(&self, name: &str) -> Result<u32> {
        self.numbers
            .get(name)
            .copied()
            .ok_or_else(|| Error::new(format!("nothing before it makes the tensor `{name}`")))
    }

    fn add_input(&mut self, input: &ValueInfoProto) -> Result<()> {
        let name = input.name.as_deref().unwrap_or_default();
        // Older models list their weights as inputs too.
        if self.numbers.contains_key(name) {
            return Ok(());
        }
        let tensor = input.r#type.as_ref().and_then(|kind| kind.tensor_type.as_ref());
        let (dtype, shape) =
            tensor.and_then(|tensor| tensor.elem_type.zip(tensor.shape.as_ref())).ok_or_else(
                || Error::new(format!("the input `{name}` is not a tensor with a type and a rank")),
            )?;
        dtypes::bits(dtype.0).map_err(|error| error.within(format_args!("the input `{name}`")))?;
        let mut dims = Vec::new();
        for (axis, dim) in shape.dim.iter().enumerate() {
            let symbol = match (
                dim.dim_value.and_then(|size| size.try_into().ok()),
                dim.dim_param.as_deref(),
            ) {
                (Some(size), _) => {
                    dims.push(Dim::Fixed(size));
                    continue;
                }
                (_, Some(symbol)) if !matches!(symbol, "" | "?") => symbol.to_owned(),
                _ if axis == 0 => "batch".into(),
                _ => format!("{name}_dim{axis}"),
            };
            let place = self.symbols.number(&symbol)? as usize;
            self.batch = self.batch.or((axis == 0).then_some(place));
            dims.push(Dim::Symbol(place));
        }
        let number = self.define(name, false)?;
        self.slots[number as usize].declared = Some((dtype.0, dims));
        Ok(())
    }

    fn add_node(&mut self, node: NodeProto) -> Result<Node> {
        let op = match (node.domain.as_deref().unwrap_or(""), node.op_type.unwrap_or_default()) {
            ("" | "ai.onnx", op) => op,
            (domain, op) => format!("{domain}.{op}"),
        };
        let name = node.name.filter(|name| !name.is_empty()).unwrap_or_else(|| op.clone());
        let within = |error: Error| error.within(format_args!("op `{name}`"));
        let input = |name: &String| (!name.is_empty()).then(|| self.number(name)).transpose();
        let inputs = node.input.iter().map(input).collect::<Result<Vec<_>>>().map_err(within)?;
        inputs.iter().flatten().for_each(|&input| self.scheduler.need(input));
        let output = |name: &String| {
            (!name.is_empty()).then(|| self.define(name, op == "Constant")).transpose()
        };
        let outputs = node.output.iter().map(output).collect::<Result<_>>().map_err(within)?;
        let attributes =
            node.attribute.into_iter().map(attribute).collect::<Result<_>>().map_err(within)?;
        self.scheduler.next_op();
        Ok(Node { name, op, inputs, outputs, attributes })
    }

    fn declare(&mut self, info: &ValueInfoProto) -> Option<()> {
        let slot = &mut self.slots[*self.numbers.get(info.name.as_ref()?)? as usize];
        let tensor = info.r#type.as_ref()?.tensor_type.as_ref()?;
        let dims = tensor.shape.as_ref()?.dim.iter().map(|dim| {
            let symbol =
                self.symbols.0.iter().position(|known| Some(known) == dim.dim_param.as_ref());
            let fixed = dim.dim_value.and_then(|size| size.try_into().ok());
            fixed.map(Dim::Fixed).or(symbol.map(Dim::Symbol)).unwrap_or(Dim::Unknown)
        });
        slot.declared.get_or_insert((tensor.elem_type?.0, dims.collect()));
        Some(())
    }
}

fn attribute(proto: AttributeProto) -> Result<(String, Attribute)> {
    let attribute = Attribute {
        ints: proto.i.into_iter().chain(proto.ints).collect(),
        floats: proto.f.into_iter().chain(proto.floats).collect(),
        text: proto.s,
        tensor: proto.t.as_ref().map(Known::stored).transpose()?,
    };
    Ok((proto.name.unwrap_or_default(), attribute))
}
