//! Finding and describing the devices of every platform.

use std::sync::{Mutex, PoisonError};

use accelport_sdk::{DeviceInfo, Health, Result, key};
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, Device};
use opencl3::platform::get_platforms;

use crate::driver::failure;

pub(crate) struct Found {
    pub(crate) id: String,
    pub(crate) handle: Device,
    platform: String,
}

/// Every device, and a warning for each platform that fails while others work.
pub(crate) fn devices() -> Result<(Vec<Found>, Vec<String>)> {
    // Some drivers start on their first call, and don't survive two at once.
    static STARTING: Mutex<()> = Mutex::new(());
    let _starting = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
    let platforms = get_platforms().map_err(failure("clGetPlatformIDs"))?;
    let mut platforms: Vec<_> = platforms
        .into_iter()
        .map(|platform| (platform.name().unwrap_or_default(), platform))
        .collect();
    // The loader's order is that of a folder's entries.
    platforms.sort_by(|a, b| a.0.cmp(&b.0));
    let (mut found, mut failures) = (Vec::<Found>::new(), Vec::new());
    for (name, platform) in platforms {
        let handles = platform.get_devices(CL_DEVICE_TYPE_ALL).map_err(failure(&name));
        for (place, handle) in
            handles.map_err(|error| failures.push(error)).into_iter().flatten().enumerate()
        {
            let handle = Device::new(handle);
            // One card can appear under two platforms, and some drivers give all theirs one UUID.
            let unique = uuid(&handle)
                .or_else(|| pci_address(&handle))
                .filter(|id| found.iter().all(|other| other.id != *id));
            let initials =
                name.split_whitespace().filter_map(|word| word.chars().next()).collect::<String>();
            let mut by_place =
                (place..).map(|place| format!("{}-{place}", initials.to_lowercase()));
            let id =
                unique.or_else(|| by_place.find(|id| found.iter().all(|other| other.id != *id)));
            found.push(Found { id: id.unwrap_or_default(), handle, platform: name.clone() });
        }
    }
    match failures.first() {
        Some(error) if found.is_empty() => Err(error.clone()),
        _ => Ok((found, failures.iter().map(ToString::to_string).collect())),
    }
}

fn has_extension(device: &Device, name: &str) -> bool {
    device.extensions().is_ok_and(|all| all.split_whitespace().any(|extension| extension == name))
}

fn uuid(device: &Device) -> Option<String> {
    let bytes = has_extension(device, "cl_khr_device_uuid").then(|| device.uuid_khr().ok())??;
    bytes
        .iter()
        .any(|&byte| byte != 0)
        .then(|| bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

fn pci_address(device: &Device) -> Option<String> {
    let pci = has_extension(device, "cl_khr_pci_bus_info")
        .then(|| device.pcibusinfokhr_intel().ok())??;
    Some(format!(
        "{:04x}:{:02x}:{:02x}.{:x}",
        pci.pci_domain, pci.pci_bus, pci.pci_device, pci.pci_function
    ))
}

impl Found {
    pub(crate) fn describe(&self) -> DeviceInfo {
        let handle = &self.handle;
        let kind = match handle.dev_type().unwrap_or(0) {
            bits if bits & CL_DEVICE_TYPE_GPU != 0 => "gpu",
            bits if bits & CL_DEVICE_TYPE_CPU != 0 => "cpu",
            _ => "accelerator",
        };
        // AMD's device name is its instruction set, such as gfx90a.
        let name = handle
            .board_name_amd()
            .ok()
            .filter(|name| !name.is_empty())
            .or_else(|| handle.name().ok());
        let has = |precision: &&str| {
            *precision == "fp32" || has_extension(handle, &format!("cl_khr_{precision}"))
        };
        let device =
            DeviceInfo::new(&self.id, name.as_deref().map_or("OpenCL device", str::trim), kind)
                .with(
                    key::PRECISIONS,
                    ["fp64", "fp32", "fp16"].into_iter().filter(has).collect::<Vec<_>>(),
                )
                .with_known(key::MEMORY_TOTAL_BYTES, handle.global_mem_size().ok())
                .with_known(key::UNIFIED_MEMORY, handle.host_unified_memory().ok())
                .with_known(key::PCI_ADDRESS, pci_address(handle))
                .with("opencl_platform", self.platform.as_str())
                .with_known("opencl_driver_version", handle.driver_version().ok())
                .with_known("opencl_compute_units", handle.max_compute_units().ok())
                .with_known("opencl_max_allocation_bytes", handle.max_mem_alloc_size().ok());
        match handle.available() {
            Ok(true) => device,
            _ => device.unhealthy(Health::Failed, "its driver says that it is not available"),
        }
    }
}
