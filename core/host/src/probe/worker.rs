//! The side that calls a plugin: in the helper, or on a thread. It does no discovery or policy.

use std::sync::{Arc, Mutex};

use accelport_loader::{Fault, Record, Reply};

use super::protocol::{Answer, Call};
use crate::backend::{Loaded, lock};
use crate::registry::Source;

/// How many log lines one answer carries. A plugin that logs in a loop must not fill the memory.
const MAX_LOG_LINES: usize = 256;

/// One backend's instance, made by the first call that can make it.
pub(super) struct Worker {
    source: Source,
    name: String,
    options: Record,
    loaded: Option<Loaded>,
    log: Arc<Mutex<Vec<(u32, String)>>>,
}

impl Worker {
    pub(super) fn new(source: Source, name: &str, options: &Record) -> Self {
        Self {
            source,
            name: name.into(),
            options: options.clone(),
            loaded: None,
            log: Arc::default(),
        }
    }

    pub(super) fn answer(&mut self, call: Call) -> Answer {
        let result = self.load().and_then(|loaded| match call {
            Call::Probe { flags } => loaded.instance.probe(flags),
            Call::ParseDevices { request, visible } => {
                loaded.instance.parse_devices(&request, visible)
            }
            Call::Stats { id, index } => {
                Ok(Reply { head: loaded.open(&id, index)?.stats()?, devices: Vec::new() })
            }
        });
        Answer { result, log: std::mem::take(&mut lock(&self.log)) }
    }

    fn load(&mut self) -> Result<&Loaded, Fault> {
        let log = Arc::clone(&self.log);
        let logger = Box::new(move |level, line| {
            let mut log = lock(&log);
            if log.len() < MAX_LOG_LINES {
                log.push((level, line));
            }
        });
        let loaded = match self.loaded.take() {
            Some(loaded) => loaded,
            None => Loaded::new(&self.source, &self.name, &self.options, logger)?,
        };
        Ok(self.loaded.insert(loaded))
    }
}
