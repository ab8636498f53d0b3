//! Convolutions and pools. The inference crate drops every axis after their second.

use super::{Known, Node};
use crate::{Error, Result};

/// The shape of the output. A pool has no `weights`.
pub(super) fn slide(node: &Node, data: &Known, weights: Option<&Known>) -> Result<Vec<u64>> {
    let misfit =
        || Error::new(format!("its window doesn't fit an input of the shape {:?}", data.shape));
    let [batch, channels, sizes @ ..] = &data.shape[..] else { return Err(misfit()) };
    let rank = sizes.len();
    // Each is far below 2^64, so nothing here overflows 128 bits.
    let list = |name, least: i64, len: usize| -> Result<Vec<i128>> {
        let items = node.ints(name).map_or_else(|| vec![least; len], Vec::from);
        if items.len() != len || items.iter().any(|item| !(least..1 << 31).contains(item)) {
            return Err(Error::new(format!("its `{name}` is out of range")));
        }
        Ok(items.into_iter().map(i128::from).collect())
    };
    let is_transposed = node.op == "ConvTranspose";
    let (channels, kernel) = match weights.map(|weights| &weights.shape[..]) {
        None => (i128::from(*channels), list("kernel_shape", 1, rank)?),
        Some([out, per_group, kernel @ ..]) if kernel.len() == rank => {
            let grouped = i128::from(*per_group) * list("group", 1, 1)?[0];
            let channels = if is_transposed { grouped } else { i128::from(*out) };
            (channels, kernel.iter().map(|&size| size.into()).collect())
        }
        Some(_) => return Err(misfit()),
    };
    let (strides, dilations) = (list("strides", 1, rank)?, list("dilations", 1, rank)?);
    let (pads, extra) = (list("pads", 0, 2 * rank)?, list("output_padding", 0, rank)?);
    let is_same = node.text("auto_pad").is_some_and(|mode| mode.starts_with("SAME"));
    let along = |axis: usize| {
        let (size, stride) = (i128::from(sizes[axis]), strides[axis]);
        let (reach, padding) =
            ((kernel[axis] - 1) * dilations[axis] + 1, pads[axis] + pads[rank + axis]);
        let strides_in = |length: i128| (length + stride - 1).div_euclid(stride);
        match (is_transposed, is_same) {
            (true, true) => size * stride,
            (true, false) => (size - 1) * stride + extra[axis] + reach - padding,
            (false, true) => strides_in(size),
            // A window may hang over the end, but may not start in the padding there.
            _ if node.int("ceil_mode") == Some(1) => {
                (strides_in(size + padding - reach) + 1).min(strides_in(size + pads[axis]))
            }
            _ => (size + padding - reach).div_euclid(stride) + 1,
        }
    };
    let sizes = match node.ints("output_shape") {
        Some(_) => list("output_shape", 0, rank)?,
        None => (0..rank).map(along).collect(),
    };
    let narrow = |size: i128| {
        size.try_into()
            .map_err(|_| if size < 0 { misfit() } else { Error::overflow("a dimension") })
    };
    [i128::from(*batch), channels].into_iter().chain(sizes).map(narrow).collect()
}
