//! ONNX's element types, and the type of each op's outputs.

use super::{Known, Node};
use crate::graph::bits_of;
use crate::{Error, Result};

pub(super) const FLOAT: i32 = 1;
const UINT8: i32 = 2;
pub(super) const INT32: i32 = 6;
pub(super) const INT64: i32 = 7;
pub(super) const BOOL: i32 = 9;
pub(super) const DOUBLE: i32 = 11;

/// By their number. Strings have no fixed size.
const NAMES: [&str; 25] = [
    "",
    "float32",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "",
    "bool",
    "float16",
    "float64",
    "uint32",
    "uint64",
    "complex64",
    "complex128",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "uint4",
    "int4",
    "float4_e2m1",
    "float8_e8m0fnu",
];

pub(super) fn name(dtype: i32) -> Option<&'static str> {
    NAMES.get(usize::try_from(dtype).ok()?).copied().filter(|name| !name.is_empty())
}

pub(super) fn bits(dtype: i32) -> Result<u32> {
    name(dtype)
        .and_then(bits_of)
        .ok_or_else(|| Error::new(format!("the dtype {dtype} is unknown, or has no fixed size")))
}

pub(super) fn is_integer(dtype: i32) -> bool {
    name(dtype).is_some_and(|name| name.contains("int") || name == "bool")
}

pub(super) fn of_output(node: &Node, inputs: &[Option<&Known>], output: usize) -> i32 {
    let input = |place: usize| inputs.get(place).copied().flatten().map(|input| input.dtype);
    let given = |name| {
        node.int(name).filter(|&dtype| dtype != 0).map(|dtype| dtype.try_into().unwrap_or(0))
    };
    let dtype = match (node.op.as_str(), output) {
        ("Cast", _) => given("to").or(Some(0)),
        ("Shape" | "Size" | "ArgMax" | "ArgMin" | "NonZero" | "NonMaxSuppression", _)
        | ("TopK", 1) => Some(INT64),
        (
            "Equal" | "Less" | "LessOrEqual" | "Greater" | "GreaterOrEqual" | "IsNaN" | "IsInf",
            _,
        )
        | ("Dropout", 1) => Some(BOOL),
        ("Where" | "CastLike", _) => input(1),
        ("DequantizeLinear", _) => given("output_dtype").or(input(1)),
        ("OneHot", _) => input(2),
        ("QuantizeLinear", _) => input(2).or(given("output_dtype")).or(Some(UINT8)),
        ("DynamicQuantizeLinear", 0 | 2) => Some(UINT8),
        ("MatMulInteger" | "ConvInteger", _) => Some(INT32),
        ("ConstantOfShape", _) => node
            .attributes
            .get("value")
            .and_then(|it| Some(it.tensor.as_ref()?.dtype))
            .or(Some(FLOAT)),
        _ => given("dtype").or(input(0)),
    };
    dtype.unwrap_or(FLOAT)
}
