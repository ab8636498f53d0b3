//! `OomVerdict`.

use accelport::memory;
use pyo3::prelude::*;

#[pyclass(frozen, module = "accelport")]
pub(crate) struct OomVerdict(pub(crate) memory::OomVerdict);

#[pymethods]
impl OomVerdict {
    #[getter]
    fn class_(&self) -> &str {
        self.0.class().as_str()
    }

    #[getter]
    fn evidence(&self) -> Option<&str> {
        self.0.evidence()
    }

    #[getter]
    fn line(&self) -> Option<u64> {
        self.0.line()
    }

    fn __repr__(&self) -> String {
        format!("<accelport.OomVerdict {}>", self.0.class())
    }
}
