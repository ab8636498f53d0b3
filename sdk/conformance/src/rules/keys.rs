//! Rules on what is reported: keys, types, units and ranges.

use std::ops::RangeInclusive;

use accelport_loader::abi::key::{self, Type};
use accelport_loader::{Record, Value, check_devices};

use super::{Finding, require, skip};
use crate::subject::{Subject, probe, text};

const HEALTH: [&str; 5] = ["healthy", "degraded", "lost", "denied", "failed"];

/// What is plausible for each unit. It catches milliwatts given as watts, and megahertz as hertz.
const RANGES: [(&str, RangeInclusive<f64>); 5] = [
    ("_bytes", 0.0..=1e18),
    ("_percent", 0.0..=100.0),
    ("_celsius", -60.0..=200.0),
    ("_watts", 0.0..=10_000.0),
    ("_hertz", 1e5..=1e11),
];

const SCALED_UNITS: [&str; 12] = [
    "_kb",
    "_mb",
    "_gb",
    "_kib",
    "_mib",
    "_gib",
    "_khz",
    "_mhz",
    "_ghz",
    "_mw",
    "_milliwatts",
    "_ms",
];

pub(super) fn devices(subject: &Subject) -> Finding {
    let reply = probe(&*subject.create()?, 0)?;
    check_devices(&reply.devices)?;
    check_record(subject, &reply.head, key::OF_BACKEND)?;
    for device in &reply.devices {
        check_record(subject, device, key::OF_DEVICE)?;
        let health = text(device, key::HEALTH);
        require!(
            HEALTH.contains(&health),
            "the health `{health}` is not one of {}",
            HEALTH.join(", ")
        );
        require!(
            health == "healthy" || !text(device, key::HEALTH_REASON).is_empty(),
            "a {health} device has no health_reason"
        );
        let total = device.get(key::MEMORY_TOTAL_BYTES).and_then(Value::as_u64);
        require!(total != Some(0), "memory_total_bytes is 0; leave out what is unknown");
        require!(!text(device, key::ID).contains(','), "an id has a comma, so no spec can name it");
    }
    Ok(format!("{} described", reply.devices.len()))
}

pub(super) fn statistics(subject: &Subject) -> Finding {
    let mut count = 0;
    for sample in subject.samples()? {
        let stats = sample.open.stats().map_err(|fault| fault.within("stats"))?;
        check_record(
            subject,
            &stats,
            &[key::OF_STATS, &[(key::MEMORY_TOTAL_BYTES, Type::Count)]].concat(),
        )?;
        let bytes = |record: &Record, key| record.get(key).and_then(Value::as_u64);
        let [ours, probed] =
            [&stats, &sample.properties].map(|record| bytes(record, key::MEMORY_TOTAL_BYTES));
        if let Some((ours, probed)) = ours.zip(probed) {
            require!(
                ours == probed,
                "memory_total_bytes is {ours} in stats, but {probed} in the probe"
            );
        }
        let parts: u64 = [key::MEMORY_USED_BYTES, key::MEMORY_FREE_BYTES]
            .iter()
            .filter_map(|key| bytes(&stats, key))
            .sum();
        if let Some(total) = ours.or(probed) {
            require!(parts <= total, "used and free memory come to {parts}, of a total of {total}");
        }
        count = count.max(stats.len());
    }
    if count == 0 { Err(skip("it has no statistics")) } else { Ok(format!("{count} statistics")) }
}

fn check_record(subject: &Subject, record: &Record, standard: &[(&str, Type)]) -> Finding<()> {
    let prefix = format!("{}_", subject.manifest.name);
    for (key, value) in record {
        match standard.iter().find(|(name, _)| name == key) {
            Some(&(_, wanted)) => require!(
                has_type(value, wanted),
                "`{key}` must be of the type {wanted:?}, not {value:?}"
            ),
            None => require!(
                key.starts_with(&prefix),
                "`{key}` is not standard here, so it must start with `{prefix}`"
            ),
        }
        let is_scaled = SCALED_UNITS.iter().any(|unit| key.ends_with(unit));
        require!(!is_scaled, "`{key}` must be in a base unit: bytes, hertz, watts or seconds");
        let range = RANGES.iter().find(|(unit, _)| key.ends_with(unit));
        if let Some(((unit, range), number)) = range.zip(value.as_f64()) {
            // A clock that is stopped is the one zero below its range.
            let is_stopped = *unit == "_hertz" && number == 0.0;
            require!(
                range.contains(&number) || is_stopped,
                "`{key}` is {value}, outside {range:?}; is it in that unit?"
            );
        }
    }
    Ok(())
}

fn has_type(value: &Value, wanted: Type) -> bool {
    match wanted {
        Type::Count => value.as_u64().is_some(),
        Type::Number => value.as_f64().is_some(),
        Type::Boolean => value.as_bool().is_some(),
        Type::Text => value.as_str().is_some(),
        Type::Counts => value.as_integers().is_some_and(|all| all.iter().all(|&count| count >= 0)),
        Type::Texts => value.as_texts().is_some(),
        _ => true,
    }
}
