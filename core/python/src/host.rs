//! `Host`.

use std::path::PathBuf;
use std::sync::OnceLock;

use accelport::memory::OomClassifier;
use accelport::{Config, Query};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::bridge::{self, call};
use crate::device::Device;
use crate::oom::OomVerdict;
use crate::plugin::Plugin;
use crate::rank::Binding;
use crate::selection::{ChainEntry, Selection};

#[pyclass(frozen, module = "accelport")]
pub(crate) struct Host {
    inner: accelport::Host,
    config: Option<PathBuf>,
    settings: Py<PyDict>,
    classifier: OnceLock<OomClassifier>,
}

#[pymethods]
impl Host {
    #[new]
    #[pyo3(signature = (config=None, settings=None))]
    fn new(
        py: Python<'_>,
        config: Option<PathBuf>,
        settings: Option<Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let mut loaded = call(py, || config.as_ref().map_or_else(Config::load, Config::load_with))?;
        for prefix in
            py.import("accelport")?.call_method0("_prefixes")?.extract::<Vec<PathBuf>>()?
        {
            loaded.add_prefix(prefix);
        }
        let settings = settings.map_or_else(|| Ok(PyDict::new(py)), |settings| settings.copy())?;
        for (key, value) in &settings {
            bridge::finish(
                py,
                loaded.set(&key.extract::<String>()?, bridge::from_python(&value)?).map(drop),
            )?;
        }
        let inner =
            bridge::finish(py, Ok(accelport::Host::new(loaded).on_wait(bridge::watch_signals)))?;
        let config = config.map(std::path::absolute).transpose()?;
        Ok(Self { inner, config, settings: settings.unbind(), classifier: OnceLock::new() })
    }

    #[pyo3(signature = (backend=None, devices=None, *, among=None))]
    fn select(
        this: &Bound<'_, Self>,
        backend: Option<String>,
        devices: Option<Bound<'_, PyAny>>,
        among: Option<Vec<String>>,
    ) -> PyResult<Selection> {
        let query = query(backend, devices, among)?;
        let host = &this.get().inner;
        let selection = call(this.py(), || host.select(&query))?;
        Selection::of(this, selection.devices(), Self::entries(this, selection.chain())?)
    }

    #[pyo3(signature = (backend=None, devices=None, *, among=None))]
    fn rank(
        this: &Bound<'_, Self>,
        backend: Option<String>,
        devices: Option<Bound<'_, PyAny>>,
        among: Option<Vec<String>>,
    ) -> PyResult<Binding> {
        let (host, query) = (&this.get().inner, query(backend, devices, among)?);
        Ok(Binding { inner: call(this.py(), || host.rank(&query))?, host: this.clone().unbind() })
    }

    fn list(this: &Bound<'_, Self>) -> PyResult<Vec<Py<ChainEntry>>> {
        let host = &this.get().inner;
        Self::entries(this, &call(this.py(), || host.list(&Query::new()))?)
    }

    fn probe(this: &Bound<'_, Self>, backend: &str) -> PyResult<ChainEntry> {
        let host = &this.get().inner;
        let entry = call(this.py(), || host.probe(backend))?;
        Ok(ChainEntry::of(&entry, Device::all(this, entry.devices())?))
    }

    fn plugins(&self, py: Python<'_>) -> PyResult<Vec<Plugin>> {
        Ok(call(py, || self.inner.plugins())?.iter().map(Plugin::of).collect())
    }

    fn classify_oom(&self, py: Python<'_>, text: &str) -> PyResult<OomVerdict> {
        let classifier = match self.classifier.get() {
            Some(classifier) => classifier,
            None => call(py, || self.inner.oom_classifier())
                .map(|made| self.classifier.get_or_init(|| made))?,
        };
        Ok(OomVerdict(py.detach(|| classifier.classify(text))))
    }

    /// For when the config is too broken to give a host.
    #[staticmethod]
    fn _classify_oom_plainly(text: &str) -> OomVerdict {
        OomVerdict(OomClassifier::default().classify(text))
    }

    /// Finds pickled devices again, with one probe.
    pub(crate) fn _find(
        this: &Bound<'_, Self>,
        backend: &str,
        places: Vec<(String, Option<u32>)>,
    ) -> PyResult<Vec<Py<Device>>> {
        let slots = places.iter().filter_map(|place| place.1).max();
        let ids: Vec<_> = places.iter().map(|place| format!("id:{}", place.0)).collect();
        let spec = slots.map_or_else(|| ids.join(","), |last| (last + 1).to_string());
        let (host, query) =
            (&this.get().inner, Query::new().backend(backend).devices(spec).allow_unhealthy());
        let found = call(this.py(), || host.select(&query))?;
        let place = |(at, place): (usize, &(_, Option<u32>))| {
            if slots.is_some() { place.1.unwrap_or(0) as usize } else { at }
        };
        let devices =
            places.iter().enumerate().map(place).filter_map(|at| found.devices().get(at).cloned());
        Device::all(this, &devices.collect::<Vec<_>>())
    }

    fn __getnewargs__(&self, py: Python<'_>) -> (Option<PathBuf>, Py<PyDict>) {
        (self.config.clone(), self.settings.clone_ref(py))
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("<accelport.Host with the settings {}>", self.settings.bind(py))
    }
}

fn query(
    backend: Option<String>,
    devices: Option<Bound<'_, PyAny>>,
    among: Option<Vec<String>>,
) -> PyResult<Query> {
    // Lightning takes a count or a list, and the text of each is a spec of the same meaning.
    let listed = devices.map(|it| {
        it.extract::<Vec<i64>>()
            .map(|list| format!("{list:?}"))
            .or_else(|_| it.str().map(|text| text.to_string()))
    });
    let query = backend.into_iter().fold(Query::new(), Query::backend);
    let query = among
        .into_iter()
        .fold(listed.transpose()?.into_iter().fold(query, Query::devices), Query::among);
    Ok(query)
}

impl Host {
    fn entries(
        this: &Bound<'_, Self>,
        entries: &[accelport::ChainEntry],
    ) -> PyResult<Vec<Py<ChainEntry>>> {
        entries
            .iter()
            .map(|entry| {
                Py::new(this.py(), ChainEntry::of(entry, Device::all(this, entry.devices())?))
            })
            .collect()
    }
}
