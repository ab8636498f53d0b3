//! `BatchSearch`.

use accelport::memory;
use pyo3::prelude::*;

#[pyclass(module = "accelport")]
pub(crate) struct BatchSearch(memory::BatchSearch);

#[pymethods]
impl BatchSearch {
    #[new]
    #[pyo3(signature = (near=None, up_to=None))]
    fn new(near: Option<u64>, up_to: Option<u64>) -> Self {
        let search = near.into_iter().fold(memory::BatchSearch::new(), memory::BatchSearch::near);
        Self(up_to.into_iter().fold(search, memory::BatchSearch::up_to))
    }

    fn next_size(&self) -> Option<u64> {
        self.0.next_size()
    }

    fn report(&mut self, passed: bool) {
        self.0.report(passed);
    }

    #[getter]
    fn best(&self) -> Option<u64> {
        self.0.best()
    }

    #[pyo3(signature = (trial, agree=None))]
    fn run(
        &self,
        trial: &Bound<'_, PyAny>,
        agree: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Option<u64>> {
        let least = |ours: u64| agree.map_or(Ok(ours), |agree| agree.call1((ours,))?.extract());
        self.0.clone().run_agreed(|size| trial.call1((size,))?.is_truthy(), least)
    }

    fn __repr__(&self) -> String {
        format!("<accelport.BatchSearch, best so far {}>", self.0.best().unwrap_or(0))
    }
}
