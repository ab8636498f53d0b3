//! What the processor is, and which of its CPUs this process may run on.

use std::collections::BTreeSet;

use accelport_sdk::Result;

use crate::tree::{Tree, cpu_list, fields};

/// Each precision, and the flags of `/proc/cpuinfo` that mean instructions for it: x86's, then Arm's.
const PRECISION_FLAGS: [(&str, &[&str]); 4] = [
    ("fp16", &["avx512_fp16", "amx_fp16", "asimdhp"]),
    ("bf16", &["avx512_bf16", "amx_bf16", "bf16"]),
    ("fp8", &["amx_fp8", "f8fma"]),
    ("int8", &["avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm"]),
];

/// Arm's own cores by part number. Its kernels give no model name.
const ARM_PARTS: [(&str, &str); 5] = [
    ("0xd0c", "Neoverse-N1"),
    ("0xd40", "Neoverse-V1"),
    ("0xd49", "Neoverse-N2"),
    ("0xd4f", "Neoverse-V2"),
    ("0xd84", "Neoverse-V3"),
];

pub(crate) struct Model {
    pub(crate) name: String,
    pub(crate) architecture: &'static str,
    pub(crate) precisions: Vec<&'static str>,
}

impl Model {
    pub(crate) fn read(tree: &Tree) -> Self {
        // The first processor's entry is enough, and a large machine takes long to write them all.
        let first =
            tree.open("/proc/cpuinfo").and_then(|file| file.read_until(|t| t.contains("\n\n")));
        let info = first.unwrap_or_default();
        let [x86, arm, name] = fields(&info, ["flags", "Features", "model name"]);
        let (architecture, flags) = match (x86, arm) {
            (Some(flags), _) => ("x86_64", flags),
            (_, Some(flags)) => ("aarch64", flags),
            _ => (std::env::consts::ARCH, ""),
        };
        let flags = format!(" {flags} ");
        let has = |wanted: &[&str]| wanted.iter().any(|flag| flags.contains(&format!(" {flag} ")));
        let extra =
            PRECISION_FLAGS.into_iter().filter(|(_, flags)| has(flags)).map(|(name, _)| name);
        let name = name.filter(|name| !name.is_empty()).map(String::from);
        Self {
            name: name.or_else(|| arm_name(&info)).unwrap_or(format!("{architecture} processor")),
            architecture,
            precisions: ["fp64", "fp32"].into_iter().chain(extra).collect(),
        }
    }
}

fn arm_name(info: &str) -> Option<String> {
    let [Some(maker), Some(part)] = fields(info, ["CPU implementer", "CPU part"]) else {
        return None;
    };
    Some(match ARM_PARTS.iter().find(|(number, _)| maker == "0x41" && *number == part) {
        Some((_, name)) => format!("Arm {name}"),
        None => format!("aarch64 processor (implementer {maker}, part {part})"),
    })
}

/// The allowed CPUs, and how many cores and NUMA nodes they lie on.
pub(crate) struct Topology {
    pub(crate) allowed: Vec<u32>,
    pub(crate) cores: Option<usize>,
    pub(crate) numa_nodes: Option<usize>,
}

impl Topology {
    pub(crate) fn read(tree: &Tree) -> Result<Self> {
        let allowed = allowed_cpus(tree)?;
        Ok(Self { cores: cores(tree, &allowed), numa_nodes: numa_nodes(tree, &allowed), allowed })
    }
}

/// The CPUs in the affinity mask that are online. The kernel keeps the mask within any cpuset.
pub(crate) fn allowed_cpus(tree: &Tree) -> Result<Vec<u32>> {
    const ONLINE: &str = "/sys/devices/system/cpu/online";
    let status = tree
        .open("/proc/self/status")
        .and_then(|file| file.read_until(|text| text.contains("\nMems_allowed")));
    let status = status.unwrap_or_default();
    let mask = fields(&status, ["Cpus_allowed_list"])[0].and_then(cpu_list);
    match (mask, tree.line(ONLINE).and_then(|text| cpu_list(&text))) {
        (Some(mask), Some(online)) => {
            Ok(mask.into_iter().filter(|cpu| online.binary_search(cpu).is_ok()).collect())
        }
        (mask, online) => mask.or(online).ok_or_else(|| tree.unreadable(ONLINE)),
    }
}

fn cores(tree: &Tree, allowed: &[u32]) -> Option<usize> {
    let (mut seen, mut cores) = (BTreeSet::new(), 0);
    for cpu in allowed {
        if !seen.contains(cpu) {
            let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
            seen.extend(cpu_list(&tree.line(path)?)?);
            cores += 1;
        }
    }
    Some(cores)
}

fn numa_nodes(tree: &Tree, allowed: &[u32]) -> Option<usize> {
    const NODES: &str = "/sys/devices/system/node";
    let nodes = cpu_list(&tree.line(format!("{NODES}/online"))?)?.into_iter();
    let cpus =
        nodes.filter_map(|node| cpu_list(&tree.line(format!("{NODES}/node{node}/cpulist"))?));
    let used = cpus.filter(|cpus| cpus.iter().any(|cpu| allowed.binary_search(cpu).is_ok()));
    Some(used.count()).filter(|&count| count > 0)
}
