//! What is known of one tensor.

use rten_onnx::onnx::TensorProto;

use super::dtypes::{self, BOOL, DOUBLE, FLOAT, INT32, INT64};
use crate::{Error, Result};

/// Contents are followed only for a tensor that is small enough to be a shape.
pub(super) const MAX_ITEMS: u64 = 64;

#[derive(Clone, Debug)]
pub(super) struct Known {
    pub(super) dtype: i32,
    pub(super) shape: Vec<u64>,
    /// Its contents, where they don't depend on the model's inputs.
    pub(super) items: Option<Vec<f64>>,
}

impl Known {
    pub(super) fn shaped(dtype: i32, shape: Vec<u64>) -> Self {
        Self { dtype, shape, items: None }
    }

    /// Gives it contents, if they are all there and are few.
    pub(super) fn holding(self, items: Option<Vec<f64>>) -> Self {
        let is_whole = |items: &Vec<f64>| {
            self.count().is_ok_and(|count| count == items.len() as u64 && count <= MAX_ITEMS)
        };
        Self { items: items.filter(is_whole), ..self }
    }

    pub(super) fn stored(tensor: &TensorProto) -> Result<Self> {
        let size = |&size: &i64| {
            size.try_into().map_err(|_| Error::new(format!("the size {size} is negative")))
        };
        let dtype = tensor.data_type.map_or(0, |dtype| dtype.0);
        let known = Self::shaped(dtype, tensor.dims.iter().map(size).collect::<Result<_>>()?);
        let raw = tensor.raw_data.as_ref().map(|raw| raw.borrow());
        fn all<const N: usize>(raw: &[u8], read: fn([u8; N]) -> f64) -> Option<Vec<f64>> {
            Some(raw.as_chunks().0.iter().copied().map(read).collect())
        }
        let items = match (raw.as_deref(), dtype) {
            (Some(raw), INT64) => all(raw, |bytes| i64::from_le_bytes(bytes) as f64),
            (Some(raw), INT32) => all(raw, |bytes| i32::from_le_bytes(bytes).into()),
            (Some(raw), FLOAT) => all(raw, |bytes| f32::from_le_bytes(bytes).into()),
            (Some(raw), DOUBLE) => all(raw, f64::from_le_bytes),
            (Some(raw), BOOL) => all(raw, |[byte]| byte.into()),
            (None, INT64) => Some(tensor.int64_data.iter().map(|&item| item as f64).collect()),
            (None, INT32 | BOOL) => {
                Some(tensor.int32_data.iter().map(|&item| item.into()).collect())
            }
            (None, FLOAT) => Some(tensor.float_data.iter().map(|&item| item.into()).collect()),
            (None, DOUBLE) => Some(tensor.double_data.clone()),
            _ => None,
        };
        Ok(known.holding(items))
    }

    pub(super) fn count(&self) -> Result<u64> {
        product(&self.shape)
    }

    pub(super) fn bytes(&self) -> Result<u64> {
        let bits = u128::from(self.count()?) * u128::from(dtypes::bits(self.dtype)?);
        bits.div_ceil(8).try_into().map_err(|_| Error::overflow("its size"))
    }

    /// Its contents, if they are whole numbers. They saturate, as "to the end" in a slice needs.
    pub(super) fn integers(&self) -> Option<Vec<i64>> {
        self.items
            .as_ref()?
            .iter()
            .map(|&item| (item.fract() == 0.0).then_some(item as i64))
            .collect()
    }
}

pub(super) fn product(sizes: &[u64]) -> Result<u64> {
    sizes
        .iter()
        .try_fold(1u64, |product, &size| product.checked_mul(size))
        .ok_or_else(|| Error::overflow("its size"))
}
