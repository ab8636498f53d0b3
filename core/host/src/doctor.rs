//! Whether this node is fit for work, and what to do if it is not.

use std::time::{Duration, Instant};

use accelport_loader::FaultKind;
use accelport_text as text;
use serde::Serialize;

use crate::probe::{Call, Prober};
use crate::{
    ChainEntry, Device, Health, Host, Outcome, Plugin, Query, Result, Setting, Value, format_size,
    key,
};

crate::outcome::words! {
    /// How much a finding matters.
    pub enum Severity {
        /// A check passed.
        Ok = "ok",
        /// It is worth knowing, and may be as intended.
        Info = "info",
        /// It is probably a mistake, but work can run.
        Warn = "warn",
        /// The node is not fit.
        Fail = "fail",
    }
}

/// One thing that a check found.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    severity: Severity,
    check: &'static str,
    message: String,
    advice: Option<&'static str>,
}

impl Finding {
    /// How much it matters.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// What was checked, such as `config`, `plugin`, `backend`, `mask`, `health` or `memory`.
    pub fn check(&self) -> &str {
        self.check
    }

    /// What was found.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// What to do about it. Only a check that passed has none.
    pub fn advice(&self) -> Option<&str> {
        self.advice
    }
}

/// The findings, and with them everything that a bug report needs.
///
/// ```
/// let host = accelport::Host::new(accelport::Config::load()?);
/// for finding in host.doctor(std::time::Duration::from_secs(60))?.findings() {
///     println!("{}: {}", finding.severity(), finding.message());
/// }
/// # Ok::<(), accelport::Error>(())
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    fit: bool,
    findings: Vec<Finding>,
    version: &'static str,
    kernel: Option<String>,
    backends: Vec<ChainEntry>,
    plugins: Vec<Plugin>,
    settings: Vec<Setting>,
}

impl Diagnosis {
    /// Whether no check failed.
    pub fn is_fit(&self) -> bool {
        self.fit
    }

    /// What was found, in the order of the checks.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }
}

impl Host {
    /// Checks the config, the plugins, every backend and device, and the cgroups. With a helper,
    /// it ends within `timeout` whatever the drivers do, and what is left unchecked fails.
    pub fn doctor(&self, timeout: Duration) -> Result<Diagnosis> {
        let host = self.expiring(Instant::now().checked_add(timeout));
        let mut doctor = Doctor { prober: Prober::new(&host), findings: Vec::new() };
        let (warnings, plugins) = (host.warnings()?, host.plugins()?);
        for warning in &warnings {
            doctor.find(
                Severity::Fail,
                "config",
                warning,
                "correct it; `accelport config` shows each setting",
            );
        }
        for plugin in plugins.iter().filter(|plugin| plugin.status().is_broken()) {
            doctor.find(
                Severity::Fail,
                "plugin",
                plugin.reason(),
                "reinstall the file, or remove it",
            );
        }
        let backends = host.list(&Query::new().deep().allow_unhealthy())?;
        for entry in &backends {
            doctor.check_backend(entry);
        }
        match backends.iter().find(|entry| entry.outcome() == Outcome::Selected) {
            Some(entry) => {
                doctor.pass("selection", &format!("{}: {}", entry.backend(), entry.reason()))
            }
            None => doctor.find(
                Severity::Fail,
                "selection",
                "no backend is chosen",
                "`accelport` shows why, for each",
            ),
        }
        Ok(Diagnosis {
            fit: doctor.findings.iter().all(|finding| finding.severity != Severity::Fail),
            findings: doctor.findings,
            version: env!("CARGO_PKG_VERSION"),
            kernel: std::fs::read_to_string("/proc/sys/kernel/osrelease")
                .ok()
                .map(|release| release.trim().into()),
            backends,
            plugins: plugins.to_vec(),
            settings: host.config.settings().cloned().collect(),
        })
    }
}

struct Doctor {
    prober: Prober,
    findings: Vec<Finding>,
}

impl Doctor {
    fn find(
        &mut self,
        severity: Severity,
        check: &'static str,
        message: &str,
        advice: &'static str,
    ) {
        let advice = Some(advice).filter(|_| severity != Severity::Ok);
        self.findings.push(Finding { severity, check, message: text::one_line(message), advice });
    }

    fn pass(&mut self, check: &'static str, message: &str) {
        self.find(Severity::Ok, check, message, "");
    }

