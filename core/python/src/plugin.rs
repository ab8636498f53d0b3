//! `Plugin`.

use std::path::PathBuf;

use pyo3::prelude::*;

#[pyclass(frozen, get_all, module = "accelport")]
pub(crate) struct Plugin {
    name: String,
    version: Option<String>,
    path: Option<PathBuf>,
    status: &'static str,
    reason: String,
    vendor: Option<String>,
    simulated: bool,
    torch_device: Option<String>,
}

impl Plugin {
    pub(crate) fn of(plugin: &accelport::Plugin) -> Self {
        Self {
            name: plugin.name().into(),
            version: plugin.version().map(ToString::to_string),
            path: plugin.path().map(PathBuf::from),
            status: plugin.status().as_str(),
            reason: plugin.reason().into(),
            vendor: plugin.vendor().map(String::from),
            simulated: plugin.is_simulated(),
            torch_device: plugin.torch_device().map(String::from),
        }
    }
}

#[pymethods]
impl Plugin {
    fn __repr__(&self) -> String {
        format!("<accelport.Plugin {} {}: {}>", self.name, self.status, self.reason)
    }
}
