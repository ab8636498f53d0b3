//! The entry point for a caller that wants control.

use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::chain::Walk;
use crate::config::backend_name;
use crate::memory::{OomClass, OomClassifier, OomVerdict};
use crate::probe::{Prober, Watcher};
use crate::registry::Registry;
use crate::{ChainEntry, Config, ErrorKind, Monitor, Plugin, Query, Result, Selection, Wait};

/// A config, and the plugins that it finds. Hosts share no state, so a process may have several.
///
/// The folders are searched once, on first use. Every selection probes afresh.
///
/// ```
/// use accelport::{Config, Host, Query};
///
/// let mut config = Config::load()?;
/// config.set("priority", "tpu, cpu")?;
/// let selection = Host::new(config).select(&Query::new())?;
/// for entry in selection.chain() {
///     println!("{}: {} ({})", entry.backend(), entry.outcome(), entry.reason());
/// }
/// assert_eq!(selection.chain().len(), 2);
/// # Ok::<(), accelport::Error>(())
/// ```
#[derive(Clone)]
pub struct Host {
    pub(crate) config: Arc<Config>,
    pub(crate) watcher: Option<Arc<Watcher>>,
    /// When every wait ends, whatever its own deadline.
    pub(crate) expiry: Option<Instant>,
    registry: Arc<OnceLock<Result<Registry>>>,
}

impl Host {
    /// Makes a host, and logs the config's warnings.
    pub fn new(config: Config) -> Self {
        config.warnings().iter().for_each(|warning| config.values.log.warn(warning));
        Self { config: Arc::new(config), watcher: None, expiry: None, registry: Arc::default() }
    }

    /// Calls `watcher` many times a second while a backend keeps this host waiting, and once when
    /// the wait is over. It can show progress, or break to end the wait with an error.
    #[must_use]
    pub fn on_wait(
        self,
        watcher: impl Fn(&Wait<'_>) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        Self { watcher: Some(Arc::new(watcher)), ..self }
    }

    /// The config.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Tries the chain in order, up to the first backend that is usable.
    ///
    /// A backend that is asked for by name never falls back, nor does a device spec that the
    /// chosen backend can't meet. When nothing is chosen, the error holds the chain.
    pub fn select(&self, query: &Query) -> Result<Selection> {
        Walk::new(self, query)?.select()
    }

    /// Probes every backend: those in the chain, then any other that has a plugin.
    pub fn list(&self, query: &Query) -> Result<Vec<ChainEntry>> {
        Walk::new(self, query)?.list()
    }

    /// Probes one backend, to learn whether it is available and if not, why.
    pub fn probe(&self, backend: &str) -> Result<ChainEntry> {
        let name =
            backend_name(backend).map_err(|problem| ErrorKind::InvalidInput.because(problem))?;
        Walk::new(self, &Query::new().backend(&name).devices("auto"))?.survey(&name)
    }

    /// Every plugin that was found, in search order. None of their code runs.
    pub fn plugins(&self) -> Result<&[Plugin]> {
        Ok(&self.registry()?.plugins)
    }

    /// Something that reads devices from a child process, under the probe's deadline.
    pub fn monitor(&self) -> Monitor {
        Monitor::new(Prober::new(self))
    }

    /// Whether an error's text shows that memory ran out. For many texts or a whole log, keep an
    /// [`oom_classifier`](Self::oom_classifier).
    pub fn classify_oom(&self, text: &str) -> Result<OomVerdict> {
        Ok(self.oom_classifier()?.classify(text))
    }

    /// A classifier of out-of-memory errors that also knows the phrases in the plugins' manifests.
    pub fn oom_classifier(&self) -> Result<OomClassifier> {
        let manifests = self.plugins()?.iter().filter_map(|plugin| plugin.manifest.as_deref());
        let lists = manifests.flat_map(|it| {
            [
                (OomClass::Device, &it.oom_device),
                (OomClass::Host, &it.oom_host),
                (OomClass::Probable, &it.oom_probable),
            ]
        });
        Ok(OomClassifier::with_phrases(
            lists.flat_map(|(class, list)| list.iter().map(move |phrase| (class, phrase))),
        ))
    }

    /// What is wrong with the config, in the light of the plugins that it finds.
    pub fn warnings(&self) -> Result<Vec<String>> {
        Ok([self.config.warnings(), &self.registry()?.warnings].concat())
    }

    pub(crate) fn expiring(&self, expiry: Option<Instant>) -> Self {
        Self { expiry, ..self.clone() }
    }

    pub(crate) fn registry(&self) -> Result<&Registry> {
        let discover = || {
            let registry = Registry::discover(&self.config)?;
            registry.warnings.iter().for_each(|warning| self.config.values.log.warn(warning));
            Ok(registry)
        };
        self.registry.get_or_init(discover).as_ref().map_err(Clone::clone)
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").field("config", &self.config).finish_non_exhaustive()
    }
}
