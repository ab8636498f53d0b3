//! Visibility masks. Their parsers are private to the plugins, so they are compiled in here.

#[path = "../../../plugins/cuda/src/mask.rs"]
mod cuda;
#[path = "../../../plugins/mock/src/mask.rs"]
mod mock;

use std::collections::BTreeSet;

const UUIDS: [Option<&str>; 4] = [Some("GPU-8f3c"), Some("GPU-8f41"), None, Some("MIG-07aa")];

/// A mask leaves distinct devices, and the list of their numbers leaves the same without a warning.
pub(crate) fn mask(bytes: &[u8]) -> bool {
    type Parser = fn(&str) -> (Vec<usize>, Option<String>);
    let by_cuda: Parser = |mask| {
        let masked = cuda::apply(mask, &UUIDS);
        (masked.visible, masked.warning)
    };
    let by_mock: Parser = |mask| {
        let (visible, warning) = mock::apply("MASK", mask, UUIDS.len() as u32);
        (visible.into_iter().map(|device| device as usize).collect(), warning)
    };
    let is_clean = [by_cuda, by_mock].map(|apply| {
        let (visible, warning) = apply(&String::from_utf8_lossy(bytes));
        assert_eq!(BTreeSet::from_iter(&visible).len(), visible.len());
        let numbers: Vec<_> = visible.iter().map(usize::to_string).collect();
        assert_eq!(apply(&numbers.join(",")), (visible, None));
        warning.is_none()
    });
    is_clean[0]
}
