//! A tensor's size as a formula of the graph's dimensions.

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
