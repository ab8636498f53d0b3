//! The host's `log.1`, in a form that a backend can keep for as long as it likes.

use std::sync::{Arc, PoisonError, RwLock};

use accelport_abi::{self as abi, Handle, HostRoot, LogTable, Text};

type Target = (unsafe extern "C" fn(Handle, u32, Text), Handle);

/// Sends lines to the host's log. After the backend is destroyed, they go nowhere.
#[derive(Clone, Debug, Default)]
pub struct Log(Arc<RwLock<Option<Target>>>);

impl Log {
    /// Something that the user should act on.
    pub fn warn(&self, message: &str) {
        self.log(abi::LOG_WARN, message);
    }

    /// Something that the user may want to know.
    pub fn info(&self, message: &str) {
        self.log(abi::LOG_INFO, message);
    }

    /// Something for whoever debugs the plugin.
    pub fn debug(&self, message: &str) {
        self.log(abi::LOG_DEBUG, message);
    }

    fn log(&self, level: u32, message: &str) {
        let target = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let Some((log, context)) = *target {
            // SAFETY: the connection can't be dropped while this lock is held, so the host is alive.
            unsafe { log(context, level, Text::new(message)) };
        }
    }

    /// # Safety
    ///
    /// `host` stays valid until the result is dropped.
    pub(super) unsafe fn connect(host: *const HostRoot) -> Connection {
        // SAFETY: the root is valid, and the table with this id is a `LogTable`.
        let target = unsafe {
            let table = ((*host).get_table)(abi::LOG_TABLE.as_ptr()).cast::<LogTable>();
            table.as_ref().map(|table| (table.log, (*host).context))
        };
        Connection(Self(Arc::new(RwLock::new(target))))
    }
}

/// Cuts every copy of a [`Log`] off from the host when it is dropped.
pub(super) struct Connection(Log);

impl Connection {
    pub(super) fn shared(&self) -> Log {
        self.0.clone()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        *self.0.0.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