    fn check_backend(&mut self, entry: &ChainEntry) {
        let (name, outcome) = (entry.backend(), entry.outcome());
        let message = format!("{name} ({outcome}): {}", entry.reason());
        let is_masked = entry.get(key::HIDDEN_DEVICES).and_then(Value::as_u64) > Some(0);
        let verdict = match outcome {
            Outcome::NoDevices if is_masked => {
                Some((Severity::Warn, "mask", "unset the variable, unless that is meant"))
            }
            // A mock without devices, or a file that has had its finding.
            _ if entry.isolation().is_none() && outcome != Outcome::RequirementUnmet => None,
            Outcome::NoDriver | Outcome::NoDevices => Some((
                Severity::Info,
                "backend",
                "if this node should have them, install the driver and set require_accelerator",
            )),
            Outcome::RequirementUnmet => Some((
                Severity::Fail,
                "backend",
                "look for a missing device, or change the requirement",
            )),
            Outcome::DriverMismatch => {
                Some((Severity::Fail, "backend", "install one release of the driver, and reboot"))
            }
            Outcome::Denied => Some((
                Severity::Fail,
                "backend",
                "give this user or container access to the device files",
            )),
            Outcome::TimedOut => Some((
                Severity::Fail,
                "backend",
                "read the kernel log and reboot; if it is only slow, raise probe_timeout or --timeout",
            )),
            _ if outcome.is_broken() => Some((
                Severity::Fail,
                "backend",
                "read the kernel log, and send `doctor --json` to the vendor",
            )),
            _ => None,
        };
        verdict
            .into_iter()
            .for_each(|(severity, check, advice)| self.find(severity, check, &message, advice));
        for warning in entry.warnings() {
            self.find(
                Severity::Warn,
                "mask",
                &format!("{name}: {warning}"),
                "correct the variable or setting that it names",
            );
        }
        for device in entry.devices().iter().filter(|device| device.health() != Health::Healthy) {
            self.find(
                Severity::Fail,
                "health",
                &device.ailment(),
                "drain the node, then reset or replace the device",
            );
        }
        let mut usable = entry
            .devices()
            .iter()
            .filter(|device| outcome.is_usable() && device.health().is_usable());
        // A driver that hangs on one device would use up the time on the others.
        usable.try_for_each(|device| self.check_memory(device));
        entry.devices().iter().filter(|_| name == "cpu").for_each(|cpu| self.check_cgroups(cpu));
    }

    /// `None` if the driver hung.
    fn check_memory(&mut self, device: &Device) -> Option<()> {
        let call = Call::Exercise { id: device.id().into(), index: device.plugin_index() };
        match self.prober.begin().call(&device.backend, call) {
            Ok(reply) if reply.head.is_empty() => {
                self.pass("memory", &format!("{device} was set up; it manages no memory"))
            }
            Ok(_) => self.pass("memory", &format!("{device} gave back what was written")),
            Err(fault) => {
                let advice = match fault.kind {
                    FaultKind::OutOfMemory | FaultKind::Denied => {
                        "end the processes that hold the device; `accelport stats` lists them"
                    }
                    _ => "drain the node, then reset or replace the device",
                };
                self.find(Severity::Fail, "memory", &format!("{device}: {fault}"), advice);
                return (fault.kind != FaultKind::TimedOut).then_some(());
            }
        }
        Some(())
    }

    fn check_cgroups(&mut self, cpu: &Device) {
        let figure = |key| cpu.get(key).and_then(Value::as_f64);
        if let Some(quota) =
            figure("cpu_quota").filter(|&quota| quota < cpu.nearby_cpus().len() as f64)
        {
            let message =
                format!("the CPU quota is {quota}, of {} visible CPUs", cpu.nearby_cpus().len());
            self.find(
                Severity::Info,
                "cgroup",
                &message,
                "keep threads within it, as `accelport run` does",
            );
        }
        if let Some(limit) = figure("cpu_memory_limit_bytes") {
            let message = format!("memory is limited to {}", format_size(limit as u64));
            self.find(
                Severity::Info,
                "cgroup",
                &message,
                "leave room in it for data loaders and pinned memory",
            );
        }
        if let Some(kills) = figure("cpu_oom_kills").filter(|&kills| kills > 0.0) {
            let message =
                format!("the kernel has killed {kills} in this cgroup for lack of memory");
            self.find(
                Severity::Warn,
                "cgroup",
                &message,
                "raise the job's memory, or run fewer workers",
            );
        }
    }
}
