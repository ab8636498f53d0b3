//! Which device and CPUs belong to this rank.

mod cpus;
mod launch;
mod slurm;

use std::sync::OnceLock;
use std::thread;

use accelport_loader::linux;
use serde::Serialize;

use self::cpus::Machine;
pub use self::launch::Launcher;
use self::launch::{Launch, MAX_LOCAL_RANKS, number, text};
use crate::{Device, ErrorKind, Host, Query, Result, Selection};

/// The machine as it was before this process was first pinned. Sharing out a share again would shrink it.
static UNPINNED: OnceLock<Machine> = OnceLock::new();

/// A rank's device and CPUs. Making one changes nothing; [`apply`](Self::apply) does.
///
/// ```
/// let binding = accelport::rank()?;
/// binding.apply()?;
/// println!("rank {} has {}, and {} threads", binding.rank(), binding.device(), binding.threads());
/// # Ok::<(), accelport::Error>(())
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct Binding {
    launcher: Launcher,
    rank: u32,
    local_rank: u32,
    world_size: u32,
    local_world_size: Option<u32>,
    device: Device,
    cpus: Vec<u32>,
    threads: usize,
}

impl Binding {
    /// What started this process.
    pub fn launcher(&self) -> Launcher {
        self.launcher
    }

    /// Its number among all the ranks.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// Its number among the ranks on this node.
    pub fn local_rank(&self) -> u32 {
        self.local_rank
    }

    /// How many ranks there are.
    pub fn world_size(&self) -> u32 {
        self.world_size
    }

    /// How many ranks this node has, if the launcher says.
    pub fn local_world_size(&self) -> Option<u32> {
        self.local_world_size
    }

    /// Its device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its CPUs, in order.
    pub fn cpus(&self) -> &[u32] {
        &self.cpus
    }

    /// How many compute threads it should run.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Pins every thread of this process to its CPUs. Visibility variables are left alone, since
    /// hiding a rank's peers can cost a collective library its fast links.
    pub fn apply(&self) -> Result<()> {
        let before = machine()?;
        UNPINNED.get_or_init(|| before);
        linux::pin_all_threads(&self.cpus).map_err(|error| {
            ErrorKind::Unavailable.because(format!("the threads can't be pinned: {error}"))
        })
    }

    /// The variables with which a program that this process starts gets the same device and CPUs.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let cpus: Vec<_> = self.cpus.iter().map(u32::to_string).collect();
        vec![
            ("ACCELPORT_BACKEND", self.device.backend().into()),
            ("ACCELPORT_DEVICES", format!("id:{}", self.device.id())),
            ("ACCELPORT_DEVICE_INDEX", self.device.plugin_index().to_string()),
            ("ACCELPORT_BOUND_BY", self.launcher.to_string()),
            ("ACCELPORT_RANK", self.rank.to_string()),
            ("ACCELPORT_LOCAL_RANK", self.local_rank.to_string()),
            ("ACCELPORT_WORLD_SIZE", self.world_size.to_string()),
            ("ACCELPORT_CPUS", cpus.join(",")),
            ("ACCELPORT_THREADS", self.threads.to_string()),
        ]
    }
}

impl Host {
    /// This process's device and CPUs, by the variables of the innermost launcher.
    ///
    /// More ranks than devices, or a binding that is ambiguous, is an error. cpu takes any number.
    pub fn rank(&self, query: &Query) -> Result<Binding> {
        let launch = Launch::detect(self.config.values.launcher)?;
        let selection = self.select(&query.clone().allow_unhealthy())?;
        let is_rebound = text("ACCELPORT_BOUND_BY").as_deref() == Some(launch.launcher.as_str())
            && number("ACCELPORT_RANK")? == Some(launch.rank)
            && selection.devices().len() == 1;
        if !is_rebound {
            return bind(&launch, &selection, &machine()?);
        }
        // `accelport run` has done the sharing out already.
        let alone = bind(&Launch::local(0, 1), &selection, &machine()?)?;
        let threads =
            number("ACCELPORT_THREADS")?.map_or(alone.threads, |threads| threads as usize);
        Ok(launch.binding(alone.device, alone.cpus, threads))
    }

    /// What each of `ranks` ranks on this node would get.
    pub fn preview_ranks(&self, query: &Query, ranks: u32) -> Result<Vec<Binding>> {
        if !(1..=MAX_LOCAL_RANKS).contains(&ranks) {
            return Err(ErrorKind::InvalidInput
                .because(format!("a node has from 1 to 65,536 ranks, not {ranks}")));
        }
        let (selection, machine) = (self.select(&query.clone().allow_unhealthy())?, machine()?);
        (0..ranks).map(|rank| bind(&Launch::local(rank, ranks), &selection, &machine)).collect()
    }
}

