//! Rules on finding and choosing devices.

use std::collections::BTreeSet;
use std::env;

use accelport_loader::abi::{self, key};
use accelport_loader::{FaultKind, OpenDevice, Record, Request, Value};

use super::{Finding, fail, require, skip};
use crate::Kit;
use crate::isolated::Launcher;
use crate::subject::{Subject, probe, text};

pub(super) const UNKNOWN_ID: &str = "no-device-has-this-id";

pub(super) fn repeatable(subject: &Subject) -> Finding {
    let instance = subject.create()?;
    let identities = |flags| -> Finding<Vec<_>> {
        let identity = |device: &Record| {
            [key::ID, key::NAME, key::KIND].map(|key| text(device, key).to_owned())
        };
        Ok(probe(&instance, flags)?.devices.iter().map(identity).collect())
    };
    let first = identities(0)?;
    for (flags, how) in
        [(0, "again"), (abi::PROBE_DEEP, "deeply"), (1 << 30, "with an unknown flag")]
    {
        let later =
            identities(flags).map_err(|stop| fail(format!("probing {how}: {}", stop.why)))?;
        require!(later == first, "probing {how} gave {later:?}, not {first:?}");
    }
    Ok("4 probes agree".into())
}

pub(super) fn stable_ids(kit: &Kit, launcher: Option<&Launcher<'_>>) -> Finding {
    let ids = || launcher.map_or_else(|| kit.load()?.ids(), |launcher| launcher.ids(&[]));
    let (first, second) = (ids()?, ids()?);
    let between = if launcher.is_some() { "processes" } else { "instances" };
    require!(first == second, "two {between} gave {first:?} and {second:?}");
    if first.is_empty() {
        Err(skip("no device is visible"))
    } else {
        Ok(format!("two {between} agree"))
    }
}

pub(super) fn opening(subject: &Subject) -> Finding {
    let sample = subject.samples()?.swap_remove(0);
    if subject.plugin.accelerator().open.is_none() {
        return Err(skip("it leaves open to the host"));
    }
    let instance = sample.open.instance();
    let again = OpenDevice::new(instance, text(&sample.properties, key::ID), 0);
    drop(again.map_err(|fault| fail(format!("opening a device twice: {fault}")))?);
    sample
        .open
        .stats()
        .map_err(|fault| fail(format!("stats, after closing a second handle: {fault}")))?;
    require!(OpenDevice::new(instance, UNKNOWN_ID, 0).is_err(), "it opened the id `{UNKNOWN_ID}`");
    Ok("known ids open, and an unknown one doesn't".into())
}

pub(super) fn masks(kit: &Kit, launcher: Option<&Launcher<'_>>) -> Finding {
    let variables = kit.manifest()?.visibility_variables;
    if variables.is_empty() {
        return Err(skip("it has no visibility variable"));
    }
    let launcher =
        launcher.ok_or_else(|| skip("it needs other processes; run `accelport check`"))?;
    if let Some(variable) = variables.iter().find(|variable| env::var_os(variable).is_some()) {
        return Err(skip(format!("{variable} is set already")));
    }
    let all = launcher.ids(&[])?;
    let last = all.len().checked_sub(1).ok_or_else(|| skip("no device is visible"))?;
    for variable in &variables {
        for (mask, expected) in [(last, &all[last..]), (9999, &[])] {
            let visible = launcher.ids(&[(variable, &mask.to_string())])?;
            require!(visible == expected, "{variable}={mask} left {visible:?}, not {expected:?}");
        }
    }
    Ok(variables.join(", "))
}

pub(super) fn specs(subject: &Subject) -> Finding {
    let instance = subject.create()?;
    let visible = probe(&instance, 0)?.devices.len() as u32;
    let last = visible - 1;
    let requests = [
        Request::Auto,
        Request::All,
        Request::Count(1),
        Request::Count(visible + 1),
        Request::Indices(vec![last]),
    ];
    let mut answered = 0;
    for request in requests {
        let answer = match instance.parse_devices(&request, visible) {
            Err(fault) if fault.kind == FaultKind::Unsupported => continue,
            Err(fault) if fault.kind == FaultKind::InvalidArgument && request != Request::Auto => {
                None
            }
            answer => Some(answer.map_err(|fault| fail(format!("{request:?}: {fault}")))?.head),
        };
        answered += 1;
        let Some(answer) = answer else { continue };
        let slots = answer.get(key::SLOTS).and_then(Value::as_u64);
        let indices = answer.get(key::INDICES).and_then(Value::as_integers).unwrap_or_default();
        let distinct: BTreeSet<_> =
            indices.iter().filter(|&&index| (0..i64::from(visible)).contains(&index)).collect();
        let count = slots.unwrap_or(indices.len() as u64);
        let is_right = match &request {
            Request::Count(wanted) => count == u64::from(*wanted),
            Request::Indices(_) => indices == [i64::from(last)] || (slots, last) == (Some(1), 0),
            Request::All => count >= u64::from(visible),
            Request::Auto => count > 0,
        };
        require!(
            is_right && distinct.len() == indices.len(),
            "{request:?} of {visible} devices gave {answer:?}"
        );
    }
    if answered == 0 {
        Err(skip("it leaves specs to the host"))
    } else {
        Ok(format!("{answered} of 5 by its own rule"))
    }
}
