//! Which devices CUDA will show, and in what order.
//!
//! NVML ignores the mask and lists cards by their place on the bus, while CUDA applies the mask and
//! puts the fastest first. Usually CUDA's list can be worked out from NVML's. Where it can't, a
//! disposable process asks CUDA and joins the two by UUID; any other says that it is unverified.

use std::cmp::Reverse;
use std::env;

use accelport_sdk::{DeviceInfo, Error, ErrorKind, Probe, ProbeFlags, Result, key};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;

use crate::driver::cuda::{self, Ordinal};
use crate::driver::nvml::{self, Gpu};
use crate::system::{System, loaded_version};
use crate::{describe, mask};

const ORDER_VARIABLE: &str = "CUDA_DEVICE_ORDER";

pub(crate) fn run(system: &System, flags: ProbeFlags) -> Result<Probe> {
    let Some(nvml) = nvml::init(system)? else { return without_nvml(system, flags) };
    let survey = Survey::take(nvml)?;
    let driver = cuda::load().map_err(|error| survey.explain_missing_cuda(error, system))?;
    let version = nvml.sys_driver_version().ok();
    let (expected, warning) = survey.expected();
    let describe = |gpu| describe::from_nvml(gpu, system, flags.is_deep());
    let mut devices: Vec<_> = expected.into_iter().map(|entry| entry.describe(describe)).collect();
    let mut notes = Vec::from_iter(
        (survey.denied > 0).then(|| format!("access to {} more is denied", survey.denied)),
    );

    // A mask that leaves nothing needs no second opinion, unless it names MIG slices in the old form.
    let has_any = !devices.is_empty() || survey.mask_prefix() == Some("MIG-");
    let doubt = survey.doubt().filter(|_| has_any);
    // Another release of the library may be a compatibility package, or a mistake. Only CUDA knows.
    let is_foreign =
        loaded_version(cuda::LIBRARY).is_some_and(|ours| Some(&ours) != version.as_ref());
    let must_ask = doubt.is_some() || (has_any && (is_foreign || flags.is_deep()));
    let shown = match (must_ask && flags.is_disposable()).then(|| driver.init(system)) {
        // A lost card can keep CUDA from starting, and is then the thing to report.
        Some(Err(_)) if survey.cards.iter().any(|card| card.gpu.is_err()) => None,
        shown => shown.transpose()?,
    };
    match (doubt, shown) {
        (Some(_), Some(shown)) => {
            devices = (0..)
                .zip(&shown)
                .map(|(index, ordinal)| survey.join(index, ordinal, describe))
                .collect()
        }
        (None, Some(shown)) if shown.is_empty() => {
            return Err(Error::failed(
                "NVML sees GPUs but CUDA sees none; check that /dev/nvidia-uvm can be opened",
            ));
        }
        (Some(doubt), None) => notes.push(format!("the order is unverified, since {doubt}")),
        (None, _) => {}
    }
    let found = Probe::new(devices).with_known(key::DRIVER_VERSION, version).warnings(warning);
    Ok(match &survey.mask {
        Some(mask) => found.masked(mask::VARIABLE, mask, survey.candidates().len()).notes(notes),
        None => found.notes(notes),
    })
}

/// Jetson boards and some containers have CUDA alone.
fn without_nvml(system: &System, flags: ProbeFlags) -> Result<Probe> {
    let absent = |why: &str| {
        Error::new(ErrorKind::NoDriver, format!("{} can't be loaded{why}", nvml::LIBRARY))
    };
    let driver = cuda::load().map_err(|error| match error.kind() {
        ErrorKind::NoDriver => absent(&format!(", and {error}")),
        _ => error,
    })?;
    if !flags.is_disposable() {
        return Err(absent(", and asking CUDA instead needs an isolated probe"));
    }
    let shown = driver.init(system)?;
    let devices =
        shown.iter().enumerate().map(|(index, ordinal)| describe::from_cuda(ordinal, index));
    Ok(Probe::new(devices).notes([format!("there are no statistics without {}", nvml::LIBRARY)]))
}

/// What NVML and the environment say.
struct Survey {
    /// The cards that CUDA will number, in its likely order.
    cards: Vec<Card>,
    /// NVML counts cards that this process may not open; CUDA doesn't.
    denied: usize,
    mask: Option<String>,
    order: Option<String>,
    is_mixed: bool,
}

struct Card {
    nvml_index: usize,
    gpu: std::result::Result<Gpu, NvmlError>,
    /// `None` unless it is in MIG mode.
    slices: Option<Vec<Gpu>>,
}

