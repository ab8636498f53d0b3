//! The cpu backend: the machine itself as one device, as far as this process may use it.
//!
//! CPU counts and memory obey the affinity mask and the tightest cgroup above the process, v1 or
//! v2. Everything is read from `/proc` and `/sys`; the option `root` names another folder that
//! holds those two.

#![forbid(unsafe_code)]

mod cgroup;
mod memory;
mod processor;
mod tree;
mod utilization;

use accelport_sdk::{
    Backend, Builtin, Choice, DeviceInfo, Error, ErrorKind, HostBuffer, Manifest, Options, Probe,
    ProbeFlags, Record, Request, Result, key,
};

use crate::cgroup::Cgroups;
use crate::memory::MemoryGauge;
use crate::processor::{Model, Topology};
use crate::tree::Tree;
use crate::utilization::UtilizationGauge;

/// This backend, for `accelport::builtin!`.
pub static PLUGIN: Builtin = accelport_sdk::builtin::<Cpu>();

const ID: &str = "cpu";

/// The backend.
#[doc(hidden)]
#[derive(Debug)]
pub struct Cpu {
    tree: Tree,
}

/// The machine, with the files of its statistics held open.
#[doc(hidden)]
#[derive(Debug)]
pub struct Machine {
    memory: MemoryGauge,
    utilization: UtilizationGauge,
}

impl Backend for Cpu {
    const MANIFEST: Manifest =
        Manifest::new("cpu", env!("CARGO_PKG_VERSION")).torch_device("cpu").collective("gloo");
    const HAS_MEMORY: bool = true;
    type Device = Machine;
    type Buffer = HostBuffer;

    fn create(options: &mut Options) -> Result<Self> {
        Ok(Self { tree: Tree::new(options.text("root")?.unwrap_or_else(|| "/".into())) })
    }

    fn probe(&self, flags: ProbeFlags) -> Result<Probe> {
        let (model, topology) = (Model::read(&self.tree), Topology::read(&self.tree)?);
        let cgroups = Cgroups::find(&self.tree);
        let gauge = MemoryGauge::open(&self.tree, &cgroups)?;
        let (quota, allowed) = (cgroups.cpu_quota(&self.tree), topology.allowed.len());
        let device = DeviceInfo::new(ID, model.name, "cpu")
            .with(key::ARCHITECTURE, model.architecture)
            .with(key::MEMORY_TOTAL_BYTES, gauge.read()?.total)
            .with(key::UNIFIED_MEMORY, true)
            .with(key::PRECISIONS, model.precisions)
            .with("cpu_count", quota.map_or(allowed, |quota| allowed.min(quota.ceil() as usize)))
            .with_known("cpu_quota", quota)
            .with_known("cpu_cores", topology.cores)
            .with_known("cpu_numa_nodes", topology.numa_nodes)
            .with_known("cpu_memory_limit_bytes", gauge.limit())
            .with_known(
                "cpu_oom_kills",
                flags.is_deep().then(|| cgroups.oom_kills(&self.tree)).flatten(),
            )
            .with(key::NEARBY_CPUS, topology.allowed);
        Ok(Probe::new([device]))
    }

    fn parse_devices(&self, request: &Request, _visible: u32) -> Result<Choice> {
        Ok(match *request {
            Request::Count(workers) => Choice::Slots(workers),
            _ => Choice::Standard,
        })
    }

    fn open(&self, id: &str) -> Result<Machine> {
        if id != ID {
            return Err(Error::no_such_device(id));
        }
        Ok(Machine {
            memory: MemoryGauge::open(&self.tree, &Cgroups::find(&self.tree))?,
            utilization: UtilizationGauge::open(&self.tree, processor::allowed_cpus(&self.tree)?),
        })
    }

    fn stats(&self, machine: &Machine) -> Result<Record> {
        let memory = machine.memory.read()?;
        Ok(Record::new()
            .with(key::MEMORY_TOTAL_BYTES, memory.total)
            .with(key::MEMORY_USED_BYTES, memory.total - memory.free)
            .with(key::MEMORY_FREE_BYTES, memory.free)
            .with_known(key::SWAP_TOTAL_BYTES, memory.swap.map(|swap| swap.total))
            .with_known(key::SWAP_USED_BYTES, memory.swap.map(|swap| swap.used))
            .with_known(key::UTILIZATION_PERCENT, machine.utilization.read()))
    }

    fn allocate(&self, machine: &Machine, bytes: u64) -> Result<HostBuffer> {
        // The kernel would grant more, and kill the process when the pages are written.
        let free = machine.memory.read()?.free;
        if bytes > free {
            let message = format!("{bytes} bytes asked for, but the host has {free} free");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        HostBuffer::new(bytes)
    }

    fn address(&self, buffer: &HostBuffer) -> Option<u64> {
        Some(buffer.address())
    }

    fn write(&self, _: &Machine, (buffer, offset): (&HostBuffer, u64), from: &[u8]) -> Result<()> {
        buffer.write(offset, from)
    }

    fn read(&self, _: &Machine, to: &mut [u8], (buffer, offset): (&HostBuffer, u64)) -> Result<()> {
        buffer.read(to, offset)
    }
}
