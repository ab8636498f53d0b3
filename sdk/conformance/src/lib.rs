//! The rules that a plugin must keep, as checks. `accelport check PLUGIN.so` runs each in a process
//! of its own; a vendor's `cargo test` can run them in the test's:
//!
//! ```no_run
//! accelport_conformance::Kit::for_file("libaccelport_plugin_acme.so").run().assert_passed();
//! ```
//!
//! The checks use the plugin as a host would, on its first devices and with little memory. They
//! never reset a device.

#![forbid(unsafe_code)]

mod isolated;
mod report;
mod rules;
mod subject;

use std::path::{Path, PathBuf};
use std::time::Duration;

use accelport_loader::Record;
pub use accelport_loader::Value;
pub use accelport_loader::abi::Builtin;

use crate::isolated::Launcher;
#[doc(hidden)]
pub use crate::isolated::helper_main;
pub use crate::report::{Report, Ruling, Verdict};
use crate::rules::{Check, RULES};
use crate::subject::Source;

/// A plugin to check, and the options to create it with.
#[derive(Debug)]
#[must_use]
pub struct Kit {
    source: Source,
    options: Record,
}

impl Kit {
    /// Checks a plugin file.
    pub fn for_file(path: impl Into<PathBuf>) -> Self {
        Self { source: Source::File(path.into()), options: Record::new() }
    }

    /// Checks a backend that is linked in, as made by `accelport_sdk::builtin`.
    pub fn for_builtin(builtin: &'static Builtin) -> Self {
        Self { source: Source::Builtin(builtin), options: Record::new() }
    }

    /// Gives the plugin an option.
    pub fn option(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Runs the rules in this process. Those that need another are skipped.
    pub fn run(&self) -> Report {
        self.run_with(None)
    }

    /// Runs each rule in a process of `accelport`, the program at `program`. A crash, or a rule
    /// that takes longer than `timeout`, fails that rule alone.
    #[doc(hidden)] // the program must be of this very release
    pub fn run_isolated(&self, program: &Path, timeout: Duration) -> Report {
        self.run_with(Some(&Launcher { kit: self, program, timeout }))
    }

    fn run_with(&self, launcher: Option<&Launcher<'_>>) -> Report {
        let mut rules = Vec::new();
        let mut blocked = None;
        for (id, rule) in (1..).zip(&RULES) {
            let finding = match (&rule.check, launcher, &blocked) {
                (.., Some(earlier)) => Err(rules::skip(format!("rule {earlier} must pass first"))),
                (Check::Outside(check), ..) => check(self, launcher),
                (Check::Inside(_), Some(launcher), _) => launcher.check(id),
                (Check::Inside(check), None, _) => self.load().and_then(|subject| check(&subject)),
            };
            let ruling = Ruling::new(id, rule.title, finding);
            if rule.is_vital && ruling.result() == Verdict::Fail {
                blocked = Some(id);
            }
            rules.push(ruling);
        }
        Report { rules }
    }
}
