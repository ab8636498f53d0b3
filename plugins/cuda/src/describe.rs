//! A device's properties and health.

use accelport_sdk::{DeviceInfo, Health, key};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{ComputeMode, EccCounter, MemoryError};
use nvml_wrapper::error::NvmlError;

use crate::capability::{self, Capability};
use crate::driver::cuda::Ordinal;
use crate::driver::nvml::{self, Gpu};
use crate::system::System;

const UNNAMED: &str = "NVIDIA GPU";

/// Words of 64 CPUs in an affinity mask: enough for the 8,192 that Linux allows.
const AFFINITY_WORDS: usize = 128;

pub(crate) fn capability_of(gpu: &Gpu) -> Option<Capability> {
    gpu.card.cuda_compute_capability().ok().map(|capability| (capability.major, capability.minor))
}

/// The card's PCI address as sysfs writes it. NVML has capitals, and eight digits for the domain.
pub(crate) fn pci_address(gpu: &Gpu) -> Option<String> {
    let pci = gpu.card.pci_info().ok()?;
    Some(format!("{:04x}:{}", pci.domain, pci.bus_id.split_once(':')?.1.to_ascii_lowercase()))
}

pub(crate) fn from_nvml(gpu: &Gpu, system: &System, deep: bool) -> DeviceInfo {
    let name = gpu.own().name().or_else(|_| gpu.card.name()).unwrap_or_else(|_| UNNAMED.into());
    let memory = gpu.memory();
    let (total, unified) = match &memory {
        Ok((total, ..)) => (Some(*total), Some(false)),
        // A part that shares the host's memory has none of its own to report.
        Err(NvmlError::NotSupported) => (system.host_memory().map(|(total, _)| total), Some(true)),
        Err(_) => (None, None),
    };
    let device = with_capability(DeviceInfo::new(&gpu.uuid, name, "gpu"), capability_of(gpu))
        .with_known(key::MEMORY_TOTAL_BYTES, total)
        .with_known(key::UNIFIED_MEMORY, unified)
        .with_known(key::PCI_ADDRESS, pci_address(gpu))
        .with_known(key::NEARBY_CPUS, nearby_cpus(gpu))
        .with_known("cuda_mig_parent", gpu.slice.as_ref().and_then(|_| gpu.card.uuid().ok()));
    match memory {
        Err(error) if nvml::is_loss(&error) => device.unhealthy(Health::Lost, error.to_string()),
        _ if matches!(gpu.card.compute_mode(), Ok(ComputeMode::Prohibited)) => device.unhealthy(
            Health::Denied,
            "its compute mode is prohibited; `nvidia-smi -c DEFAULT` allows work",
        ),
        _ => match deep.then(|| ailment(gpu)).flatten() {
            Some((health, reason)) => device.unhealthy(health, reason),
            None => device,
        },
    }
}

/// A device that CUDA shows and NVML doesn't.
pub(crate) fn from_cuda(ordinal: &Ordinal, index: usize) -> DeviceInfo {
    let Some(uuid) = &ordinal.uuid else { return unreachable(index, &NvmlError::GpuLost) };
    let name = ordinal.name().unwrap_or_else(|| UNNAMED.into());
    with_capability(DeviceInfo::new(format!("GPU-{uuid}"), name, "gpu"), ordinal.capability())
        .with_known(key::MEMORY_TOTAL_BYTES, ordinal.total_memory())
        .with_known(key::UNIFIED_MEMORY, ordinal.is_integrated())
}

/// A card that NVML counts but can't open.
pub(crate) fn unreachable(nvml_index: usize, error: &NvmlError) -> DeviceInfo {
    let health = if nvml::is_loss(error) { Health::Lost } else { Health::Failed };
    DeviceInfo::new(format!("{}{nvml_index}", nvml::LOST_ID), UNNAMED, "gpu")
        .unhealthy(health, error.to_string())
}

fn with_capability(device: DeviceInfo, capability: Option<Capability>) -> DeviceInfo {
    device
        .with_known(key::ARCHITECTURE, capability.and_then(capability::architecture))
        .with_known(key::PRECISIONS, capability.map(capability::precisions))
        .with_known(
            "cuda_compute_capability",
            capability.map(|(major, minor)| format!("{major}.{minor}")),
        )
}

fn nearby_cpus(gpu: &Gpu) -> Option<Vec<usize>> {
    let words = gpu.card.cpu_affinity(AFFINITY_WORDS).ok()?;
    let cpus = (0..words.len() * 64).filter(|cpu| words[cpu / 64] >> (cpu % 64) & 1 == 1);
    Some(cpus.collect::<Vec<_>>()).filter(|cpus| !cpus.is_empty())
}

/// The worst thing that a health check finds.
fn ailment(gpu: &Gpu) -> Option<(Health, String)> {
    let (pending, failed) = gpu.row_remapping().unwrap_or_default();
    let errors =
        gpu.card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile).unwrap_or(0);
    let by_hardware = ThrottleReasons::HW_SLOWDOWN
        | ThrottleReasons::HW_THERMAL_SLOWDOWN
        | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN;
    let slowed =
        gpu.card.current_throttle_reasons().is_ok_and(|reasons| reasons.intersects(by_hardware));
    let findings = [
        (failed, Health::Failed, "a bad memory row could not be remapped; replace the GPU".into()),
        (errors > 0, Health::Degraded, format!("{errors} uncorrected ECC errors; reset the GPU")),
        (pending, Health::Degraded, "a bad memory row waits to be remapped; reset the GPU".into()),
        (
            slowed,
            Health::Degraded,
            "the hardware is holding its clocks down; check cooling and power".into(),
        ),
    ];
    findings.into_iter().find(|finding| finding.0).map(|(_, health, reason)| (health, reason))
}
