//! Trying one backend: may it be used, what does it have, and is that enough?

use std::sync::Arc;

use accelport_loader::{Fault, FaultKind, Reply, Request, abi};

use super::Walk;
use crate::backend::Backend;
use crate::probe::Call;
use crate::requirements::Requirements;
use crate::spec::{MAX_SLOTS, Refusal, first_repeat};
use crate::{ChainEntry, Device, Error, ErrorKind, Outcome, Value, key};

/// Why an attempt gave no devices.
pub(super) enum Stop {
    /// The chain may move on.
    Pass(Outcome, String),
    /// This is the backend to use, but it can't give what was asked for.
    Fail(Outcome, Error),
    /// The trouble is not the backend's.
    Abort(Error),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            FaultKind::BadHelper | FaultKind::Interrupted => Self::Abort(Error::from_fault(fault)),
            kind => Self::Pass(Outcome::of_fault(kind), fault.message),
        }
    }
}

pub(super) struct Attempt<'a, 'b> {
    pub(super) walk: &'a mut Walk<'b>,
    pub(super) entry: ChainEntry,
    /// Whether the backend would be chosen, rather than just looked at.
    pub(super) contending: bool,
}

impl Attempt<'_, '_> {
    /// The chosen devices, and the reason for the entry.
    pub(super) fn run(&mut self) -> Result<(Vec<Device>, String), Stop> {
        let (name, config) = (self.entry.backend().to_owned(), self.walk.config);
        let backend = self.walk.registry.backend(&name);
        self.entry.simulated = match backend {
            Ok(backend) => backend.manifest.simulated,
            Err((outcome, _)) => outcome == Outcome::NoDevices,
        };
        self.check_permitted(&name)?;
        let backend = backend.map_err(|(outcome, reason)| Stop::Pass(outcome, reason))?;
        self.probe(backend)?;

        let none = Requirements::default();
        let needs = config.backend(&name).map_or(&none, |backend| &backend.requirements);
        let unmet = |entry: &ChainEntry, why: String| {
            Stop::Pass(Outcome::RequirementUnmet, entry.annotate(&why))
        };
        let check_all =
            |devices: &[Device]| usable(devices).try_for_each(|device| needs.check(device));
        let visible = self.entry.devices.clone();
        needs.check_count(visible.len()).map_err(|why| unmet(&self.entry, why))?;
        // A backend with nothing suitable is passed over before the spec can stop the chain at it.
        if usable(&visible).all(|device| needs.check(device).is_err()) {
            check_all(&visible).map_err(|why| unmet(&self.entry, why))?;
        }

        let chosen =
            if self.contending { self.choose(backend, &visible)? } else { visible.clone() };
        check_all(&chosen).map_err(|why| unmet(&self.entry, why))?;
        if chosen.iter().all(|device| device.kind() == "cpu") {
            self.check_cpu_permitted(&name)?;
        }
        self.check_health(&chosen)?;
        let reason =
            self.entry.annotate(&describe(&chosen, visible.len(), backend.manifest.simulated));
        Ok((chosen, reason))
    }

    fn check_permitted(&self, name: &str) -> Result<(), Stop> {
        let Walk { config, query, .. } = &*self.walk;
        let reason = if config.values.disable.iter().any(|disabled| disabled == name) {
            format!("it is in `disable` ({})", config.source_of("disable"))
        } else if query.among.as_ref().is_some_and(|among| !among.iter().any(|ours| ours == name)) {
            "the caller can't drive it".into()
        } else {
            return if name == "cpu" { self.check_cpu_permitted(name) } else { Ok(()) };
        };
        Err(Stop::Pass(Outcome::Disabled, reason))
    }

    fn check_cpu_permitted(&self, name: &str) -> Result<(), Stop> {
        let config = self.walk.config;
        if !config.values.require_accelerator || self.walk.named.as_deref() == Some(name) {
            return Ok(());
        }
        let reason =
            format!("require_accelerator is set ({})", config.source_of("require_accelerator"));
        Err(Stop::Pass(Outcome::Disabled, reason))
    }

    fn probe(&mut self, backend: &Arc<Backend>) -> Result<(), Stop> {
        let flags = if self.walk.query.deep { abi::PROBE_DEEP } else { 0 };
        let reply = self.walk.prober.begin().call(backend, Call::Probe { flags });
        self.entry.isolation = Some(self.walk.prober.isolation());
        let Reply { head, devices } = reply?;
        self.entry.properties = head;
        accelport_loader::check_devices(&devices)?;
        self.entry.devices =
            (0..).zip(devices).map(|(index, record)| Device::new(backend, index, record)).collect();
        match self.entry.devices.len() {
            0 => Err(Stop::Pass(Outcome::NoDevices, self.entry.annotate("no device is visible"))),
            _ => Ok(()),
        }
    }

