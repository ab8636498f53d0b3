//! The host's memory and swap, within the limits of every cgroup above the process.

use std::path::Path;

use accelport_sdk::{Error, Result};

use crate::cgroup::{Cgroups, Version};
use crate::tree::{Pseudofile, Tree, numbers};

const MEMINFO: &str = "/proc/meminfo";

/// In v1, "no limit" is a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

pub(crate) struct Memory {
    pub(crate) total: u64,
    pub(crate) free: u64,
    pub(crate) swap: Option<Swap>,
}

#[derive(Clone, Copy)]
pub(crate) struct Swap {
    pub(crate) total: u64,
    pub(crate) used: u64,
}

/// Holds open the files of the groups that had a limit when it was made.
#[derive(Debug)]
pub(crate) struct MemoryGauge {
    meminfo: Pseudofile,
    groups: Vec<Group>,
}

#[derive(Debug)]
struct Group {
    version: Version,
    memory: Option<Counter>,
    stat: Option<Pseudofile>,
    /// Swap alone in v2; memory and swap together in v1.
    swap: Option<Counter>,
}

#[derive(Debug)]
struct Counter {
    limit: Pseudofile,
    usage: Option<Pseudofile>,
}

impl MemoryGauge {
    pub(crate) fn open(tree: &Tree, cgroups: &Cgroups) -> Result<Self> {
        let meminfo = tree.open(MEMINFO).ok_or_else(|| tree.unreadable(MEMINFO))?;
        let groups = cgroups.memory.iter().flat_map(|memory| {
            memory.folders.iter().filter_map(|folder| Group::open(tree, memory.version, folder))
        });
        Ok(Self { meminfo, groups: groups.collect() })
    }

    /// The tightest limit that a cgroup sets.
    pub(crate) fn limit(&self) -> Option<u64> {
        self.groups.iter().filter_map(|group| group.memory.as_ref()?.limit.number()).min()
    }

    pub(crate) fn read(&self) -> Result<Memory> {
        let info = self.meminfo.read_until(|text| text.contains("\nDirty:")).unwrap_or_default();
        let names = ["MemTotal", "MemFree", "MemAvailable", "SwapTotal", "SwapFree"];
        let [total, unused, available, swap_total, swap_free] =
            numbers(&info, names).map(|kib| Some(kib?.saturating_mul(1024)));
        let (total, free) = total
            .zip(available.or(unused))
            .ok_or_else(|| Error::failed(format!("{MEMINFO} has no MemTotal or no MemFree")))?;
        let swap = swap_total.zip(swap_free);
        let swap = swap.map(|(total, free)| Swap { total, used: total.saturating_sub(free) });
        let mut memory = Memory { total, free, swap };
        for group in &self.groups {
            group.tighten(&mut memory);
        }
        Ok(Memory { free: memory.free.min(memory.total), ..memory })
    }
}

impl Group {
    fn open(tree: &Tree, version: Version, folder: &Path) -> Option<Self> {
        let counter = |limit: &str, usage: &str| {
            let limit = tree.open(folder.join(limit))?;
            limit.number().filter(|&bytes| bytes < UNLIMITED)?;
            Some(Counter { limit, usage: tree.open(folder.join(usage)) })
        };
        let (memory, swap) = match version {
            Version::V1 => {
                let memory = counter("memory.limit_in_bytes", "memory.usage_in_bytes")?;
                (
                    Some(memory),
                    counter("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"),
                )
            }
            Version::V2 => (
                counter("memory.max", "memory.current"),
                counter("memory.swap.max", "memory.swap.current"),
            ),
        };
        let stat = memory.as_ref().and_then(|_| tree.open(folder.join("memory.stat")));
        (memory.is_some() || swap.is_some()).then_some(Self { version, memory, stat, swap })
    }

    fn tighten(&self, memory: &mut Memory) {
        let counted = self.memory.as_ref().and_then(Counter::read);
        if let Some((limit, usage)) = counted {
            memory.total = memory.total.min(limit);
            // The cache is read only where it can matter, since the kernel is slow to total it.
            if limit.saturating_sub(usage) < memory.free {
                let held = usage.saturating_sub(self.reclaimable());
                memory.free = memory.free.min(limit.saturating_sub(held));
            }
        }
        let Some(swap) = memory.swap.as_mut().filter(|swap| swap.total > 0) else { return };
        let Some((mut total, mut used)) = self.swap.as_ref().and_then(Counter::read) else {
            return;
        };
        if let (Version::V1, Some((limit, usage))) = (self.version, counted) {
            (total, used) = (total.saturating_sub(limit), used.saturating_sub(usage));
        }
        if total < swap.total {
            *swap = Swap { total, used: used.min(total) };
        }
    }

    /// The file cache that the kernel would drop first. It counts as usage, but is as good as free.
    fn reclaimable(&self) -> u64 {
        let name = match self.version {
            Version::V1 => "total_inactive_file",
            Version::V2 => "inactive_file",
        };
        self.stat.as_ref().and_then(|stat| numbers(&stat.read()?, [name])[0]).unwrap_or(0)
    }
}

impl Counter {
    fn read(&self) -> Option<(u64, u64)> {
        Some((self.limit.number()?, self.usage.as_ref().and_then(Pseudofile::number).unwrap_or(0)))
    }
}
