//! Noticing a `fork`, at the cost of one load.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Fault, FaultKind};

/// How many forks lie between this process and the first that asked.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// Identifies the process that made a handle. A driver's state doesn't survive a fork.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lineage(u64);

impl Lineage {
    /// This process.
    pub fn current() -> Self {
        extern "C" fn count() {
            FORKS.fetch_add(1, Relaxed);
        }
        // Not a `Once`, which a fork could leave locked. Registering twice does no harm.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Relaxed) {
            // SAFETY: the handler only adds to an atomic, which is safe in a forked child.
            unsafe { libc::pthread_atfork(None, None, Some(count)) };
            WATCHING.store(true, Relaxed);
        }
        Self(FORKS.load(Relaxed))
    }

    /// Fails in any process but the one that this identifies.
    #[inline]
    pub fn check(self) -> Result<(), Fault> {
        #[cold]
        fn forked() -> Fault {
            FaultKind::Forked.because("it was made before a fork; set the device up again here")
        }
        if self.0 == FORKS.load(Relaxed) { Ok(()) } else { Err(forked()) }
    }
}
