//! The CUDA driver API.
//!
//! cudarc's own loader panics without a driver and prefers a toolkit's stub `libcuda.so`. So this
//! opens `libcuda.so.1` itself, and has the compiler check each declaration against cudarc's.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::OnceLock;

use accelport_sdk::{Error, ErrorKind, Result};
use cudarc::driver::sys::{
    self, CUcontext, CUdevice, CUdevice_attribute as Attribute, CUdeviceptr, CUstream, CUuuid,
};

use super::cuda_status::{self, NO_DEVICE, STUB_LIBRARY};
use crate::capability::Capability;
use crate::system::{System, loaded_path};

pub(crate) const LIBRARY: &str = "libcuda.so.1";

/// CUDA 11.4, which came with driver 470.
const OLDEST: c_int = 11_040;

macro_rules! api {
    ($($name:ident($($argument:ty),*);)*) => {
        #[derive(Debug)]
        #[allow(non_snake_case)]
        pub(crate) struct Driver {
            $($name: unsafe extern "C" fn($($argument),*) -> u32,)*
            /// Not checked against cudarc, whose declaration takes its enum.
            cuGetErrorName: unsafe extern "C" fn(u32, *mut *const c_char) -> u32,
        }

        $(const _: unsafe fn($($argument),*) -> sys::CUresult = sys::$name;)*

        impl Driver {
            /// The error is the name of a function that the library lacks.
            fn resolve(library: &ManuallyDrop<libloading::Library>) -> std::result::Result<Self, &'static str> {
                // SAFETY: each type is that of the function of that name, in a library that stays loaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|_| stringify!($name))?,)*
                        cuGetErrorName: *library.get("cuGetErrorName").map_err(|_| "cuGetErrorName")?,
                    })
                }
            }
        }
    };
}

api! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    // Only the second version gives a MIG slice's own UUID.
    cuDeviceGetUuid_v2(*mut CUuuid, CUdevice);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetAttribute(*mut c_int, Attribute, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxSetCurrent(CUcontext);
    cuCtxSynchronize();
    cuStreamSynchronize(CUstream);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemcpyHtoD_v2(CUdeviceptr, *const c_void, usize);
    cuMemcpyDtoH_v2(*mut c_void, CUdeviceptr, usize);
    cuMemcpyDtoD_v2(CUdeviceptr, CUdeviceptr, usize);
}

/// Calls a driver function, and turns its code into a result.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}

/// Loads the driver without initialising it.
pub(crate) fn load() -> Result<&'static Driver> {
    static DRIVER: OnceLock<Driver> = OnceLock::new();
    if let Some(driver) = DRIVER.get() {
        return Ok(driver);
    }
    let absent = |why: String| Error::new(ErrorKind::NoDriver, why);
    let too_old = |why: String| {
        let message = format!("{} {why}; driver 470 or later is needed", loaded_path(LIBRARY));
        Error::new(ErrorKind::DriverMismatch, message)
    };
    let library = super::open(LIBRARY).map_err(|_| absent(format!("{LIBRARY} can't be loaded")))?;
    let driver = Driver::resolve(&library).map_err(|name| too_old(format!("has no {name}")))?;
    let mut version = 0;
    // SAFETY: the pointer is valid, and this call needs no `cuInit`.
    match unsafe { (driver.cuDriverGetVersion)(&mut version) } {
        STUB_LIBRARY => {
            Err(absent(format!("{} is the toolkit's stub, not a driver", loaded_path(LIBRARY))))
        }
        0 if version < OLDEST => {
            Err(too_old(format!("has CUDA {}.{}", version / 1000, version % 1000 / 10)))
        }
        code => driver.check("cuDriverGetVersion", code).map(|()| DRIVER.get_or_init(|| driver)),
    }
}

impl Driver {
    /// Initialises CUDA, and lists the devices that it shows, in its order. From then on, a child
    /// that this process forks can't use CUDA.
    pub(crate) fn init(&'static self, system: &System) -> Result<Vec<Ordinal>> {
        let mut count = 0;
        // SAFETY: each pointer is to a local of the right type.
        unsafe {
            match (self.cuInit)(0) {
                NO_DEVICE => return Ok(Vec::new()),
                code if cuda_status::is_mismatch(code) => return Err(system.mismatch(LIBRARY)),
                code => self.check("cuInit", code)?,
            }
            call!(self, cuDeviceGetCount(&mut count))?;
            let ordinal = |index| {
                let (mut device, mut uuid) = (0, CUuuid { bytes: [0; 16] });
                call!(self, cuDeviceGet(&mut device, index))?;
                // A lost device fails alone.
                let known = call!(self, cuDeviceGetUuid_v2(&mut uuid, device)).is_ok();
                Ok(Ordinal { driver: self, device, uuid: known.then(|| format_uuid(&uuid)) })
            };
            (0..count).map(ordinal).collect()
        }
    }

    fn check(&self, call: &str, code: u32) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: on success, the driver points `name` at static, terminated text.
        let name = unsafe {
            let named = (self.cuGetErrorName)(code, &mut name) == 0 && !name.is_null();
            named.then(|| CStr::from_ptr(name).to_string_lossy())
        };
        Err(cuda_status::error(call, code, name.as_deref()))
    }
}

