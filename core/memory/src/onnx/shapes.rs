//! Each op's output shapes, by the rules of `rten-shape-inference`.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rten_shape_inference::ops;
use rten_shape_inference::{
    BinaryOp, InferShapes, InferShapesError, ReductionOp, SymExpr, SymTensor, SymbolGen, UnaryOp,
    VariadicOp,
};

use super::value::MAX_DIMENSION;
use super::{Known, Node, dtypes, fold, ops as own};
use crate::{Error, Result};

/// The ops whose first output has the shape of their first input.
const LIKE_INPUT: &str = "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast CastLike Ceil Celu \
    Clip Cos Cosh CumSum DequantizeLinear Elu Erf Exp Expm1 EyeLike Floor Gelu GroupNormalization HardSigmoid HardSwish \
    Hardmax Identity InstanceNormalization IsInf IsNaN LRN LeakyRelu Log Log1p LogSoftmax \
    LpNormalization Mish Neg Not PRelu QuantizeLinear RMSNormalization RandomNormalLike RandomUniformLike Reciprocal \
    Relu RotaryEmbedding Round ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign \
    Sqrt Swish Tan Tanh ThresholdedRelu Trilu com.microsoft.Gelu com.microsoft.FastGelu com.microsoft.BiasGelu";

const BROADCASTING: &str = "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less \
    LessOrEqual Mod Mul Or Pow Sub Xor";

/// What is known of each output, or `None` for an op that is unknown.
pub(super) fn infer(node: &Node, inputs: &[Option<&Known>]) -> Result<Option<Vec<Option<Known>>>> {
    // Without the contents of these inputs, the crate would make up a size for each of their items.
    let takes_a_shape = node.op.starts_with("Reduce")
        || matches!(&*node.op, "Expand" | "Tile" | "Squeeze" | "Unsqueeze" | "Split");
    if takes_a_shape && inputs.get(1).copied().flatten().is_some_and(|it| it.items.is_none()) {
        return Ok(Some(Vec::new()));
    }
    own::infer(node, inputs)?
        .map_or_else(|| by_the_crate(node, inputs), |outputs| Ok(Some(outputs)))
}

fn by_the_crate(node: &Node, inputs: &[Option<&Known>]) -> Result<Option<Vec<Option<Known>>>> {
    let is_in = |list: &str| list.split(' ').any(|op| op == node.op);
    let is_elementwise =
        is_in(LIKE_INPUT) || is_in(BROADCASTING) || is_in("Max Min Mean Sum Where");
    // Contents are folded here, in more than 32 bits, so the crate sees only shapes.
    let symbolic = |it: &Known| {
        if is_elementwise { it.clone().holding(None).to_symbolic() } else { it.to_symbolic() }
    };
    let mut symbolic =
        inputs.iter().map(|input| input.map(symbolic).transpose()).collect::<Result<Vec<_>>>()?;
    complete(node, inputs, &mut symbolic);
    let lists = Lists::of(node);
    let Some(rule) = rule(node, &lists, is_in(LIKE_INPUT), is_in(BROADCASTING)) else {
        return Ok(None);
    };

    // The crate trusts its model, and indexes by what the attributes say. It does its
    // arithmetic only when a result is read.
    let inferred = catch_unwind(AssertUnwindSafe(|| {
        let outputs = rule.infer_shapes(symbolic.into(), &mut SymbolGen::new())?;
        let known = |(place, it)| Known::from_symbolic(dtypes::of_output(node, inputs, place), it);
        Ok(outputs.into_iter().enumerate().map(known).collect::<Vec<_>>())
    }));
    let shapes = || inputs.iter().flatten().map(|input| &input.shape).collect::<Vec<_>>();
    let panicked = |why: Box<dyn Any + Send>| match why.downcast_ref::<&str>() {
        Some(why) if why.ends_with("overflow") => Err(Error::overflow("a dimension")),
        _ => Ok(Err(InferShapesError::InvalidValue)),
    };
    let outputs = inferred.or_else(panicked)?.map_err(|error| {
        Error::new(format!(
            "{} can't take inputs of the shapes {:?} ({error:?})",
            node.op,
            shapes()
        ))
    })?;
    let known = outputs.into_iter().map(|known| {
        let known = known?;
        let items = match node.op.as_str() {
            _ if is_elementwise => fold::elementwise(node, inputs, &known),
            "Concat" => fold::concat(inputs),
            "Squeeze" | "Unsqueeze" => inputs[0]?.items.clone(),
            _ => return Some(known),
        };
        Some(known.holding(items))
    });
    let known: Vec<_> = known.collect();
    // Contents saturate on their way to the crate, and may have become a size.
    match known.iter().flatten().flat_map(|it| &it.shape).any(|&size| size >= MAX_DIMENSION) {
        true => Err(Error::overflow("a dimension")),
        false => Ok(Some(known)),
    }
}

