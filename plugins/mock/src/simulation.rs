//! The simulation that every mock shares.

use std::env;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use accelport_sdk::{
    Backend, Choice, DeviceInfo, Error, ErrorKind, Health, HostBuffer, Manifest, Options, Probe,
    ProbeFlags, Record, Request, Result, Value, key,
};
use bytesize::ByteSize;

use crate::fault::Fault;
use crate::{Profile, mask};

/// The backend that simulates the hardware `P`.
#[derive(Debug)]
pub struct Mock<P> {
    profile: P,
    name: String,
    capacity: u64,
    nearby_cpus: Vec<Vec<u32>>,
    usage: Vec<Arc<Usage>>,
    fault: Option<Arc<Fault>>,
}

#[derive(Debug, Default)]
struct Usage {
    used: AtomicU64,
    peak: AtomicU64,
}

/// A simulated device.
#[derive(Debug)]
pub struct Device {
    /// Its place among all the devices, whatever the mask.
    number: u32,
    usage: Arc<Usage>,
    fault: Option<Arc<Fault>>,
}

/// Simulated memory, which counts against its device's capacity until it is dropped.
#[derive(Debug)]
pub struct Buffer {
    pages: HostBuffer,
    size: u64,
    usage: Arc<Usage>,
}

impl<P: Profile> Mock<P> {
    fn strike(&self, call: &str) -> Result<()> {
        self.fault.as_ref().map_or(Ok(()), |fault| fault.strike(call, None))
    }

    fn id(number: u32) -> String {
        format!("{}-{number}", P::MANIFEST.name())
    }

    fn describe(&self, number: u32) -> DeviceInfo {
        let device = DeviceInfo::new(Self::id(number), &self.name, P::KIND)
            .with(key::MEMORY_TOTAL_BYTES, self.capacity)
            .with_known(key::NEARBY_CPUS, self.nearby_cpus.get(number as usize).cloned());
        let device = self.profile.describe(device);
        match self.fault.as_ref().is_some_and(|fault| fault.has_lost(number)) {
            true => device.unhealthy(Health::Lost, "injected fault"),
            false => device,
        }
    }
}

impl Device {
    #[inline]
    fn strike(&self, call: &str) -> Result<()> {
        self.fault.as_ref().map_or(Ok(()), |fault| fault.strike(call, Some(self.number)))
    }
}

impl<P: Profile> Backend for Mock<P> {
    const MANIFEST: Manifest = P::MANIFEST.simulated().visibility_variables(P::MASK);
    const HAS_MEMORY: bool = true;
    type Device = Device;
    type Buffer = Buffer;

    fn create(options: &mut Options) -> Result<Self> {
        let devices = options.count("devices")?.unwrap_or(1);
        if devices > P::MAX_DEVICES {
            let (name, most) = (P::MANIFEST.name(), P::MAX_DEVICES);
            return Err(Error::invalid(format!(
                "{devices} devices given, but the limit for {name} is {most}"
            )));
        }
        let fault = Fault::from_options(options)?.map(Arc::new);
        fault.as_ref().map_or(Ok(()), |fault| fault.strike("create", None))?;
        Ok(Self {
            profile: P::configure(options)?,
            name: options.text("name")?.unwrap_or_else(|| P::MODEL.into()),
            capacity: options.value("memory").map_or(Ok(P::MEMORY_GIB << 30), capacity)?,
            nearby_cpus: options.value("nearby_cpus").map_or(Ok(Vec::new()), cpu_ranges)?,
            usage: (0..devices).map(|_| Arc::default()).collect(),
            fault,
        })
    }

    fn probe(&self, _: ProbeFlags) -> Result<Probe> {
        self.strike("probe")?;
        let total = self.usage.len() as u32;
        let mask = P::MASK.iter().find_map(|&variable| Some((variable, env::var_os(variable)?)));
        let Some((variable, mask)) = mask else {
            return Ok(Probe::new((0..total).map(|number| self.describe(number))));
        };
        let mask = mask.to_string_lossy();
        let (visible, warning) = mask::apply(variable, &mask, total);
        let found = Probe::new(visible.into_iter().map(|number| self.describe(number)));
        Ok(found.masked(variable, &mask, total as usize).warnings(warning))
    }

    fn parse_devices(&self, request: &Request, visible: u32) -> Result<Choice> {
        self.strike("parse_devices")?;
        P::permit(request, visible).map(|()| Choice::Standard)
    }

