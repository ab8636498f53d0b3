//! The question put to a host, and its answer.

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{ChainEntry, Device};

/// What a caller wants. Whatever it leaves unsaid comes from the [`Config`](crate::Config).
///
/// ```
/// let query = accelport::Query::new().among(["cuda", "cpu"]).devices("1");
/// let selection = accelport::Host::new(accelport::Config::load()?).select(&query)?;
/// assert_eq!(selection.devices().len(), 1);
/// # Ok::<(), accelport::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    pub(crate) backend: Option<String>,
    pub(crate) devices: Option<String>,
    pub(crate) among: Option<Vec<String>>,
    pub(crate) allow_unhealthy: bool,
    pub(crate) deep: bool,
}

impl Query {
    /// A query that leaves everything to the config.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks for one backend, with no fallback; or with `auto`, for the chain.
    pub fn backend(self, name: impl Into<String>) -> Self {
        Self { backend: Some(name.into()), ..self }
    }

    /// Asks for devices: `auto`, `all`, a count (`2`), indices (`1,` or `0-3`), `cuda:1` or `id:…`.
    pub fn devices(self, spec: impl Into<String>) -> Self {
        Self { devices: Some(spec.into()), ..self }
    }

    /// Names the backends that the caller can drive. The rest are `disabled`.
    pub fn among(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { among: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Lets the selection include unhealthy devices, for a caller that only watches them.
    pub fn allow_unhealthy(self) -> Self {
        Self { allow_unhealthy: true, ..self }
    }

    /// Asks each plugin for a health check, which may take longer.
    pub(crate) fn deep(self) -> Self {
        Self { deep: true, ..self }
    }
}

/// A backend, at least one of its devices, and how it came to be chosen.
#[derive(Clone, Debug)]
pub struct Selection {
    pub(crate) devices: Vec<Device>,
    pub(crate) chain: Vec<ChainEntry>,
}

impl Selection {
    /// The chosen backend's name.
    pub fn backend(&self) -> &str {
        self.devices[0].backend()
    }

    /// Whether that backend is a mock.
    pub fn is_simulated(&self) -> bool {
        self.devices[0].is_simulated()
    }

    /// The chosen devices, in the order that they were asked for. There is at least one.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Every backend in the chain, with its outcome.
    pub fn chain(&self) -> &[ChainEntry] {
        &self.chain
    }
}

impl Serialize for Selection {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("backend", self.backend())?;
        map.serialize_entry("simulated", &self.is_simulated())?;
        map.serialize_entry("devices", &self.devices)?;
        map.serialize_entry("chain", &self.chain)?;
        map.end()
    }
}
