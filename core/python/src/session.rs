//! `Session` and `Current`.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::bridge::{self, call};
use crate::device::Device;
use crate::pool::Pool;

#[pyclass(frozen, module = "accelport")]
pub(crate) struct Session {
    #[pyo3(get)]
    device: Py<Device>,
    /// Locked only under the GIL, and never across a call.
    inner: Mutex<Option<Arc<accelport::Session>>>,
}

impl Session {
    pub(crate) fn new(device: Py<Device>, session: accelport::Session) -> Self {
        Self { device, inner: Mutex::new(Some(Arc::new(session))) }
    }

    fn slot(&self) -> std::sync::MutexGuard<'_, Option<Arc<accelport::Session>>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn live(&self, py: Python<'_>) -> PyResult<Arc<accelport::Session>> {
        let session = self.slot().clone();
        session.map_or_else(
            || {
                Err(PyErr::from_value(bridge::instance(
                    py,
                    "InvalidInputError",
                    "the session has ended",
                )?))
            },
            Ok,
        )
    }
}

#[pymethods]
impl Session {
    fn enter(&self, py: Python<'_>) -> PyResult<Current> {
        let guard = bridge::finish(py, self.live(py)?.enter())?;
        ENTERED.with_borrow_mut(|entered| entered.push(self.device.clone_ref(py)));
        Ok(Current { guard: Some(guard), device: self.device.clone_ref(py) })
    }

    fn pool(&self, py: Python<'_>) -> PyResult<Pool> {
        bridge::finish(py, self.live(py)?.pool().cloned()).map(Pool)
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        let session = self.live(py)?;
        call(py, || session.synchronize())
    }

    fn teardown(&self, py: Python<'_>) -> PyResult<()> {
        let session = self.slot().take().and_then(Arc::into_inner);
        call(py, || session.map_or(Ok(()), accelport::Session::teardown))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.teardown(py)
    }

    fn __repr__(&self) -> String {
        format!(
            "<accelport.Session on {}{}>",
            self.device.get().inner,
            if self.slot().is_some() { "" } else { ", ended" }
        )
    }
}

thread_local! {
    /// The Python objects of the devices that this thread has entered.
    static ENTERED: RefCell<Vec<Py<Device>>> = const { RefCell::new(Vec::new()) };
}

#[pyfunction]
pub(crate) fn current_device(py: Python<'_>) -> Option<Py<Device>> {
    ENTERED.with_borrow(|entered| entered.last().map(|device| device.clone_ref(py)))
}

#[pyclass(unsendable, module = "accelport")]
pub(crate) struct Current {
    guard: Option<accelport::Current>,
    device: Py<Device>,
}

impl Current {
    fn release(&mut self) -> Option<accelport::Current> {
        let guard = self.guard.take()?;
        let forget = |entered: &RefCell<Vec<Py<Device>>>| {
            let mut entered = entered.borrow_mut();
            entered
                .iter()
                .rposition(|device| device.is(&self.device))
                .map(|place| entered.remove(place))
        };
        drop(ENTERED.try_with(forget));
        Some(guard)
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        self.release();
    }
}

#[pymethods]
impl Current {
    fn leave(&mut self, py: Python<'_>) -> PyResult<()> {
        bridge::finish(py, self.release().map_or(Ok(()), accelport::Current::leave))
    }

    fn __enter__(&self, py: Python<'_>) -> Py<Device> {
        self.device.clone_ref(py)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&mut self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.leave(py)
    }
}
