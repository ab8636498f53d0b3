//! Reading devices without letting their drivers into this process.

use crate::probe::{Call, Prober};
use crate::{Device, Result, Stats};

/// Calls drivers in a child process, under the probe's deadline. The child lives as long as this
/// does, and is replaced if it crashes or hangs. It serves one backend at a time.
///
/// ```
/// let host = accelport::Host::new(accelport::Config::load()?);
/// let (selection, mut monitor) = (host.select(&accelport::Query::new())?, host.monitor());
/// assert!(monitor.stats(&selection.devices()[0])?.memory_total_bytes() > Some(0));
/// # Ok::<(), accelport::Error>(())
/// ```
pub struct Monitor(Prober);

impl Monitor {
    pub(crate) fn new(prober: Prober) -> Self {
        Self(prober)
    }

    /// Reads a device's statistics.
    pub fn stats(&mut self, device: &Device) -> Result<Stats> {
        let call = Call::Stats { id: device.id().into(), index: device.plugin_index() };
        let reply = self.0.begin().call(&device.backend, call);
        reply.map(|reply| Stats(reply.head)).map_err(|fault| device.error("stats", fault))
    }
}

impl std::fmt::Debug for Monitor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}