/// Gives the crate as inputs what older opsets have as attributes, and what ONNX has a default for.
fn complete(node: &Node, inputs: &[Option<&Known>], symbolic: &mut Vec<Option<SymTensor>>) {
    let vector = |ints: &[i64]| {
        SymTensor::from_vec(ints.iter().map(|&int| SymExpr::Value(narrow(int))).collect())
    };
    let attributes: &[_] = match (node.op.as_str(), inputs.len()) {
        ("Squeeze" | "Unsqueeze", 1) => &["axes"],
        ("Split", 1) => &["split"],
        ("Pad", 1) => &["pads"],
        ("TopK", 1) => &["k"],
        ("Slice", 1) => &["starts", "ends", "axes"],
        _ => &[],
    };
    symbolic.extend(attributes.iter().map(|name| node.ints(name).map(vector)));

    let len = |place: usize| Some(symbolic.get(place)?.as_ref()?.values()?.len() as i64);
    let shape = inputs.first().copied().flatten().map_or(&[][..], |data| &data.shape);
    let (place, default) = match node.op.as_str() {
        "Slice" if symbolic.get(3).is_none_or(Option::is_none) => {
            (3, Vec::from_iter(0..len(1).unwrap_or(shape.len() as i64)))
        }
        "Split" if len(1).is_none() => (1, equal_parts(node, shape).unwrap_or_default()),
        op if op.starts_with("Reduce") && len(1).unwrap_or(0) == 0 => {
            let is_idle = node.int("noop_with_empty_axes") == Some(1);
            let all = || Vec::from_iter(0..if is_idle { 0 } else { shape.len() as i64 });
            (1, node.ints("axes").filter(|axes| !axes.is_empty()).map_or_else(all, Vec::from))
        }
        _ => return,
    };
    symbolic.resize(symbolic.len().max(place + 1), None);
    symbolic[place] = Some(vector(&default));
}

/// One part of the axis for each output. The last is smaller if they don't come out even.
fn equal_parts(node: &Node, shape: &[u64]) -> Option<Vec<i64>> {
    let axis = node.int("axis").unwrap_or(0).checked_rem_euclid(shape.len() as i64)?;
    let (size, parts) = (shape[axis as usize], node.outputs.len() as u64);
    let part = size.div_ceil(parts.max(1));
    Some((0..parts).map(|place| size.saturating_sub(place * part).min(part) as i64).collect())
}

fn narrow(int: i64) -> i32 {
    int.clamp((-i32::MAX).into(), i32::MAX.into()) as i32
}

/// The attributes that are lists, in the types that the crate borrows.
struct Lists {
    perm: Option<Vec<usize>>,
    axis: [i32; 1],
}

impl Lists {
    fn of(node: &Node) -> Self {
        let axis = |&axis: &i64| usize::try_from(axis).unwrap_or(usize::MAX);
        Self {
            perm: node.ints("perm").map(|axes| axes.iter().map(axis).collect()),
            axis: [node.int("axis").map_or(0, narrow)],
        }
    }
}

fn rule<'a>(
    node: &'a Node,
    lists: &'a Lists,
    is_unary: bool,
    is_binary: bool,
) -> Option<Box<dyn InferShapes + 'a>> {
    let int = |name, default| node.int(name).map_or(default, narrow);
    let keep_dims = int("keepdims", 1) != 0;
    Some(match node.op.as_str() {
        _ if is_unary => Box::new(UnaryOp),
        _ if is_binary => Box::new(BinaryOp),
        "Max" | "Min" | "Mean" | "Sum" | "Where" => Box::new(VariadicOp),
        "ArgMax" | "ArgMin" => Box::new(ReductionOp { axes: Some(&lists.axis), keep_dims }),
        op if op.starts_with("Reduce") => Box::new(ReductionOp { axes: None, keep_dims }),
        "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool" => Box::new(ops::GlobalPool),
        "MatMul" | "MatMulInteger" => Box::new(ops::MatMul),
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
        "Concat" => Box::new(ops::Concat { axis: int("axis", 0) }),
        "Split" => Box::new(ops::Split {
            axis: int("axis", 0),
            num_outputs: Some(node.outputs.len().max(1) as u32),
        }),
        "Gather" => Box::new(ops::Gather { axis: int("axis", 0) }),
        "GatherElements" => Box::new(ops::GatherElements),
        "GatherND" => Box::new(ops::GatherND { batch_dims: int("batch_dims", 0).max(0) as usize }),
        "Shape" => Box::new(ops::Shape {
            start: node.int("start").map(narrow),
            end: node.int("end").map(narrow),
        }),
        "Transpose" => Box::new(ops::Transpose { perm: lists.perm.as_deref() }),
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
        "Slice" => Box::new(ops::Slice),
        "Squeeze" => Box::new(ops::Squeeze),
        "Tile" => Box::new(ops::Tile),
        "Unsqueeze" => Box::new(ops::Unsqueeze),
        _ => return None,
    })
}
