//! The ops that the inference crate can't be left with: their sizes depend on floats or on contents,
//! or it knows only some of their forms.

use super::dtypes::{self, FLOAT, INT64};
use super::value::{MAX_ITEMS, product};
use super::window::slide;
use super::{Known, Node, elementwise, layout};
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
        "MatMul" | "MatMulInteger" => {
            Some(Known::shaped(dtype, matmul(&input(0)?.shape, &input(1)?.shape)?))
        }
        "Concat" => Some(layout::concat(node, input(0)?, inputs)?),
        "Transpose" => Some(layout::transpose(node, input(0)?)?),
        "Slice" => {
            let lists = [("starts", 1), ("ends", 2), ("axes", 3), ("steps", 4)];
            Some(layout::slice(
                input(0)?,
                lists.map(|(name, place)| node.list(name, inputs, place)),
            )?)
        }
        "Split" => {
            let parts = layout::split(node, input(0)?, node.list("split", inputs, 1))?;
            return Ok(Some(parts.into_iter().map(Some).collect()));
        }
        "RNN" | "GRU" | "LSTM" => return recurrent(node, input(0)?, input(2)?).map(Some),
        "LayerNormalization" => return layer_norm(node, input(0)?).map(Some),
        // In training, it also gives the running mean and variance.
        "BatchNormalization" => {
            let like = |it: &Known| it.clone().holding(None);
            return Ok(Some([0, 3, 4, 3, 4].map(|place| given(place).map(like)).into()));
        }
        _ => return Ok(elementwise::infer(node, inputs)?.map(|output| vec![Some(output)])),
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
    let [left_shape, right_shape] = [("transA", left), ("transB", right)].map(|(flag, it)| {
        let mut shape = it.shape.clone();
        if let [.., a, b] = &mut shape[..]
            && node.int(flag).is_some_and(|flag| flag != 0)
        {
            std::mem::swap(a, b);
        }
        shape
    });
    Ok(Known::shaped(left.dtype, matmul(&left_shape, &right_shape)?))
}

/// By NumPy's rule.
fn matmul(left: &[u64], right: &[u64]) -> Result<Vec<u64>> {
    match (left, right) {
        ([rest @ .., inner], [other]) if inner == other => Ok(rest.into()),
        ([inner], [rest @ .., other, columns]) if inner == other => {
            Ok([rest, &[*columns]].concat())
        }
        ([a @ .., rows, inner], [b @ .., other, columns]) if inner == other => {
            Ok([elementwise::broadcast(a, b)?, vec![*rows, *columns]].concat())
        }
        _ => Err(Error::new(format!("the shapes {left:?} and {right:?} can't be multiplied"))),
    }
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
    let negatives = target.iter().filter(|&&size| size < 0.0);
    if product(&shape)? != count || negatives.sum::<f64>() < -1.0 {
        return Err(Error::new(format!(
            "the shape {:?} can't be reshaped to {target:?}",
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
    let mut given = inputs.iter().enumerate().skip(1).rev();
    let (place, given) = match given
        .find_map(|(place, it)| Some((place, it.filter(|it| it.shape != [0])?)))
    {
        Some((place, given)) => (place, given.items.clone()?),
        None => (1, node.attributes.get("scales")?.floats.iter().map(|&it| it.into()).collect()),
    };
    let axes = node.ints("axes").map_or_else(|| (0..data.shape.len() as i64).collect(), Vec::from);
    let axes = axes.into_iter().map(|axis| layout::axis_of(axis, &data.shape).ok());
    let axes = axes.collect::<Option<Vec<_>>>().filter(|axes| axes.len() == given.len())?;
    let ratios = axes.iter().zip(&given).map(|(&axis, size)| size / data.shape[axis] as f64);
    let common_ratio = match node.text("keep_aspect_ratio_policy") {
        Some("not_larger") => ratios.reduce(f64::min),
        Some("not_smaller") => ratios.reduce(f64::max),
        _ => None,
    };
    let mut shape = data.shape.clone();
    for (axis, given) in axes.into_iter().zip(given) {
        let size = data.shape[axis] as f64;
        let by_size = common_ratio.map_or(given, |ratio| (size * ratio).round());
        shape[axis] = if place == 3 { by_size } else { size * given } as u64;
    }
    Some(Known::shaped(data.dtype, shape))
}
