//! The ops that work item by item, and the arithmetic that models do with them on their own shapes.

use super::dtypes::{self, FLOAT};
use super::value::MAX_ITEMS;
use super::{Known, Node};
use crate::{Error, Result};

/// The ops whose first output has the shape of their first input.
const LIKE_INPUT: &str = "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast CastLike Ceil Celu \
    Clip Cos Cosh CumSum DequantizeLinear Elu Erf Exp Expm1 EyeLike Floor Gelu GroupNormalization HardSigmoid HardSwish \
    Hardmax Identity InstanceNormalization IsInf IsNaN LRN LeakyRelu Log Log1p LogSoftmax \
    LpNormalization Mish Neg Not PRelu QuantizeLinear RMSNormalization RandomNormalLike RandomUniformLike Reciprocal \
    Relu RotaryEmbedding Round ScatterElements ScatterND Selu Shrink Sigmoid Sign Sin Sinh Softmax Softplus Softsign \
    Sqrt Swish Tan Tanh ThresholdedRelu Trilu com.microsoft.Gelu com.microsoft.FastGelu com.microsoft.BiasGelu";

const BROADCASTING: &str = "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less \
    LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor";

/// The output, or `None` for an op of another kind.
pub(super) fn infer(node: &Node, inputs: &[Option<&Known>]) -> Result<Option<Known>> {
    let is_in = |list: &str| list.split(' ').any(|op| op == node.op);
    let broadcasts = is_in(BROADCASTING);
    if !broadcasts && !is_in(LIKE_INPUT) {
        return Ok(None);
    }
    let count = if broadcasts { inputs.len() } else { 1 };
    let mut shapes = inputs.iter().take(count).flatten().map(|input| &input.shape);
    let first = shapes.next().ok_or_else(|| Error::new("it has no input"))?;
    let shape = shapes.try_fold(first.clone(), |shape, other| broadcast(&shape, other))?;
    let output = Known::shaped(dtypes::of_output(node, inputs, 0), shape);
    let items = contents(node, inputs, &output);
    Ok(Some(output.holding(items)))
}

/// By NumPy's rule.
pub(super) fn broadcast(a: &[u64], b: &[u64]) -> Result<Vec<u64>> {
    let size = |shape: &[u64], back: usize| shape.len().checked_sub(back).map_or(1, |at| shape[at]);
    let joint = |back| match (size(a, back), size(b, back)) {
        (1, size) | (size, 1) => Ok(size),
        (size, other) if size == other => Ok(size),
        _ => Err(Error::new(format!("the shapes {a:?} and {b:?} don't go together"))),
    };
    (1..=a.len().max(b.len())).rev().map(joint).collect()
}

fn contents(node: &Node, inputs: &[Option<&Known>], output: &Known) -> Option<Vec<f64>> {
    let count = output.count().ok().filter(|&count| count <= MAX_ITEMS)? as usize;
    let operands = inputs
        .iter()
        .map(|input| (*input)?.items.as_deref().filter(|it| it.len() == 1 || it.len() == count));
    let operands = operands.collect::<Option<Vec<_>>>()?;
    let item = |at: usize| {
        let values: Vec<_> = operands.iter().map(|items| items[at % items.len()]).collect();
        let result = match (node.op.as_str(), &values[..]) {
            ("Identity" | "Cast" | "CastLike", &[a, ..]) => a,
            ("Neg", &[a]) => -a,
            ("Abs", &[a]) => a.abs(),
            ("Floor", &[a]) => a.floor(),
            ("Ceil", &[a]) => a.ceil(),
            ("Sqrt", &[a]) => a.sqrt(),
            ("Not", &[a]) => (a == 0.0).into(),
            ("Add", &[a, b]) => a + b,
            ("Sub", &[a, b]) => a - b,
            ("Mul" | "And", &[a, b]) => a * b,
            ("Div", &[a, b]) => a / b,
            ("Mod", &[a, b]) if node.int("fmod") != Some(1) => a - b * (a / b).floor(),
            ("Min", &[a, b]) => a.min(b),
            ("Max" | "Or", &[a, b]) => a.max(b),
            ("Equal", &[a, b]) => (a == b).into(),
            ("Less", &[a, b]) => (a < b).into(),
            ("Greater", &[a, b]) => (a > b).into(),
            ("Where", &[test, a, b]) => [b, a][usize::from(test != 0.0)],
            _ => return None,
        };
        let result = match output.dtype {
            dtypes::BOOL => (result != 0.0).into(),
            FLOAT => (result as f32).into(),
            dtype if dtypes::is_integer(dtype) => result.trunc(),
            _ => result,
        };
        result.is_finite().then_some(result)
    };
    (0..count).map(item).collect()
}
