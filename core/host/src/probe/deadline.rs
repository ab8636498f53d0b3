//! How long a backend may keep its caller waiting.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use accelport_loader::{Fault, FaultKind};

use crate::Host;

pub(crate) type Watcher = dyn Fn(&Wait<'_>) -> ControlFlow<()> + Send + Sync;

/// A wait for a backend, as [`Host::on_wait`] sees it.
#[derive(Debug)]
pub struct Wait<'a> {
    backend: &'a str,
    elapsed: Duration,
    is_over: bool,
}

impl Wait<'_> {
    /// The backend that is being waited for.
    pub fn backend(&self) -> &str {
        self.backend
    }

    /// How long it has taken so far.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Whether this is the last call for this wait. Breaking then has no effect.
    pub fn is_over(&self) -> bool {
        self.is_over
    }
}

pub(super) struct Deadline {
    started: Instant,
    limit: Duration,
    expiry: Option<Instant>,
    watcher: Option<Arc<Watcher>>,
}

impl Deadline {
    pub(super) fn new(host: &Host) -> Self {
        Self {
            started: Instant::now(),
            limit: host.config.values.probe_timeout,
            expiry: host.expiry,
            watcher: host.watcher.clone(),
        }
    }

    /// Tells a wait how much time is left, or why there is none.
    pub(super) fn patience(&self, backend: &str) -> impl FnMut() -> Result<Duration, Fault> {
        move || {
            if self.tell(backend, false).is_break() {
                return Err(FaultKind::Interrupted
                    .because(format!("interrupted while waiting for {backend}")));
            }
            if self.expiry.is_some_and(|expiry| Instant::now() >= expiry) {
                return Err(
                    FaultKind::TimedOut.because("no answer before the whole check's time ran out")
                );
            }
            self.limit.checked_sub(self.started.elapsed()).ok_or_else(|| {
                let limit = humantime::format_duration(self.limit);
                FaultKind::TimedOut.because(format!("no answer within {limit} (probe_timeout)"))
            })
        }
    }

    pub(super) fn finish(&self, backend: &str) {
        let _ = self.tell(backend, true);
    }

    fn tell(&self, backend: &str, is_over: bool) -> ControlFlow<()> {
        let wait = Wait { backend, elapsed: self.started.elapsed(), is_over };
        self.watcher.as_ref().map_or(ControlFlow::Continue(()), |watcher| watcher(&wait))
    }
}
