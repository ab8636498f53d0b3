//! The rules. A rule's number is its place in [`RULES`], so a new one goes at the end.

mod devices;
mod file;
mod keys;
mod lifecycle;
mod memory;

use accelport_loader::{Fault, FaultKind};
use serde::{Deserialize, Serialize};

use self::Check::{Inside, Outside};
use crate::isolated::Launcher;
use crate::subject::Subject;
use crate::{Kit, Verdict};

/// What a rule saw, if the plugin keeps it.
pub(crate) type Finding<T = String> = Result<T, Stop>;

/// Why a rule didn't pass.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Stop {
    pub(crate) verdict: Verdict,
    pub(crate) why: String,
}

pub(crate) fn fail(why: impl Into<String>) -> Stop {
    Stop { verdict: Verdict::Fail, why: why.into() }
}

pub(crate) fn skip(why: impl Into<String>) -> Stop {
    Stop { verdict: Verdict::Skip, why: why.into() }
}

/// Missing hardware is no fault of the plugin's.
impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        match fault.kind {
            FaultKind::NoDriver | FaultKind::NoDevices => skip(fault.message),
            _ => fail(fault.message),
        }
    }
}

/// Fails the rule unless the condition holds.
macro_rules! require {
    ($condition:expr, $($why:tt)*) => {
        if !$condition {
            return Err($crate::rules::fail(format!($($why)*)));
        }
    };
}
use require;

pub(crate) enum Check {
    /// It calls the plugin.
    Inside(fn(&Subject) -> Finding),
    /// It reads the file, or compares processes.
    Outside(fn(&Kit, Option<&Launcher<'_>>) -> Finding),
}

pub(crate) struct Rule {
    pub(crate) title: &'static str,
    pub(crate) check: Check,
    /// Whether every later rule would only repeat its failure.
    pub(crate) is_vital: bool,
}

const fn rule(title: &'static str, check: Check) -> Rule {
    Rule { title, check, is_vital: false }
}

const fn vital(title: &'static str, check: Check) -> Rule {
    Rule { title, check, is_vital: true }
}

pub(crate) const RULES: [Rule; 17] = [
    vital("manifest", Outside(file::manifest)),
    vital("tables", Inside(file::tables)),
    rule("instances", Inside(lifecycle::instances)),
    rule("devices", Inside(keys::devices)),
    rule("repeatable probes", Inside(devices::repeatable)),
    rule("stable ids", Outside(devices::stable_ids)),
    rule("opening", Inside(devices::opening)),
    rule("masks", Outside(devices::masks)),
    rule("specs", Inside(devices::specs)),
    rule("statistics", Inside(keys::statistics)),
    rule("counted setup", Inside(lifecycle::counted)),
    rule("repeated setup", Inside(lifecycle::repeated)),
    rule("nested enter", Inside(lifecycle::nested)),
    rule("threads", Inside(lifecycle::threads)),
    rule("memory round trip", Inside(memory::round_trips)),
    rule("out of memory", Inside(memory::exhaustion)),
    rule("error messages", Inside(lifecycle::messages)),
];
