//! Each op's output shapes, by the rules of `rten-shape-inference`.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rten_shape_inference::ops::{self, Direction, Padding};
use rten_shape_inference::{
    BinaryOp, InferShapes, ReductionOp, SymExpr, SymTensor, SymbolGen, UnaryOp, VariadicOp,
};

use super::{Known, Node, dtypes, fold};
use crate::{Error, Result};

/// The ops whose first output has the shape of their first input.
const LIKE_INPUT: &str = "Abs Acos Acosh Asin Asinh Atan Atanh BatchNormalization BitwiseNot Cast CastLike Ceil Celu \
    Clip Cos Cosh CumSum DequantizeLinear Elu Erf Exp EyeLike Floor Gelu GroupNormalization HardSigmoid HardSwish \
    Hardmax Identity InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Log LogSoftmax \
    LpNormalization Mish Neg Not PRelu QuantizeLinear RMSNormalization RandomNormalLike RandomUniformLike Reciprocal \
    Relu RotaryEmbedding Round ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign \
    Sqrt Swish Tan Tanh ThresholdedRelu Trilu com.microsoft.Gelu com.microsoft.FastGelu com.microsoft.BiasGelu";

const BROADCASTING: &str = "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less \
    LessOrEqual Mod Mul Or Pow Sub Xor";

/// What is known of each output, or `None` for an op that is unknown.
pub(super) fn infer(node: &Node, inputs: &[Option<&Known>]) -> Result<Option<Vec<Option<Known>>>> {
    let input = |place: usize| inputs.get(place).copied().flatten();
    let first = || input(0).ok_or_else(|| Error::new("it has no input"));
    let own = match node.op.as_str() {
        "Constant" => fold::constant(node),
        "Reshape" => input(1)
            .and_then(|it| it.items.as_ref())
            .map(|to| fold::reshape(node, first()?, to))
            .transpose()?,
        "Flatten" => Some(fold::flatten(node, first()?)?),
        "Resize" | "Upsample" => fold::resize(node, first()?, inputs),
        "Size" => Some(
            Known::shaped(dtypes::INT64, Vec::new()).holding(Some(vec![first()?.count()? as f64])),
        ),
        _ => return by_the_crate(node, inputs),
    };
    Ok(Some(vec![own]))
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
    symbolic.extend(attributes_as_inputs(node, inputs.len()));
    let rank = inputs.first().copied().flatten().map_or(0, |input| input.shape.len());
    let window = Window::of(node, rank)?;
    let Some(rule) = rule(node, &window, is_in(LIKE_INPUT), is_in(BROADCASTING)) else {
        return Ok(None);
    };

    // The crate trusts its model, and indexes by what the attributes say.
    let inferred = catch_unwind(AssertUnwindSafe(|| {
        rule.infer_shapes(symbolic.into(), &mut SymbolGen::new())
    }));
    let shapes = || inputs.iter().flatten().map(|input| &input.shape).collect::<Vec<_>>();
    let mut outputs = inferred
        .unwrap_or(Err(rten_shape_inference::InferShapesError::InvalidValue))
        .map_err(|error| {
            Error::new(format!(
                "{} can't take inputs of the shapes {:?} ({error:?})",
                node.op,
                shapes()
            ))
        })?;
    if node.op == "MaxPool" {
        outputs.extend(outputs.first().cloned());
    }
    let known = outputs.into_iter().enumerate().map(|(place, output)| {
        let known = Known::from_symbolic(dtypes::of_output(node, inputs, place), output)?;
        let items = match node.op.as_str() {
            _ if is_elementwise => fold::elementwise(node, inputs, &known),
            "Concat" => fold::concat(inputs),
            "Squeeze" | "Unsqueeze" => inputs[0]?.items.clone(),
            _ => return Some(known),
        };
        Some(known.holding(items))
    });
    Ok(Some(known.collect()))
}

/// Older opsets have as attributes what later ones, and the crate, take as inputs.
fn attributes_as_inputs(node: &Node, given: usize) -> impl Iterator<Item = Option<SymTensor>> {
    let names: &[_] = match (node.op.as_str(), given) {
        ("Squeeze" | "Unsqueeze", 1) => &["axes"],
        ("Split", 1) => &["split"],
        ("Pad", 1) => &["pads"],
        ("TopK", 1) => &["k"],
        ("Slice", 1) => &["starts", "ends", "axes"],
        _ => &[],
    };
    let vector = |ints: &[i64]| {
        SymTensor::from_vec(ints.iter().map(|&int| SymExpr::Value(narrow(int))).collect())
    };
    names.iter().map(move |name| node.ints(name).map(vector))
}

fn narrow(int: i64) -> i32 {
    int.clamp((-i32::MAX).into(), i32::MAX.into()) as i32
}

/// The attributes that are lists, in the types that the crate borrows.
struct Window {
    kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
    pads: Vec<usize>,
    output_padding: Vec<usize>,
    perm: Option<Vec<usize>>,
    axes: Option<Vec<i32>>,
}

