//! `stats`.

use std::thread;
use std::time::Duration;

use accelport::{Device, Health, Host, Monitor, Query, Stats};
use serde::Serialize;

use super::list::{health, model};
use crate::failure::{Failure, Result};
use crate::output::{self, BAD, BOLD, Cell, Table, units};

/// A CPU's utilisation is a difference between two readings. They are this far apart.
const CPU_WINDOW: Duration = Duration::from_millis(100);

#[derive(Serialize)]
struct Reading<'a> {
    #[serde(skip)]
    device: &'a Device,
    backend: &'a str,
    index: u32,
    id: &'a str,
    name: &'a str,
    simulated: bool,
    health: Health,
    stats: Stats,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub(super) fn run(host: &Host, query: &Query, json: bool) -> Result {
    let selection = host.select(&query.clone().allow_unhealthy())?;
    let mut monitor = host.monitor();
    let readings: Vec<_> =
        selection.devices().iter().map(|device| read(&mut monitor, device)).collect();
    let printed = match json {
        true => output::print_json_field("devices", &readings),
        false => output::print(readings.iter().map(describe).collect::<Vec<_>>().join("\n\n")),
    };
    readings
        .into_iter()
        .find_map(|reading| reading.error)
        .map_or(printed, |error| Err(Failure::No(error)))
}

fn read<'a>(monitor: &mut Monitor, device: &'a Device) -> Reading<'a> {
    let mut stats = monitor.stats(device);
    if device.backend() == "cpu"
        && stats.as_ref().is_ok_and(|stats| stats.utilization_percent().is_none())
    {
        thread::sleep(CPU_WINDOW);
        stats = monitor.stats(device);
    }
    Reading {
        device,
        backend: device.backend(),
        index: device.index(),
        id: device.id(),
        name: device.name(),
        simulated: device.is_simulated(),
        health: device.health(),
        error: stats.as_ref().err().map(ToString::to_string),
        stats: stats.unwrap_or_default(),
    }
}

fn describe(reading: &Reading<'_>) -> String {
    let device = reading.device;
    let mut table = Table::new(&[]);
    table.row(["".into(), "health".into(), health(device)]);
    for (key, value) in reading.stats.iter() {
        let (label, text) = units::readable(key, value);
        table.row(["".into(), label.into(), text.into()]);
    }
    if let Some(error) = &reading.error {
        table.row(["".into(), "error".into(), Cell(BAD, error.clone())]);
    }
    format!("{}  {}\n{table}", output::paint(BOLD, &device.to_string()), model(device))
}
