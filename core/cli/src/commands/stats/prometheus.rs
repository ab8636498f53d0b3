//! Prometheus's text format.

use std::collections::BTreeMap;

use accelport::{Health, Outcome, Value, key};

use super::sample::Sample;

/// Each metric's help and its lines. Prometheus wants the lines of one metric together.
#[derive(Default)]
struct Metrics(BTreeMap<String, (String, String)>);

impl Metrics {
    fn declare(&mut self, name: &str, help: &str) -> &mut String {
        &mut self
            .0
            .entry(format!("accelport_{name}"))
            .or_insert_with(|| (help.into(), String::new()))
            .1
    }

    fn add(&mut self, (name, help): (&str, &str), labels: &[(&str, &str)], value: f64) {
        let escape =
            |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<_> =
            labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escape(text))).collect();
        *self.declare(name, help) += &format!("\naccelport_{name}{{{}}} {value}", labels.join(","));
    }
}

const UP: (&str, &str) =
    ("backend_up", "Whether the backend was chosen. Each one that was tried has a line.");
const OUTCOME: (&str, &str) =
    ("backend_outcome", "What became of the backend, in the label outcome.");
const HEALTHY: (&str, &str) = ("device_healthy", "Whether the device is healthy and answers.");
const THROTTLED: (&str, &str) =
    ("device_throttled", "The device's clocks are held down, for the label reason.");
const PROCESSES: (&str, &str) = ("device_processes", "How many processes use the device.");

pub(super) fn render(sample: &Sample) -> String {
    let mut metrics = Metrics::default();
    for (name, help) in [UP, HEALTHY] {
        metrics.declare(name, help);
    }
    // A mock without devices, or a name without a plugin, says nothing of this node.
    let is_absent = |entry: &&accelport::ChainEntry| {
        entry.isolation().is_none()
            && matches!(entry.outcome(), Outcome::NoPlugin | Outcome::NoDevices | Outcome::NotTried)
    };
    for entry in sample.chain.iter().filter(|entry| !is_absent(entry) || sample.devices.is_empty())
    {
        metrics.add(UP, &[("backend", entry.backend())], entry.outcome().is_usable().into());
        metrics.add(
            OUTCOME,
            &[("backend", entry.backend()), ("outcome", entry.outcome().as_str())],
            1.0,
        );
    }
    for reading in &sample.devices {
        let (device, index) = (&reading.device, reading.device.index().to_string());
        let mut labels = vec![
            ("backend", device.backend()),
            ("index", &index),
            ("id", device.id()),
            ("name", device.name()),
        ];
        labels.extend(device.is_simulated().then_some(("simulated", "true")));
        metrics.add(
            HEALTHY,
            &labels,
            (device.health() == Health::Healthy && reading.error.is_none()).into(),
        );
        for (key, value) in reading.stats.iter() {
            match (key, value.as_f64().or(value.as_bool().map(f64::from))) {
                (key::THROTTLE_REASONS, _) => {
                    for reason in value.as_texts().unwrap_or_default() {
                        metrics.add(THROTTLED, &[&labels[..], &[("reason", reason)]].concat(), 1.0);
                    }
                }
                (key::PROCESS_IDS, _) => metrics.add(
                    PROCESSES,
                    &labels,
                    Value::as_integers(value).map_or(0, <[_]>::len) as f64,
                ),
                (_, Some(number)) => {
                    let (name, divisor) = metric_for(key);
                    metrics.add(
                        (&name, &format!("The device's {key}.")),
                        &labels,
                        number / divisor,
                    );
                }
                _ => {}
            }
        }
    }
    let family = |(name, (help, lines)): (&String, &(String, String))| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        format!("# HELP {name} {help}\n# TYPE {name} {kind}{lines}")
    };
    metrics.0.iter().map(family).collect::<Vec<_>>().join("\n")
}

/// A statistic's name under Prometheus's rules, and what its value is divided by for that.
fn metric_for(key: &str) -> (String, f64) {
    match key.rsplit_once('_') {
        _ if [key::ECC_CORRECTED_ERRORS, key::ECC_UNCORRECTED_ERRORS].contains(&key) => {
            (format!("device_{key}_total"), 1.0)
        }
        Some((stem, "percent")) => (format!("device_{stem}_ratio"), 100.0),
        // These endings are kept for counters, histograms and summaries.
        Some((_, "total" | "count" | "sum" | "bucket")) => (format!("device_{key}_value"), 1.0),
        _ => (format!("device_{key}"), 1.0),
    }
}
