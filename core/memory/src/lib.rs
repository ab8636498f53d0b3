//! Will it fit, what is the largest batch, and was that an out-of-memory? This crate is pure
//! logic: it knows nothing of plugins, and allocates no device memory.
//!
//! ```
//! use accelport_memory::{Dims, Graph};
//!
//! let graph = Graph::from_json(br#"{
//!     "tensors": [{"name": "x", "dtype": "float32", "shape": ["batch", 1024, 1024]}],
//!     "ops": [{"name": "load", "outputs": ["x"]}]
//! }"#)?;
//! assert_eq!(graph.plan(&Dims::new().batch(8))?.peak_bytes(), 32 << 20);
//! assert_eq!(graph.max_batch(1 << 30, &Dims::new())?, Some(256));
//! # Ok::<(), accelport_memory::Error>(())
//! ```

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod blocks;
mod error;
mod graph;
mod max_batch;
#[cfg(feature = "onnx")]
mod onnx;
mod oom;
mod plan;
mod search;
mod shelf;

pub use error::{Error, Result};
pub use graph::{Dims, Graph};
pub use oom::{OomClass, OomClassifier, OomVerdict};
#[doc(hidden)]
pub use plan::{Event, Step};
pub use plan::{PeakOp, PeakTensor, Plan};
pub use search::BatchSearch;
