//! NVML, with the calls that nvml-wrapper lacks or that driver 470 has only in an older version.

use std::sync::OnceLock;

use accelport_sdk::{Error, ErrorKind, Result};
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};
use nvml_wrapper_sys::bindings::nvmlMemory_t;

use crate::system::{System, loaded_path};

pub(crate) const LIBRARY: &str = "libnvidia-ml.so.1";

/// How the id of a device that can't give its UUID begins. NVML's index follows.
pub(crate) const LOST_ID: &str = "lost-";

/// NVML, started once for the process, or `None` if its library is not there.
pub(crate) fn init(system: &System) -> Result<Option<&'static Nvml>> {
    static NVML: OnceLock<Nvml> = OnceLock::new();
    if let Some(nvml) = NVML.get() {
        return Ok(Some(nvml));
    }
    // This keeps the library loaded even if starting it fails, so that its path can be found.
    if super::open(LIBRARY).is_err() {
        return Ok(None);
    }
    match Nvml::builder().lib_path(LIBRARY.as_ref()).init() {
        Ok(nvml) => Ok(Some(NVML.get_or_init(|| nvml))),
        Err(NvmlError::LibRmVersionMismatch) => Err(system.mismatch(LIBRARY)),
        Err(NvmlError::DriverNotLoaded) => {
            let message = format!(
                "{} is there, but the kernel module nvidia is not loaded",
                loaded_path(LIBRARY)
            );
            Err(Error::new(ErrorKind::NoDriver, message))
        }
        Err(error) => Err(failure("NVML can't start", &error)),
    }
}

pub(crate) fn is_denial(error: &NvmlError) -> bool {
    matches!(error, NvmlError::NoPermission | NvmlError::OperatingSystem)
}

pub(crate) fn is_loss(error: &NvmlError) -> bool {
    matches!(error, NvmlError::GpuLost | NvmlError::ResetRequired)
}

pub(crate) fn failure(what: &str, error: &NvmlError) -> Error {
    let (kind, advice) = match error {
        _ if is_denial(error) => {
            (ErrorKind::Denied, "; check that this process may open /dev/nvidia*")
        }
        _ if is_loss(error) => (ErrorKind::DeviceLost, ""),
        _ => (ErrorKind::Failed, ""),
    };
    Error::new(kind, format!("{what}: {error}{advice}"))
}

/// A whole GPU, or a MIG slice of one.
#[derive(Debug)]
pub(crate) struct Gpu {
    pub(crate) uuid: String,
    /// The physical card, which has the sensors and the place on the bus.
    pub(crate) card: Device<'static>,
    pub(crate) slice: Option<Device<'static>>,
}

/// Total, used and free bytes.
pub(crate) type Memory = (u64, u64, u64);

/// Every card that NVML counts, in its order, whether or not it can be opened.
pub(crate) fn cards(nvml: &'static Nvml) -> Result<Vec<std::result::Result<Gpu, NvmlError>>> {
    let count =
        nvml.device_count().map_err(|error| failure("NVML can't count the devices", &error))?;
    let open = |index| {
        let card = nvml.device_by_index(index)?;
        Ok(Gpu { uuid: card.uuid()?, card, slice: None })
    };
    Ok((0..count).map(open).collect())
}

pub(crate) fn find(nvml: &'static Nvml, uuid: &str) -> Result<Gpu> {
    for (index, card) in cards(nvml)?.into_iter().enumerate() {
        match card {
            Ok(card) if card.uuid == uuid => return Ok(card),
            Ok(card) if uuid.starts_with("MIG-") => {
                if let Some(slice) =
                    card.slices().into_iter().flatten().find(|slice| slice.uuid == uuid)
                {
                    return Ok(slice);
                }
            }
            Err(error) if uuid == format!("{LOST_ID}{index}") => return Err(failure(uuid, &error)),
            _ => {}
        }
    }
    Err(Error::no_such_device(uuid))
}

impl Gpu {
    /// The handle that has this device's own name, memory and processes.
    pub(crate) fn own(&self) -> &Device<'static> {
        self.slice.as_ref().unwrap_or(&self.card)
    }

    /// The card's slices, or `None` if it is not in MIG mode.
    pub(crate) fn slices(&self) -> Option<Vec<Self>> {
        self.card.mig_mode().ok().filter(|mode| mode.current == 1)?;
        // The count is of places, some of which are empty.
        let slices = (0..self.card.mig_device_count().unwrap_or(0)).filter_map(|index| {
            let slice = self.card.mig_device_by_index(index).ok()?;
            // SAFETY: the handle is a valid one of this NVML, and handles may be shared.
            let card = unsafe { Device::new(self.card.handle(), self.card.nvml()) };
            Some(Self { uuid: slice.uuid().ok()?, card, slice: Some(slice) })
        });
        Some(slices.collect())
    }

    pub(crate) fn memory(&self) -> std::result::Result<Memory, NvmlError> {
        match self.own().memory_info() {
            // Driver 470 has only the first version, which counts the driver's own memory as used.
            Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
                let first = nvml_sym(self.card.nvml().lib().nvmlDeviceGetMemoryInfo.as_ref())?;
                let mut memory = nvmlMemory_t { total: 0, free: 0, used: 0 };
                // SAFETY: the handle is valid, and the pointer is to a local of the right type.
                nvml_try(unsafe { first(self.own().handle(), &mut memory) })?;
                Ok((memory.total, memory.used, memory.free))
            }
            second => second.map(|memory| (memory.total, memory.used, memory.free)),
        }
    }

    pub(crate) fn processes(&self) -> std::result::Result<Vec<ProcessInfo>, NvmlError> {
        match self.own().running_compute_processes() {
            Err(NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound) => {
                self.own().running_compute_processes_v2()
            }
            third => third,
        }
    }

    /// Whether a remapping of bad memory rows waits for a reset, and whether one has failed.
    pub(crate) fn row_remapping(&self) -> std::result::Result<(bool, bool), NvmlError> {
        let query = nvml_sym(self.card.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
        let (mut pending, mut failed) = (0, 0);
        // SAFETY: the handle is valid, and the pointers are to locals of the right type.
        nvml_try(unsafe { query(self.card.handle(), &mut 0, &mut 0, &mut pending, &mut failed) })?;
        Ok((pending != 0, failed != 0))
    }
}
