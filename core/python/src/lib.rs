//! `accelport._native`: the host crate's API as Python classes. `_native.pyi` documents them.
//!
//! Whatever may block runs in [`bridge::call`], without the GIL.

mod bridge;
mod device;
mod host;
mod plan;
mod pool;
mod rank;

use pyo3::prelude::*;

// `pip install --target` drops the wheel's `lib` folder, so the program's built-ins are here too.
accelport::builtin!(accelport_cuda::PLUGIN);
accelport::builtin!(accelport_mock::dipu::PLUGIN);
accelport::builtin!(accelport_mock::mlu::PLUGIN);
accelport::builtin!(accelport_mock::mps::PLUGIN);
accelport::builtin!(accelport_mock::musa::PLUGIN);
accelport::builtin!(accelport_mock::npu::PLUGIN);
accelport::builtin!(accelport_mock::tpu::PLUGIN);

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::device::{Current, Device, Session, current_device};
    #[pymodule_export]
    use crate::host::{ChainEntry, Host, Plugin, Selection};
    #[pymodule_export]
    use crate::plan::{BatchSearch, Graph, Plan, parse_size};
    #[pymodule_export]
    use crate::pool::{Buffer, PeakScope, Pool};

    #[pymodule_export]
    use crate::rank::Binding;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::bridge::install_logger();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
