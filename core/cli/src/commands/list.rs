//! `list`, and its tables of backends and devices.

use accelport::{ChainEntry, Device, Health, Host, Isolation, Outcome, Query, format_size};

use crate::failure::{Failure, Result};
use crate::output::{self, BAD, Cell, DIM, GOOD, NOTICE, PLAIN, Table};

pub(super) fn run(host: &Host, json: bool) -> Result {
    let entries = host.list(&Query::new())?;
    let devices: Vec<_> = entries.iter().flat_map(ChainEntry::devices).cloned().collect();
    let printed = match json {
        true => output::print_json_field("backends", &entries),
        false if devices.is_empty() => output::print(backend_table(&entries).to_string()),
        false => {
            output::print(format!("{}\n\n{}", backend_table(&entries), device_table(&devices)))
        }
    };
    match entries.iter().any(|entry| entry.outcome().is_usable()) {
        true => printed,
        false => Err(Failure::No("no backend is usable".into())),
    }
}

pub(super) fn backend_table(entries: &[ChainEntry]) -> Table {
    let mut table = Table::new(&["BACKEND", "OUTCOME", "REASON"]);
    for entry in entries {
        let style = match entry.outcome() {
            outcome if outcome.is_usable() => GOOD,
            outcome if outcome.is_broken() => BAD,
            Outcome::Disabled | Outcome::RequirementUnmet => NOTICE,
            Outcome::NotTried => DIM,
            _ => PLAIN,
        };
        let mut reason = entry.reason().to_owned();
        if entry.is_simulated() && entry.isolation().is_some() && !entry.outcome().is_usable() {
            reason += " (simulated)";
        }
        if entry.isolation() == Some(Isolation::None) {
            reason += " (probed in-process)";
        }
        table.row([
            entry.backend().into(),
            Cell(style, entry.outcome().to_string()),
            reason.into(),
        ]);
    }
    table
}

pub(super) fn device_table(devices: &[Device]) -> Table {
    let mut table = Table::new(&["DEVICE", "NAME", "MEMORY", "PRECISIONS", "HEALTH", "ID"]);
    for device in devices {
        let precisions = Some(device.precisions().join(" ")).filter(|text| !text.is_empty());
        table.row([
            device.into(),
            model(device).into(),
            Cell::known(device.memory_total_bytes().map(format_size)),
            Cell::known(precisions),
            health(device),
            device.id().into(),
        ]);
    }
    table
}

/// The device's name, marked if it is not real.
pub(crate) fn model(device: &Device) -> String {
    let unmarked = device.is_simulated() && !device.name().to_lowercase().contains("simulated");
    format!("{}{}", device.name(), if unmarked { " (simulated)" } else { "" })
}

pub(crate) fn health(device: &Device) -> Cell {
    let style = match device.health() {
        Health::Healthy => GOOD,
        Health::Degraded => NOTICE,
        _ => BAD,
    };
    Cell(style, device.health().to_string())
}
