//! `libaccelport_plugin_cuda.so`

accelport_sdk::export!(accelport_cuda::Cuda);
