//! Walking the priority chain: which backends are tried, in what order, and when to stop.

mod attempt;

use log::Level;

use self::attempt::{Attempt, Stop};
use crate::config::{DEFAULT_PRIORITY, backend_name, backend_or_auto};
use crate::probe::Prober;
use crate::registry::Registry;
use crate::spec::{Spec, Wanted};
use crate::{
    ChainEntry, Config, Device, Error, ErrorKind, Host, Outcome, Query, Result, Selection,
};

/// What one backend means for the search.
enum Verdict {
    Use(Vec<Device>),
    MoveOn,
    StopWith(Error),
}

pub(crate) struct Walk<'a> {
    config: &'a Config,
    registry: &'a Registry,
    prober: Prober,
    query: Query,
    /// The backend that was asked for by name.
    named: Option<String>,
    wanted: Wanted,
}

impl<'a> Walk<'a> {
    pub(crate) fn new(host: &'a Host, query: &Query) -> Result<Self> {
        let invalid = |problem: String| ErrorKind::InvalidInput.because(problem);
        let config = &*host.config;
        let mut query = query.clone();
        for name in query.among.iter_mut().flatten() {
            *name = backend_name(name).map_err(invalid)?;
        }
        let spec = query.devices.as_deref().map(Spec::parse).transpose()?;
        let named = match &query.backend {
            Some(name) => backend_or_auto(name).map_err(invalid)?,
            // The caller's `cuda:1` is a later layer than the config's backend.
            None if spec.as_ref().is_some_and(|spec| spec.backend.is_some()) => None,
            None => config.values.backend.clone(),
        };
        let Spec { backend, wanted } = spec.unwrap_or_else(|| config.values.devices.clone());
        if let Some((named, other)) = named.as_ref().zip(backend.as_ref()).filter(|(a, b)| a != b) {
            return Err(invalid(format!("the backend is {named}, but the devices are {other}'s")));
        }
        let mut prober = Prober::new(host);
        prober.warm_up();
        let registry = host.registry()?;
        // Any word parses as a backend's name, but one that nothing knows is more likely a slip.
        if let Some(word) = backend.as_deref().filter(|_| named.is_none() && wanted == Wanted::Auto)
            && registry.named(word).next().is_none()
            && !DEFAULT_PRIORITY.contains(&word)
            && !config.values.priority.iter().any(|name| name == word)
        {
            return Err(invalid(format!(
                "`{word}` is not a device spec, nor a backend that is known here"
            )));
        }
        Ok(Self { config, registry, prober, query, named: named.or(backend), wanted })
    }

    pub(crate) fn select(mut self) -> Result<Selection> {
        let (mut chain, ending) = self.contest()?;
        let why = match &ending {
            Ok(devices) => format!("{} comes first", devices[0].backend()),
            Err(_) => {
                format!("the chain stopped at {}", chain.last().map_or("", ChainEntry::backend))
            }
        };
        for name in self.contenders().into_iter().skip(chain.len()) {
            let mut entry = ChainEntry::new(&name);
            entry.simulated =
                self.registry.backend(&name).is_ok_and(|backend| backend.manifest.simulated);
            entry.conclude(Outcome::NotTried, &why);
            chain.push(entry);
        }
        match ending {
            Ok(devices) => {
                self.warn_of_fallbacks(&chain, &devices);
                Ok(Selection { devices, chain })
            }
            Err(error) => Err(error.with_chain(chain)),
        }
    }

    pub(crate) fn list(mut self) -> Result<Vec<ChainEntry>> {
        let (mut entries, _) = self.contest()?;
        let mut others: Vec<_> =
            self.registry.plugins.iter().map(|plugin| plugin.name().to_owned()).collect();
        others.sort();
        for name in self.chain().into_iter().chain(others) {
            if entries.iter().all(|entry| entry.backend() != name) {
                entries.push(self.survey(&name)?);
            }
        }
        Ok(entries)
    }

    /// Probes a backend that is not up for selection.
    pub(crate) fn survey(&mut self, name: &str) -> Result<ChainEntry> {
        Ok(self.attempt(name, false)?.0)
    }

