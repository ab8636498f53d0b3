//! The arithmetic that models do on their own shapes.

use super::dtypes::{self, FLOAT};
use super::value::MAX_ITEMS;
use super::{Known, Node};

/// The contents of an elementwise op's output.
pub(super) fn elementwise(
    node: &Node,
    inputs: &[Option<&Known>],
    output: &Known,
) -> Option<Vec<f64>> {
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

/// The contents of joined vectors, floats included.
pub(super) fn concat(inputs: &[Option<&Known>]) -> Option<Vec<f64>> {
    let vectors =
        inputs.iter().map(|input| input.filter(|it| it.shape.len() == 1)?.items.as_deref());
    Some(vectors.collect::<Option<Vec<_>>>()?.concat())
}
