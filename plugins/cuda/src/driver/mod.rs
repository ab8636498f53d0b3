//! NVIDIA's two libraries. All of the plugin's `unsafe` is under this module.

pub(crate) mod cuda;
mod cuda_status;
pub(crate) mod nvml;

use std::mem::ManuallyDrop;

use libloading::Library;

/// Loads a driver library for good. It is never unloaded, since it starts threads of its own.
fn open(name: &str) -> Result<ManuallyDrop<Library>, libloading::Error> {
    // SAFETY: these are NVIDIA's libraries, whose constructors have no preconditions.
    unsafe { Library::new(name) }.map(ManuallyDrop::new)
}