    /// Tries the contenders in turn, and returns their entries up to the one that ends the search.
    fn contest(&mut self) -> Result<(Vec<ChainEntry>, Result<Vec<Device>>)> {
        let mut chain = Vec::new();
        for name in self.contenders() {
            let (entry, verdict) = self.attempt(&name, true)?;
            let summary = format!("{name} is not usable ({}): {}", entry.outcome(), entry.reason());
            let is_broken = entry.outcome().is_broken();
            chain.push(entry);
            let error = match verdict {
                Verdict::Use(devices) => return Ok((chain, Ok(devices))),
                Verdict::StopWith(error) => error,
                Verdict::MoveOn if self.named.is_some() => self.nothing(summary),
                Verdict::MoveOn if is_broken && self.config.values.stop_on_failure => {
                    self.nothing(format!("{summary}; on_failure is \"error\", so the chain stops"))
                }
                Verdict::MoveOn => continue,
            };
            return Ok((chain, Err(error)));
        }
        let outcomes = chain.iter().map(|entry| match entry.outcome() {
            quiet @ (Outcome::NoPlugin | Outcome::NoDevices) if entry.isolation().is_none() => {
                format!("{}: {quiet}", entry.backend())
            }
            outcome => format!("{}: {outcome} ({})", entry.backend(), entry.reason()),
        });
        let outcomes = outcomes.collect::<Vec<_>>().join(", ");
        Ok((chain, Err(self.nothing(format!("no backend is usable; {outcomes}")))))
    }

    fn attempt(&mut self, name: &str, contending: bool) -> Result<(ChainEntry, Verdict)> {
        let mut attempt = Attempt { walk: self, entry: ChainEntry::new(name), contending };
        let result = attempt.run();
        let mut entry = attempt.entry;
        let (outcome, reason, verdict) = match result {
            Ok((devices, reason)) if contending => {
                (Outcome::Selected, reason, Verdict::Use(devices))
            }
            Ok((devices, reason)) => (Outcome::Available, reason, Verdict::Use(devices)),
            Err(Stop::Pass(outcome, reason)) => (outcome, reason, Verdict::MoveOn),
            Err(Stop::Fail(outcome, error)) => {
                (outcome, error.to_string(), Verdict::StopWith(error))
            }
            Err(Stop::Abort(error)) => return Err(error),
        };
        entry.conclude(outcome, &reason);
        let log = self.config.values.log;
        log.line(Level::Debug, &format!("{name}: {outcome}: {reason}"));
        entry.warnings().iter().for_each(|warning| log.warn(&format!("{name}: {warning}")));
        Ok((entry, verdict))
    }

    fn contenders(&self) -> Vec<String> {
        self.named.clone().map_or_else(|| self.chain(), |name| vec![name])
    }

    /// The priority list, with `*` written out.
    fn chain(&self) -> Vec<String> {
        let priority = &self.config.values.priority;
        let unlisted = |name: &&str| !priority.iter().any(|listed| listed == name);
        let expand = |name: &'a String| match name.as_str() {
            "*" => self.registry.automatic().into_iter().filter(unlisted).collect(),
            name => vec![name],
        };
        priority.iter().flat_map(expand).map(String::from).collect()
    }

    /// The error when no backend gets as far as its devices. A spec that could never be met is
    /// the first thing to fix.
    fn nothing(&self, summary: String) -> Error {
        match self.wanted.flaw() {
            Some(flaw) => ErrorKind::InvalidInput.because(format!("{flaw}; besides, {summary}")),
            None => ErrorKind::Unavailable.because(summary),
        }
    }

    fn warn_of_fallbacks(&self, chain: &[ChainEntry], devices: &[Device]) {
        let (log, chosen) = (self.config.values.log, devices[0].backend());
        let broken = || chain.iter().filter(|entry| entry.outcome().is_broken());
        for entry in broken() {
            log.warn(&format!(
                "passed over {} ({}): {}",
                entry.backend(),
                entry.outcome(),
                entry.reason()
            ));
        }
        let tried = chain.iter().filter(|entry| entry.isolation().is_some());
        for plugin in tried.flat_map(|entry| self.registry.named(entry.backend())) {
            if plugin.status().is_broken() {
                log.warn(&format!("ignored a plugin for {}: {}", plugin.name(), plugin.reason()));
            }
        }
        let mut plugins = self.registry.plugins.iter();
        let has_accelerator =
            plugins.any(|plugin| plugin.name() != "cpu" && !plugin.is_simulated());
        let is_fallback = self.named.is_none() && chain[0].backend() != chosen;
        if chosen == "cpu" && is_fallback && !has_accelerator {
            log.warn("chose cpu, and no accelerator plugin is installed; `accelport plugins` shows what is");
        }
        for device in devices.iter().filter(|device| device.health() == crate::Health::Degraded) {
            log.warn(&device.ailment());
        }
    }
}
