//! Each op's outputs, by the rules of `rten-shape-inference` where those serve.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rten_shape_inference::{InferShapes, InferShapesError, ReductionOp, SymTensor, SymbolGen, ops};

use super::{Known, Node, dtypes, ops as own, symbolic};
use crate::{Error, Result};

/// The crate's formulas nest once for each input, and are dropped by recursion.
const MAX_INPUTS: usize = 64;

/// What is known of each output, or `None` for an op that is unknown.
pub(super) fn infer(node: &Node, inputs: &[Option<&Known>]) -> Result<Option<Vec<Option<Known>>>> {
    // Without the contents of these inputs, the crate would make up a size for each of their items.
    let takes_integers = node.op.starts_with("Reduce")
        || matches!(&*node.op, "Expand" | "Tile" | "Squeeze" | "Unsqueeze" | "Split" | "Slice");
    if takes_integers && inputs.iter().skip(1).flatten().any(|it| it.integers().is_none()) {
        return Ok(Some(Vec::new()));
    }
    own::infer(node, inputs)?
        .map_or_else(|| by_the_crate(node, inputs), |outputs| Ok(Some(outputs)))
}

fn by_the_crate(node: &Node, inputs: &[Option<&Known>]) -> Result<Option<Vec<Option<Known>>>> {
    let axis = [node.int("axis").map_or(0, narrow)];
    let Some(rule) = rule(node, &axis).filter(|_| inputs.len() <= MAX_INPUTS) else {
        return Ok(None);
    };
    let mut tensors: Vec<_> = inputs.iter().map(|input| input.map(symbolic::tensor)).collect();
    if let Some(list) = second_input(node, inputs) {
        tensors.resize(tensors.len().max(2), None);
        tensors[1] = Some(SymTensor::from_vec(list.into_iter().map(symbolic::number).collect()));
    }
    // The crate trusts its model, and indexes by what the attributes say.
    let inferred =
        catch_unwind(AssertUnwindSafe(|| rule.infer_shapes(tensors.into(), &mut SymbolGen::new())));
    let outputs = inferred.unwrap_or(Err(InferShapesError::InvalidValue)).map_err(|error| {
        let shapes: Vec<_> = inputs.iter().flatten().map(|input| &input.shape).collect();
        Error::new(format!("{} can't take inputs of the shapes {shapes:?} ({error:?})", node.op))
    })?;
    let known = |(place, output)| {
        let known = symbolic::known(dtypes::of_output(node, inputs, place), output)?;
        let items = inputs.first().and_then(|data| data.as_ref()?.items.clone());
        Ok(known.map(|known| match node.op.as_str() {
            "Squeeze" | "Unsqueeze" => known.holding(items),
            "ReduceProd" => known.holding(items.map(|items| vec![items.iter().product()])),
            _ => known,
        }))
    };
    outputs.iter().enumerate().map(known).collect::<Result<_>>().map(Some)
}

/// What the crate takes as an input where older opsets have an attribute, or ONNX has a default.
fn second_input(node: &Node, inputs: &[Option<&Known>]) -> Option<Vec<i64>> {
    match node.op.as_str() {
        "Squeeze" | "Unsqueeze" => node.list("axes", inputs, 1),
        "Pad" => node.list("pads", inputs, 1),
        "TopK" => node.list("k", inputs, 1),
        op if op.starts_with("Reduce") => {
            let is_idle = node.int("noop_with_empty_axes") == Some(1);
            let all = 0..if is_idle { 0 } else { inputs.first()?.as_ref()?.shape.len() as i64 };
            Some(
                node.list("axes", inputs, 1)
                    .filter(|axes| !axes.is_empty())
                    .unwrap_or_else(|| all.collect()),
            )
        }
        _ => None,
    }
}

fn narrow(int: i64) -> i32 {
    int.clamp((-i32::MAX).into(), i32::MAX.into()) as i32
}

fn rule<'a>(node: &'a Node, axis: &'a [i32]) -> Option<Box<dyn InferShapes + 'a>> {
    let int = |name, default| node.int(name).map_or(default, narrow);
    let keep_dims = int("keepdims", 1) != 0;
    Some(match node.op.as_str() {
        "ArgMax" | "ArgMin" => Box::new(ReductionOp { axes: Some(axis), keep_dims }),
        op if op.starts_with("Reduce") => Box::new(ReductionOp { axes: None, keep_dims }),
        "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool" => Box::new(ops::GlobalPool),
        "Einsum" => Box::new(ops::Einsum { equation: node.text("equation")? }),
        "Attention" => {
            let heads = |name| {
                node.int(name).and_then(|heads| heads.try_into().ok()).filter(|&heads| heads > 0)
            };
            Box::new(ops::Attention {
                q_num_heads: heads("q_num_heads"),
                kv_num_heads: heads("kv_num_heads"),
            })
        }
        "Gather" => Box::new(ops::Gather { axis: int("axis", 0) }),
        "GatherElements" => Box::new(ops::GatherElements),
        "GatherND" => Box::new(ops::GatherND { batch_dims: int("batch_dims", 0).max(0) as usize }),
        "Shape" => Box::new(ops::Shape {
            start: node.int("start").map(narrow),
            end: node.int("end").map(narrow),
        }),
        "DepthToSpace" => {
            Box::new(ops::DepthToSpace { block_size: int("blocksize", 1).clamp(1, 1 << 10) as u32 })
        }
        "OneHot" => Box::new(ops::OneHot { axis: int("axis", -1) }),
        "TopK" => Box::new(ops::TopK { axis: Some(int("axis", -1)) }),
        "Dropout" => Box::new(ops::Dropout),
        "DynamicQuantizeLinear" => Box::new(ops::DynamicQuantizeLinear),
        "Expand" => Box::new(ops::Expand),
        "GridSample" => Box::new(ops::GridSample),
        "NonMaxSuppression" => Box::new(ops::NonMaxSuppression),
        "NonZero" => Box::new(ops::NonZero),
        "Pad" => Box::new(ops::Pad),
        "Squeeze" => Box::new(ops::Squeeze),
        "Tile" => Box::new(ops::Tile),
        "Unsqueeze" => Box::new(ops::Unsqueeze),
        _ => return None,
    })
}
