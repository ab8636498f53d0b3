//! `Selection` and `ChainEntry`.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::device::Device;
use crate::host::Host;

#[pyclass(frozen, get_all, module = "accelport")]
pub(crate) struct Selection {
    backend: String,
    simulated: bool,
    devices: Vec<Py<Device>>,
    chain: Vec<Py<ChainEntry>>,
}

impl Selection {
    pub(crate) fn of(
        host: &Bound<'_, Host>,
        devices: &[accelport::Device],
        chain: Vec<Py<ChainEntry>>,
    ) -> PyResult<Self> {
        let (backend, simulated) = (devices[0].backend().into(), devices[0].is_simulated());
        Ok(Self { backend, simulated, devices: Device::all(host, devices)?, chain })
    }
}

#[pymethods]
impl Selection {
    #[staticmethod]
    fn _restore(
        host: &Bound<'_, Host>,
        backend: String,
        places: Vec<(String, Option<u32>)>,
        chain: Vec<Py<ChainEntry>>,
    ) -> PyResult<Self> {
        let devices = Host::_find(host, &backend, places)?;
        Ok(Self {
            backend,
            simulated: devices.iter().any(|device| device.get().inner.is_simulated()),
            devices,
            chain,
        })
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let places: Vec<_> = self.devices.iter().map(|device| device.get().place()).collect();
        let arguments = (&self.devices[0].get().host, &self.backend, places, &self.chain);
        (py.get_type::<Self>().getattr("_restore")?, arguments).into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        let indices: Vec<_> =
            self.devices.iter().map(|device| device.get().inner.index()).collect();
        format!(
            "<accelport.Selection {} {indices:?}{}>",
            self.backend,
            if self.simulated { ", simulated" } else { "" }
        )
    }
}

#[pyclass(frozen, get_all, module = "accelport")]
pub(crate) struct ChainEntry {
    backend: String,
    outcome: String,
    reason: String,
    simulated: bool,
    isolation: Option<String>,
    devices: Vec<Py<Device>>,
}

impl ChainEntry {
    pub(crate) fn of(entry: &accelport::ChainEntry, devices: Vec<Py<Device>>) -> Self {
        Self {
            backend: entry.backend().into(),
            outcome: entry.outcome().to_string(),
            reason: entry.reason().into(),
            simulated: entry.is_simulated(),
            isolation: entry.isolation().map(|isolation| isolation.to_string()),
            devices,
        }
    }
}

#[pymethods]
impl ChainEntry {
    #[staticmethod]
    fn _restore(
        backend: String,
        outcome: String,
        reason: String,
        simulated: bool,
        isolation: Option<String>,
    ) -> Self {
        Self { backend, outcome, reason, simulated, isolation, devices: Vec::new() }
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let arguments =
            (&self.backend, &self.outcome, &self.reason, self.simulated, &self.isolation);
        (py.get_type::<Self>().getattr("_restore")?, arguments).into_pyobject(py)
    }

    fn __repr__(&self) -> String {
        format!("<accelport.ChainEntry {} {}: {}>", self.backend, self.outcome, self.reason)
    }
}
