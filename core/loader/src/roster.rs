//! What every probe's list of devices must be like.

use std::collections::HashSet;

use accelport_abi::{Value, key};

use crate::{Fault, FaultKind, Record};

/// Checks that the devices are numbered from 0, have the required keys, and have distinct ids.
pub fn check_devices(devices: &[Record]) -> Result<(), Fault> {
    let mut ids = HashSet::new();
    for (place, device) in (0..).zip(devices) {
        let fail =
            |what: String| Err(FaultKind::Failed.because(format!("the plugin reported {what}")));
        let text =
            |key| device.get(key).and_then(Value::as_str).filter(|text| !text.trim().is_empty());
        if device.get(key::INDEX).and_then(Value::as_u64) != Some(place) {
            return fail(format!("device {place} without `index` = {place}"));
        }
        if let Some(key) = [key::ID, key::NAME, key::KIND, key::HEALTH]
            .into_iter()
            .find(|key| text(*key).is_none())
        {
            return fail(format!("device {place} without a text for `{key}`"));
        }
        if let Some(id) = text(key::ID).filter(|id| !ids.insert(*id)) {
            return fail(format!("two devices with the id `{id}`"));
        }
    }
    Ok(())
}
