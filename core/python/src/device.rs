//! `Device`, `Session` and `Current`.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use accelport::key;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::bridge::{self, call, to_python};
use crate::host::Host;
use crate::pool::Pool;

#[pyclass(frozen, eq, hash, module = "accelport")]
pub(crate) struct Device {
    pub(crate) inner: accelport::Device,
    pub(crate) host: Py<Host>,
}

impl Device {
    pub(crate) fn all(
        host: &Bound<'_, Host>,
        devices: &[accelport::Device],
    ) -> PyResult<Vec<Py<Self>>> {
        devices
            .iter()
            .map(|device| {
                Py::new(host.py(), Self { inner: device.clone(), host: host.clone().unbind() })
            })
            .collect()
    }

    /// Its id, and its number if it is a worker slot past the first.
    pub(crate) fn place(&self) -> (String, Option<u32>) {
        let own = self.inner.get(key::INDEX).and_then(accelport::Value::as_u64);
        (
            self.inner.id().into(),
            Some(self.inner.index()).filter(|&index| Some(index.into()) != own),
        )
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl Hash for Device {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.inner.id(), self.inner.index()).hash(hasher);
    }
}

/// Declares the class's methods, after a getter for each of these methods of the device.
macro_rules! methods {
    ($($name:ident = $method:ident -> $type:ty;)* { $($rest:tt)* }) => {
        #[pymethods]
        impl Device {
            $(#[getter] fn $name(&self) -> $type { self.inner.$method() })*
            $($rest)*
        }
    };
}

methods! {
    backend = backend -> &str;
    simulated = is_simulated -> bool;
    index = index -> u32;
    id = id -> &str;
    name = name -> &str;
    kind = kind -> &str;
    health_reason = health_reason -> Option<&str>;
    architecture = architecture -> Option<&str>;
    memory_total_bytes = memory_total_bytes -> Option<u64>;
    unified_memory = unified_memory -> Option<bool>;
    precisions = precisions -> &[String];
    pci_address = pci_address -> Option<&str>;
    nearby_cpus = nearby_cpus -> Vec<u32>;
    torch_device = torch_device -> Option<&str>;
    collective = collective -> Option<&str>;
    {
        #[getter]
        fn health(&self) -> &str {
            self.inner.health().as_str()
        }

        fn get(&self, py: Python<'_>, key: &str) -> PyResult<Option<Py<PyAny>>> {
            self.inner.get(key).map(|value| to_python(py, value)).transpose()
        }

        fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
            let (stats, dict) = (call(py, || self.inner.stats())?, PyDict::new(py));
            stats.iter().try_for_each(|(key, value)| dict.set_item(key, to_python(py, value)?))?;
            Ok(dict)
        }

        fn setup(this: &Bound<'_, Self>) -> PyResult<Session> {
            let device = &this.get().inner;
            let session = Arc::new(call(this.py(), || device.setup())?);
            Ok(Session { device: this.clone().unbind(), inner: Mutex::new(Some(session)) })
        }

        #[staticmethod]
        fn _restore<'py>(host: &Bound<'py, Host>, backend: &str, place: (String, Option<u32>)) -> PyResult<Bound<'py, PyAny>> {
            host.call_method1("_find", (backend, [place]))?.get_item(0)
        }

        fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
            (py.get_type::<Self>().getattr("_restore")?, (&self.host, self.inner.backend(), self.place())).into_pyobject(py)
        }

        fn __str__(&self) -> String {
            self.inner.to_string()
        }

        fn __repr__(&self) -> String {
            let simulated = if self.inner.is_simulated() { ", simulated" } else { "" };
            format!("<accelport.Device {} {:?}{simulated}>", self.inner, self.inner.name())
        }
    }
}

#[pyclass(frozen, module = "accelport")]
pub(crate) struct Session {
    #[pyo3(get)]
    device: Py<Device>,
    /// Locked only under the GIL, and never across a call.
    inner: Mutex<Option<Arc<accelport::Session>>>,
}

impl Session {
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
