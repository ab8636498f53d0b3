//! The ops that join, cut and turn tensors. Exporters build shapes and pads with them, so the
//! contents of small tensors are followed.

use super::value::product;
use super::{Known, Node};
use crate::{Error, Result};

/// An axis of `shape`, where a negative one counts from the end.
pub(super) fn axis_of(axis: i64, shape: &[u64]) -> Result<usize> {
    let place = if axis < 0 { axis + shape.len() as i64 } else { axis };
    let place = usize::try_from(place).ok().filter(|&place| place < shape.len());
    place.ok_or_else(|| Error::new(format!("the shape {shape:?} has no axis {axis}")))
}

pub(super) fn concat(node: &Node, first: &Known, inputs: &[Option<&Known>]) -> Result<Known> {
    let (axis, mut shape) =
        (axis_of(node.int("axis").unwrap_or(0), &first.shape)?, first.shape.clone());
    let around = |shape: &[u64]| Some([shape.get(..axis)?, shape.get(axis + 1..)?].concat());
    for other in inputs.iter().flatten().skip(1) {
        if around(&other.shape) != around(&first.shape) {
            let (a, b) = (&first.shape, &other.shape);
            return Err(Error::new(format!("the shapes {a:?} and {b:?} can't be joined")));
        }
        shape[axis] = shape[axis]
            .checked_add(other.shape[axis])
            .ok_or_else(|| Error::overflow("its size"))?;
    }
    let parts = inputs.iter().flatten().map(|input| input.items.as_deref().filter(|_| axis == 0));
    Ok(Known::shaped(first.dtype, shape)
        .holding(parts.collect::<Option<Vec<_>>>().map(|it| it.concat())))
}

/// Without `sizes`, the parts are equal, but for the last if they don't come out even.
pub(super) fn split(node: &Node, data: &Known, sizes: Option<Vec<i64>>) -> Result<Vec<Known>> {
    let axis = axis_of(node.int("axis").unwrap_or(0), &data.shape)?;
    let (whole, parts) = (data.shape[axis], node.outputs.len() as u64);
    let part = whole.div_ceil(parts.max(1));
    let equal = || {
        (0..parts)
            .map(|place| whole.saturating_sub(place.saturating_mul(part)).min(part).into())
            .collect()
    };
    let sizes: Vec<i128> =
        sizes.map_or_else(equal, |sizes| sizes.into_iter().map(i128::from).collect());
    if sizes.iter().any(|&size| size < 0) || sizes.iter().sum::<i128>() != whole.into() {
        return Err(Error::new(format!("{whole} can't be split into {sizes:?}")));
    }
    let mut start = 0;
    let cut = |size: i128| {
        let mut walks = Walk::whole(data);
        walks[axis] = Walk { axis, start, step: 1, len: size as u64 };
        start += size;
        Walk::through(data, &walks)
    };
    Ok(sizes.into_iter().map(cut).collect())
}

pub(super) fn slice(
    data: &Known,
    [starts, ends, axes, steps]: [Option<Vec<i64>>; 4],
) -> Result<Known> {
    let malformed = || Error::new("its starts, ends, axes and steps don't go together");
    let (starts, ends) = starts.zip(ends).ok_or_else(malformed)?;
    let item = |list: &Option<Vec<i64>>, place: usize, default| {
        list.as_ref().map_or(Some(default), |list| list.get(place).copied()).ok_or_else(malformed)
    };
    let mut walks = Walk::whole(data);
    for (place, (start, end)) in starts.into_iter().zip(ends).enumerate() {
        let axis = axis_of(item(&axes, place, place as i64)?, &data.shape)?;
        let (size, step) = (i128::from(data.shape[axis]), i128::from(item(&steps, place, 1)?));
        let from_end = |at: i64| i128::from(at) + if at < 0 { size } else { 0 };
        let (start, end) = match step {
            0 => return Err(malformed()),
            1.. => (from_end(start).clamp(0, size), from_end(end).clamp(0, size)),
            _ => (from_end(start).max(0).min(size - 1), from_end(end).clamp(-1, size - 1)),
        };
        let len = ((end - start + step - step.signum()) / step).max(0) as u64;
        walks[axis] = Walk { axis, start, step, len };
    }
    Ok(Walk::through(data, &walks))
}

pub(super) fn transpose(node: &Node, data: &Known) -> Result<Known> {
    let all = Vec::from_iter(0..data.shape.len() as i64);
    let order = node.ints("perm").map_or_else(|| all.iter().rev().copied().collect(), Vec::from);
    if order.len() != all.len() || !all.iter().all(|axis| order.contains(axis)) {
        return Err(Error::new(format!("{order:?} is no order of {} axes", all.len())));
    }
    let walks = Walk::whole(data);
    Ok(Walk::through(data, &Vec::from_iter(order.iter().map(|&axis| walks[axis as usize]))))
}

/// One axis of an output, as a way along one of the input's.
#[derive(Clone, Copy)]
struct Walk {
    axis: usize,
    start: i128,
    step: i128,
    len: u64,
}

impl Walk {
    fn whole(data: &Known) -> Vec<Self> {
        data.shape
            .iter()
            .enumerate()
            .map(|(axis, &len)| Self { axis, start: 0, step: 1, len })
            .collect()
    }

    fn through(data: &Known, walks: &[Self]) -> Known {
        let output = Known::shaped(data.dtype, walks.iter().map(|walk| walk.len).collect());
        let item = |mut rest: u64| {
            let mut place = 0;
            for Self { axis, start, step, len } in walks.iter().rev() {
                let stride = product(&data.shape[axis + 1..]).ok()?;
                place += (start + i128::from(rest % len) * step) * i128::from(stride);
                rest /= len;
            }
            data.items.as_ref()?.get(usize::try_from(place).ok()?).copied()
        };
        let count = data.items.as_ref().and_then(|_| output.count().ok());
        output.holding(count.and_then(|count| (0..count).map(item).collect()))
    }
}