/// Something that a mask can name.
#[derive(Clone, Copy)]
enum Entry<'a> {
    Card(&'a Card),
    Slice(&'a Gpu),
}

impl<'a> Entry<'a> {
    fn uuid(self) -> Option<&'a str> {
        match self {
            Self::Card(card) => card.gpu.as_ref().ok().map(|gpu| gpu.uuid.as_str()),
            Self::Slice(slice) => Some(&slice.uuid),
        }
    }

    fn describe(self, describe: impl Fn(&'a Gpu) -> DeviceInfo) -> DeviceInfo {
        match self {
            Self::Slice(slice) => describe(slice),
            // CUDA shows a card in MIG mode as its first slice.
            Self::Card(Card { gpu: Ok(gpu), slices, .. }) => {
                describe(slices.iter().flatten().next().unwrap_or(gpu))
            }
            Self::Card(Card { gpu: Err(error), nvml_index, .. }) => {
                describe::unreachable(*nvml_index, error)
            }
        }
    }
}

impl Survey {
    fn take(nvml: &'static Nvml) -> Result<Self> {
        let all = nvml::cards(nvml)?.into_iter().enumerate();
        let (denied, open): (Vec<_>, Vec<_>) =
            all.partition(|(_, gpu)| gpu.as_ref().is_err_and(nvml::is_denial));
        if let ([(_, Err(error)), ..], []) = (&denied[..], &open[..]) {
            return Err(nvml::failure(
                &format!("none of the {} GPUs can be opened", denied.len()),
                error,
            ));
        }
        let card = |(nvml_index, gpu): (usize, std::result::Result<Gpu, _>)| Card {
            nvml_index,
            slices: gpu.as_ref().ok().and_then(Gpu::slices),
            gpu,
        };
        let mut cards: Vec<_> = open.into_iter().map(card).collect();
        let variable = |name| env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let order = variable(ORDER_VARIABLE).filter(|order| !order.is_empty());
        let mut models: Vec<_> =
            cards.iter().filter_map(|card| card.gpu.as_ref().ok()?.card.name().ok()).collect();
        models.dedup();
        let is_mixed = models.len() > 1;
        // With a lost card among them, NVML's order is the best that there is.
        if cards.iter().all(|card| card.gpu.is_ok()) {
            let by_speed = is_mixed && order.as_deref() != Some("PCI_BUS_ID");
            cards.sort_by_cached_key(|card| {
                let gpu = card.gpu.as_ref().ok()?;
                let speed = by_speed.then(|| {
                    Reverse((
                        describe::capability_of(gpu),
                        gpu.memory().ok().map(|memory| memory.0),
                    ))
                });
                Some((speed, describe::pci_address(gpu)))
            });
        }
        Ok(Self { cards, denied: denied.len(), mask: variable(mask::VARIABLE), order, is_mixed })
    }

    fn mask_prefix(&self) -> Option<&'static str> {
        mask::uuid_prefix(self.mask.as_deref()?)
    }

    fn slices(&self) -> impl Iterator<Item = &Gpu> {
        self.cards.iter().flat_map(|card| card.slices.iter().flatten())
    }

    fn candidates(&self) -> Vec<Entry<'_>> {
        match self.mask_prefix() {
            Some("MIG-") => self.slices().map(Entry::Slice).collect(),
            _ => self.cards.iter().map(Entry::Card).collect(),
        }
    }

    /// What CUDA should show, and any warning about the mask.
    fn expected(&self) -> (Vec<Entry<'_>>, Option<String>) {
        let candidates = self.candidates();
        let Some(mask) = &self.mask else { return (candidates, None) };
        let masked =
            mask::apply(mask, &candidates.iter().map(|entry| entry.uuid()).collect::<Vec<_>>());
        (masked.visible.into_iter().map(|place| candidates[place]).collect(), masked.warning)
    }

    /// Why [`expected`](Self::expected) may be wrong.
    fn doubt(&self) -> Option<String> {
        match self.order.as_deref() {
            _ if self.cards.iter().any(|card| card.slices.is_some()) => Some("MIG is on".into()),
            Some(order) if !matches!(order, "PCI_BUS_ID" | "FASTEST_FIRST") => {
                Some(format!("{ORDER_VARIABLE}={order} is neither PCI_BUS_ID nor FASTEST_FIRST"))
            }
            _ if self.mask_prefix().is_some() => None,
            _ if self.denied > 0 => Some("some GPUs can't be opened".into()),
            Some("PCI_BUS_ID") => None,
            _ => self
                .is_mixed
                .then(|| format!("the models differ and {ORDER_VARIABLE} is not PCI_BUS_ID")),
        }
    }

    /// NVML's description of a device that CUDA shows.
    fn join<'a>(
        &'a self,
        index: usize,
        ordinal: &Ordinal,
        describe: impl Fn(&'a Gpu) -> DeviceInfo,
    ) -> DeviceInfo {
        let mut known =
            self.slices().chain(self.cards.iter().filter_map(|card| card.gpu.as_ref().ok()));
        known
            .find(|gpu| ordinal.is(&gpu.uuid))
            .map_or_else(|| describe::from_cuda(ordinal, index), describe)
    }

    /// The outcome will be a quiet `no_driver`, which on a machine with GPUs deserves a warning.
    fn explain_missing_cuda(&self, error: Error, system: &System) -> Error {
        if error.kind() != ErrorKind::NoDriver || self.cards.is_empty() {
            return error;
        }
        let message = format!(
            "NVML sees {} GPUs, but {error}; in a container, NVIDIA_DRIVER_CAPABILITIES must include compute",
            self.cards.len()
        );
        system.log.warn(&message);
        Error::new(ErrorKind::NoDriver, message)
    }
}