fn format_uuid(uuid: &CUuuid) -> String {
    let hex: String = uuid.bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// A device as CUDA shows it.
#[derive(Debug)]
pub(crate) struct Ordinal {
    driver: &'static Driver,
    device: CUdevice,
    /// Without NVML's `GPU-` or `MIG-`.
    pub(crate) uuid: Option<String>,
}

impl Ordinal {
    /// Whether this is the device that NVML calls `uuid`.
    pub(crate) fn is(&self, uuid: &str) -> bool {
        self.uuid.is_some() && self.uuid.as_deref() == uuid.get(4..)
    }

    pub(crate) fn name(&self) -> Option<String> {
        let mut name = [0u8; 256];
        // SAFETY: the buffer is longer than the driver is told.
        unsafe { call!(self.driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.device)) }
            .ok()?;
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into())
    }

    pub(crate) fn total_memory(&self) -> Option<u64> {
        let mut bytes = 0;
        // SAFETY: the pointer is to a local of the right type.
        unsafe { call!(self.driver, cuDeviceTotalMem_v2(&mut bytes, self.device)) }
            .ok()
            .map(|()| bytes as u64)
    }

    pub(crate) fn capability(&self) -> Option<Capability> {
        let major = self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
        major.zip(self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR))
    }

    pub(crate) fn is_integrated(&self) -> Option<bool> {
        self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED).map(|flag| flag != 0)
    }

    fn attribute(&self, attribute: Attribute) -> Option<c_int> {
        let mut value = 0;
        // SAFETY: the pointer is to a local of the right type.
        unsafe { call!(self.driver, cuDeviceGetAttribute(&mut value, attribute, self.device)) }
            .ok()
            .map(|()| value)
    }

    /// Takes a share in the device's primary context, without making it current.
    pub(crate) fn retain(self) -> Result<Context> {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is to a local of the right type.
        unsafe { call!(self.driver, cuDevicePrimaryCtxRetain(&mut context, self.device)) }?;
        Ok(Context {
            driver: self.driver,
            device: self.device,
            address: context.expose_provenance(),
        })
    }
}

/// A share in a device's primary context. The driver checks every device address that it is given.
#[derive(Debug)]
pub(crate) struct Context {
    driver: &'static Driver,
    device: CUdevice,
    address: usize,
}

impl Context {
    pub(crate) fn release(self) -> Result<()> {
        // SAFETY: this undoes the one retain that made `self`.
        unsafe { call!(self.driver, cuDevicePrimaryCtxRelease_v2(self.device)) }
    }

    /// Makes this the thread's context, and returns the one that was. It replaces the top of the
    /// thread's stack, as frameworks do, so it is restored whatever they set in between.
    pub(crate) fn enter(&self) -> Result<usize> {
        let mut previous = ptr::null_mut();
        // SAFETY: the pointer is to a local of the right type.
        unsafe { call!(self.driver, cuCtxGetCurrent(&mut previous)) }?;
        self.leave(self.address).map(|()| previous.expose_provenance())
    }

    pub(crate) fn leave(&self, previous: usize) -> Result<()> {
        // SAFETY: the address is null or came from the driver, which refuses one that has died since.
        unsafe { call!(self.driver, cuCtxSetCurrent(ptr::with_exposed_provenance_mut(previous))) }
    }

    fn within(&self, work: impl FnOnce(&Driver) -> Result<()>) -> Result<()> {
        let previous = self.enter()?;
        work(self.driver).and(self.leave(previous))
    }

    /// A copy may return before it is done, so this waits for the stream that it ran on.
    fn transfer(&self, copy: impl FnOnce(&Driver) -> Result<()>) -> Result<()> {
        // SAFETY: null is the default stream.
        let wait = |driver: &Driver| unsafe { call!(driver, cuStreamSynchronize(ptr::null_mut())) };
        self.within(|driver| copy(driver).and_then(|()| wait(driver)))
    }

    pub(crate) fn allocate(&self, bytes: u64) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the pointer is to a local of the right type.
        self.within(|driver| unsafe {
            call!(driver, cuMemAlloc_v2(&mut address, bytes as usize))
        })?;
        Ok(address)
    }

    pub(crate) fn free(&self, address: u64) -> Result<()> {
        // SAFETY: no host memory is involved.
        self.within(|driver| unsafe { call!(driver, cuMemFree_v2(address)) })
    }

    pub(crate) fn write(&self, to: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the slice outlives the copy.
        self.transfer(|driver| unsafe {
            call!(driver, cuMemcpyHtoD_v2(to, from.as_ptr().cast(), from.len()))
        })
    }

    pub(crate) fn read(&self, to: &mut [u8], from: u64) -> Result<()> {
        // SAFETY: a copy to the host has finished when it returns, and writes only the slice.
        self.within(|driver| unsafe {
            call!(driver, cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), from, to.len()))
        })
    }

    pub(crate) fn copy(&self, to: u64, from: u64, bytes: u64) -> Result<()> {
        // SAFETY: no host memory is involved.
        self.transfer(|driver| unsafe { call!(driver, cuMemcpyDtoD_v2(to, from, bytes as usize)) })
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: it takes no arguments.
        self.within(|driver| unsafe { call!(driver, cuCtxSynchronize()) })
    }
}
