//! To and from the inference crate's tensors. Its numbers are `i32`, but it only builds formulas.
//! So a larger number goes in as a symbol that is named by its digits, and the sums are done here.

use rten_shape_inference::{SymExpr, SymTensor};

use super::Known;
use crate::{Error, Result};

pub(super) fn number(value: impl Into<i128>) -> SymExpr {
    let value = value.into();
    value.try_into().map_or_else(|_| SymExpr::var(&value.to_string()), SymExpr::Value)
}

pub(super) fn tensor(known: &Known) -> SymTensor {
    match (known.integers(), known.shape.len()) {
        (Some(items), 0) => SymTensor::from_scalar(number(items[0])),
        (Some(items), 1) => SymTensor::from_vec(items.into_iter().map(number).collect()),
        _ => SymTensor::from_shape(known.shape.iter().copied().map(number).collect()),
    }
}

/// `None` if a size is unknown.
pub(super) fn known(dtype: i32, tensor: &SymTensor) -> Result<Option<Known>> {
    let size = |size: i128| match size {
        ..0 => Err(Error::new(format!("the size {size} is negative"))),
        _ => size.try_into().map_err(|_| Error::overflow("its size")),
    };
    let Some(shape) = tensor.shape() else { return Ok(None) };
    let shape = shape.map(|formula| evaluate(&formula)?.map(size).transpose());
    let Some(shape) = shape.collect::<Result<_>>()? else { return Ok(None) };
    let item = |formula| Some(evaluate(formula).ok()?? as f64);
    let items = tensor.values().and_then(|items| items.iter().map(item).collect());
    Ok(Some(Known::shaped(dtype, shape).holding(items)))
}

/// `None` if it has a symbol of the crate's own, which stands for an unknown.
fn evaluate(formula: &SymExpr) -> Result<Option<i128>> {
    use SymExpr::{Add, Broadcast, Div, DivCeil, Max, Min, Mul, Neg, Sub, Value, Var};
    let (a, b) = match formula {
        Value(value) => return Ok(Some((*value).into())),
        Var(symbol) => return Ok(symbol.name.parse().ok().filter(|_| !symbol.synthetic)),
        Neg(inner) => return Ok(evaluate(inner)?.map(i128::saturating_neg)),
        Add(a, b) | Sub(a, b) | Mul(a, b) | Div(a, b) | DivCeil(a, b) => (a, b),
        Max(a, b) | Min(a, b) | Broadcast(a, b) => (a, b),
    };
    let Some((a, b)) = evaluate(a)?.zip(evaluate(b)?) else { return Ok(None) };
    // What saturates here is refused as a size.
    Ok(Some(match formula {
        Add(..) => a.saturating_add(b),
        Sub(..) => a.saturating_sub(b),
        Mul(..) => a.saturating_mul(b),
        Div(..) if b > 0 => a / b,
        DivCeil(..) if b > 0 => a / b + i128::from(a % b > 0),
        Max(..) => a.max(b),
        Min(..) => a.min(b),
        Broadcast(..) if a == 1 => b,
        Broadcast(..) if b == 1 || a == b => a,
        _ => return Err(Error::new(format!("the sizes {a} and {b} don't go together"))),
    }))
}