    /// Applies the spec: by the plugin's own rule if it has one, else by the standard rule.
    fn choose(&mut self, backend: &Backend, visible: &[Device]) -> Result<Vec<Device>, Stop> {
        let request = self.walk.wanted.request(visible).map_err(|refusal| self.refuse(refusal))?;
        let call = Call::ParseDevices { request: request.clone(), visible: visible.len() as u32 };
        match self.walk.prober.call(backend, call) {
            Ok(reply) => plugins_choice(&reply, visible).ok_or_else(|| {
                Stop::Pass(
                    Outcome::Failed,
                    "its parse_devices chose no valid list of devices".into(),
                )
            }),
            Err(Fault { kind: FaultKind::Unsupported, .. }) => match request {
                Request::Auto | Request::All => Ok(visible.to_vec()),
                Request::Indices(indices) => {
                    Ok(indices.iter().map(|&index| visible[index as usize].clone()).collect())
                }
                Request::Count(count) => {
                    visible.get(..count as usize).map(<[_]>::to_vec).ok_or_else(|| {
                        self.refuse(Refusal::Unmet(format!("{count} devices asked for")))
                    })
                }
            },
            Err(Fault { kind: FaultKind::InvalidArgument, message }) => {
                let error = ErrorKind::Unavailable.because(format!("{message}; {}", self.stock()));
                Err(Stop::Fail(Outcome::RequirementUnmet, error))
            }
            Err(fault) => Err(fault.into()),
        }
    }

    fn refuse(&self, refusal: Refusal) -> Stop {
        let stock = self.stock();
        let error = match refusal {
            Refusal::Senseless(flaw) => ErrorKind::InvalidInput.because(format!("{flaw}; {stock}")),
            Refusal::Unmet(wish) => ErrorKind::Unavailable.because(format!("{wish}, but {stock}")),
        };
        Stop::Fail(Outcome::RequirementUnmet, error)
    }

    /// What there is to choose from.
    fn stock(&self) -> String {
        let (name, count) = (self.entry.backend(), self.entry.devices.len());
        self.entry.annotate(&format!("{name} has {count} visible"))
    }

    fn check_health(&self, chosen: &[Device]) -> Result<(), Stop> {
        let Some(sick) = chosen.iter().find(|device| !device.health().is_usable()) else {
            return Ok(());
        };
        let others: Vec<_> =
            usable(&self.entry.devices).map(|device| device.index().to_string()).collect();
        if self.walk.query.allow_unhealthy || !(self.contending || others.is_empty()) {
            return Ok(());
        }
        let mut message = sick.ailment();
        if !others.is_empty() {
            message += &format!("; to do without it, ask for the devices `{},`", others.join(","));
        }
        Err(Stop::Fail(Outcome::Failed, ErrorKind::Unhealthy.because(message)))
    }
}

fn usable(devices: &[Device]) -> impl Iterator<Item = &Device> {
    devices.iter().filter(|device| device.health().is_usable())
}

/// The devices that `parse_devices` chose, if its answer makes sense.
fn plugins_choice(reply: &Reply, visible: &[Device]) -> Option<Vec<Device>> {
    if let Some(slots) = reply.head.get(key::SLOTS) {
        let slots = slots.as_u64().filter(|slots| (1..=u64::from(MAX_SLOTS)).contains(slots))?;
        return Some((0..slots as u32).map(|slot| visible[0].slot(slot)).collect());
    }
    let indices = reply.head.get(key::INDICES).and_then(Value::as_integers)?;
    if indices.is_empty() || first_repeat(indices).is_some() {
        return None;
    }
    indices.iter().map(|&index| visible.get(usize::try_from(index).ok()?).cloned()).collect()
}

fn describe(chosen: &[Device], visible: usize, simulated: bool) -> String {
    let noun = format!(
        "{}device{}",
        if simulated { "simulated " } else { "" },
        if visible == 1 { "" } else { "s" }
    );
    let text = match chosen.len() {
        count if count > visible => format!("{count} slots on {visible} {noun}"),
        count if count < visible => format!("{count} of {visible} {noun}"),
        _ => format!("{visible} {noun}"),
    };
    match chosen.len() - usable(chosen).count() {
        0 => text,
        sick => format!("{text}, {sick} unhealthy"),
    }
}
