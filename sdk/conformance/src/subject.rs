//! The plugin under test, and the steps that many rules start with.

use std::path::PathBuf;
use std::sync::Arc;

use accelport_loader::abi::{self, key};
use accelport_loader::{
    Fault, FaultKind, Instance, Manifest, OpenDevice, Plugin, Record, Reply, Value, read_manifest,
};

use crate::rules::{Finding, skip};
use crate::{Builtin, Kit};

#[derive(Debug)]
pub(crate) enum Source {
    File(PathBuf),
    Builtin(&'static Builtin),
}

pub(crate) struct Subject {
    pub(crate) manifest: Manifest,
    pub(crate) plugin: Plugin,
    pub(crate) options: Record,
}

/// A usable device, opened.
pub(crate) struct Sample {
    pub(crate) properties: Record,
    pub(crate) open: Arc<OpenDevice>,
}

impl Kit {
    pub(crate) fn manifest(&self) -> Result<Manifest, Fault> {
        match &self.source {
            Source::File(path) => read_manifest(path),
            Source::Builtin(builtin) => Manifest::parse(&builtin.manifest()),
        }
    }

    pub(crate) fn load(&self) -> Finding<Subject> {
        let manifest = self.manifest()?;
        let plugin = match &self.source {
            Source::File(path) => Plugin::load(path)?,
            Source::Builtin(builtin) => Plugin::builtin(builtin, &manifest.name)?,
        };
        Ok(Subject { manifest, plugin, options: self.options.clone() })
    }
}

impl Subject {
    pub(crate) fn create(&self) -> Finding<Arc<Instance>> {
        self.create_with(&self.options)
    }

    pub(crate) fn create_with(&self, options: &Record) -> Finding<Arc<Instance>> {
        Ok(Instance::create(self.plugin, options, Box::new(|_, _| {}))
            .map_err(|fault| fault.within("create"))?)
    }

    /// The ids of the visible devices, which may be none.
    pub(crate) fn ids(&self) -> Finding<Vec<String>> {
        match self.create()?.probe(abi::PROBE_DISPOSABLE) {
            Err(fault) if fault.kind == FaultKind::NoDevices => Ok(Vec::new()),
            reply => Ok(reply?.devices.iter().map(|device| text(device, key::ID).into()).collect()),
        }
    }

    /// The first two usable devices, or the only one. They are opened on an instance that has
    /// never probed, as a host does after probing in another process.
    pub(crate) fn samples(&self) -> Finding<Vec<Sample>> {
        let (devices, instance) = (probe(&*self.create()?, 0)?.devices, self.create()?);
        let usable = (0..)
            .zip(devices)
            .filter(|(_, device)| matches!(text(device, key::HEALTH), "healthy" | "degraded"));
        let open = |(index, properties): (u32, Record)| {
            let open = OpenDevice::new(&instance, text(&properties, key::ID), index);
            Ok(Sample { open: open.map_err(|fault| fault.within("open"))?, properties })
        };
        let samples = usable.take(2).map(open).collect::<Finding<Vec<_>>>()?;
        if samples.is_empty() { Err(skip("no device is healthy")) } else { Ok(samples) }
    }

    pub(crate) fn device(&self) -> Finding<Arc<OpenDevice>> {
        Ok(self.samples()?.swap_remove(0).open)
    }
}

/// A probe that found at least one device.
pub(crate) fn probe(instance: &Instance, flags: u32) -> Finding<Reply> {
    let reply =
        instance.probe(abi::PROBE_DISPOSABLE | flags).map_err(|fault| fault.within("probe"))?;
    if reply.devices.is_empty() { Err(skip("no device is visible")) } else { Ok(reply) }
}

pub(crate) fn text<'a>(record: &'a Record, key: &str) -> &'a str {
    record.get(key).and_then(Value::as_str).unwrap_or_default()
}