    fn open(&self, id: &str) -> Result<Device> {
        let found = (0..).zip(&self.usage).find(|&(number, _)| Self::id(number) == id);
        let (number, usage) = found.ok_or_else(|| Error::no_such_device(id))?;
        self.fault.as_ref().map_or(Ok(()), |fault| fault.strike("open", Some(number)))?;
        Ok(Device { number, usage: Arc::clone(usage), fault: self.fault.clone() })
    }

    fn stats(&self, device: &Device) -> Result<Record> {
        device.strike("stats")?;
        let used = device.usage.used.load(Relaxed);
        Ok(Record::new()
            .with(key::MEMORY_TOTAL_BYTES, self.capacity)
            .with(key::MEMORY_USED_BYTES, used)
            .with(key::MEMORY_FREE_BYTES, self.capacity - used)
            .with(key::MEMORY_PEAK_BYTES, device.usage.peak.load(Relaxed).max(used)))
    }

    fn setup(&self, device: &Device) -> Result<()> {
        device.strike("setup")
    }

    fn teardown(&self, device: &Device) -> Result<()> {
        device.strike("teardown")
    }

    fn enter(&self, device: &Device) -> Result<usize> {
        device.strike("enter").map(|()| 0)
    }

    fn leave(&self, device: &Device, _: usize) -> Result<()> {
        device.strike("leave")
    }

    fn allocate(&self, device: &Device, size: u64) -> Result<Buffer> {
        device.strike("allocate")?;
        let fits = |used: u64| used.checked_add(size).filter(|&sum| sum <= self.capacity);
        let usage = &device.usage;
        let before = usage.used.fetch_update(Relaxed, Relaxed, fits).map_err(|used| {
            let (name, free) = (P::MANIFEST.name(), self.capacity - used);
            let message =
                format!("simulated {name} out of memory: {size} bytes asked for, {free} free");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        let pages =
            HostBuffer::new(size).inspect_err(|_| _ = usage.used.fetch_sub(size, Relaxed))?;
        usage.peak.fetch_max(before + size, Relaxed);
        Ok(Buffer { pages, size, usage: Arc::clone(usage) })
    }

    fn address(&self, buffer: &Buffer) -> Option<u64> {
        Some(buffer.pages.address())
    }

    fn free(&self, device: &Device, _: Buffer) -> Result<()> {
        device.strike("free")
    }

    fn write(&self, device: &Device, (buffer, offset): (&Buffer, u64), from: &[u8]) -> Result<()> {
        device.strike("write").and_then(|()| buffer.pages.write(offset, from))
    }

    fn read(&self, device: &Device, to: &mut [u8], (buffer, offset): (&Buffer, u64)) -> Result<()> {
        device.strike("read").and_then(|()| buffer.pages.read(to, offset))
    }

    fn copy(
        &self,
        device: &Device,
        to: (&Buffer, u64),
        from: (&Buffer, u64),
        bytes: u64,
    ) -> Result<()> {
        device.strike("copy")?;
        to.0.pages.copy_from(to.1, (&from.0.pages, from.1), bytes)
    }

    fn synchronize(&self, device: &Device) -> Result<()> {
        device.strike("synchronize")
    }
}

impl<P> Drop for Mock<P> {
    fn drop(&mut self) {
        self.fault.iter().for_each(|fault| fault.strike_on_drop("destroy", None));
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.fault.iter().for_each(|fault| fault.strike_on_drop("close", Some(self.number)));
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.usage.used.fetch_sub(self.size, Relaxed);
    }
}

fn capacity(value: Value) -> Result<u64> {
    let bytes = value.to_string().trim().parse::<ByteSize>().ok().map(|size| size.as_u64());
    bytes.filter(|bytes| (1..1 << 62).contains(bytes)).ok_or_else(|| {
        Error::invalid(format!("option `memory` must be a size such as \"16GiB\", not `{value}`"))
    })
}

fn cpu_ranges(value: Value) -> Result<Vec<Vec<u32>>> {
    let range = |text: &String| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let number = |text: &str| text.trim().parse::<u16>().ok().map(u32::from);
        Some((number(first)?..=number(last)?).collect())
    };
    value.as_texts().and_then(|texts| texts.iter().map(range).collect()).ok_or_else(|| {
        Error::invalid(format!(
            "option `nearby_cpus` must be like [\"0-15\", \"16-31\"], not `{value}`"
        ))
    })
}
