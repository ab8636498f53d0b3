//! CUDA's result codes. They stay integers: cudarc's `CUresult` is a Rust enum, so a code from a
//! newer driver would be undefined behaviour in one.

use accelport_sdk::{Error, ErrorKind};
use cudarc::driver::sys::CUresult;

pub(super) const NO_DEVICE: u32 = CUresult::CUDA_ERROR_NO_DEVICE as u32;
pub(super) const STUB_LIBRARY: u32 = CUresult::CUDA_ERROR_STUB_LIBRARY as u32;

/// The library doesn't go with the kernel module.
pub(super) fn is_mismatch(code: u32) -> bool {
    matches!(code, 803 | 804)
}

/// `name` is the driver's own name for the code, if it has one.
pub(super) fn error(call: &str, code: u32, name: Option<&str>) -> Error {
    let (kind, advice) = match code {
        2 => (ErrorKind::OutOfMemory, ""),
        3 => (
            ErrorKind::RestartRequired,
            "; a process forked after CUDA started can't use it, so spawn it instead",
        ),
        46 => (
            ErrorKind::Denied,
            "; the device's compute mode is prohibited, or exclusive to another process",
        ),
        NO_DEVICE => (ErrorKind::NoDevices, ""),
        226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911 => {
            (ErrorKind::RestartRequired, "; this error is sticky, so the process must restart")
        }
        304 | 800 => (ErrorKind::Denied, "; check that this process may open /dev/nvidia*"),
        802 => (ErrorKind::Failed, "; check that nvidia-fabricmanager is running"),
        _ => (ErrorKind::Failed, ""),
    };
    Error::new(
        kind,
        format!("{call}: {} ({code}){advice}", name.unwrap_or("an unknown CUDA error")),
    )
}
