//! The OpenCL backend, which reaches AMD and Intel GPUs, and CPUs through PoCL. It is chosen only
//! by name or by a priority file.
//!
//! OpenCL has no current device and no device addresses, and knows little of a device's state.
//! It has no way to read a device without starting its driver, so `stats` starts it too.

mod describe;
#[allow(unsafe_code)]
mod driver;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use accelport_sdk::{
    Backend, Builtin, Error, ErrorKind, Manifest, Options, Probe, ProbeFlags, Record, Result, key,
};

use crate::driver::{Memory, Queue};

/// This backend, for `accelport::builtin!`.
pub static PLUGIN: Builtin = accelport_sdk::builtin::<OpenCl>();

/// The backend.
#[doc(hidden)]
#[derive(Debug)]
pub struct OpenCl;

/// A device of any platform.
#[doc(hidden)]
#[derive(Debug)]
pub struct Device {
    handle: opencl3::device::Device,
    capacity: u64,
    allocated: AtomicU64,
    queue: RwLock<Option<Queue>>,
}

/// Memory on a device.
#[doc(hidden)]
#[derive(Debug)]
pub struct Buffer {
    memory: Memory,
    size: u64,
}

impl Device {
    fn with_queue<T>(&self, work: impl FnOnce(&Queue) -> Result<T>) -> Result<T> {
        let queue = self.queue.read().unwrap_or_else(PoisonError::into_inner);
        work(queue.as_ref().ok_or_else(|| Error::invalid("the device is not set up"))?)
    }
}

impl Backend for OpenCl {
    const MANIFEST: Manifest = Manifest::new("opencl", env!("CARGO_PKG_VERSION"))
        .vendor("Khronos")
        .oom_device(&["CL_MEM_OBJECT_ALLOCATION_FAILURE"])
        .oom_host(&["CL_OUT_OF_HOST_MEMORY"]);
    const HAS_MEMORY: bool = true;
    type Device = Device;
    type Buffer = Buffer;

    fn create(_: &mut Options) -> Result<Self> {
        Ok(Self)
    }

    fn probe(&self, _: ProbeFlags) -> Result<Probe> {
        let (devices, warnings) = describe::devices()?;
        Ok(Probe::new(devices.iter().map(describe::Found::describe)).warnings(warnings))
    }

    fn open(&self, id: &str) -> Result<Device> {
        let found = describe::devices()?.0.into_iter().find(|found| found.id == id);
        let handle = found.ok_or_else(|| Error::no_such_device(id))?.handle;
        let capacity = handle.global_mem_size().map_err(driver::failure("clGetDeviceInfo"))?;
        Ok(Device { handle, capacity, allocated: AtomicU64::new(0), queue: RwLock::new(None) })
    }

    fn stats(&self, device: &Device) -> Result<Record> {
        let free = driver::free_memory(&device.handle).map(|free| free.min(device.capacity));
        Ok(Record::new()
            .with(key::MEMORY_TOTAL_BYTES, device.capacity)
            .with_known(key::MEMORY_FREE_BYTES, free)
            .with_known(key::MEMORY_USED_BYTES, free.map(|free| device.capacity - free))
            .with("opencl_allocated_bytes", device.allocated.load(Relaxed)))
    }

    fn setup(&self, device: &Device) -> Result<()> {
        *device.queue.write().unwrap_or_else(PoisonError::into_inner) =
            Some(Queue::new(&device.handle)?);
        Ok(())
    }

    fn teardown(&self, device: &Device) -> Result<()> {
        let queue = device.queue.write().unwrap_or_else(PoisonError::into_inner).take();
        queue.map_or(Ok(()), |queue| queue.finish())
    }

    fn allocate(&self, device: &Device, size: u64) -> Result<Buffer> {
        // Many drivers grant more than the device has, and fail later or swap.
        let fits = |held: u64| held.checked_add(size).filter(|&sum| sum <= device.capacity);
        device.allocated.fetch_update(Relaxed, Relaxed, fits).map_err(|held| {
            let message =
                format!("{size} bytes asked for, with {held} of {} allocated", device.capacity);
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let memory = device.with_queue(|queue| queue.allocate(size));
        memory
            .map(|memory| Buffer { memory, size })
            .inspect_err(|_| _ = device.allocated.fetch_sub(size, Relaxed))
    }

    fn free(&self, device: &Device, buffer: Buffer) -> Result<()> {
        device.allocated.fetch_sub(buffer.size, Relaxed);
        Ok(())
    }

    fn write(&self, device: &Device, to: (&Buffer, u64), from: &[u8]) -> Result<()> {
        device.with_queue(|queue| queue.write((&to.0.memory, to.1), from))
    }

    fn read(&self, device: &Device, to: &mut [u8], from: (&Buffer, u64)) -> Result<()> {
        device.with_queue(|queue| queue.read(to, (&from.0.memory, from.1)))
    }

    fn copy(
        &self,
        device: &Device,
        to: (&Buffer, u64),
        from: (&Buffer, u64),
        bytes: u64,
    ) -> Result<()> {
        device.with_queue(|queue| queue.copy((&to.0.memory, to.1), (&from.0.memory, from.1), bytes))
    }

    fn synchronize(&self, device: &Device) -> Result<()> {
        device.with_queue(Queue::finish)
    }
}
