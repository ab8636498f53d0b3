//! The ops that the inference crate can't be left with: their sizes pass its 32 bits or depend on
//! floats, or it knows only some of their forms.

use super::dtypes::{self, FLOAT, INT64};
use super::value::{MAX_ITEMS, product};
use super::window::slide;
use super::{Known, Node};
use crate::{Error, Result};

/// What is known of each output, or `None` to leave the op to the crate.
pub(super) fn infer(node: &Node, inputs: &[Option<&Known>]) -> Result<Option<Vec<Option<Known>>>> {
    let given = |place: usize| inputs.get(place).copied().flatten();
    let input = |place| given(place).ok_or_else(|| Error::new(format!("it has no input {place}")));
    let items = |place| given(place).and_then(|it| it.items.as_deref());
    let dtype = dtypes::of_output(node, inputs, 0);
    let output = match node.op.as_str() {
        "Constant" => constant(node),
        "ConstantOfShape" => items(0).map(|shape| filled(node, dtype, shape)).transpose()?,
        "Range" => range(dtype, [0, 1, 2].map(items))?,
        "Reshape" => items(1).map(|to| reshape(node, input(0)?, to)).transpose()?,
        "Flatten" => Some(flatten(node, input(0)?)?),
        "Resize" | "Upsample" => resize(node, input(0)?, inputs),
        "Size" => {
            Some(Known::shaped(INT64, Vec::new()).holding(Some(vec![input(0)?.count()? as f64])))
        }
        "Conv" | "ConvInteger" | "ConvTranspose" => {
            Some(Known::shaped(dtype, slide(node, input(0)?, Some(input(1)?))?))
        }
        // A MaxPool also gives where each maximum was.
        "MaxPool" | "AveragePool" | "LpPool" => {
            let shape = slide(node, input(0)?, None)?;
            return Ok(Some(
                [dtype, INT64].map(|it| Some(Known::shaped(it, shape.clone()))).into(),
            ));
        }
        "Gemm" => Some(gemm(node, input(0)?, input(1)?)?),
        "MatMul" | "MatMulInteger" => match (&input(0)?.shape[..], &input(1)?.shape[..]) {
            ([rest @ .., _], [_]) => Some(Known::shaped(dtype, rest.into())),
            ([_], [rest @ .., _, last]) => Some(Known::shaped(dtype, [rest, &[*last]].concat())),
            _ => return Ok(None),
        },
        "RNN" | "GRU" | "LSTM" => return recurrent(node, input(0)?, input(2)?).map(Some),
        "LayerNormalization" => return layer_norm(node, input(0)?).map(Some),
        // In training, it also gives the running mean and variance.
        "BatchNormalization" => {
            let like = |it: &Known| it.clone().holding(None);
            return Ok(Some([0, 3, 4, 3, 4].map(|place| given(place).map(like)).into()));
        }
        _ => return Ok(None),
    };
    Ok(Some(vec![output]))
}

fn wrong_rank() -> Error {
    Error::new("an input has the wrong rank")
}

/// The sizes before the op's `axis`, and the rest.
fn around_axis<'a>(node: &Node, default: i64, shape: &'a [u64]) -> Result<(&'a [u64], &'a [u64])> {
    let axis = node.int("axis").unwrap_or(default);
    let axis = usize::try_from(if axis < 0 { axis + shape.len() as i64 } else { axis }).ok();
    axis.and_then(|axis| shape.split_at_checked(axis))
        .ok_or_else(|| Error::new("its axis is out of range"))
}

fn filled(node: &Node, dtype: i32, shape: &[f64]) -> Result<Known> {
    if let Some(size) = shape.iter().find(|&&size| size < 0.0) {
        return Err(Error::new(format!("the size {size} is negative")));
    }
    let known = Known::shaped(dtype, shape.iter().map(|&size| size as u64).collect());
    let value = node.attributes.get("value");
    let fill = value.map_or(Some(0.0), |it| it.tensor.as_ref()?.items.as_ref()?.first().copied());
    let count = known.count()?.min(MAX_ITEMS) as usize;
    Ok(known.holding(fill.map(|fill| vec![fill; count])))
}

fn range(dtype: i32, bounds: [Option<&[f64]>; 3]) -> Result<Option<Known>> {
    let [Some(&[start]), Some(&[limit]), Some(&[step])] = bounds else { return Ok(None) };
    let count = ((limit - start) / step).ceil();
    if !count.is_finite() {
        return Err(Error::new(format!("the range from {start} by {step} never ends")));
    }
    let items = (0..MAX_ITEMS.min(count as u64)).map(|place| start + place as f64 * step);
    Ok(Some(Known::shaped(dtype, vec![count as u64]).holding(Some(items.collect()))))
}

fn gemm(node: &Node, left: &Known, right: &Known) -> Result<Known> {
    let (mut shape, &[rows, columns]) = (left.shape.clone(), &right.shape[..]) else {
        return Err(wrong_rank());
    };
    let is_transposed = |name| node.int(name).is_some_and(|flag| flag != 0);
    if let [.., a, b] = &mut shape[..]
        && is_transposed("transA")
    {
        std::mem::swap(a, b);
    }
    *shape.last_mut().ok_or_else(wrong_rank)? =
        if is_transposed("transB") { rows } else { columns };
    Ok(Known::shaped(left.dtype, shape))
}

/// Every step's output, then the last hidden state and the last cell state.
fn recurrent(node: &Node, data: &Known, weights: &Known) -> Result<Vec<Option<Known>>> {
    let (&[first, second, _], &[directions, _, hidden]) = (&data.shape[..], &weights.shape[..])
    else {
        return Err(wrong_rank());
    };
    let (all, last) = match node.int("layout") {
        Some(1) => (vec![first, second, directions, hidden], vec![first, directions, hidden]),
        _ => (vec![first, directions, second, hidden], vec![directions, second, hidden]),
    };
    Ok([all, last.clone(), last].map(|shape| Some(Known::shaped(data.dtype, shape))).into())
}

/// The result, then the means and the inverse deviations.
fn layer_norm(node: &Node, data: &Known) -> Result<Vec<Option<Known>>> {
    let (outer, inner) = around_axis(node, -1, &data.shape)?;
    let moments = Known::shaped(FLOAT, [outer, &vec![1; inner.len()]].concat());
    Ok([data.clone().holding(None), moments.clone(), moments].map(Some).into())
}

fn constant(node: &Node) -> Option<Known> {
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

fn reshape(node: &Node, data: &Known, target: &[f64]) -> Result<Known> {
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

fn flatten(node: &Node, data: &Known) -> Result<Known> {
    let (outer, inner) = around_axis(node, 1, &data.shape)?;
    Ok(Known::shaped(data.dtype, vec![product(outer)?, product(inner)?]))
}

/// By sizes if it has them, which are its fourth input, else by scales, which come last.
fn resize(node: &Node, data: &Known, inputs: &[Option<&Known>]) -> Option<Known> {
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
