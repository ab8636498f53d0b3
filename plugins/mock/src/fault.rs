//! Fault injection.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use accelport_sdk::{Error, ErrorKind, Options, Result};

const CALLS: [&str; 17] = [
    "create",
    "destroy",
    "probe",
    "parse_devices",
    "open",
    "close",
    "stats",
    "setup",
    "teardown",
    "enter",
    "leave",
    "allocate",
    "free",
    "write",
    "read",
    "copy",
    "synchronize",
];
const KINDS: [&str; 5] = ["error", "panic", "crash", "hang", "lost"];

/// The fault that the options describe.
#[derive(Debug)]
pub(crate) struct Fault {
    kind: &'static str,
    call: &'static str,
    device: Option<u64>,
    after: u64,
    calls: AtomicU64,
    lost: AtomicBool,
}

fn one_of(
    options: &mut Options,
    key: &str,
    words: &[&'static str],
) -> Result<Option<&'static str>> {
    let Some(text) = options.text(key)? else { return Ok(None) };
    let word = words.iter().find(|word| word.eq_ignore_ascii_case(text.trim()));
    let unknown = || format!("option `{key}` must be one of {}, not `{text}`", words.join(", "));
    word.map(|&word| Some(word)).ok_or_else(|| Error::invalid(unknown()))
}

impl Fault {
    pub(crate) fn from_options(options: &mut Options) -> Result<Option<Self>> {
        let Some(kind) = one_of(options, "fault", &KINDS)? else { return Ok(None) };
        Ok(Some(Self {
            kind,
            call: one_of(options, "fault_at", &CALLS)?.unwrap_or("probe"),
            device: options.count("fault_device")?,
            after: options.count("fault_after")?.unwrap_or(0),
            calls: AtomicU64::new(0),
            lost: AtomicBool::new(false),
        }))
    }

    /// Whether the device is lost. As with real hardware, it stays so.
    pub(crate) fn has_lost(&self, device: u32) -> bool {
        self.lost.load(Relaxed) && self.device.unwrap_or(0) == u64::from(device)
    }

    /// Meets the fault if this is its call. `device` is `None` for a call on the whole backend.
    #[cold]
    pub(crate) fn strike(&self, call: &str, device: Option<u32>) -> Result<()> {
        let target = self.device.or((self.kind == "lost").then_some(0));
        let aimed = target.zip(device).is_none_or(|(target, device)| target == u64::from(device));
        if call == self.call && aimed && self.calls.fetch_add(1, Relaxed) >= self.after {
            match self.kind {
                "error" => return Err(Error::failed(format!("injected error in {call}"))),
                "panic" => panic!("injected panic in {call}"),
                "crash" => std::process::abort(),
                "hang" => loop {
                    std::thread::park();
                },
                _ => self.lost.store(true, Relaxed),
            }
        }
        match device.filter(|&device| self.has_lost(device) && call != "close") {
            Some(device) => {
                Err(Error::new(ErrorKind::DeviceLost, format!("device {device} is lost")))
            }
            None => Ok(()),
        }
    }

    /// [`strike`](Self::strike) in a destructor, where the only way to fail is to panic.
    pub(crate) fn strike_on_drop(&self, call: &str, device: Option<u32>) {
        if !std::thread::panicking()
            && let Err(error) = self.strike(call, device)
        {
            panic!("{error}");
        }
    }
}