impl Window {
    fn of(node: &Node, rank: usize) -> Result<Self> {
        let list = |name, least: i64, default_len: usize| {
            let size = |&size: &i64| (least..1 << 15).contains(&size).then_some(size as usize);
            let sizes = node.ints(name).map_or(Some(vec![least as usize; default_len]), |all| {
                all.iter().map(size).collect()
            });
            sizes.ok_or_else(|| Error::new(format!("its `{name}` is out of range")))
        };
        let spatial = rank.saturating_sub(2);
        Ok(Self {
            kernel: list("kernel_shape", 1, spatial)?,
            strides: list("strides", 1, spatial)?,
            dilations: list("dilations", 1, spatial)?,
            pads: if node.op == "Pad" { Vec::new() } else { list("pads", 0, 2 * spatial)? },
            output_padding: list("output_padding", 0, spatial)?,
            perm: node.ints("perm").map(|_| list("perm", 0, 0)).transpose()?,
            axes: node
                .ints("axes")
                .or(node.ints("axis"))
                .map(|axes| axes.iter().copied().map(narrow).collect()),
        })
    }
}

fn rule<'a>(
    node: &'a Node,
    window: &'a Window,
    is_unary: bool,
    is_binary: bool,
) -> Option<Box<dyn InferShapes + 'a>> {
    let Window { kernel, strides, dilations, .. } = window;
    let int = |name, default| node.int(name).map_or(default, narrow);
    let flag = |name, default| int(name, default) != 0;
    let is_same = node.text("auto_pad").is_some_and(|mode| mode.starts_with("SAME"));
    let padding = if is_same { Padding::Same } else { Padding::Fixed(&window.pads) };
    let direction = if node.text("direction") == Some("bidirectional") {
        Direction::Bidirectional
    } else {
        Direction::Unidirectional
    };
    Some(match node.op.as_str() {
        _ if is_unary => Box::new(UnaryOp),
        _ if is_binary => Box::new(BinaryOp),
        "Max" | "Min" | "Mean" | "Sum" | "Where" => Box::new(VariadicOp),
        "ArgMax" | "ArgMin" => Box::new(ReductionOp {
            axes: window.axes.as_deref().or(Some(&[0])),
            keep_dims: flag("keepdims", 1),
        }),
        op if op.starts_with("Reduce") => {
            Box::new(ReductionOp { axes: window.axes.as_deref(), keep_dims: flag("keepdims", 1) })
        }
        "Conv" | "ConvInteger" => Box::new(ops::Conv { dilations, padding, strides }),
        "ConvTranspose" if node.ints("output_shape").is_none() => {
            let (groups, output_padding) =
                (int("group", 1).max(1) as usize, Some(&window.output_padding[..]));
            Box::new(ops::ConvTranspose { groups, padding, strides, dilations, output_padding })
        }
        "MaxPool" | "AveragePool" | "LpPool" => Box::new(ops::Pool {
            dilations,
            kernel_size: kernel,
            padding,
            strides,
            ceil_mode: flag("ceil_mode", 0),
        }),
        "GlobalAveragePool" | "GlobalMaxPool" => Box::new(ops::GlobalPool),
        "Gemm" => {
            Box::new(ops::Gemm { transpose_a: flag("transA", 0), transpose_b: flag("transB", 0) })
        }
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
        "ConstantOfShape" => {
            let fill = node
                .attributes
                .get("value")
                .map_or(Some(0.0), |it| it.tensor.as_ref()?.items.as_ref()?.first().copied());
            Box::new(ops::ConstantOfShape {
                value: fill.filter(|fill| fill.fract() == 0.0).map(|fill| fill as i32),
            })
        }
        "Shape" => Box::new(ops::Shape {
            start: node.int("start").map(narrow),
            end: node.int("end").map(narrow),
        }),
        "Transpose" => Box::new(ops::Transpose { perm: window.perm.as_deref() }),
        "DepthToSpace" => {
            Box::new(ops::DepthToSpace { block_size: int("blocksize", 1).clamp(1, 1 << 10) as u32 })
        }
        "OneHot" => Box::new(ops::OneHot { axis: int("axis", -1) }),
        "TopK" => Box::new(ops::TopK { axis: Some(int("axis", -1)) }),
        "LSTM" => Box::new(ops::LSTM { direction }),
        "GRU" => Box::new(ops::GRU { direction }),
        "Dropout" => Box::new(ops::Dropout),
        "DynamicQuantizeLinear" => Box::new(ops::DynamicQuantizeLinear),
        "Expand" => Box::new(ops::Expand),
        "GridSample" => Box::new(ops::GridSample),
        "NonMaxSuppression" => Box::new(ops::NonMaxSuppression),
        "NonZero" => Box::new(ops::NonZero),
        "Pad" => Box::new(ops::Pad),
        "Range" => Box::new(ops::Range),
        "Slice" => Box::new(ops::Slice),
        "Squeeze" => Box::new(ops::Squeeze),
        "Tile" => Box::new(ops::Tile),
        "Unsqueeze" => Box::new(ops::Unsqueeze),
        _ => return None,
    })
}