fn machine() -> Result<Machine> {
    if let Some(machine) = UNPINNED.get() {
        return Ok(machine.clone());
    }
    let unknown =
        |error| ErrorKind::Unavailable.because(format!("the allowed CPUs can't be read: {error}"));
    let allowed = linux::allowed_cpus().map_err(unknown)?;
    // This is the lesser of the allowed CPUs and the cgroups' quota.
    let quota =
        thread::available_parallelism().ok().map(usize::from).filter(|&cpus| cpus < allowed.len());
    Ok(Machine { allowed, quota, core_of: linux::core_of })
}

impl Launch {
    fn binding(&self, device: Device, cpus: Vec<u32>, threads: usize) -> Binding {
        let Self { launcher, rank, world_size, local_rank, local_size } = *self;
        Binding {
            launcher,
            rank,
            local_rank,
            world_size,
            local_world_size: local_size,
            device,
            cpus,
            threads,
        }
    }

    /// Whether the launcher has shown this rank only devices that are its own.
    fn has_bound_devices(&self, selection: &Selection) -> Result<bool> {
        let chosen = selection.chain().iter().find(|entry| entry.backend() == selection.backend());
        let visible = chosen.map_or(0, |entry| entry.devices().len() as u32);
        let variables = &selection.devices()[0].backend.manifest.visibility_variables;
        let mask = variables.iter().find_map(|name| text(name));
        match self.launcher {
            Launcher::Slurm => slurm::has_bound_devices(self, visible, mask.is_some()),
            // The usual wrapper script sets the mask to the local rank.
            Launcher::OpenMpi | Launcher::Mpich => {
                Ok(visible == 1 && mask == Some(self.local_rank.to_string()))
            }
            _ => Ok(false),
        }
    }

    /// Whether the local rank `other` is allowed the same CPUs as this one.
    fn cpu_sharing(&self) -> impl Fn(u32) -> bool {
        let by_slurm = slurm::cpu_sharing(self).filter(|_| self.launcher == Launcher::Slurm);
        let is_pinned =
            self.launcher == Launcher::OpenMpi && text("OMPI_MCA_orte_bound_at_launch").is_some();
        move |other| {
            by_slurm.as_ref().map_or(!is_pinned || other == self.local_rank, |shares| shares(other))
        }
    }
}

fn bind(launch: &Launch, selection: &Selection, machine: &Machine) -> Result<Binding> {
    let (devices, ranks, ours) = (selection.devices(), launch.neighbours(), launch.local_rank);
    let is_cpu = selection.backend() == "cpu";
    let is_bound = !is_cpu && launch.has_bound_devices(selection)?;
    if !is_cpu && !is_bound && ranks as usize > devices.len() {
        let (backend, count) = (selection.backend(), devices.len());
        return Err(ErrorKind::Unavailable.because(format!(
            "this node has {ranks} ranks but {backend} has {count} for them, and ranks never share a device"
        )));
    }
    let device = devices.get(ours as usize).filter(|_| !is_bound).unwrap_or(&devices[0]);
    if !device.health().is_usable() {
        return Err(ErrorKind::Unhealthy.because(device.ailment()));
    }

    let near = machine.near(&device.nearby_cpus());
    let is_everywhere = near == machine.allowed;
    let is_near = |other: u32| match devices.get(other as usize).filter(|_| !is_bound && !is_cpu) {
        Some(theirs) => machine.near(&theirs.nearby_cpus()) == near,
        // Their device can't be seen from here, so it is known to be near only if all CPUs are.
        None => other == ours || is_everywhere || is_cpu,
    };
    let is_allowed_alike = launch.cpu_sharing();
    let alike: Vec<_> = (0..ranks).filter(|&other| is_allowed_alike(other)).collect();
    let sharers: Vec<_> = alike.iter().copied().filter(|&other| is_near(other)).collect();
    let cpus =
        machine.share(near.clone(), sharers.partition_point(|&other| other < ours), sharers.len());
    // Ranks whose devices are hidden may be on these CPUs too, so none takes more than an even part.
    let busy = if is_bound {
        cpus.len().min(machine.allowed.len().div_ceil(alike.len()))
    } else {
        cpus.len()
    };
    Ok(launch.binding(device.clone(), cpus, machine.threads(busy, ranks as usize)))
}
