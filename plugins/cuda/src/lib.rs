//! The CUDA backend. It builds without a toolkit, loads the driver (470 or later) at run time, and
//! never panics without one.
//!
//! Probes and statistics go through NVML, so they create no context and leave the process free to
//! fork. Only `setup` initialises CUDA. It shares the device's primary context with the framework:
//! that is retained and released, and never reset.

mod capability;
mod describe;
#[allow(unsafe_code)]
mod driver;
mod mask;
mod probe;
mod stats;
mod system;

use std::path::PathBuf;
use std::sync::{PoisonError, RwLock};

use accelport_sdk::{
    Backend, Builtin, Error, ErrorKind, Manifest, Options, Probe, ProbeFlags, Record, Result,
};

use crate::driver::cuda::{self, Context};
use crate::driver::nvml::{self, Gpu};
use crate::system::System;

/// This backend, for `accelport::builtin!`.
pub static PLUGIN: Builtin = accelport_sdk::builtin::<Cuda>();

/// The backend.
#[doc(hidden)]
#[derive(Debug)]
pub struct Cuda {
    system: System,
}

/// A GPU or a MIG slice.
#[doc(hidden)]
#[derive(Debug)]
pub struct Device {
    uuid: String,
    /// `None` on a machine that has CUDA but no NVML.
    gpu: Option<Gpu>,
    context: RwLock<Option<Context>>,
}

/// Memory on a device, by its address.
#[doc(hidden)]
#[derive(Debug)]
pub struct Buffer(u64);

impl Device {
    fn with_context<T>(&self, work: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        let context = self.context.read().unwrap_or_else(PoisonError::into_inner);
        work(context.as_ref().ok_or_else(|| Error::invalid("the device is not set up"))?)
    }

    fn replace_context(&self, context: Option<Context>) -> Option<Context> {
        std::mem::replace(
            &mut self.context.write().unwrap_or_else(PoisonError::into_inner),
            context,
        )
    }
}

impl Backend for Cuda {
    const MANIFEST: Manifest = Manifest::new("cuda", env!("CARGO_PKG_VERSION"))
        .vendor("NVIDIA")
        .auto()
        .torch_device("cuda")
        .collective("nccl")
        .visibility_variables(&[mask::VARIABLE]);
    const HAS_MEMORY: bool = true;
    type Device = Device;
    type Buffer = Buffer;

    fn create(options: &mut Options) -> Result<Self> {
        let root = options.text("root")?.map_or_else(|| "/".into(), PathBuf::from);
        Ok(Self { system: System { root, log: options.log() } })
    }

    fn probe(&self, flags: ProbeFlags) -> Result<Probe> {
        probe::run(&self.system, flags)
    }

    fn open(&self, id: &str) -> Result<Device> {
        let gpu = match nvml::init(&self.system)? {
            Some(nvml) => Some(nvml::find(nvml, id)?),
            None if id.starts_with("GPU-") => None,
            None => return Err(Error::no_such_device(id)),
        };
        Ok(Device { uuid: id.into(), gpu, context: RwLock::new(None) })
    }

    fn stats(&self, device: &Device) -> Result<Record> {
        device.gpu.as_ref().map_or_else(|| Ok(Record::new()), |gpu| stats::read(gpu, &self.system))
    }

    fn setup(&self, device: &Device) -> Result<()> {
        let devices = cuda::load()?.init(&self.system)?;
        let ours =
            devices.into_iter().find(|visible| visible.is(&device.uuid)).ok_or_else(|| {
                let cause =
                    format!("has {} changed since CUDA started in this process?", mask::VARIABLE);
                Error::new(
                    ErrorKind::NoDevices,
                    format!("CUDA doesn't show {}; {cause}", device.uuid),
                )
            })?;
        device.replace_context(Some(ours.retain()?));
        Ok(())
    }

    fn teardown(&self, device: &Device) -> Result<()> {
        device.replace_context(None).map_or(Ok(()), Context::release)
    }

    fn enter(&self, device: &Device) -> Result<usize> {
        device.with_context(Context::enter)
    }

    fn leave(&self, device: &Device, previous: usize) -> Result<()> {
        device.with_context(|context| context.leave(previous))
    }

    fn allocate(&self, device: &Device, bytes: u64) -> Result<Buffer> {
        device.with_context(|context| context.allocate(bytes)).map(Buffer)
    }

    fn address(&self, buffer: &Buffer) -> Option<u64> {
        Some(buffer.0)
    }

    fn free(&self, device: &Device, buffer: Buffer) -> Result<()> {
        device.with_context(|context| context.free(buffer.0))
    }

    fn write(&self, device: &Device, to: (&Buffer, u64), from: &[u8]) -> Result<()> {
        device.with_context(|context| context.write(to.0.0 + to.1, from))
    }

    fn read(&self, device: &Device, to: &mut [u8], from: (&Buffer, u64)) -> Result<()> {
        device.with_context(|context| context.read(to, from.0.0 + from.1))
    }

    fn copy(
        &self,
        device: &Device,
        to: (&Buffer, u64),
        from: (&Buffer, u64),
        bytes: u64,
    ) -> Result<()> {
        device.with_context(|context| context.copy(to.0.0 + to.1, from.0.0 + from.1, bytes))
    }

    fn synchronize(&self, device: &Device) -> Result<()> {
        device.with_context(Context::synchronize)
    }
}
