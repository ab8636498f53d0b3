//! A Rust plugin with an option, a rule for specs, a current device and memory.
//!
//! `cargo build -p accelport-examples --example accelport_plugin_toy` builds it.

use std::cell::Cell;

use accelport_sdk::{
    Backend, Choice, DeviceInfo, Error, HostBuffer, Manifest, Options, Probe, ProbeFlags, Request,
    Result,
};

thread_local! {
    /// Stands in for a driver's current device: its number plus one, or 0 for none.
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

struct Toy {
    ids: Vec<String>,
}

impl Backend for Toy {
    const MANIFEST: Manifest =
        Manifest::new("toy", "1.0.0").vendor("Example").auto().oom_device(&["TOY_ERROR_FULL"]);
    const HAS_MEMORY: bool = true;
    type Device = usize;
    type Buffer = HostBuffer;

    fn create(options: &mut Options) -> Result<Self> {
        match options.count("chips")?.unwrap_or(2) {
            chips @ ..=16 => {
                Ok(Self { ids: (0..chips).map(|chip| format!("chip-{chip}")).collect() })
            }
            chips => Err(Error::invalid(format!("a board has at most 16 chips, not {chips}"))),
        }
    }

    fn probe(&self, _: ProbeFlags) -> Result<Probe> {
        Ok(Probe::new(self.ids.iter().map(|id| DeviceInfo::new(id, "Toy chip", "npu"))))
    }

    fn parse_devices(&self, request: &Request, _visible: u32) -> Result<Choice> {
        // By default, this hardware runs on one chip.
        Ok(if *request == Request::Auto { Choice::Indices(vec![0]) } else { Choice::Standard })
    }

    fn open(&self, id: &str) -> Result<usize> {
        self.ids.iter().position(|known| known == id).ok_or_else(|| Error::no_such_device(id))
    }

    fn enter(&self, chip: &usize) -> Result<usize> {
        Ok(CURRENT.replace(chip + 1))
    }

    fn leave(&self, _: &usize, previous: usize) -> Result<()> {
        CURRENT.set(previous);
        Ok(())
    }

    fn allocate(&self, _: &usize, bytes: u64) -> Result<HostBuffer> {
        HostBuffer::new(bytes)
    }

    fn write(&self, _: &usize, (buffer, offset): (&HostBuffer, u64), from: &[u8]) -> Result<()> {
        buffer.write(offset, from)
    }

    fn read(&self, _: &usize, to: &mut [u8], (buffer, offset): (&HostBuffer, u64)) -> Result<()> {
        buffer.read(to, offset)
    }
}

accelport_sdk::export!(Toy);
