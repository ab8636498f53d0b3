//! The arithmetic that models do on shapes, and the ops whose sizes can pass the inference crate's
//! 32 bits or depend on floats.

use super::dtypes::{self, FLOAT, INT64};
use super::value::{MAX_ITEMS, product};
use super::{Known, Node};
use crate::{Error, Result};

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

pub(super) fn constant(node: &Node) -> Option<Known> {
    let (name, attribute) = node.attributes.iter().next().filter(|_| node.attributes.len() == 1)?;
    let (dtype, items): (_, Vec<f64>) = match name.as_str() {
        "value_int" | "value_ints" => {
            (INT64, attribute.ints.iter().map(|&item| item as f64).collect())
        }
        "value_float" | "value_floats" => {
            (FLOAT, attribute.floats.iter().map(|&item| item.into()).collect())
        }
        _ => return attribute.tensor.clone(),
    };
    let shape = Vec::from_iter(name.ends_with('s').then_some(items.len() as u64));
    Some(Known::shaped(dtype, shape).holding(Some(items)))
}

pub(super) fn reshape(node: &Node, data: &Known, target: &[f64]) -> Result<Known> {
    let copies_zeros = node.int("allowzero") != Some(1);
    let size = |(axis, &size): (usize, &f64)| match size {
        0.0 if copies_zeros => data.shape.get(axis).copied().unwrap_or(0),
        ..0.0 => 1,
        _ => size as u64,
    };
    let mut shape: Vec<_> = target.iter().enumerate().map(size).collect();
    let count = data.count()?;
    if let Some(open) = target.iter().position(|&size| size < 0.0) {
        shape[open] = count.checked_div(product(&shape)?).unwrap_or(0);
    }
    if product(&shape)? != count {
        return Err(Error::new(format!(
            "the shape {:?} can't be reshaped to {shape:?}",
            data.shape
        )));
    }
    Ok(Known::shaped(data.dtype, shape).holding(data.items.clone()))
}

pub(super) fn flatten(node: &Node, data: &Known) -> Result<Known> {
    let axis = node.int("axis").unwrap_or(1);
    let axis = usize::try_from(if axis < 0 { axis + data.shape.len() as i64 } else { axis }).ok();
    let (outer, inner) = axis
        .and_then(|axis| data.shape.split_at_checked(axis))
        .ok_or_else(|| Error::new("its axis is out of range"))?;
    Ok(Known::shaped(data.dtype, vec![product(outer)?, product(inner)?]))
}

/// By sizes if it has them, which are its fourth input, else by scales, which come last.
pub(super) fn resize(node: &Node, data: &Known, inputs: &[Option<&Known>]) -> Option<Known> {
    let (place, given) = inputs
        .iter()
        .enumerate()
        .rev()
        .find_map(|(place, it)| Some((place, it.filter(|it| it.shape != [0])?)))?;
    let given = given
        .items
        .as_ref()
        .filter(|items| items.len() == data.shape.len() && node.ints("axes").is_none())?;
    let size =
        |(&size, &given): (&u64, &f64)| if place == 3 { given } else { size as f64 * given } as u64;
    Some(Known::shaped(data.dtype, data.shape.iter().zip(given).map(size).collect()))
}

/// The contents of joined vectors, floats included.
pub(super) fn concat(inputs: &[Option<&Known>]) -> Option<Vec<f64>> {
    let vectors =
        inputs.iter().map(|input| input.filter(|it| it.shape.len() == 1)?.items.as_deref());
    Some(vectors.collect::<Option<Vec<_>>>()?.concat())
}
