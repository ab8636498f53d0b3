//! A tensor's size as a formula of the graph's dimensions.

use serde_json::Value;

use super::file::{Name, TensorEntry};
use crate::{Error, Result};

pub(super) const BATCH: &str = "batch";
const MAX_SYMBOLS: usize = 256;

#[derive(Debug)]
pub(crate) enum Size {
    /// `bits` times each of these symbols.
    Product { bits: u128, symbols: Box<[u32]> },
    /// `base` bytes, and `step` more for each unit of one symbol.
    Affine { base: u64, step: u64, symbol: u32 },
}

impl Size {
    pub(crate) fn bytes(&self, values: &[u64]) -> Option<u64> {
        match *self {
            Self::Product { bits, ref symbols } => {
                let bits = symbols.iter().try_fold(bits, |bits, &symbol| {
                    bits.checked_mul(values[symbol as usize].into())
                })?;
                bits.div_ceil(8).try_into().ok()
            }
            Self::Affine { base, step: 0, .. } => Some(base),
            Self::Affine { base, step, symbol } => {
                step.checked_mul(values[symbol as usize])?.checked_add(base)
            }
        }
    }
}

/// The bits in one element, under NumPy's, PyTorch's or the short name of its type.
pub(crate) fn bits_of(dtype: &str) -> Option<u32> {
    let dtype = dtype.trim().to_ascii_lowercase();
    Some(match dtype.strip_prefix("torch.").unwrap_or(&dtype) {
        "int4" | "uint4" | "float4_e2m1" | "fp4" => 4,
        "bool" | "int8" | "uint8" | "fp8" | "float8" | "float8_e4m3fn" | "float8_e4m3fnuz"
        | "float8_e5m2" | "float8_e5m2fnuz" | "float8_e8m0fnu" | "float4_e2m1fn_x2" => 8,
        "int16" | "uint16" | "float16" | "bfloat16" | "fp16" | "bf16" | "half" => 16,
        "int32" | "uint32" | "float32" | "fp32" | "complex32" => 32,
        "int64" | "uint64" | "float64" | "fp64" | "double" | "complex64" => 64,
        "complex128" => 128,
        _ => return None,
    })
}

/// A whole number that is not negative, also where it is written as `784.0`.
pub(super) fn whole(value: &Value) -> Option<u64> {
    let exact = |float: &f64| float.fract() == 0.0 && (0.0..9e15).contains(float);
    value.as_u64().or_else(|| value.as_f64().filter(exact).map(|float| float as u64))
}

fn count(value: &Value) -> Result<u64> {
    whole(value).ok_or_else(|| match value.as_f64() {
        Some(..0.0) => Error::new(format!("the size {value} is negative")),
        Some(9e15..) => Error::overflow(format_args!("the size {value}")),
        _ => Error::new(format!("the size {value} is not a whole number")),
    })
}

/// The named dimensions, which reading each size adds to.
#[derive(Default)]
pub(crate) struct Symbols(pub(crate) Vec<String>);

impl Symbols {
    pub(crate) fn number(&mut self, name: &str) -> Result<u32> {
        if let Some(place) = self.0.iter().position(|known| known == name) {
            return Ok(place as u32);
        }
        if self.0.len() == MAX_SYMBOLS {
            return Err(Error::new(format!(
                "the graph is over the limit of {MAX_SYMBOLS} named dimensions"
            )));
        }
        self.0.push(name.into());
        Ok(self.0.len() as u32 - 1)
    }

    pub(super) fn size_of(&mut self, entry: &TensorEntry<'_>) -> Result<Size> {
        match (&entry.dtype, &entry.shape, &entry.bytes) {
            (Some(Name(dtype)), Some(shape), None) => self.product(dtype, shape),
            (_, None, Some(bytes)) => self.affine(bytes),
            _ => Err(Error::new("it needs either `dtype` and `shape`, or `bytes`")),
        }
    }

    fn product(&mut self, dtype: &str, shape: &[Value]) -> Result<Size> {
        let unknown = || {
            Error::new(format!(
                "the dtype `{dtype}` is unknown; it could be float32, bfloat16 or int64"
            ))
        };
        let mut bits = u128::from(bits_of(dtype).ok_or_else(unknown)?);
        let is_open = |dim: &Value| dim.is_null() || dim.as_f64() == Some(-1.0);
        if shape.iter().filter(|dim| is_open(dim)).count() > 1 {
            return Err(Error::new(
                "its shape has two of -1 or null, and only one can be the batch; name them",
            ));
        }
        let mut symbols = Vec::new();
        for dim in shape {
            match dim.as_str().map(str::trim) {
                _ if is_open(dim) => symbols.push(self.number(BATCH)?),
                Some(name) if name.is_empty() || name.parse::<f64>().is_ok() => {
                    return Err(Error::new(format!(
                        "the dimension {dim} is not a name; write a number without quotes"
                    )));
                }
                Some(name) => symbols.push(self.number(name)?),
                None => {
                    bits = bits
                        .checked_mul(count(dim)?.into())
                        .ok_or_else(|| Error::overflow("its size"))?
                }
            }
        }
        Ok(Size::Product { bits, symbols: symbols.into() })
    }

    /// A number of bytes, or `{"base": N, "per_batch": N}`.
    pub(super) fn affine(&mut self, value: &Value) -> Result<Size> {
        let Some(parts) = value.as_object() else {
            return Ok(Size::Affine { base: count(value)?, step: 0, symbol: 0 });
        };
        if let Some(key) = parts.keys().find(|key| !matches!(key.as_str(), "base" | "per_batch")) {
            return Err(Error::new(format!("a size has `base` and `per_batch`, not `{key}`")));
        }
        let part = |key| parts.get(key).map_or(Ok(0), count);
        let (base, step) = (part("base")?, part("per_batch")?);
        Ok(Size::Affine { base, step, symbol: if step > 0 { self.number(BATCH)? } else { 0 } })
    }
}
